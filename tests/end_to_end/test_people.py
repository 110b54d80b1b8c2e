import json
import secrets
import shutil
from pathlib import Path

import pytest

from tests.end_to_end.scenes import PRIVATE_WORD, cancel, job, job_error, listed, reach, submit
from tests.serving import wait_for

WAYS = ("slurm", "gridengine", "key", "sudo")
USERS = ("alice", "bob")
EVERYTHING = """name attributes { name label value }
    native { ... on SlurmJob { command submitLine } ... on GridEngineJob { scriptFile jobArgs submitCmd } }"""


@pytest.fixture(scope="module")
def submitted(gateway, folder):
    """A job by each user in each way, which prints whose it is and then waits."""
    ids = {}
    try:
        for cluster in WAYS:
            for user in USERS:
                script = "#!/bin/sh\nid -un; exec sleep 600\n"
                answer = submit(gateway, user, cluster=cluster, script=script, workDir=str(folder))
                assert answer["status"] == "ACCEPTED", answer
                ids[cluster, user] = answer["job"]["id"]
        yield ids
    finally:
        for (_, user), job_id in ids.items():
            cancel(gateway, job_id, user)


@pytest.mark.parametrize("cluster", WAYS)
@pytest.mark.parametrize(("user", "other"), [USERS, USERS[::-1]])
def test_a_job_its_output_and_its_cancelling_are_the_callers_own(gateway, submitted, cluster, user, other):
    job_id = submitted[cluster, user]
    reach(gateway, job_id, "RUNNING", user)
    assert wait_for(lambda: (job(gateway, job_id, "output { text }", user)["output"] or {}).get("text")) == f"{user}\n"
    found = job(gateway, job_id, "owner stdoutPath", user)
    assert (found["owner"], Path(found["stdoutPath"]).owner()) == (user, user)

    assert job_error(gateway, job_id, "output { text }", other)["code"] == "FORBIDDEN"
    assert cancel(gateway, job_id, other)["problem"]["code"] == "FORBIDDEN"
    assert job(gateway, job_id, "state")["state"] == "RUNNING"
    assert cancel(gateway, job_id, user) == {"ok": True, "problem": None}


@pytest.mark.parametrize("cluster", WAYS)
def test_root_is_refused(gateway, cluster):
    answer = submit(gateway, "root", cluster=cluster, script="#!/bin/sh\ntrue\n")
    assert (answer["status"], answer["problem"]["code"]) == ("NOT_SUBMITTED", "FORBIDDEN")


@pytest.mark.parametrize(
    ("cluster", "options"),
    [
        ("slurm", ("--hold", f"--export=ALL,TOKEN={PRIVATE_WORD}")),
        ("gridengine", ("-h", "-v", f"TOKEN={PRIVATE_WORD}")),
    ],
)
def test_another_users_environment_and_arguments_are_hidden(gateway, jobs, folder, cluster, options):
    script = folder / f"{PRIVATE_WORD}.sh"
    script.write_text("#!/bin/sh\ntrue\n")
    name = "-J" if cluster == "slurm" else "-N"
    job_id = jobs.submit(cluster, *options, name, "bobs", script, PRIVATE_WORD, user="bob")
    for viewer in ("bob", "admin"):
        assert wait_for(lambda viewer=viewer: PRIVATE_WORD in json.dumps(job(gateway, job_id, EVERYTHING, viewer)))
    for seen in (job(gateway, job_id, EVERYTHING, "alice"), listed(gateway, cluster, EVERYTHING, "alice")[job_id]):
        assert seen["name"] == "bobs"
        assert PRIVATE_WORD not in json.dumps(seen)
    assert job(gateway, job_id, "id", "narrow") is None
    assert job_id not in listed(gateway, cluster, "", "narrow")


@pytest.mark.parametrize("cluster", ["slurm", "gridengine"])
def test_an_admin_reads_only_a_file_that_the_jobs_owner_owns(gateway, jobs, folder, cluster):
    """The login account is alice, so it could read her file."""
    hers, his, link = (folder / secrets.token_hex(4) for _ in range(3))
    for file, user, mode in ((hers, "alice", 0o600), (his, "bob", 0o644)):
        file.write_text(f"by {user}")
        file.chmod(mode)
        shutil.chown(file, user)
    link.symlink_to(hers)
    hold = "-H" if cluster == "slurm" else "-h"
    honest, *others = (jobs.submit(cluster, hold, "-o", path, user="bob") for path in (his, hers, link))
    assert job(gateway, honest, "output { text }", "admin") == {"output": {"text": "by bob"}}
    for job_id in others:
        for viewer in ("admin", "bob"):
            error = job_error(gateway, job_id, "output { text }", viewer)
            assert (error["code"], error["data"]) == ("FORBIDDEN", {"output": None})
