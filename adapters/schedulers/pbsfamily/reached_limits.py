"""The limit that a waiting job's comment names. The words are those of pbs_sched (OpenPBS's job_info.cpp)."""

import re
from collections.abc import Mapping, Sequence

from adapters.model.details import ReachedLimit
from adapters.model.job import Job
from adapters.schedulers.common.layouts import Entries
from adapters.schedulers.pbsfamily import errors, values
from adapters.schedulers.pbsfamily.parse_blocks import read_blocks
from adapters.schedulers.protocol import Run

_WHO = r"(?P<kind>user|group|project) (?P<who>[^\s']+)"
_LIMITS = tuple(
    (re.compile(words), name)
    for words, name in (
        (rf"(?:Queue (?P<queue>\S+)|Server) job limit reached for {_WHO}", "max_run"),
        (r"(?:Queue (?P<queue>\S+)|Server) job limit has been reached", "max_run"),
        (
            rf"would exceed (?:overall|{_WHO}'s) limit on resource (?P<resource>\S+) "
            r"in (?:queue (?P<queue>\S+)|complex)",
            "max_run_res",
        ),
        (r"User has reached (?:queue (?P<queue>\S+)|server) running job limit", "max_user_run"),
        (r"Group has reached (?:queue (?P<queue>\S+)|server) running limit", "max_group_run"),
    )
)
_ENTITY_LIMIT = re.compile(r"\[(\w:[^=\]]+)=([^\]]+)\]")


async def reached_limits(run: Run, waiting: Sequence[Job]) -> dict[str, ReachedLimit]:
    named = {job.native_id: found for job in waiting if (found := _named(job))}
    settings: dict[str | None, Entries] = {}
    if any(parts.get("queue") for _, parts in named.values()):
        settings.update(await _read(run, "-Q", "Queue: "))
    if any(not parts.get("queue") for _, parts in named.values()):
        settings.update((None, entries) for _, entries in await _read(run, "-B", "Server: "))
    return {
        native_id: _limit(name, parts, settings.get(parts.get("queue"), []))
        for native_id, (name, parts) in named.items()
    }


async def _read(run: Run, option: str, heading: str) -> list[tuple[str, Entries]]:
    reply = await run("qstat", option, "-f")
    errors.check(reply, "qstat")
    return read_blocks(reply.text, heading, f"qstat {option} -f")


def _named(job: Job) -> tuple[str, dict[str, str | None]] | None:
    comment = (job.reason and job.reason.native_text) or ""
    return next(((name, match.groupdict()) for words, name in _LIMITS if (match := words.search(comment))), None)


def _limit(name: str, parts: Mapping[str, str | None], entries: Entries) -> ReachedLimit:
    resource, queue, kind = parts.get("resource"), parts.get("queue"), parts.get("kind")
    texts = [value for key, value in entries if key == (f"{name}.{resource}" if resource else name)]
    by_entity = dict(_ENTITY_LIMIT.findall(",".join(texts)))
    entities = (f"{kind[0]}:{parts['who']}", f"{kind[0]}:PBS_GENERIC") if kind else ("o:PBS_ALL",)
    text = next((by_entity[each] for each in entities if each in by_entity), texts[0] if texts else None)
    most = values.integer(text) or values.size(text) or values.duration(text)
    return ReachedLimit(name, most, resource=resource, set_on=f"queue {queue}" if queue else "the server")
