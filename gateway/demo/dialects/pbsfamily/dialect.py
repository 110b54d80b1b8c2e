"""The commands that differ between PBS and Torque only in their words and exit codes."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from signal import Signals
from typing import Any, ClassVar

from adapters.model.job import JobState
from adapters.schedulers.common.units import parse_duration
from gateway.demo.batch.job import Job, Request, Task
from gateway.demo.batch.processes import Launch
from gateway.demo.batch.site import Fault, Queue
from gateway.demo.dialect import Answer, Call, Dialect, Handler, RefusalError, clock
from gateway.demo.dialects.pbsfamily.attributes import Attributes, block, job_id
from gateway.demo.options import Options, parse_options

_ID = re.compile(r"(\d{1,9})(?:\[(\d{0,9})\])?(?:\.[\w.-]+)?", re.ASCII)


class Complaint(Enum):
    UNKNOWN_JOB = auto()
    UNAUTHORIZED = auto()
    FINISHED = auto()
    WRONG_STATE = auto()
    BAD_SIGNAL = auto()
    BAD_VALUE = auto()
    UNKNOWN_RESOURCE = auto()
    BAD_DEPENDENCY = auto()
    NOT_FOR_A_TASK = auto()


Act = Callable[[Job | Task, list[Task]], Complaint | Fault | None]
"""Takes what was named, and those of its tasks that have not finished."""


class FamilyDialect(Dialect):
    submit_command = "qsub"
    complaints: ClassVar[Mapping[Complaint | Fault, tuple[str, int]]]
    """The words and the exit code. A fault that is left out is not refused."""
    version_banner: ClassVar[str]
    server_settings: ClassVar[Attributes]
    name_pattern: ClassVar[re.Pattern[str]]
    index_variable: ClassVar[str]

    @abstractmethod
    def qsub(self, call: Call) -> Answer: ...

    @abstractmethod
    def list_jobs(self, call: Call) -> Answer: ...

    @abstractmethod
    def pbsnodes(self, call: Call) -> Answer: ...

    @abstractmethod
    def output_path(self, request: Request, number: int, index: int | None, letter: str) -> str:
        """`letter` is o or e."""

    def commands(self) -> Mapping[str, Handler]:
        return {
            **dict.fromkeys(("qdel", "qhold", "qrls"), self._change_each),
            "qstat": self._qstat,
            "qsub": self.qsub,
            "qsig": self._qsig,
            "qalter": self._qalter,
            "qmove": self._qmove,
            "qrerun": lambda call: self._act("qrerun", call.arguments, lambda *_: Complaint.UNAUTHORIZED),
            "pbsnodes": self.pbsnodes,
        }

    def launch(self, task: Task) -> Launch:
        request, native_id = task.request, job_id(self.site, task.number, task.index)
        stdout, stderr = (self.output_file(task, letter) for letter in "oe")
        join = request.own.get("join")
        return Launch(
            work_dir=request.own.get("start_in") or self.site.home(request.owner),
            stdout=stderr if join == "eo" else stdout,
            stderr=stdout if join == "oe" else stderr,
            environment={
                "PBS_JOBID": native_id,
                "PBS_JOBNAME": request.name,
                "PBS_QUEUE": request.queue,
                "PBS_O_WORKDIR": request.work_dir,
                "PBS_ENVIRONMENT": "PBS_BATCH",
                **({} if task.index is None else {self.index_variable: str(task.index)}),
            },
        )

    def output_file(self, task: Task, letter: str) -> str:
        return self.output_path(task.request, task.number, task.index, letter)

    def resolve(self, operand: str) -> Job | Task | None:
        """A plain job is its one task. An array is known only with its brackets."""
        match = _ID.fullmatch(operand)
        job = self.lookup(int(match[1])) if match else None
        if match is None or job is None or job.is_array != (match[2] is not None):
            return None
        return job if match[2] == "" else job.task(int(match[2]) if match[2] else None)

    def lookup(self, number: int) -> Job | None:
        return self.batch.find(number)

    def complain(self, command: str, complaint: Complaint | Fault, operand: str) -> Answer:
        words, exit_code = self.complaints[complaint]
        full_id = operand if "." in operand else f"{operand}.{self.site.host}"
        return Answer(stderr=f"{command}: {words} {full_id}\n", exit_code=exit_code)

    def refuses(self, command: str, target: Job | Task) -> Complaint | None:
        """The scheduler's own rule, beyond whose job it is and whether it has finished."""
        return None

    def _qstat(self, call: Call) -> Answer:
        if call.arguments == ["--version"]:
            return Answer(self.version_banner)
        if "-B" in call.arguments:
            common = {"server_state": "Active", "scheduling": True, "default_queue": self.site.default_queue.name}
            settings = {**common, "query_other_jobs": True, **self.server_settings}
            return Answer(block(f"Server: {self.site.host}", settings))
        if "-Q" in call.arguments:
            return Answer("".join(map(_queue, self.site.queues.values())))
        return self.list_jobs(call)

    def _act(self, command: str, operands: list[str], act: Act) -> Answer:
        """Carries on past a job that it cannot act on, and exits with the last error."""
        errors = []
        for operand in operands:
            if not _ID.fullmatch(operand):
                errors.append(Answer(stderr=f"{command}: illegally formed job identifier: {operand}\n", exit_code=1))
            elif complaint := self._try(command, self.resolve(operand), act):
                errors.append(self.complain(command, complaint, operand))
        return Answer(stderr="".join(each.stderr for each in errors), exit_code=errors[-1].exit_code if errors else 0)

    def _try(self, command: str, target: Job | Task | None, act: Act) -> Complaint | Fault | None:
        if target is None:
            return Complaint.UNKNOWN_JOB
        if target.request.owner != self.site.user:
            return Complaint.UNAUTHORIZED
        tasks = [task for task in (target.tasks if isinstance(target, Job) else [target]) if not task.is_finished]
        return (self.refuses(command, target) or act(target, tasks)) if tasks else Complaint.FINISHED

    def _change_each(self, call: Call) -> Answer:
        change = {"qdel": self.batch.cancel, "qhold": self.batch.hold, "qrls": self.batch.release}[call.command]

        def act(_: Job | Task, tasks: list[Task]) -> None:
            for task in tasks:
                change(task)

        return self._act(call.command, call.arguments, act)

    def _qsig(self, call: Call) -> Answer:
        options = parse_options(call.arguments, {"-s": 1}, getopt=True)
        signal = Signals.__members__.get("SIG" + (options.get("-s") or "TERM").removeprefix("SIG"))

        def act(_: Job | Task, tasks: list[Task]) -> Complaint | None:
            running = [task for task in tasks if task.state is JobState.RUNNING]
            if not running or signal is None:
                return Complaint.BAD_SIGNAL if running else Complaint.WRONG_STATE
            for task in running:
                self.batch.signal(task, signal)
            return None

        return self._act("qsig", options.operands, act)

    def _qalter(self, call: Call) -> Answer:
        options = parse_options(call.arguments, {"-N": 1, "-A": 1, "-l": 1}, getopt=True)
        self.check_name("qalter", options)
        limit = parse_duration((options.get("-l") or "").removeprefix("walltime="))
        given = {"name": options.get("-N"), "account": options.get("-A"), "time_limit": limit}
        if "-l" in options and limit is None:
            return self._act("qalter", options.operands, lambda *_: Complaint.BAD_VALUE)
        changes = {key: value for key, value in given.items() if value is not None}
        return self._act("qalter", options.operands, partial(self._update, changes))

    def _qmove(self, call: Call) -> Answer:
        return self._act("qmove", call.arguments[1:], partial(self._update, {"queue": next(iter(call.arguments), "")}))

    def _update(self, changes: Mapping[str, Any], target: Job | Task, tasks: list[Task]) -> Complaint | Fault | None:
        if not any(task.is_waiting for task in tasks):
            return Complaint.WRONG_STATE
        fault = self.fault(replace(target.request, **changes))
        if fault is None:
            self.batch.update(target, **changes)
        return fault

    def fault(self, request: Request) -> Fault | None:
        return next((fault for fault in self.site.faults(request) if fault in self.complaints), None)

    def check_name(self, command: str, options: Options) -> None:
        name = options.get("-N")
        if name is not None and not self.name_pattern.fullmatch(name):
            raise self.illegal(command, "-N")

    def illegal(self, command: str, option: str) -> RefusalError:
        return RefusalError(f"{command}: illegal {option} value\nusage: {command} [-a date_time] ...", 2)

    def refusal(self, complaint: Complaint | Fault, detail: str = "") -> RefusalError:
        """How qsub turns a job down."""
        words, exit_code = self.complaints[complaint]
        return RefusalError(f"qsub: {words}{detail}", exit_code)


def _queue(queue: Queue) -> str:
    attributes = {
        "queue_type": "Execution",
        "resources_max.walltime": queue.max_time and clock(queue.max_time),
        "enabled": queue.accepts_jobs,
        "started": queue.starts_jobs,
    }
    return block(f"Queue: {queue.name}", attributes)
