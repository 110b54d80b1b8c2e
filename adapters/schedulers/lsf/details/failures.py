"""What LSF's termination reason, such as `TERM_OWNER: job killed by owner`, says of a job's end."""

from adapters.model.details import FailureClues
from adapters.model.job import Job, JobOutcome
from adapters.schedulers.lsf.states import termination_keyword

_CAUSES = {
    "TERM_CPULIMIT": "LSF stopped it at its limit on CPU time.",
    "TERM_DEADLINE": "LSF stopped it at its deadline.",
    "TERM_WINDOW": "LSF stopped it when its queue's run window closed.",
    "TERM_SWAP": "LSF stopped it at its limit on swap space.",
    "TERM_ORPHAN_SYSTEM": "LSF removed it, because its dependency could no longer be met.",
    "TERM_PRE_EXEC_FAIL": "It did not start, because its pre-execution command failed.",
    "TERM_CWD_NOTEXIST": "It did not start, because LSF could not enter its working folder.",
}
_BY_OWNER, _BY_ADMINISTRATOR = ("TERM_OWNER", "TERM_FORCE_OWNER"), ("TERM_ADMIN", "TERM_FORCE_ADMIN")


def failure_clues(job: Job) -> FailureClues:
    keyword = termination_keyword((job.record and job.record.get("EXIT_REASON")) or "")
    if keyword in _BY_OWNER or keyword in _BY_ADMINISTRATOR:
        return FailureClues(cancelled_by=job.owner if keyword in _BY_OWNER else "an administrator")
    if keyword in _CAUSES:
        return FailureClues(cause=_CAUSES[keyword], may_lack_folder=keyword == "TERM_CWD_NOTEXIST")
    if job.outcome is JobOutcome.FAILED and keyword:
        return FailureClues(cause=f"LSF ended it for the reason {keyword}.")
    return FailureClues()
