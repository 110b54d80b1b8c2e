import json
import logging
import os
import pwd
import re
import runpy
import signal
import socket
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

import pytest
from graphql import build_schema
from typer.testing import CliRunner

from gateway.auth.startup import take_startup_token
from gateway.cli import app
from gateway.common.errors import StartupError
from gateway.common.tokens import digest
from gateway.server.listener import listen
from gateway.settings import load_settings, parse_settings
from tests.serving import HPCQL, ROOT, child_environment, running, serving, wait_for

SCOPES = "{ viewer { scopes } }"


def hpcql(*arguments, env=None):
    command = [*HPCQL, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=child_environment(env), capture_output=True, text=True, timeout=90)


def invoke(*arguments):
    """In this process, which is quicker. A command sets up logging, which must not silence later tests' logs."""
    handlers, levels = logging.root.handlers[:], {each: each.level for each in _loggers()}
    try:
        return CliRunner().invoke(app, list(map(str, arguments)))
    finally:
        logging.captureWarnings(False)
        logging.root.handlers[:] = handlers
        for each in _loggers():
            each.setLevel(levels.get(each, logging.NOTSET))


def _loggers():
    return [logging.root, *map(logging.getLogger, list(logging.root.manager.loggerDict))]


def test_help_lists_the_commands_without_loading_the_server():
    done = hpcql("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert {"serve", "demo", "schema", "token", "import-ood"} <= set(done.stdout.split())
    assert "typer" in done.stderr
    assert not re.search("pydantic|strawberry|paramiko|uvicorn", done.stderr)


def test_the_version_is_the_distributions():
    assert invoke("--version").stdout == f"hpcql {version('hpcql')}\n"


def test_a_new_token_comes_with_a_block_that_holds_only_its_digest(tmp_path):
    done = invoke("token", "new", "--user", "dana", "--scope", "READ_ALL,write", "--name", 'the "portal"')
    (token,) = re.findall(r"hpcql_\S{43}", done.stderr)
    (tmp_path / "hpcql.toml").write_text(done.stdout)
    (block,) = load_settings(tmp_path / "hpcql.toml").auth.tokens
    assert (block.sha256, block.user, block.name) == (digest(token), "dana", 'the "portal"')
    assert [scope.value for scope in block.scopes] == ["read_all", "write"]
    assert token not in done.stdout


def new_token_as(monkeypatch, account, *arguments):
    name, uid, shell = account
    monkeypatch.setattr(pwd, "getpwuid", lambda _: pwd.struct_passwd((name, "x", uid, uid, "", "/", shell)))
    return invoke("token", "new", *arguments)


def user_of(done):
    return parse_settings(tomllib.loads(done.stdout)).auth.tokens[0].user


@pytest.mark.parametrize(
    "account",
    [("root", 0, "/bin/bash"), ("backup", 34, "/bin/sh"), ("slurm", 64030, "/bin/sh"), ("gw", 1200, "/sbin/nologin")],
)
def test_a_token_never_stands_for_a_system_account_unasked(monkeypatch, account):
    for scope in ("read_all", "admin"):
        assert user_of(new_token_as(monkeypatch, account, "--name", "support", "--scope", scope)) is None
    refused = new_token_as(monkeypatch, account)
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "system" in refused.stderr
    assert user_of(new_token_as(monkeypatch, account, "--user", account[0])) == account[0]


def test_a_persons_token_is_their_own_unless_they_ask_for_no_user(monkeypatch):
    ada = ("AD\\ada", 1200, "/bin/bash")
    assert user_of(new_token_as(monkeypatch, ada)) == "AD\\ada"
    assert user_of(new_token_as(monkeypatch, ada, "--no-user", "--scope", "read_all")) is None
    for arguments in (("--no-user",), ("--no-user", "--user", "bob", "--scope", "admin"), ("--user", "../bob")):
        refused = new_token_as(monkeypatch, ada, *arguments)
        assert (refused.exit_code, refused.stdout) == (2, "")


def test_a_portals_token_stands_for_nobody_and_a_pis_has_its_accounts(monkeypatch):
    ada = ("ada", 1200, "/bin/bash")
    assert user_of(new_token_as(monkeypatch, ada, "--scope", "act_for,read,write")) is None
    made = new_token_as(monkeypatch, ada, "--account", "physics, owens:bio", "--account", "x y")
    (block,) = tomllib.loads(made.stdout)["auth"]["tokens"]
    assert (block["scopes"], block["accounts"]) == (["read", "write", "read_accounts"], ["physics", "owens:bio", "x y"])
    for arguments in (("-s", "read_accounts"), ("-s", "read", "--account", "x"), ("--account", ""), ("-s", "act_for")):
        refused = new_token_as(monkeypatch, ada, *arguments)
        assert (refused.exit_code, refused.stdout) == (2, "")


def test_an_unknown_scope_makes_no_token():
    done = invoke("token", "new", "--scope", "root")
    assert (done.exit_code, done.stdout) == (2, "")
    assert "read, read_all, write, admin" in done.stderr


def test_the_schema_has_a_sites_custom_fields(tmp_path):
    (tmp_path / "site.toml").write_text('[custom_fields.grant]\ntype = "Int"\nfrom = { slurm = "Comment" }')
    schema = build_schema(invoke("schema", "--config", tmp_path / "site.toml").stdout)
    custom = schema.type_map[str(schema.type_map["Job"].fields["custom"].type).rstrip("!")]
    assert str(custom.fields["grant"].type) == "Int"


def test_a_busy_port_is_one_clear_line():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        done = hpcql("serve", "--port", port)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    assert line.startswith(f"Cannot listen on 127.0.0.1:{port}: the port is in use.")


def test_an_address_that_is_not_this_machines_is_explained():
    with pytest.raises(StartupError, match="this machine has no such address"):
        listen("192.0.2.7", 0)


def test_serving_a_real_cluster_needs_only_a_login(testbed):
    ssh = testbed.ssh()
    login = (
        "--ssh",
        f"alice@127.0.0.1:{ssh['port']}",
        "--key-file",
        ssh["key_file"],
        "--known-hosts",
        ssh["known_hosts"],
    )
    with running("serve", *login) as gateway:
        answer = gateway.ask("{ viewer { scopes } clusters { id status { up } } jobs { totalCount } }")
        assert answer["clusters"] == [{"id": "localhost", "status": {"up": True}}]
        assert sorted(answer["viewer"]["scopes"]) == ["READ", "READ_ALL", "WRITE"]
        assert gateway.metric("hpcql_commands_total", cluster="localhost", result="ok") >= 1
        assert gateway.metric("hpcql_connections", cluster="localhost") >= 1
        assert (gateway.folder / "state/hpcql/state.db").exists()
        gateway.process.terminate()
        assert gateway.process.wait(30) == 0
        entries = [json.loads(line) for line in gateway.log_text().splitlines()]
        assert entries[-1]["message"] == "Stopped."
        assert gateway.token() not in gateway.log_text()


def test_sigterm_lets_a_submission_finish_and_no_subscription_holds_it_up(testbed):
    folder = testbed.run("mktemp", "-d")
    gated = f"""#!/bin/sh
        touch {folder}/begun
        while [ -d {folder} ] && [ ! -e {folder}/go ]; do sleep 0.1; done
        [ -d {folder} ] && exec sbatch "$@"
    """
    testbed.run("sh", "-c", f"cat >{folder}/sbatch; chmod +x {folder}/sbatch", stdin=gated.encode())
    cluster = {"scheduler": "slurm", "ssh": testbed.ssh(), "commands": {"sbatch": f"{folder}/sbatch"}}
    submit = (
        """mutation ($script: String!) { submitJob(input: {cluster: "bed", script: $script}) { job { nativeId } } }"""
    )
    script = "#!/bin/sh\n#SBATCH --hold --job-name=in-flight\n"
    try:
        with ThreadPoolExecutor() as pool, serving({"clusters": {"bed": cluster}}) as gateway:
            events = gateway.subscribe("subscription { jobEvents { __typename } }")
            assert "errors" not in next(events)
            submission = pool.submit(gateway.ask, submit, {"script": script})
            wait_for(Path(folder, "begun").exists)
            gateway.process.terminate()
            assert all("errors" not in event for event in events)
            assert gateway.process.poll() is None
            Path(folder, "go").touch()
            job_id = submission.result()["submitJob"]["job"]["nativeId"]
            assert testbed.run("squeue", "-h", "-n", "in-flight", "-o", "%i") == job_id
            assert gateway.process.wait(30) == 0
    finally:
        testbed.run("rm", "-r", folder)
        testbed.run("scancel", "-n", "in-flight")


def test_a_chosen_token_works_and_is_never_shown_and_a_cluster_that_is_down_leaves_the_gateway_ready():
    settings = {
        "server": {"log_level": "debug"},
        "clusters": {"down": {"scheduler": "slurm", "bin_dir": "/nonexistent"}},
    }
    with serving(settings, viewers=None, env={"HPCQL_TOKEN": "a-token-of-my-own"}) as gateway:
        assert gateway.ask("{ clusters { status { up } } }") == {"clusters": [{"status": {"up": False}}]}
        assert gateway.http.get("/readyz").status_code == 200
        assert gateway.http.post("/graphql", json={"query": SCOPES}).status_code == 401
        assert "a-token-of-my-own" not in gateway.printed_text() + gateway.log_text()


def test_the_chosen_token_is_kept_from_jobs_and_means_nothing_beside_auth(monkeypatch, caplog):
    monkeypatch.setenv("HPCQL_TOKEN", "a-token-of-my-own\n")
    assert take_startup_token(None).secret == "a-token-of-my-own"
    assert "HPCQL_TOKEN" not in os.environ
    monkeypatch.setenv("HPCQL_TOKEN", "a-token-of-my-own")
    assert take_startup_token(parse_settings({"auth": {"tokens": [{"sha256": "a" * 64, "user": "bob"}]}}).auth) is None
    assert "HPCQL_TOKEN is ignored" in caplog.text


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_the_demo_serves_jobs_and_cleans_up(stop, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("d")
    with running("demo", "--jobs", 50, env={"TMPDIR": str(scratch)}) as gateway:
        assert gateway.ask("{ jobs { totalCount } }")["jobs"]["totalCount"] > 0
        assert list(scratch.iterdir())
        gateway.process.send_signal(stop)
        assert gateway.process.wait(30) == 0
        assert "Traceback" not in gateway.log_text()
    assert list(scratch.iterdir()) == []


def test_the_settings_reference_is_up_to_date(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["settings_reference.py", "--check"])
    runpy.run_path(str(ROOT / "scripts/settings_reference.py"), run_name="__main__")
    assert "| `max_sockets` |" in (ROOT / "docs/settings.md").read_text()
