"""The commands of Torque."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from adapters.model.job import JobOutcome
from gateway.demo.batch.job import Job, Request, Task
from gateway.demo.batch.quirks import Quirks
from gateway.demo.batch.site import MAX_ARRAY_TASKS, Fault, Node
from gateway.demo.dialect import Answer, Call, RefusalError
from gateway.demo.dialects.pbsfamily.attributes import job_id
from gateway.demo.dialects.pbsfamily.dialect import Complaint, FamilyDialect
from gateway.demo.dialects.pbsfamily.qsub import Submission
from gateway.demo.dialects.torque.records import cores, element, job_element
from gateway.demo.options import parse_options

_KEEP_COMPLETED_SECONDS = 86_400
_ARRAY = re.compile(r"(\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*)(?:%(\d{1,9}))?")
_OVER_LIMIT = "Job exceeds queue resource limits MSG="


class TorqueDialect(FamilyDialect):
    title = "Torque"
    quirks = Quirks(
        first_number=81000,
        keep_finished=_KEEP_COMPLETED_SECONDS,
        failed_dependency_cancels=True,
        failures=(JobOutcome.FAILED, JobOutcome.CANCELLED, JobOutcome.OUT_OF_MEMORY),
    )
    comment_attribute = "Resource_List.other"
    version_banner = "Version: 6.1.3\n"
    server_settings = {"pbs_version": "6.1.3", "keep_completed": _KEEP_COMPLETED_SECONDS}
    name_pattern = re.compile(r"[!-~]{1,256}")
    index_variable = "PBS_ARRAYID"
    complaints = {
        Complaint.UNKNOWN_JOB: ("Unknown Job Id Error MSG=cannot locate job", 153),
        Complaint.UNAUTHORIZED: ("Unauthorized Request  MSG=operation not permitted", 159),
        Complaint.FINISHED: ("Request invalid for state of job MSG=invalid state for job - COMPLETE", 170),
        Complaint.WRONG_STATE: ("Request invalid for state of job", 170),
        Complaint.BAD_SIGNAL: ("Unknown/illegal signal name", 167),
        Complaint.BAD_VALUE: ("Illegal attribute or resource value for", 168),
        Complaint.UNKNOWN_RESOURCE: ("Unknown resource type ", 189),
        Complaint.BAD_DEPENDENCY: ("Invalid Job Dependency", 208),
        Fault.UNKNOWN_QUEUE: ("Unknown queue MSG=requested queue not found", 172),
        Fault.CLOSED_QUEUE: ("Queue is not enabled MSG=queue is disabled", 175),
        Fault.OVER_TIME_LIMIT: (f"{_OVER_LIMIT}cannot satisfy queue max walltime requirement", 190),
        Fault.NO_SUCH_NODES: (f"{_OVER_LIMIT}cannot locate feasible nodes", 190),
        Fault.ARRAY_TOO_LARGE: ("Bad Job Array Request", 235),
    }

    def complain(self, command: str, complaint: Complaint | Fault, operand: str) -> Answer:
        if complaint is Complaint.UNKNOWN_JOB and command in ("qdel", "qhold", "qrls", "qalter"):
            return Answer(stderr=f"qdel: nonexistent job id: {operand}\n" * (command == "qdel"), exit_code=153)
        return super().complain(command, complaint, operand)

    def illegal(self, command: str, option: str) -> RefusalError:
        return RefusalError(f"[{command}: illegal {option} value]\n\nusage: {command} [-a date_time] ...", 2)

    def refusal(self, complaint: Complaint | Fault, detail: str = "") -> RefusalError:
        words, exit_code = self.complaints[complaint]
        return RefusalError(f"qsub: submit error ({words}{detail})", exit_code)

    def output_path(self, request: Request, number: int, index: int | None, letter: str) -> str:
        given = request.stdout if letter == "o" else request.stderr
        folder = given.rstrip("/") if given and Path(given).is_dir() else None
        path = given if given and not folder else f"{folder or request.work_dir}/{request.name}.{letter}{number}"
        return path if index is None else f"{path}-{index}"

    def output_file(self, task: Task, letter: str) -> str:
        name = task.request.name + ("" if task.index is None else f"-{task.index}")
        known = {"JOBID": job_id(self.site, task.number, task.index), "JOBNAME": name}
        path = super().output_file(task, letter)
        return re.sub(r"\$\{?PBS_(JOBID|JOBNAME)\}?", lambda match: known[match[1]], path)

    def qsub(self, call: Call) -> Answer:
        submission = Submission(self, call, {"-t": 1, "-d": 1}, {"nodes", "pmem", "other"})
        resources, get = submission.resources, submission.options.get
        count, *parts = resources.get("nodes", "1").split(":")
        each = {name: value for name, _, value in (part.partition("=") for part in parts)}
        node_count, memory = submission.count("nodes", count, 1) or 1, submission.size("mem", resources.get("mem"))
        folder = posixpath.normpath(posixpath.join(call.cwd, get("-d") or ""))
        if not Path(folder).is_dir():
            raise self.illegal("qsub", "-d")
        indices, max_running = self._array(get("-t"))
        return submission.submit(
            {"nodes": resources.get("nodes"), "start_in": folder if get("-d") else None},
            work_dir=folder,
            comment=resources.get("other"),
            node_count=node_count,
            cpus_per_node=submission.count("nodes", each.get("ppn"), 1),
            gpus_per_node=submission.count("nodes", each.get("gpus"), 0),
            memory_per_node=memory and memory // node_count,
            indices=indices,
            max_running=max_running,
        )

    def list_jobs(self, call: Call) -> Answer:
        options = parse_options(call.arguments, dict.fromkeys(("-f", "-x", "-t"), 0), getopt=True)
        if "-x" not in options or "-t" not in options:
            raise RefusalError("qstat: this simulated cluster lists jobs only with -x and -t", 2)
        if not options.operands:
            return Answer(self._document([task for job in self.batch.listed() for task in job.tasks], call.now))
        stdout, stderr = "", ""
        for operand in options.operands:
            target = self.resolve(operand)
            if target is None:
                stderr += f"qstat: Unknown Job Id Error {operand}.{self.site.host}\n"
            else:
                stdout += self._document(target.tasks if isinstance(target, Job) else [target], call.now)
        return Answer(stdout, stderr, 153 if stderr else 0)

    def pbsnodes(self, call: Call) -> Answer:
        return Answer(f"<Data>{''.join(map(self._node, self.site.nodes.values()))}</Data>\n")

    def _document(self, tasks: Sequence[Task], now: float) -> str:
        jobs = "".join(task.cached("xml", lambda each: job_element(self, each, now)) for task in tasks)
        return f'<?xml version="1.0"?>\n<Data>{jobs}</Data>\n'

    def _array(self, request: str | None) -> tuple[list[int] | None, int | None]:
        if request is None:
            return None, None
        match = _ARRAY.fullmatch(request)
        bounds = [part.split("-") for part in match[1].split(",")] if match else []
        ranges = [range(int(each[0]), int(each[-1]) + 1) for each in bounds]
        if match is None or not all(ranges) or sum(map(len, ranges)) > MAX_ARRAY_TASKS:
            raise self.refusal(Fault.ARRAY_TOO_LARGE)
        return sorted({index for each in ranges for index in each}), int(match[2]) if match[2] else None

    def _node(self, node: Node) -> str:
        jobs, first = [], 0
        for task in node.tasks:
            jobs.append(f"{cores(first, task.request.cpus_per_node)}/{job_id(self.site, task.number, task.index)}")
            first += task.request.cpus_per_node
        in_service = "job-exclusive" if node.cpus_in_use >= node.cpus else "free"
        record = {
            "name": node.name,
            "state": "down" if node.down else "offline" if node.draining else in_service,
            "power_state": "Running",
            "np": node.cpus,
            "properties": ",".join(filter(None, (*node.features, node.gpu_type))),
            "ntype": "cluster",
            "jobs": ",".join(jobs) or None,
            "status": f"opsys=linux,physmem={node.memory >> 10}kb,ncpus={node.cpus},version=6.1.3",
            "gpus": node.gpus or None,
        }
        return element("Node", record)
