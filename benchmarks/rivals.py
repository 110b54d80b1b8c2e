"""The other ways to ask Slurm, and their answers in the shape of the gateway's."""

import http.client
import os
import pwd
import shlex
import shutil
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import orjson
import paramiko

from adapters.schedulers.slurm import Slurm
from benchmarks.client import CLUSTER
from tests.serving import wait_for

COLUMNS = (
    *("JobID", "Name", "UserName", "State", "Partition", "Account", "NumCPUs", "TimeLimit", "SubmitTime", "QOS"),
    *("PriorityLong", "JobArrayID", "StartTime", "EndTime", "TimeUsed", "Dependency", "NodeList", "BatchHost"),
    *("UserID", "NumNodes", "MinMemory", "tres-alloc", "Nice", "Reason", "Reservation", "Feature", "Licenses"),
    *("WorkDir", "STDOUT", "Command", "Comment"),
)
_REST = {
    "stable": ("v0.0.38", ("-s", "openapi/v0.0.38")),
    "current": ("v0.0.42", ("-s", "slurmctld", "-d", "v0.0.42+fast")),
}
"""For each site: the newest version of its API, and the options that load only that, in its fastest form."""
# Without Accept, slurmrestd 24.11 ignores SLURMRESTD_JSON and indents its reply.
_REST_HEADERS = {"accept": "application/json", "connection": "keep-alive"}

_END = b"end of output\n"


def squeue(number=None, *, tuned=False):
    """`tuned` adds the variables that the gateway sets, which make times cheaper to print."""
    variables = [f"{name}={value}" for name, value in Slurm.environment.items()] if tuned else []
    columns = ",".join(f"{name}:|" for name in COLUMNS)
    selection = [f"--jobs={number}"] if number else []
    return " ".join([*variables, shlex.join(["squeue", "--noheader", "--all", *selection, f"--Format={columns}"])])


def _ssh(testbed, *more_options):
    ssh = testbed.ssh()
    options = ("-F", "none", "-o", "BatchMode=yes", "-o", f"UserKnownHostsFile={ssh['known_hosts']}", *more_options)
    return ["ssh", *options, "-i", ssh["key_file"], "-p", str(ssh["port"]), f"{ssh['user']}@{ssh['host']}"]


def new_ssh(testbed, command):
    return subprocess.run([*_ssh(testbed), command], stdin=subprocess.DEVNULL, capture_output=True, check=True).stdout


@contextmanager
def kept_connection(testbed):
    """Gives a function that runs a command in a new channel."""
    ssh = testbed.ssh()
    with socket.create_connection((ssh["host"], ssh["port"])) as carrier, paramiko.SSHClient() as client:
        carrier.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        client.load_system_host_keys(ssh["known_hosts"])
        client.connect(
            *(ssh["host"], ssh["port"], ssh["user"]),
            **{"key_filename": ssh["key_file"], "sock": carrier, "allow_agent": False, "look_for_keys": False},
        )

        def run(command):
            with client.get_transport().open_session() as channel:
                channel.exec_command(command)
                return b"".join(iter(lambda: channel.recv(1 << 20), b""))

        yield run


@contextmanager
def kept_shell(testbed, *ssh_options):
    """Gives a function that runs a command in a shell that OpenSSH's own client keeps open."""
    login = [*_ssh(testbed, *ssh_options), "exec /bin/sh"]
    with subprocess.Popen(login, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as ssh:

        def run(command):
            ssh.stdin.write(f"{command}; echo ".encode() + _END)
            ssh.stdin.flush()
            output = bytearray()
            while not output.endswith(_END) and (piece := ssh.stdout.read1(1 << 20)):
                output += piece
            return output.removesuffix(_END)

        yield run


def slurmrestd_of(testbed):
    """The path of the program that is as new as the site's Slurm, or None."""
    return shutil.which("slurmrestd", path=testbed.env.get("TESTBED_BIN", f"{os.environ['PATH']}:/usr/sbin"))


class _UnixConnection(http.client.HTTPConnection):
    def __init__(self, path):
        super().__init__("localhost")
        self._path = path

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(120)
        self.sock.connect(str(self._path))


@contextmanager
def slurmrestd(testbed):
    """Gives a function that gets a path. The daemon runs as alice, on a Unix socket that only she and root reach."""
    alice, (version, options) = pwd.getpwnam("alice"), _REST[testbed.site]
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, alice.pw_uid, alice.pw_gid)
        path = Path(folder, "socket")
        daemon = subprocess.Popen(
            [slurmrestd_of(testbed), "-a", "rest_auth/local", *options, f"unix:{path}"],
            env={**testbed.env, "SLURMRESTD_JSON": "compact"},
            **{"user": alice.pw_uid, "group": alice.pw_gid, "extra_groups": [], "cwd": folder},
            **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL),
        )

        connection = _UnixConnection(path)

        def get(resource):
            connection.request("GET", f"/slurm/{version}/{resource}", headers=_REST_HEADERS)
            return connection.getresponse().read()

        try:
            wait_for(path.exists)
            with closing(connection):
                yield get
        finally:
            daemon.kill()
            daemon.wait()


def _state(number, state):
    return {"id": f"{CLUSTER}:{number}", "state": {"PENDING": "QUEUED"}.get(state, state)}


def _job(number, name, owner, state, queue, account, cpus, minutes, submitted, qos, priority):
    return {
        **_state(number, state),
        "name": name,
        "owner": owner,
        "queue": queue,
        "account": account,
        "cpus": int(cpus),
        "timeLimitSeconds": int(minutes) * 60,
        "submittedAt": datetime.fromtimestamp(submitted, UTC).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "native": {"partition": queue, "qos": qos, "priorityLong": int(priority)},
    }


def jobs_of_squeue(output):
    def read(*values):
        *first, limit, submitted, qos, priority = values
        seconds = int(submitted) if submitted.isdecimal() else datetime.fromisoformat(submitted).timestamp()
        return _job(*first, limit.removesuffix(":00"), seconds, qos, priority)

    return [read(*line.split("|")[:11]) for line in output.decode().splitlines()]


def _bare(value):
    """slurmrestd 24.11 gives a number as an object, and a state as a list with its flags. 22.05 does neither."""
    return value["number"] if isinstance(value, dict) else value[0] if isinstance(value, list) else value


def jobs_of_slurmrestd(reply):
    keys = ("job_id", "name", "user_name", "job_state", "partition", "account", "cpus", "time_limit", "submit_time")
    return [_job(*(_bare(job[key]) for key in (*keys, "qos", "priority"))) for job in orjson.loads(reply)["jobs"]]


def states_of_slurmrestd(reply):
    return [_state(job["job_id"], _bare(job["state"])) for job in orjson.loads(reply)["jobs"]]
