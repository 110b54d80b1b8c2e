"""A portal, support staff and a cluster for one group, on a real Slurm behind a real sshd."""

import grp
import pwd
from urllib.parse import urljoin

from gateway import create_app
from gateway.common.tokens import digest
from tests.end_to_end.scenes import FRESH
from tests.gateway.hosting import on_stock_uvicorn
from tests.serving import serving, wait_for

PORTAL = {"name": "portal", "scopes": ["act_for", "read", "write"]}
VIEWERS = {"portal": PORTAL, "support": {"name": "support", "scopes": ["read_all", "read_output"]}}
SUBMIT = (
    "mutation($input: SubmitJobInput!) { submitJob(input: $input) { replayed job { id owner } problem { message } } }"
)


def test_a_portal_submits_as_each_user_and_its_links_end_with_its_scope(testbed, folder, tmp_path):
    cluster = {**FRESH, "act_as": "certificate", "ssh": {**testbed.ssh(), "ca_key_file": testbed.folder / "user_ca"}}
    bobs_group = grp.getgrgid(pwd.getpwnam("bob").pw_gid).gr_name
    settings = {
        "server": {"state": f"sqlite:///{tmp_path}/state.db"},
        "archive": {"url": "duckdb:///:memory:"},
        "clusters": {"open": cluster, "kept": {**cluster, "access": {"groups": [bobs_group]}}},
    }
    with serving(settings, VIEWERS) as gateway:

        def ask(user, query, **variables):
            headers = {**gateway.headers("portal"), "Hpcql-User": user}
            response = gateway.http.post(gateway.url, json={"query": query, "variables": variables}, headers=headers)
            (value,) = response.json()["data"].values()
            return value

        def submit(user, cluster):
            given = {"script": "#!/bin/sh\nid -un", "workDir": str(folder), "stdoutPath": f"portal-{user}.out"}
            return ask(user, SUBMIT, input={**given, "cluster": cluster, "idempotencyKey": "k"})

        wait_for(lambda: ask("bob", "{ clusters { id } }") == [{"id": "open"}, {"id": "kept"}])
        wait_for(lambda: submit("alice", "kept")["problem"]["message"].endswith("The clusters are: open."))
        alices, bobs = submit("alice", "open"), submit("bob", "kept")
        assert [(each["replayed"], each["job"]["owner"]) for each in (alices, bobs)] == [
            (False, "alice"),
            (False, "bob"),
        ]
        job = f'job(id: "{alices["job"]["id"]}")'
        assert ask("bob", f"{{ {job} {{ id }} }}") is None

        output = f"{{ {job} {{ output {{ text }} }} }}"
        wait_for(lambda: gateway.ask(output, viewer="support")["job"]["output"] == {"text": "alice\n"})
        link = ask("alice", f'{{ {job} {{ file(path: "portal-alice.out") {{ downloadUrl }} }} }}')["file"][
            "downloadUrl"
        ]
        link = urljoin(gateway.url, link)
        assert gateway.http.get(link).text == "alice\n"
        token = {"sha256": digest(gateway.token("portal")), **PORTAL, "scopes": ["admin"]}
        with on_stock_uvicorn(create_app({**settings, "auth": {"tokens": [token]}})) as address:
            refused = gateway.http.get(link.replace(gateway.base_url, address))
        assert (refused.status_code, "withdrawn" in refused.text) == (403, True)
