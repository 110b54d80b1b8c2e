"""Reads the XML of `qstat -f -x -t` as it arrives."""

import re

from adapters.model.job import Job, JobOutcome, JobState, Listing, ReasonCode
from adapters.model.problem import unreadable
from adapters.schedulers.common import xml
from adapters.schedulers.common.layouts import Flat
from adapters.schedulers.common.reasons import reason
from adapters.schedulers.pbsfamily import ids, jobs
from adapters.schedulers.torque.jobs import add_array_request, read_job

_NUMBER = re.compile(rb"<Job_Id>(\d{1,18})[^\d]")
_ARRAY_OPTION = re.compile(r"(?:^| )-t ?([\d,%-]+)")


class JobReader:
    """Gathers the rows of one or more commands. `feed` is a command's Stream, and `end_reply` follows each."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job] = {}
        self._unreadable: list[str | None] = []
        self._stream = xml.ElementStream("Job", self._take, self._reject)

    def feed(self, data: bytes) -> None:
        self._stream.feed(data)

    def end_reply(self) -> None:
        stream, self._stream = self._stream, xml.ElementStream("Job", self._take, self._reject)
        stream.close()
        # Versions before May 2016 print nothing at all for an empty queue.
        if stream.head.strip() and not stream.ends_with("Data"):
            raise unreadable("The output of qstat -f -x is not a whole list of jobs. Run it by hand to see it.")

    def numbers(self) -> set[str]:
        return {job.number for job in self._jobs.values()}

    def awaited(self) -> list[str]:
        """Operands for the jobs that those read so far wait for."""
        wanted = (each for job in self._jobs.values() for each in job.depends_on or () if each not in self._jobs)
        return list(dict.fromkeys(each.partition(".")[0] for each in wanted if "[" not in each))

    def listing(self) -> Listing:
        elements: dict[str, Job] = {}
        for job in self._jobs.values():
            if job.array_id is not None and (job.array_id not in elements or elements[job.array_id].outcome):
                elements[job.array_id] = job
            if job.depends_on:
                self._settle_dependencies(job)
        parents = [_parent(job, array_id) for array_id, job in elements.items() if array_id not in self._jobs]
        return Listing([*self._jobs.values(), *parents], self._unreadable)

    def _settle_dependencies(self, job: Job) -> None:
        """Torque accepts a dependency on a job that has already ended the wrong way, and holds the job for ever."""
        depend = job.record.get("depend") if job.record else None
        for condition, native_id in jobs.awaited(depend) if job.state is JobState.QUEUED else ():
            other = self._jobs.get(native_id)
            if other is None or other.outcome is None or other.is_parent:
                continue
            if condition == ("afternotok" if other.outcome is JobOutcome.SUCCEEDED else "afterok"):
                job.state = JobState.BLOCKED
                job.reason = reason(ReasonCode.DEPENDENCY, depend, "The job that it waits for ended the wrong way.")

    def _take(self, flat: Flat) -> None:
        job = read_job(flat)
        if job is None:
            job_id = ids.split(dict(zip(*flat, strict=True)).get("Job_Id", ""))
            self._unreadable.append(job_id.number if job_id else None)
        else:
            self._jobs[job.native_id] = job

    def _reject(self, piece: bytes) -> None:
        number = _NUMBER.search(piece)
        self._unreadable.append(number[1].decode() if number else None)


def _parent(element: Job, array_id: str) -> Job:
    """With -t Torque lists no parent, and without it no elements. Each element has what the array was made with."""
    parent = Job(
        number=element.number,
        native_id=array_id,
        array_id=array_id,
        state=element.state,
        native_state=element.native_state,
        reason=element.reason,
        outcome=element.outcome and JobOutcome.UNKNOWN,
        name=element.name and element.name.removesuffix(f"-{element.array_index}"),
        owner=element.owner,
        account=element.account,
        queue=element.queue,
        submitted_at=element.submitted_at,
        time_limit_seconds=element.time_limit_seconds,
        time_unlimited=element.time_unlimited,
        submit_host=element.submit_host,
        work_dir=element.work_dir,
        record=element.record,
    )
    requests = _ARRAY_OPTION.findall((element.record and element.record.get("submit_args")) or "")
    if requests:
        add_array_request(parent, requests[-1])
    return parent
