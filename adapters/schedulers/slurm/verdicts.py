"""What sbatch answered."""

import re

from adapters.model.command import Reply
from adapters.model.problem import Problem, ProblemCode
from adapters.schedulers.protocol import SubmitReply, Verdict
from adapters.schedulers.slurm.client import UNAVAILABLE, failure
from adapters.schedulers.slurm.values import moment

# A site's wrapper may drop --parsable.
_ID = re.compile(r"([1-9]\d{0,9})(?:;\S+)?|Submitted batch job ([1-9]\d{0,9})(?: on cluster \S+)?", re.ASCII)
_ESTIMATE = re.compile(r"^sbatch: Job \d+ to start at (\S+)", re.MULTILINE)
_REFUSAL = re.compile(r"(?:Batch job submission failed|allocation failure): (.+)")
_BAD_OPTION = re.compile(r"^\S*sbatch: (error: |fatal: |unrecognized option|invalid option|option )", re.MULTILINE)
_NEVER_SENT = re.compile(r"\(connect failure\)|Munge encode failed|can't be reached now|Unable to establish control")
_FIELDS = {
    "Invalid partition": "input.queue",
    "Invalid account": "input.account",
    "Invalid qos": "input.qos",
    "Requested reservation": "input.reservation",
    "Requested time limit": "input.timeLimitSeconds",
    "Invalid job array": "input.array",
    "Job dependency problem": "input.dependencies",
    "Invalid generic resource": "input.gpusPerNode",
}


def read_submit_reply(reply: Reply) -> SubmitReply:
    lines = [line.strip() for line in reply.text.splitlines()]
    numbers = {match[1] or match[2] for match in map(_ID.fullmatch, lines) if match}
    said = [line for line in lines if not _ID.fullmatch(line)] + reply.error_text.splitlines()
    messages = tuple(line.strip().removeprefix("sbatch: ") for line in said if line.strip())
    if reply.exit_code == 0 and len(numbers) == 1:
        return SubmitReply(numbers.pop(), messages=messages)
    if reply.exit_code == 0 and _ESTIMATE.search(reply.error_text):
        message = "The script's --test-only kept sbatch from submitting it. Remove that, or use previewJob."
        return SubmitReply(problem=reply.problem(ProblemCode.REJECTED, message, "input.script"), messages=messages)
    if reply.exit_code == 0:
        problem = reply.problem(ProblemCode.UNREADABLE_OUTPUT, "sbatch succeeded, but printed no clear job id.")
        return SubmitReply(problem=problem, may_exist=True, messages=messages)
    problem = _problem(reply)
    is_certain = problem.code is ProblemCode.REJECTED or _NEVER_SENT.search(reply.error_text)
    return SubmitReply(problem=problem, may_exist=bool(numbers) or not is_certain, messages=messages)


def read_test_reply(reply: Reply) -> Verdict:
    if reply.exit_code:
        return Verdict(_problem(reply))
    match = _ESTIMATE.search(reply.error_text)
    return Verdict(expected_start_at=moment(match[1]) if match else None)


def _problem(reply: Reply) -> Problem:
    said = reply.error_text
    # Any other exit code is that of a signal or a wrapper, and says nothing of the job.
    if UNAVAILABLE.search(said) or reply.exit_code not in (1, 255):
        return failure("sbatch", reply)
    if match := _REFUSAL.search(said):
        field = next((field for words, field in _FIELDS.items() if match[1].startswith(words)), None)
        return reply.problem(ProblemCode.REJECTED, f"Slurm refused the job: {match[1].strip().rstrip('.')}.", field)
    if _BAD_OPTION.search(said):
        return reply.problem(ProblemCode.REJECTED, "sbatch refused the job's options. Its stderr says which.")
    return failure("sbatch", reply)
