"""What one record of `qstat -f` means."""

import re
from functools import lru_cache

from adapters.model.job import WAITING, Job, JobOutcome, JobState
from adapters.schedulers.common.units import shared
from adapters.schedulers.pbs.states import STATES, outcome, waiting
from adapters.schedulers.pbsfamily import jobs, values
from adapters.schedulers.pbsfamily.jobs import Attributes

_STAND_IN_OUTCOMES = {"Subjob failed": JobOutcome.FAILED, "Subjob terminated": JobOutcome.CANCELLED}
_VNODE = re.compile(r"(?:^|\+)\(?([^:+()\[]+)")
_HOST = re.compile(r"(?:^|\+)([^/+]+)")


def _describe(job: Job, attributes: Attributes) -> None:
    get = attributes.get
    job.cpus = values.integer(get("Resource_List.ncpus"))
    job.gpus = values.integer(get("Resource_List.ngpus"))
    job.submit_host = shared(get("Submit_Host"))
    if (runs := values.integer(get("run_count"))) is not None:
        job.restart_count = max(runs - (job.state not in WAITING and "stime" in attributes), 0)
    if job.is_parent:
        job.array_indices = values.indices(get("array_indices_submitted"))
        job.array_max_running = values.integer(get("max_run_subjobs"))
    if job.state in WAITING:
        _add_wait(job, attributes)
    elif job.array_index is not None and "array_index" not in attributes and "exec_host" not in attributes:
        _add_stand_in(job, attributes)
    else:
        _add_run(job, attributes)


read_job = jobs.RowReader("pbs", STATES, _describe).read


def _add_wait(job: Job, attributes: Attributes) -> None:
    job.state, job.reason = waiting(attributes)
    jobs.add_dependencies(job, attributes)
    if job.state is JobState.QUEUED:
        job.expected_start_at = values.moment(attributes.get("estimated.start_time"))


def _add_stand_in(job: Job, attributes: Attributes) -> None:
    """For a subjob of which it has no record, PBS shows the parent's, with only the state and the comment changed."""
    if attributes["job_state"] == "F" and "stime" not in attributes:
        # The array ended without having begun.
        job.outcome, job.finished_at = JobOutcome.CANCELLED, values.moment(attributes.get("mtime"))
        return
    job.node_names = None
    if job.state is JobState.FINISHED:
        # Deleting an array wipes the records of its finished subjobs, so the outcome may be unknown (OpenPBS 23.06).
        job.outcome = _STAND_IN_OUTCOMES.get(attributes.get("comment", ""), JobOutcome.UNKNOWN)


def _add_run(job: Job, attributes: Attributes) -> None:
    get = attributes.get
    job.started_at = values.moment(get("stime"))
    job.node_names = _hosts(get("exec_vnode"), get("exec_host"))
    job.node_count = len(job.node_names) or job.node_count
    jobs.add_usage(job, attributes)
    if job.state is not JobState.FINISHED:
        return
    # A parent's Exit_status is no exit code, and can be 0 though a subjob failed.
    status = None if job.is_parent else values.integer(get("Exit_status"))
    jobs.add_exit(job, status)
    job.outcome = outcome(job, status, attributes)
    # A job that was run again, and deleted while it waited, keeps the obittime of its earlier run.
    ended = get("obittime") if job.started_at is not None and not job.is_parent else None
    job.finished_at = values.moment(ended or get("history_timestamp") or get("mtime"))


@lru_cache(maxsize=4096)
def _hosts(exec_vnode: str | None, exec_host: str | None) -> tuple[str, ...]:
    """exec_host names the host of the execution daemon, which may serve many nodes. `n1[0]` is a part of `n1`."""
    return tuple(dict.fromkeys(_VNODE.findall(exec_vnode) if exec_vnode else _HOST.findall(exec_host or "")))
