"""What accounting's `failed` code says of a job's end (sge_status(5))."""

from signal import SIGKILL

from adapters.model.details import FailureClues
from adapters.model.job import Job, JobOutcome

_NOT_STARTED = {
    "8": "the site's prolog failed",
    "10": "its parallel environment could not be started",
    "26": "Grid Engine could not open its output, error or input file",
    "27": "its shell was not found",
    "28": "Grid Engine could not enter its working folder",
}
_CODES_OF_MESSAGES = {"can't open output file": "26", "unable to find shell": "27", "can't chdir to": "28"}
_ABOUT_FOLDERS = ("26", "28")
_CAUSES = {
    **{code: f"It did not start, because {words}." for code, words in _NOT_STARTED.items()},
    "18": "Grid Engine's shepherd, which watched over it, died.",
    "19": "Grid Engine's shepherd left no report of its end, as happens when a host crashes.",
}
_AFTER_ITS_END = {"13": "its parallel environment could not be stopped", "15": "the site's epilog failed"}


def failure_clues(job: Job) -> FailureClues:
    if job.record is None:
        return FailureClues()
    failed, deleted_by = job.record.get("failed") or "", job.record.get("deleted_by")
    code = failed.partition(" ")[0]
    if "E" in (job.record.get("state") or ""):
        # It was cancelled in an error state, and its last row in the queue still stands for it.
        message = job.record.get("JB_ja_tasks.JAT_message_list.QIM_message") or ""
        code = next((code for words, code in _CODES_OF_MESSAGES.items() if words in message), code)
    if code in _CAUSES:
        return FailureClues(cause=_CAUSES[code], may_lack_folder=code in _ABOUT_FOLDERS)
    if code in _AFTER_ITS_END and not job.exit_code:
        return FailureClues(cause=f"Its script ended well, but {_AFTER_ITS_END[code]}.")
    if "h_rt, h_cpu" in failed and not _shows_its_limit(job):
        return FailureClues(cause="Grid Engine stopped it at one of its limits: h_rt, h_cpu or h_vmem.")
    if job.outcome is JobOutcome.CANCELLED and deleted_by is None and job.exit_signal == SIGKILL:
        return FailureClues(cause="It was ended by signal 9 (SIGKILL), which is what a cancel sends.")
    return FailureClues(cancelled_by=deleted_by.partition("@")[0] if deleted_by and deleted_by != "NONE" else None)


def _shows_its_limit(job: Job) -> bool:
    """Son of Grid Engine has one code for three limits, so only the job's own figures tell which it was."""
    pairs = ((job.elapsed_seconds, job.time_limit_seconds), (job.peak_memory_bytes, job.memory_bytes))
    return any(used and most and used >= most for used, most in pairs)
