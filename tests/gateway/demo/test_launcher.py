import os
import signal
import subprocess
import tempfile
from pathlib import Path

import paramiko
import pytest

from gateway.common.errors import StartupError
from gateway.demo import MAX_JOBS, demo_clusters
from tests.programs import installed
from tests.serving import running, wait_for

CLUSTERS = ["slurm", "gridengine", "pbs", "torque", "lsf"]


@pytest.fixture(scope="module")
def settings():
    with demo_clusters(0) as settings:
        yield settings


def log_in(ssh, **instead):
    client = paramiko.SSHClient()
    client.load_host_keys(ssh["known_hosts"])
    login = {"username": ssh["user"], "pkey": paramiko.Ed25519Key(filename=ssh["key_file"]), **instead}
    try:
        client.connect(ssh["host"], ssh["port"], allow_agent=False, look_for_keys=False, **login)
    except BaseException:
        client.close()
        raise
    return client


def processes_of(session):
    def is_member(pid):
        try:
            return os.getsid(pid) == session
        except OSError:
            return False

    rows = map(
        str.split, subprocess.check_output([installed("ps"), "-A", "-o", "pid=", "-o", "stat="], text=True).splitlines()
    )
    return [pid for pid, state in rows if not state.startswith("Z") and is_member(int(pid))]


def test_a_command_runs_in_a_scratch_home_with_its_streams_and_exit_code(settings):
    cluster = settings["clusters"]["slurm"]
    with log_in(cluster["ssh"]) as client:
        stdin, stdout, stderr = client.exec_command('cat; echo "$HOME" >&2; exit 3', timeout=30)
        stdin.write(b"\xff\0text")
        stdin.close()
        assert stdout.read() == b"\xff\0text"
        assert Path(stderr.read().decode().strip()).is_relative_to(Path(cluster["bin_dir"]).parent)
        assert stdout.channel.recv_exit_status() == 3


def test_only_the_key_made_at_start_up_logs_in(settings):
    ssh = settings["clusters"]["slurm"]["ssh"]
    assert ssh["host"] == "127.0.0.1"
    for instead in ({"pkey": paramiko.ECDSAKey.generate()}, {"pkey": None, "password": ""}, {"username": "other"}):
        with pytest.raises(paramiko.AuthenticationException):
            log_in(ssh, **instead)


@pytest.mark.parametrize("jobs", [-1, MAX_JOBS + 1])
def test_a_number_of_jobs_out_of_range_is_refused(jobs):
    with pytest.raises(StartupError, match="from 0 to 100,000"), demo_clusters(jobs):
        pass


def test_nothing_is_left_after_a_ctrl_c_while_the_clusters_start(tmp_path, monkeypatch):
    def interrupt():
        wait_for(lambda: list(tmp_path.glob("*/*")))
        raise KeyboardInterrupt

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(KeyboardInterrupt), demo_clusters(0, interrupt):
        pass
    assert list(tmp_path.iterdir()) == []


def test_five_simulated_clusters_share_the_jobs_and_have_a_custom_field_and_output():
    with running("demo", "--jobs", 250) as demo:
        found = demo.ask("""{
          clusters { id title status { up } }
          jobs(first: 0) { groups(by: CLUSTER) { key count } }
          mine: jobs(filter: {mine: true}) { nodes { cluster { id } custom { grant } output { text } } }
        }""")
    assert [each["id"] for each in found["clusters"]] == CLUSTERS
    assert all(each["title"].startswith("Simulated ") and each["status"]["up"] for each in found["clusters"])
    # A job that has just taken another's place may be missing yet, and the other still shown.
    assert {each["key"] for each in found["jobs"]["groups"] if 40 <= each["count"] <= 60} == set(CLUSTERS)
    mine = found["mine"]["nodes"]
    assert all(job["custom"]["grant"] for job in mine)
    assert {job["cluster"]["id"] for job in mine if job["output"] and "made up" in job["output"]["text"]} == {*CLUSTERS}


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_no_process_or_file_is_left_however_the_gateway_ends(tmp_path, ending):
    # Longer than a socket's path may be, and with a space.
    scratch, pid_file = tmp_path / ("long name " * 12).strip(), tmp_path / "pid"
    scratch.mkdir()
    script = f"trap '' TERM HUP INT; mkdir -p a/b; chmod 0 a; sleep 300 & echo $$ >{pid_file}; wait"
    with running("demo", "--jobs", 0, env={"TMPDIR": str(scratch)}) as demo:
        mutation = (
            'mutation($s: String!) { submitJob(input: {cluster: "pbs", script: $s}) { status problem { message } } }'
        )
        assert demo.ask(mutation, {"s": script})["submitJob"] == {"status": "ACCEPTED", "problem": None}
        session = os.getsid(int(wait_for(lambda: pid_file.exists() and pid_file.read_text())))
        assert len(processes_of(session)) >= 3
        assert list(scratch.iterdir())
        demo.process.send_signal(ending)
        demo.process.wait(30)
        wait_for(lambda: not processes_of(session))
        assert list(scratch.iterdir()) == []
        assert "Traceback" not in demo.log_text()
