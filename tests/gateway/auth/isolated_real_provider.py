"""Two of npm's oidc-provider, and a gateway that takes the first's JWTs and the second's opaque tokens too."""

import base64
import hashlib
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from websockets.sync.client import connect

from tests.gateway.provider import CLIENT_SECRET
from tests.gateway.scripted import closing_of, hear, say, start
from tests.serving import HPCQL, ROOT, child_environment, serving

VIEWER = "{ viewer { user scopes } }"
SUBMIT = 'mutation { submitJob(input: {cluster: "here", script: "#!/bin/sh\\ntrue"}) { problem { message } } }'
ADA = '"/O=Grid/CN=Ada Lovelace" ada\n'
VERIFIER = "v" * 43

SETTINGS = """
[clusters.here]
scheduler = "slurm"
bin_dir = "/nowhere"

[auth.oidc]
issuer = "{campus}"
audience = "hpcql"
user_claim = "sub"
fold_case = true

[auth.issuers.grid]
issuer = "{grid}"
audience = "hpcql"
user_claim = "sub"
user_map = "grid.map"

[auth.issuers.grid.token_scopes]
"compute.read" = ["read"]
"compute.create" = ["read", "write"]

[auth.issuers.grid.introspection]
url = "{grid}/token/introspection"
client_id = "site:hpcql"
client_secret_variable = "GRID_SECRET"
cache_seconds = 0.2
"""


@contextmanager
def real_provider(folder):
    environment = os.environ | {"CLIENT_SECRET": CLIENT_SECRET}
    with subprocess.Popen(
        ["node", "server.js"], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as node:
        try:
            yield next(line.split()[1] for line in node.stdout if line.startswith("issuer "))
        finally:
            node.kill()


def sign_in(issuer, name, form, scope="compute.read compute.create", audience="hpcql"):
    """The tokens that a person gets through the provider's pages, by the authorization code flow."""
    challenge = base64.urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode().rstrip("=")
    common = {"client_id": "portal", "redirect_uri": f"{issuer}/back", "resource": f"urn:{audience}:{form}"}
    asked = {"response_type": "code", "scope": f"openid {scope}", "code_challenge_method": "S256"}
    with httpx.Client(base_url=issuer, follow_redirects=True, trust_env=False, verify=False, timeout=60) as browser:
        page = browser.get("/auth", params=common | asked | {"code_challenge": challenge})
        page = browser.post(page.url, data={"prompt": "login", "login": name, "password": "any"})
        code = browser.post(page.url, data={"prompt": "consent"}).url.params["code"]
        grant = {"grant_type": "authorization_code", "code": code, "code_verifier": VERIFIER}
        return browser.post("/token", data=common | grant).raise_for_status().json()


@pytest.fixture(scope="module")
def site(npm, tmp_path_factory):
    program, folder = npm(Path(__file__).with_name("real_provider")), tmp_path_factory.mktemp("site")
    with real_provider(program) as campus, real_provider(program) as grid:
        (folder / "grid.map").write_text(f"{ADA}b0b bob\n")
        (file := folder / "hpcql.toml").write_text(SETTINGS.format(campus=campus, grid=grid))
        with serving(file, env={"GRID_SECRET": CLIENT_SECRET}) as gateway:
            yield SimpleNamespace(campus=campus, grid=grid, gateway=gateway, file=file)
            assert "s3cret" not in gateway.log_text()


def grid_tokens(site, form, **more):
    return sign_in(site.grid, "/O=Grid/CN=Ada Lovelace", form, **more)


def reply_to(site, token, query=VIEWER):
    return site.gateway.http.post("/graphql", json={"query": query}, headers={"authorization": f"Bearer {token}"})


def test_a_name_is_a_user_only_at_the_issuer_that_may_say_so(site):
    reply = reply_to(site, sign_in(site.campus, "Alice", "jwt")["access_token"])
    assert reply.json()["data"]["viewer"] == {"user": "alice", "scopes": ["READ", "WRITE"]}
    assert reply_to(site, sign_in(site.grid, "alice", "jwt")["access_token"]).status_code == 403


@pytest.mark.parametrize("form", ["jwt", "opaque"])
def test_a_token_may_do_what_its_scope_says(site, form):
    writer = grid_tokens(site, form)["access_token"]
    reader = grid_tokens(site, form, scope="compute.read")["access_token"]
    assert ("." in writer) == (form == "jwt")
    assert reply_to(site, writer).json()["data"]["viewer"] == {"user": "ada", "scopes": ["READ", "WRITE"]}
    assert reply_to(site, reader).json()["data"]["viewer"] == {"user": "ada", "scopes": ["READ"]}
    payloads = [reply_to(site, each, SUBMIT).json()["data"]["submitJob"] for each in (writer, reader)]
    assert ["needs the scope `write`" in each["problem"]["message"] for each in payloads] == [False, True]


@pytest.mark.parametrize("form", ["jwt", "opaque"])
def test_the_providers_other_tokens_are_refused(site, form):
    tokens = grid_tokens(site, form)
    for each in (tokens["id_token"], tokens["refresh_token"], grid_tokens(site, form, audience="wiki")["access_token"]):
        reply = reply_to(site, each)
        assert (reply.status_code, "another audience" in reply.text) == (401, True)


@contextmanager
def socket_of(site, token):
    with connect(site.gateway.websocket_url, subprotocols=["graphql-transport-ws"], proxy=None) as socket:
        say(socket, "connection_init", payload={"authorization": f"Bearer {token}"})
        assert hear(socket)["type"] == "connection_ack"
        yield socket


def test_a_reload_reads_the_map_again_and_closes_only_the_sockets_that_it_changes(site):
    ada, bob = grid_tokens(site, "opaque")["access_token"], sign_in(site.grid, "b0b", "opaque")["access_token"]
    with socket_of(site, ada) as staying, socket_of(site, bob) as leaving:
        site.file.with_name("grid.map").write_text(f"{ADA}b0b robert\n")
        site.gateway.process.send_signal(signal.SIGHUP)
        assert closing_of(leaving)[0] == 4403
        assert reply_to(site, bob).json()["data"]["viewer"]["user"] == "robert"
        start(staying, "1", VIEWER)
        assert hear(staying)["payload"]["data"]["viewer"]["user"] == "ada"


def test_revoking_a_token_closes_its_socket(site):
    token = grid_tokens(site, "opaque")["access_token"]
    with socket_of(site, token) as socket:
        revocation = {"token": token, "client_id": "portal"}
        httpx.post(f"{site.grid}/token/revocation", data=revocation, trust_env=False).raise_for_status()
        code, reason = closing_of(socket)
    assert (code, "revoked" in reason) == (4403, True)
    assert reply_to(site, token).status_code == 401
    assert token not in site.gateway.log_text()


def test_check_finds_a_wrong_secret(site):
    command, environment = [*HPCQL, "check", "--config", site.file], child_environment({"GRID_SECRET": "s3cret"})
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert len(re.findall(r"ok +keys .* has keys for ", done.stdout)) == 2, done.stdout + done.stderr
    assert re.search(r"FAIL opaque .* answered 401\. Check url, client_id and the secret", done.stdout)
    assert (done.returncode, "s3cret" in done.stdout + done.stderr) == (1, False)
