import shutil
import tempfile
from pathlib import Path

import pytest

from tests.adapters.transport.conftest import portal  # noqa: F401
from tests.adapters.transport.scenes import Sshd
from tests.end_to_end.scenes import FRESH, Jobs
from tests.serving import VIEWERS, serving

MORE_VIEWERS = {
    "narrow": {"name": "narrow", "user": "alice", "scopes": ["read"]},
    "root": {"user": "root", "scopes": ["read", "write"]},
}
CUSTOM_FIELDS = {
    "grant": {"from": {"slurm": "Comment", "gridengine": "JB_account"}, "pattern": r"grant=(\w+)"},
    "seats": {"type": "Int", "from": {"slurm": "Comment"}, "pattern": r"seats=(\w+)"},
}


@pytest.fixture(scope="package")
def folder(testbed):
    """Any account may write here."""
    with tempfile.TemporaryDirectory(dir=testbed.folder) as name:
        Path(name).chmod(0o1777)
        yield Path(name)


@pytest.fixture(scope="package")
def jobs(testbed, folder):
    jobs = Jobs(testbed, folder)
    yield jobs
    jobs.cancel_all()


@pytest.fixture(scope="package")
def gateway(testbed, folder, portal):  # noqa: F811
    """The testbed, reached in every way. `slurm` and `gridengine` act by certificate."""
    ssh = testbed.ssh()
    for user in ("alice", "bob"):
        shutil.copy(ssh["key_file"], folder / f"key-{user}")
    counting = folder / "squeue"
    counting.write_text(f'#!/bin/sh\necho "$*" >>{folder}/calls; sleep 0.3; exec /usr/bin/squeue "$@"\n')
    counting.chmod(0o755)
    certifying = {"act_as": "certificate", "ssh": {**ssh, "ca_key_file": testbed.folder / "user_ca"}}
    sshd = Sshd(testbed, folder)
    clusters = {
        "slurm": certifying,
        "gridengine": {**certifying, "scheduler": "gridengine"},
        "key": {"act_as": "key", "ssh": {**ssh, "user_key_file": f"{folder}/key-{{user}}"}},
        "sudo": {"act_as": "sudo", "env": testbed.env, "ssh": {**ssh, "user": portal, "port": sshd.port}},
        "named": {"ssh": ssh, "slurm": {"cluster": "testbed"}},
        "counted": {"ssh": ssh, "commands": {"squeue": counting}, "cache_seconds": 600},
    }
    (folder / "known_hosts").write_text(Path(ssh["known_hosts"]).read_text().replace(f":{testbed.port} ", ":* "))
    clusters["sudo"]["ssh"]["known_hosts"] = folder / "known_hosts"
    settings = {
        "clusters": {name: {**FRESH, "inventory_cache_seconds": 0, **each} for name, each in clusters.items()},
        "custom_fields": CUSTOM_FIELDS,
    }
    try:
        with serving(settings, VIEWERS | MORE_VIEWERS) as gateway:
            yield gateway
    finally:
        sshd.stop()
