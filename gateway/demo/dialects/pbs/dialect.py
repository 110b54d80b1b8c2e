"""The commands of PBS."""

import re
from collections.abc import Mapping
from pathlib import Path

from adapters.model.job import JobOutcome, ReasonCode
from gateway.demo.batch.job import Job, Request, Task
from gateway.demo.batch.quirks import Quirks
from gateway.demo.batch.site import MAX_ARRAY_TASKS, Fault, Node
from gateway.demo.dialect import Answer, Call, Handler, RefusalError
from gateway.demo.dialects.pbs.records import Records
from gateway.demo.dialects.pbsfamily.attributes import block, job_id, size
from gateway.demo.dialects.pbsfamily.dialect import Complaint, FamilyDialect
from gateway.demo.dialects.pbsfamily.qsub import Submission
from gateway.demo.options import parse_options

_RANGE = re.compile(r"(\d{1,9})-(\d{1,9})(?::([1-9]\d{0,8}))?")
_SUBJOBS = re.compile(rf"(\d+)\[{_RANGE.pattern}\]")
_ARRAY = re.compile(rf"{_RANGE.pattern}(?:%(\d{{1,9}}))?")
_CHUNK_RESOURCES = {"ncpus", "mem", "ngpus", "mpiprocs", "ompthreads", "gpu_model"}


