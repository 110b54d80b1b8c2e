"""Finds out what became of a submission, from its receipt or by a search, and stores that. It submits nothing."""

import asyncio
import logging
import re
from dataclasses import dataclass, replace

from msgspec import structs

from adapters.cluster.cluster import Cluster
from adapters.cluster.commands import receipts
from adapters.cluster.commands.receipts import Receipt, Report
from adapters.cluster.concurrency.clock import REPLICA_SKEW_SECONDS
from adapters.cluster.files.inputs import NO_FOLDER
from adapters.cluster.jobs.records import Failure, Submission, SubmitStatus
from adapters.cluster.store import Store
from adapters.cluster.writes import masking, never_met, placeholder
from adapters.cluster.writes.key_states import ReceiptState, State, Step
from adapters.cluster.writes.lost_jobs import LostJobFinder
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.spec import JobSpec
from adapters.schedulers.protocol import Scheduler, SubmitReply

log = logging.getLogger(__name__)

SENDING_SECONDS = 5
"""How long a try is given to reach the cluster before its marker may be voided, and to end before a search."""
LOOK_AGAIN_SECONDS = 0.25

OPEN = Problem(ProblemCode.TIMEOUT, "The submit command has not answered yet.")
_MISSING = Problem(ProblemCode.TIMEOUT, "The submission has not reached the cluster yet.")
_VOID = Problem(ProblemCode.CLUSTER_UNREACHABLE, "The submission never reached the scheduler. Send it again.")
_WITHOUT_REPLY = {
    Report.NONE: (ReceiptState.MISSING, _MISSING),
    Report.OPEN: (ReceiptState.OPEN, OPEN),
    Report.VOID: (ReceiptState.NO_JOB, _VOID),
    Report.NO_FOLDER: (ReceiptState.NOT_SENT, NO_FOLDER),
}
# The receipt's shell is named hpcql. A wrapper's own shell can say "not found" after the real command took the job.
_NEVER_STARTED = re.compile(r"^hpcql: ", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Confirmation:
    """Takes the steps of the table in `key_states.py` for one request."""

    cluster: Cluster
    store: Store
    finder: LostJobFinder
    may_void: bool
    """Whether to leave a void receipt where there is none. No other file is ever written on the cluster."""
    spec: JobSpec | None
    """The job that was submitted, if the request gave it."""

    async def settle(self, state: State) -> State:
        """Follows the table until the next step is the request's: to answer, or to send the job."""
        while step := getattr(self, state.step, None):
            try:
                state = await step(state)
            except ProblemError as error:
                state = state.because(ReceiptState.UNKNOWN, error.problem)
        return state

    async def read(self, state: State) -> State:
        """Reads the receipt, and gives a try that is under way a few seconds to end."""
        record, clock = state.record, self.cluster.clock
        session = await self.cluster.sessions.of_user(record.origin.owner)
        await session.ready()
        run, marker = self.cluster.runners.of(record.origin.owner), record.origin.marker
        until = clock.monotonic() + self._seconds_until(max(record.sending_until, record.origin.at + SENDING_SECONDS))
        may_void = self.may_void and self._seconds_until(record.sending_until) <= 0
        receipt = await receipts.read(run, marker, void_if_none=may_void)
        while receipt.report is Report.OPEN and clock.monotonic() < until:
            await asyncio.sleep(LOOK_AGAIN_SECONDS)
            receipt = await receipts.read(run, marker, void_if_none=False)
        state = await self.interpret(state, receipt, session.scheduler, "The submit command")
        # The check is not in `search`, since the try that has just timed out must still look for its job.
        if state.step is Step.SEARCH:
            await self.cluster.gate.check(record.user or record.viewer)
        return state

    async def recall(self, state: State) -> State:
        """Takes the command's failure from the store, since a receipt that has an exit code never changes."""
        record = state.record
        assert record.failure is not None
        await self.cluster.gate.check(record.user or record.viewer)
        return State(record, ReceiptState.NO_ID, SubmitReply(problem=record.failure.problem, messages=record.messages))

    async def search(self, state: State) -> State:
        """Looks for the job on the cluster. If that settles nothing, it stores why the key stays in doubt."""
        record, reply, failure = state.record, state.reply, state.record.failure
        assert reply.problem is not None
        if failure is None and state.receipt is ReceiptState.NO_ID:
            failure = Failure(self.cluster.clock.wall(), reply.problem, reply.refusal, reply.printed_ids, state.ran)
        finding = await self.finder.find(self.cluster, record.origin, failure)
        if finding.native_id is not None:
            return State(record, ReceiptState.HAS_ID, replace(reply, native_id=finding.native_id, problem=None))
        if failure and finding.is_ruled_out:
            return State(record, ReceiptState.NO_JOB, replace(reply, problem=failure.refusal))
        problem = structs.replace(reply.problem, message=f"{reply.problem.message} {finding.doubt}".strip())
        record = structs.replace(record, problem=problem, messages=reply.messages, failure=failure)
        return await self._save(record)

    async def conclude(self, state: State) -> State:
        """Stores the final result: the job's id, or that the marker made no job."""
        reply, status = state.reply, SubmitStatus.NOT_SUBMITTED
        if reply.native_id is not None:
            await placeholder.add_submitted(self.cluster, reply.native_id, state.record)
            if state.record.is_never_met:
                await never_met.cancel(self.cluster, reply.native_id, state.record)
            status = SubmitStatus.ACCEPTED
        result = {"native_id": reply.native_id, "problem": reply.problem, "messages": reply.messages, "failure": None}
        return await self._save(structs.replace(state.record, status=status, **result))

    async def withdraw(self, state: State) -> State:
        """Frees the key of a try that sent nothing, unless another try has begun under its marker meanwhile."""
        freed = structs.replace(state.record, status=SubmitStatus.NOT_SUBMITTED, problem=state.reply.problem)
        try:
            if await self.store.swap_submission(state.record, freed):
                return State(freed)
        except ProblemError as error:
            log.warning("%s", error.problem.message)
        return replace(state, receipt=ReceiptState.UNKNOWN)

    async def note_loss(self, state: State) -> State:
        """Stores that the try is over. Unless it timed out, a new connection can often read its receipt at once."""
        problem, began = state.reply.problem, state.record.sending_until - SENDING_SECONDS
        state = await self._save(structs.replace(state.record, problem=problem, sending_until=began))
        return state if problem and problem.code is ProblemCode.TIMEOUT else State(state.record)

    async def interpret(self, state: State, receipt: Receipt, scheduler: Scheduler, command: str) -> State:
        """What a receipt says of its job. `command` is what messages call the submit command."""
        record, receipts_dir = state.record, self.cluster.settings.receipts_dir
        if receipt.report in _WITHOUT_REPLY:
            return state.because(*_WITHOUT_REPLY[receipt.report])
        if receipt.report is Report.UNWRITABLE:
            message = (
                f"The submission's receipt could not be written in {receipts_dir}. "
                f"Free some space or quota there, or set receipts_dir under [clusters.{self.cluster.id}]."
            )
            return state.because(ReceiptState.UNKNOWN, receipt.reply.problem(ProblemCode.COMMAND_FAILED, message))
        reply = scheduler.read_submit_reply(receipt.reply)
        if reply.native_id is None and _NEVER_STARTED.search(receipt.reply.error_text):
            try:
                self.cluster.runners.of(record.origin.owner).check_runnable(command, receipt.reply)
            except ProblemError as error:
                return state.because(ReceiptState.NO_JOB, error.problem)
        if record.has_environment and (reply.problem or reply.messages):
            if self.spec is None:
                reply = masking.withheld(reply, f"{receipts_dir}/{record.origin.marker}")
            else:
                reply = await asyncio.to_thread(masking.masked_reply, reply, receipt.reply, scheduler, self.spec)
        if reply.native_id is not None:
            return State(record, ReceiptState.HAS_ID, reply)
        return State(record, ReceiptState.NO_ID if reply.may_exist else ReceiptState.NO_JOB, reply, receipt.ran)

    def _seconds_until(self, stored_time: float) -> float:
        """A time further ahead than replicas' clocks differ was stored before a clock stepped back, and has passed."""
        seconds = stored_time - self.cluster.clock.wall()
        return seconds if seconds < REPLICA_SKEW_SECONDS else 0

    async def _save(self, record: Submission) -> State:
        """Stores what was learnt, unless the key already has a final result. If the store fails, the receipt has it."""
        try:
            while True:
                stored = await self.store.submission(record.viewer, record.key)
                if stored is None or stored.origin.marker != record.origin.marker:
                    break
                if stored.status is not SubmitStatus.UNCONFIRMED:
                    return State(stored, ReceiptState.UNKNOWN)
                if stored.is_never_met and not record.is_never_met:
                    # A later try was planned held, and may be the one that got through: its job needs cancelling first.
                    if record.native_id is not None:
                        return State(stored)
                    record = structs.replace(record, is_never_met=True)
                if stored.tries > record.tries:
                    record = structs.replace(record, tries=stored.tries, sending_until=stored.sending_until)
                if stored == record or await self.store.swap_submission(stored, record):
                    return State(record, ReceiptState.UNKNOWN, is_newly_accepted=record.native_id is not None)
        except ProblemError as error:
            log.warning("%s", error.problem.message)
        return State(record, ReceiptState.UNKNOWN)
