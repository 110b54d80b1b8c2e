"""SIGHUP to the real process."""

import getpass
import os
import pty
import signal
import subprocess
from contextlib import contextmanager
from urllib.parse import urljoin

import httpx
import pytest

from gateway.common.tokens import digest
from gateway.demo import demo_clusters
from tests.serving import HPCQL, PATIENCE_SECONDS, ROOT, as_toml, child_environment, running, wait_for

LOCAL = {"scheduler": "slurm", "bin_dir": "/nowhere"}
VIEWER = "{ viewer { user } }"


def auth(*tokens):
    return {
        "tokens": [{"sha256": digest(each), "user": getpass.getuser(), "scopes": ["read", "write"]} for each in tokens]
    }


def write(file, **settings):
    """In one step, so that no reload reads half of it."""
    (new := file.with_suffix(".new")).write_text(as_toml({"clusters": {"a": LOCAL}, **settings}))
    new.replace(file)


def reload(gateway, file, **settings):
    before = gateway.log_text().count("Reloaded the settings.")
    write(file, **settings)
    gateway.process.send_signal(signal.SIGHUP)
    wait_for(lambda: gateway.log_text().count("Reloaded the settings.") > before)


def exit_code_under_hangups(process):
    wait_for(lambda: process.send_signal(signal.SIGHUP) or process.poll() is not None)
    return process.returncode


def status_for(gateway, token):
    return gateway.http.post(
        gateway.url, json={"query": VIEWER}, headers={"authorization": f"Bearer {token}"}
    ).status_code


def test_the_command_line_outlasts_reloads_and_the_start_up_token_does_until_auth_is_added(tmp_path):
    write(file := tmp_path / "hpcql.toml")
    with running("serve", "--config", file) as gateway:
        reload(gateway, file, limits={"max_aliases": 9})
        with gateway.subscribe("subscription { jobEvents { kind } }") as results:
            assert "data" in next(results)
            reload(gateway, file, server={"port": 1, "shutdown_seconds": 9, "log_level": "debug"}, auth=auth("new"))
            assert "withdrawn" in list(results)[-1]["errors"][0]["message"]
        assert [status_for(gateway, each) for each in (gateway.token(), "new", "other")] == [401, 200, 401]
        for line in ("restarted: server.shutdown_seconds.", "start-up token is withdrawn", '"level": "debug"'):
            wait_for(lambda line=line: line in gateway.log_text())

        for number in range(20):
            write(file, clusters={f"c{number}": LOCAL}, auth=auth("newer"))
            gateway.process.send_signal(signal.SIGHUP)
        wait_for(lambda: '"clusters_added": ["c19"]' in gateway.log_text())
        assert [status_for(gateway, each) for each in ("new", "newer")] == [401, 200]
        write(file)
        gateway.process.send_signal(signal.SIGHUP)
        wait_for(lambda: "Nobody can sign in" in gateway.log_text())
        assert status_for(gateway, gateway.token()) == 401

        gateway.process.terminate()
        assert exit_code_under_hangups(gateway.process) == 0
        assert "Traceback" not in gateway.log_text()


def test_a_withdrawn_token_loses_its_download_and_removing_auth_lets_nobody_in(tmp_path):
    with (tmp_path / "huge").open("wb") as huge:
        huge.truncate(1 << 40)
    with demo_clusters(0) as demo:
        clusters = {"slurm": demo["clusters"]["slurm"]}
        write(file := tmp_path / "hpcql.toml", clusters=clusters, auth=auth("old"))
        with running("serve", "--config", file, tokens={"me": "old"}) as gateway:
            submit = "mutation($input: SubmitJobInput!) { submitJob(input: $input) { job { id } } }"
            given = {"cluster": "slurm", "script": "#!/bin/sh\ntrue", "workDir": str(tmp_path), "hold": True}
            job = gateway.ask(submit, {"input": given})["submitJob"]["job"]
            found = gateway.ask('query($id: ID!) { job(id: $id) { file(path: "huge") { downloadUrl } } }', job)
            link = urljoin(gateway.url, found["job"]["file"]["downloadUrl"])
            with gateway.http.stream("GET", link) as response:
                pieces = response.iter_raw()
                assert next(pieces)
                reload(gateway, file, clusters=clusters)
                with pytest.raises(httpx.RemoteProtocolError):
                    all(zip(pieces, range(10_000), strict=False))
            assert gateway.http.get(link).status_code == 403
            assert [status_for(gateway, each) for each in ("old", "None")] == [401, 401]
            assert gateway.http.post(gateway.url, json={"query": VIEWER}).status_code == 401
            wait_for(lambda: "Nobody can sign in" in gateway.log_text())
            assert "clusters_reconnected" not in gateway.log_text()


@contextmanager
def started(tmp_path, *arguments, stdin=subprocess.DEVNULL):
    """The process at once, and a function that gives its output."""
    environment = child_environment({"XDG_STATE_HOME": str(tmp_path)})
    with (tmp_path / "log").open("wb") as log:
        command = [*HPCQL, "serve", "--port", "0", *arguments]
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdin=stdin, stdout=log, stderr=log, preexec_fn=_not_under_nohup
        )
    try:
        yield process, (tmp_path / "log").read_text
    finally:
        process.kill()
        process.wait()


def _not_under_nohup():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def test_a_signal_during_start_up_reloads_afterwards_and_a_closed_terminal_stops_the_gateway(tmp_path):
    os.mkfifo(file := tmp_path / "hpcql.toml")
    terminal, its_end = pty.openpty()
    with started(tmp_path, "--config", file, stdin=its_end) as (process, output):
        os.close(its_end)
        # This opens once the gateway has begun to read its settings.
        with file.open("w") as pipe:
            write(file, clusters={"later": LOCAL})
            process.send_signal(signal.SIGHUP)
            pipe.write(as_toml({"clusters": {"a": LOCAL}}))
        wait_for(lambda: '"clusters_added": ["later"]' in output())
        os.close(terminal)
        assert exit_code_under_hangups(process) == 0


def test_with_no_settings_file_it_stops_the_gateway(tmp_path):
    with started(tmp_path) as (process, output):
        wait_for(lambda: "hpcql is serving" in output())
        process.send_signal(signal.SIGHUP)
        assert process.wait(PATIENCE_SECONDS) == 0
