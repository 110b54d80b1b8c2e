"""Submitting and acting."""

import os
import subprocess
import time
from unittest.mock import patch

import pytest

from adapters.model.command import Reply
from adapters.model.job import Job, JobState
from adapters.model.problem import ProblemCode, ProblemError
from adapters.model.spec import (
    Action,
    ArraySpec,
    Dependency,
    DependencyCondition,
    EmailSpec,
    JobAction,
    JobChanges,
    JobSpec,
    Target,
)
from adapters.schedulers.lsf.directives import group_arguments, read_directives
from adapters.schedulers.lsf.site import Product
from adapters.schedulers.lsf.submit import plan, read_reply
from tests.adapters.schedulers.lsf.replay import Scripted, ibm, recording, utc

LSF_10, LSF_9, OPENLAVA = Product((10, 1, 0, 14)), Product((9, 1, 3)), Product((4, 0, 0), is_openlava=True)
ODD = "a'b\"c\\n $HOME `x`,é%s\nnext\n"


def planned(product=LSF_10, group=None, script="#!/bin/sh\nsleep 600\n", marker="m", **options):
    return plan(JobSpec(script=script, work_dir="/srv", **options), marker, time.time(), product, group, False)


def options_of(submission):
    return set(group_arguments(submission.argv[1:]))


def output_of(submission, tmp_path):
    (tmp_path / "job").write_bytes(submission.script)
    env = {"PATH": os.defpath, "TMPDIR": str(tmp_path), **submission.env}
    return subprocess.run(["/bin/sh", tmp_path / "job"], env=env, capture_output=True, check=True).stdout.decode()


@pytest.mark.parametrize(
    ("at", "options"),
    [
        (
            1,
            {
                "name": "running",
                "queue": "normal",
                "account": "proj1",
                "time_limit_seconds": 1170,
                "cpus_per_node": 2,
                "memory_per_node_bytes": 256 << 20,
                "stdout_path": "/srv/run.%J.out",
                "stderr_path": "/srv/run.%J.err",
                "rerunnable": True,
                "email": EmailSpec(("alice@example.org",), on_start=True),
            },
        ),
        (3, {"name": "held", "hold": True}),
        (7, {"name": "dependency", "dependencies": (Dependency("102"),)}),
        (10, {"name": "array", "array": ArraySpec(1, 7, 2, 2)}),
    ],
)
def test_the_plan_is_the_command_that_openlava_took(at, options):
    taken = recording("submit")["exchanges"][at]
    submission = planned(OPENLAVA, marker=f"{at:032x}", **options)
    assert (list(submission.argv), submission.script.decode()) == (taken["argv"], taken["stdin"])


def test_options_for_lsf_10_have_units_and_a_year():
    dependencies = (Dependency("5"), Dependency("6[2]", DependencyCondition.FAILED))
    with patch("time.time", return_value=utc(2026, 12, 31)):
        submission = planned(
            group="curie",
            node_count=2,
            cpus_per_node=4,
            memory_per_node_bytes=(1 << 30) + 1,
            gpus_per_node=2,
            gpu_type="a100",
            reservation="r1",
            rerunnable=False,
            start_after=utc(2027, 1, 1, 8, 0, 1),
            dependencies=dependencies,
        )
    assert options_of(submission) == {
        *(("-J", "script"), ("-Jd", "hpcql:m"), ("-cwd", "/srv"), ("-oo", "/srv/lsf-%J.out"), ("-m", "curie")),
        *(("-n", "8"), ("-R", "span[ptile=4]"), ("-M", "1025MB"), ("-hl",), ("-R", "rusage[mem=1025MB/host]")),
        *(("-gpu", "num=2/host:gmodel=a100"), ("-U", "r1"), ("-rn",), ("-b", "2027:01:01:08:01")),
        ("-w", "done(5) && exit(6[2])"),
    }
    assert submission.env["TZ"] == "UTC"


def test_a_start_time_that_has_passed_is_not_moved_to_next_year():
    assert "-b" not in planned(start_after=utc(2020, 1, 1)).argv


def test_only_directives_that_an_argument_would_not_win_over_are_removed():
    script = '#!/bin/sh\n#BSUB -J "mine[1-3]" -q short # why\n#BSUB -H\n#BSUB -o old\n'
    script += '#BSUB -R "select[a] rusage[mem=9:lic=1]"\ntrue\n'
    submission = planned(script=script, name="new", hold=False, stdout_path="/new", memory_per_node_bytes=1 << 20)
    assert read_directives(submission.script.decode()) == [("-J", "mine[1-3]"), ("-q", "short")]
    assert submission.script.count(b"\n") == script.count("\n")
    expected = {("-J", "new[1-3]"), ("-oo", "/new"), ("-R", "select[a]"), ("-R", "rusage[mem=1MB/host:lic=1]")}
    assert expected <= options_of(submission)


def test_the_output_file_of_a_script_is_kept():
    submission = planned(script="#BSUB -o mine\ntrue\n", native_arguments=("-x", "-G", "g"))
    assert ("-oo" in submission.argv, submission.stdout_pattern) == (False, None)
    assert submission.argv[-3:] == ("-x", "-G", "g")


def test_values_arrive_byte_for_byte_and_stay_out_of_what_other_users_see(tmp_path):
    environment = (("V", ODD), ("EMPTY", ""), ("LONG", "é" * 1500), ("PATH", "/nowhere"), ("TOKEN", "secret"))
    script = '#!/bin/sh\nprintf "%s|" "$V" "${EMPTY-unset}" "$LONG" "$PATH" "${HPCQL_PART_1-}" "$@"\n'
    submission = planned(script=script, environment=environment, arguments=(ODD, ""))
    assert output_of(submission, tmp_path) == f"{ODD}||{'é' * 1500}|/nowhere||{ODD}||"
    assert "secret" not in f"{submission.argv} {submission.script}"