class PbsDialect(FamilyDialect):
    title = "PBS"
    quirks = Quirks(
        first_number=52000,
        keep_finished=0,
        failed_dependency_cancels=True,
        queued_reasons=(
            *(ReasonCode.RESOURCES, ReasonCode.PRIORITY, ReasonCode.LIMIT),
            *(ReasonCode.RESERVATION, ReasonCode.NODES_UNAVAILABLE),
        ),
        blocked_reasons=(ReasonCode.RESOURCES,),
        failures=(JobOutcome.FAILED, JobOutcome.CANCELLED, JobOutcome.OUT_OF_MEMORY, JobOutcome.NODE_FAILED),
    )
    comment_attribute = "project"
    settings = {"pbs": {"gpu_type_resource": "gpu_model"}}
    version_banner = "pbs_version = 23.06.06\n"
    server_settings = {
        "max_array_size": MAX_ARRAY_TASKS,
        "pbs_version": "23.06.06",
        "job_history_enable": True,
        "job_history_duration": "9600:00:00",
    }
    name_pattern = re.compile(r"[A-Za-z0-9_+.-]{1,230}")
    index_variable = "PBS_ARRAY_INDEX"
    complaints = {
        Complaint.UNKNOWN_JOB: ("Unknown Job Id", 153),
        Complaint.UNAUTHORIZED: ("Unauthorized Request ", 159),
        Complaint.FINISHED: ("Job has finished", 35),
        Complaint.WRONG_STATE: ("Request invalid for state of job", 168),
        Complaint.BAD_SIGNAL: ("Unknown/illegal signal name", 165),
        Complaint.BAD_VALUE: ("Illegal attribute or resource value", 166),
        Complaint.UNKNOWN_RESOURCE: ("Unknown resource", 187),
        Complaint.BAD_DEPENDENCY: ("Unknown Job Id", 153),
        Complaint.NOT_FOR_A_TASK: ("Invalid request", 156),
        Fault.UNKNOWN_QUEUE: ("Unknown queue", 170),
        Fault.CLOSED_QUEUE: ("Queue is not enabled", 173),
        Fault.OVER_TIME_LIMIT: ("Job violates queue and/or server resource limits", 188),
        Fault.ARRAY_TOO_LARGE: ("Array job exceeds server or queue size limit", 3),
    }

    def commands(self) -> Mapping[str, Handler]:
        return {**super().commands(), "qselect": self._qselect, "pbs_rstat": lambda _: Answer()}

    def lookup(self, number: int) -> Job | None:
        return self.batch.recall(number)

    def refuses(self, command: str, target: Job | Task) -> Complaint | None:
        is_subjob = isinstance(target, Task) and target.index is not None
        return Complaint.NOT_FOR_A_TASK if is_subjob and command not in ("qdel", "qsig", "qrerun") else None

    def output_path(self, request: Request, number: int, index: int | None, letter: str) -> str:
        default = f"{request.work_dir}/{request.name}.{letter}{number}" + ".^array_index^" * bool(request.indices)
        path = (request.stdout if letter == "o" else request.stderr) or default
        return path if index is None else path.replace("^array_index^", str(index))

    def output_file(self, task: Task, letter: str) -> str:
        path = super().output_file(task, letter)
        suffix = "OU" if letter == "o" else "ER"
        return f"{path}/{job_id(self.site, task.number, task.index)}.{suffix}" if Path(path).is_dir() else path

    def qsub(self, call: Call) -> Answer:
        submission = Submission(self, call, {"-J": 1, "-P": 1}, {"select", "place"})
        resources, get = submission.resources, submission.options.get
        select = resources.get("select")
        for name in resources.keys() & {"ncpus", "mem"} if select else ():
            raise RefusalError(f'qsub: "-lresource=" cannot be used with "select" or "place", resource is: {name}', 5)
        count, *parts = (select or "1").split(":")
        chunk = {name: value for name, _, value in (part.partition("=") for part in parts)}
        for name in chunk.keys() - _CHUNK_RESOURCES:
            raise self.refusal(Complaint.UNKNOWN_RESOURCE, f": {name}")
        chunk = resources | chunk
        array = _ARRAY.fullmatch(get("-J") or "")
        if "-J" in submission.options and (array is None or int(array[1]) >= int(array[2])):
            raise self.illegal("qsub", "-J")
        return submission.submit(
            {"select": select, "place": resources.get("place", "free"), "project": get("-P")},
            node_count=submission.count("select", count, 1),
            cpus_per_node=submission.count("ncpus", chunk.get("ncpus"), 1),
            gpus_per_node=submission.count("ngpus", chunk.get("ngpus"), 0),
            memory_per_node=submission.size("mem", chunk.get("mem")),
            indices=array and range(int(array[1]), int(array[2]) + 1, int(array[3] or 1)),
            max_running=int(array[4]) if array and array[4] else None,
        )

    def list_jobs(self, call: Call) -> Answer:
        options = parse_options(call.arguments, dict.fromkeys(("-f", "-w", "-E", "-x", "-t"), 0), getopt=True)
        if "-f" not in options or "-w" not in options or (options.operands[1:] and "-E" not in options):
            raise RefusalError("qstat: this simulated cluster lists jobs only with -fw, and several only with -E", 2)
        named = [each for operand in options.operands for each in self._named(operand)]
        if options.operands and not named:
            return self.complain("qstat", Complaint.UNKNOWN_JOB, options.operands[-1])
        known = named or (self.batch.remembered() if "-x" in options else list(self.batch.jobs.values()))
        shown = [each for each in known if "-x" in options or (each.job if isinstance(each, Task) else each).unfinished]
        if named and not shown:
            hint = "use -x or -H to obtain historical job information"
            raise RefusalError(f"qstat: {job_id(self.site, named[-1].number)} Job has finished, {hint}", 35)
        records = Records(self, call)
        return Answer("".join(records.of(row) for each in shown for row in _rows(each, "-t" in options)))

    def pbsnodes(self, call: Call) -> Answer:
        return Answer("".join(map(self._node, self.site.nodes.values())))

    def _named(self, operand: str) -> list[Job | Task]:
        if match := _SUBJOBS.fullmatch(operand):
            job = self.lookup(int(match[1]))
            wanted = range(int(match[2]), int(match[3]) + 1, int(match[4] or 1))
            return [task for task in job.tasks if task.index is not None and task.index in wanted] if job else []
        target = self.resolve(operand)
        return [] if target is None else [target]

    def _qselect(self, call: Call) -> Answer:
        options = parse_options(call.arguments, {"-H": 0, "-J": 0, "-x": 0, "-t": 1, "-u": 1}, getopt=True)
        condition, since = options.get("-t") or "", 0.0
        if condition:
            since = call.parse_time(condition[1:], ".ge.%Y%m%d%H%M.%S", self.illegal("qselect", "-t")) or 0
        known = self.batch.remembered(since) if "-x" in options or "-H" in options else self.batch.jobs.values()
        jobs = [job for job in known if "-x" in options or ("-H" in options) != bool(job.unfinished)]
        if "-J" in options:
            jobs = [job for job in jobs if job.is_array]
        if owners := options.get("-u"):
            jobs = [job for job in jobs if job.request.owner in owners.split(",")]
        if condition:
            jobs = [job for job in jobs if ((condition[0] == "m" and job.finished_at) or job.submitted_at) >= since]
        return Answer("".join(job_id(self.site, job.number, "" if job.is_array else None) + "\n" for job in jobs))

    def _node(self, node: Node) -> str:
        in_service = "job-busy" if node.cpus_in_use >= node.cpus else "free"
        attributes = {
            "Mom": node.name,
            "ntype": "PBS",
            "state": "down" if node.down else "offline" if node.draining else in_service,
            "jobs": ", ".join(f"{job_id(self.site, task.number, task.index)}/0" for task in node.tasks) or None,
            **{f"resources_available.{feature}": True for feature in node.features},
            "resources_available.gpu_model": node.gpu_type,
            "resources_available.host": node.name,
            "resources_available.mem": size(node.memory),
            "resources_available.ncpus": node.cpus,
            "resources_available.ngpus": node.gpus or None,
            "resources_assigned.mem": size(node.memory_in_use),
            "resources_assigned.ncpus": node.cpus_in_use,
            "resources_assigned.ngpus": node.gpus_in_use or None,
        }
        return block(node.name, attributes, indent=5)


def _rows(target: Job | Task, with_subjobs: bool) -> list[Job | Task]:
    """Clients cannot count on PBS to list a parent first, so here the subjobs that have started come before it."""
    if not (with_subjobs and isinstance(target, Job) and target.is_array):
        return [target]
    started = [task for task in target.tasks if not task.is_waiting]
    return [*started, target, *(task for task in target.tasks if task.is_waiting)]