@pytest.mark.parametrize("first_line", ["#!/bin/sh", "# none", "#!/usr/bin/env sh"])
def test_the_job_does_not_inherit_what_was_set_for_bsub(tmp_path, first_line):
    script = f'{first_line}\n\n#BSUB -x\nif true; then echo "${{LSB_NTRIES-no}} ${{TZ-no}}"; fi\n'
    assert output_of(planned(script=script, start_after=utc(2099, 1, 1)), tmp_path) == "no no\n"


def test_a_script_in_another_language_is_run_unchanged(tmp_path):
    script = "#!/bin/cat\n#BSUB -x\nprint(1)\n"
    submission = planned(script=script)
    assert (output_of(submission, tmp_path), read_directives(submission.script.decode())) == (script, [("-x",)])


@pytest.mark.parametrize(
    ("product", "options", "code", "field"),
    [
        (LSF_10, {"name": "a[1]"}, "BAD_INPUT", "name"),
        (LSF_10, {"name": "123"}, "BAD_INPUT", "name"),
        (LSF_10, {"array": ArraySpec(0, 3)}, "BAD_INPUT", "array.start"),
        (LSF_10, {"gpu_type": "a:mode=x"}, "BAD_INPUT", "gpuType"),
        (LSF_10, {"native_arguments": ("ls",)}, "BAD_INPUT", "nativeArguments"),
        (LSF_10, {"native_arguments": ("-G", "a", "ls")}, "BAD_INPUT", "nativeArguments"),
        (LSF_10, {"native_arguments": ("-x", "ls")}, "BAD_INPUT", "nativeArguments"),
        (LSF_10, {"native_arguments": ("-K",)}, "UNSUPPORTED", "nativeArguments"),
        (LSF_10, {"script": "#BSUB -Is\ntrue\n"}, "UNSUPPORTED", "script"),
        (LSF_10, {"script": "#BSUB -env none\ntrue\n", "environment": (("A", "b"),)}, "UNSUPPORTED", "environment"),
        (LSF_10, {"qos": "high"}, "UNSUPPORTED", "qos"),
        (LSF_10, {"cpus_per_node": 4, "tasks_per_node": 2}, "UNSUPPORTED", "tasksPerNode"),
        (LSF_10, {"email": EmailSpec(("a@example.org", "b@example.org"))}, "UNSUPPORTED", "email.to"),
        (LSF_9, {"memory_per_node_bytes": 1}, "UNSUPPORTED", "memoryPerNodeBytes"),
        (LSF_9, {"gpus_per_node": 1}, "UNSUPPORTED", "gpusPerNode"),
        (OPENLAVA, {"reservation": "r"}, "UNSUPPORTED", "reservation"),
        (OPENLAVA, {"start_after": utc(2099, 1, 1)}, "UNSUPPORTED", "startAfter"),
    ],
)
def test_what_cannot_be_honoured_is_refused(product, options, code, field):
    with pytest.raises(ProblemError) as raised:
        planned(product, **options)
    assert (raised.value.problem.code.name, raised.value.problem.field) == (code, f"input.{field}")


def test_an_id_after_a_wait_is_read():
    answer = read_reply(Reply(0, b"Cannot connect to LSF. Please wait ...\nJob <5> is submitted to queue <q>.\n"))
    assert (answer.native_id, answer.messages) == ("5", ("Cannot connect to LSF. Please wait ...",))


@pytest.mark.parametrize("text", [b"Failed in an LSF library call: End of file. Job not submitted.", b"Killed", b""])
def test_a_reply_that_may_have_been_lost_leaves_the_job_in_doubt(text):
    assert read_reply(Reply(255, stderr=text)).may_exist


def array(*states):
    tasks = tuple(
        Job(number="5", native_id=f"5[{index}]", array_id="5", array_index=index, state=state, native_state=word)
        for index, (state, word) in enumerate(states, 1)
    )
    return Target(Job(number="5", native_id="5", array_id="5", state=JobState.RUNNING, tasks=tasks), whole=True)


async def test_holding_an_array_leaves_its_running_tasks_alone():
    run = Scripted(lambda _: Reply(255, stderr=b"Job <5[2]>: User permission denied\n"))
    target = array((JobState.RUNNING, "RUN"), (JobState.QUEUED, "PEND"))
    refusals = await (await ibm()).act(run, Action(JobAction.HOLD), [target])
    assert run.calls == [("bstop", "5[2]")]
    assert refusals["5"].code is ProblemCode.FORBIDDEN


async def test_a_task_on_a_lost_host_is_removed_by_force():
    run = Scripted(lambda _: Reply(255, stderr=b"Job <5>: Operation is in progress\n"))
    target = array((JobState.RUNNING, "RUN"), (JobState.UNKNOWN, "UNKWN"))
    assert await (await ibm()).act(run, Action(JobAction.CANCEL), [target]) == {}
    assert run.calls == [("bkill", "5"), ("bkill", "-r", "5[2]")]


async def test_a_new_name_with_brackets_is_refused_before_anything_runs():
    run = Scripted(lambda _: Reply(0))
    with pytest.raises(ProblemError) as raised:
        await (await ibm()).act(run, Action(JobAction.UPDATE, changes=JobChanges(name="a[1]")), [array()])
    assert (raised.value.problem.field, run.calls) == ("changes.name", [])
