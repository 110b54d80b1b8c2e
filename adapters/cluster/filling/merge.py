"""Works out how the archive's rows change, given accounting's, the queue's and the store's. No I/O."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec import structs

from adapters.cluster.archive.rows import Entry
from adapters.cluster.archive.writing import Key
from adapters.cluster.jobs import ends
from adapters.cluster.jobs.arrays import parent_of, uncovered, without_tasks
from adapters.cluster.jobs.evidence import Evidence, Reading
from adapters.cluster.jobs.identity import first_submit, is_same_job, split_jobs
from adapters.cluster.jobs.job_rows import JobRows
from adapters.cluster.jobs.reconcile import reconcile
from adapters.cluster.jobs.records import StoredJob
from adapters.model.job import Job, JobOutcome, JobState, ReasonCode
from adapters.model.units import DAY_SECONDS

LEAST_REQUEUE_SECONDS = 3600
"""A job may be requeued for this long after its end, or for as long as the queue keeps it."""
UNKNOWN_RUNS_SECONDS = 30 * DAY_SECONDS
"""How long a requeued job is taken to have spent, at most, on runs of which nothing is known."""

_FINISHED = JobState.FINISHED


@dataclass(frozen=True, slots=True)
class Sources:
    """What is known of some job numbers. Each mapping is by number."""

    reading: Reading
    recorded: Mapping[str, Sequence[Job]]
    """Accounting's rows. Of an array, they may be only some."""
    earlier: Mapping[str, Sequence[Job]]
    """As `Listing.earlier_jobs`."""
    live: Mapping[str, JobRows]
    """What the queue has now."""
    recent: Mapping[str, JobRows]
    """What the gateway saw earlier."""
    stored: Mapping[str, StoredJob]
    keeps_ended_seconds: float = 0
    whole: Collection[str] = ()
    """The finished jobs of `live` that a look-up has just reconciled with all the sources."""
    cut: Collection[str] = ()
    """Arrays that may have tasks which none of these has. They get no parent."""


@dataclass(slots=True)
class Changes:
    drop: list[Key] = field(default_factory=list)
    put: list[Entry] = field(default_factory=list)
    unsettled: set[str] = field(default_factory=set)
    """The numbers to look at again when they have left the queue, since their stretch will not be read again."""


@dataclass(frozen=True, slots=True)
class _Found:
    """One job, as all sources but the archive have it."""

    job: JobRows
    recorded: Sequence[Job]
    is_first_hand: bool
    """The gateway saw it in the queue, and accounting has added nothing."""


def changes(numbers: Iterable[str], sources: Sources, archived: Iterable[Entry]) -> Changes:
    """`archived` is every row that the archive has of these numbers."""
    old: dict[str, dict[float, list[Job]]] = defaultdict(lambda: defaultdict(list))
    for identity, row in archived:
        old[row.number][identity].append(row)
    known = {*old, *sources.live, *sources.recent, *sources.stored, *sources.earlier, *sources.cut}
    result, recorded = Changes(), sources.recorded
    for number in numbers:
        rows = None if number in known else recorded.get(number)
        # Nearly all of a long fill takes one of the first two paths.
        if rows and len(rows) == 1 and (row := rows[0]).array_id is None and row.state is _FINISHED:
            result.put.append((row.submitted_at or 0, row))
        elif rows and _are_ended_tasks(rows):
            parent = parent_of(None, rows, None, sources.reading.cluster_time, all_known=True)
            identity = parent.submitted_at or 0
            result.put += [(identity, row) for row in (parent, *rows)]
        else:
            _change_number(number, sources, old.get(number, {}), result)
    return result


def in_queue(job: JobRows | None) -> list[Job]:
    """The rows that the queue showed unfinished."""
    return [row for row in job.leaves if row.state is not _FINISHED and not row.missing_since] if job else []


def is_settled(job: JobRows) -> bool:
    """Whether no source has anything to add to it."""
    return job.is_finished and job.has_accounting


def original_submit(row: Job) -> float | None:
    """Its submit time before any requeue reset that. None if some of its runs are not known."""
    if (row.restart_count or 0) > len(row.earlier_runs):
        return None
    return row.earlier_runs[0].submitted_at if row.earlier_runs else row.submitted_at


def _are_ended_tasks(rows: Sequence[Job]) -> bool:
    """Whether these are distinct tasks of one array, which leave nothing to reconcile."""
    at, owner = original_submit(rows[0]), rows[0].owner
    ended = {
        row.array_index for row in rows if row.state is _FINISHED and original_submit(row) == at and row.owner == owner
    }
    return at is not None and len(ended) == len(rows) and None not in ended


def _change_number(number: str, sources: Sources, old: Mapping[float, list[Job]], result: Changes) -> None:
    found = _jobs_of(number, sources)
    queued = in_queue(sources.live.get(number))
    identities = _identities(found, old, sources)
    for identity in {*identities.values(), *old}:
        each = next((found[at] for at in identities if identities[at] == identity), None)
        was = old.get(identity, [])
        its_queued = queued if queued and _is_same(each.job.leaves if each else was, queued, sources) else []
        rows, is_whole = _merged(each, was, its_queued, sources)
        if number in sources.cut and not any(row.is_parent for row in was):
            rows, is_whole = [row for row in rows if not row.is_parent], False
        if not is_whole and (rows or was or (each and each.recorded) or any(map(_was_tried, its_queued))):
            result.unsettled.add(number)
        if not was:
            result.put += [(identity, row) for row in rows]
            continue
        before, after = _by_id(was), _by_id(rows)
        changed = {each for each in before.keys() | after.keys() if before.get(each) != after.get(each)}
        result.drop += [(number, identity, native_id) for native_id in changed & before.keys()]
        result.put += [(identity, row) for row in rows if row.native_id in changed]


def _was_tried(row: Job) -> bool:
    """If such a job is deleted while it waits, accounting may have only its last try, which ended long before."""
    return bool(row.restart_count) or (row.reason is not None and row.reason.code is ReasonCode.ERROR)


def _by_id(rows: Iterable[Job]) -> dict[str, list[Job]]:
    """The rows as they are compared: reading a job again does not change it."""
    found: dict[str, list[Job]] = defaultdict(list)
    for row in rows:
        found[row.native_id].append(structs.replace(without_tasks(row) if row.tasks else row, observed_at=0))
    return found


def _jobs_of(number: str, sources: Sources) -> list[_Found]:
    """The number's present job, and then those that had the number before."""
    reading, quirks = sources.reading, sources.reading.quirks
    rows, earlier = sources.recorded.get(number), list(sources.earlier.get(number, ()))
    if rows is None and earlier:
        # Where the newest job of a number did not end in the stretch, its earlier ones are all that accounting has.
        rows, earlier = earlier, []
    known, stored = sources.live.get(number) or sources.recent.get(number), sources.stored.get(number)
    if rows and known and known.rows:
        rows, older = _without_far_older(rows, known.leaves, sources)
        earlier += older
    if known and (number in sources.whole or (rows is None and stored is None)):
        present = known
    else:
        present = reconcile(Evidence(number, (), known, stored, reading), rows)
    own: list[Job] = []
    for job in split_jobs(rows or (), quirks):
        (own if is_same_job(job, present.leaves, quirks) else earlier).extend(job)
    found = [_Found(present, own, known is not None and not known.has_accounting)] if present.rows else []
    for job in split_jobs(earlier, quirks) if earlier else ():
        found.append(_Found(_earlier_job(job, stored, reading), job, is_first_hand=False))
    return found


def _without_far_older(
    rows: Sequence[Job], known: Sequence[Job], sources: Sources
) -> tuple[list[Job] | None, list[Job]]:
    """The rows that are left, and those of the jobs that `reconcile` would take for earlier runs of the known one."""
    kept: list[Job] = []
    older: list[Job] = []
    for job in split_jobs(rows, sources.reading.quirks):
        is_alike = first_submit(job) < first_submit(known) and is_same_job(job, known, sources.reading.quirks)
        (older if is_alike and not _is_same(job, known, sources) else kept).extend(job)
    return (kept or None) if older else list(rows), older


def _earlier_job(rows: Sequence[Job], stored: StoredJob | None, reading: Reading) -> JobRows:
    """A job whose number has since passed to another. The store may still have its tags."""
    candidates = (stored, *stored.earlier) if stored else ()
    own = next((each for each in candidates if each.rows and is_same_job(rows, each.known_rows, reading.quirks)), None)
    return reconcile(Evidence(rows[0].number, (), None, own, reading), rows)


def _identities(found: Sequence[_Found], old: Mapping[float, list[Job]], sources: Sources) -> dict[int, float]:
    """For each job, by its place in `found`: the identity that the archive has it under, or else a new one."""
    chosen: dict[int, float] = {}
    for is_match in (_shares_a_submission, lambda one, other: _is_same(one, other, sources)):
        for at, each in enumerate(found):
            free = (identity for identity in sorted(old, reverse=True) if identity not in chosen.values())
            if at not in chosen and (same := [one for one in free if is_match(each.job.leaves, old[one])]):
                chosen[at] = same[0]
    for at, each in enumerate(found):
        if at not in chosen:
            identity = first_submit(each.job.leaves)
            while identity in old or identity in chosen.values():
                identity = math.nextafter(identity, math.inf)
            chosen[at] = identity
    return chosen


def _shares_a_submission(one: Sequence[Job], other: Sequence[Job]) -> bool:
    return not {(row.submitted_at, row.owner) for row in one}.isdisjoint((row.submitted_at, row.owner) for row in other)


def _is_same(one: Sequence[Job], other: Sequence[Job], sources: Sources) -> bool:
    """As `is_same_job`, which takes a later job that was restarted, or is alike, for a requeue however late it is."""
    if not is_same_job(one, other, sources.reading.quirks):
        return False
    earlier, later = sorted((one, other), key=first_submit)
    if any(row.marker and row.marker == earlier[0].marker for row in later):
        return True
    longest_pause = max(sources.keeps_ended_seconds, LEAST_REQUEUE_SECONDS)
    submits = [original_submit(row) for row in later if not row.is_parent]
    if None in submits:
        longest_pause += UNKNOWN_RUNS_SECONDS
    ended_at = max(row.finished_at or math.inf for row in earlier)
    if min([first_submit(later), *filter(None, submits)]) - ended_at <= longest_pause:
        return True
    # One task of an array may be requeued long after the others have ended.
    tasks = {row.native_id for row in earlier if not row.is_parent}
    are_arrays = all(any(row.array_id or row.is_parent for row in rows) for rows in (earlier, later))
    return are_arrays and tasks.isdisjoint(row.native_id for row in later)


def _merged(
    found: _Found | None, was: Sequence[Job], queued: Sequence[Job], sources: Sources
) -> tuple[list[Job], bool]:
    """One job's finished rows, and whether all of it has finished. `queued` is what the queue has of it unfinished."""
    quirks = sources.reading.quirks
    leaves = [row for row in found.job.leaves if not row.is_parent] if found else []
    archived = [row for row in was if not row.is_parent]
    rows = [row for row in leaves if row.state is _FINISHED]
    if found and archived:
        # A range has less of each task than the task's own row has.
        rows = [row for row in rows if not row.is_range] + uncovered(
            (row for row in rows if row.is_range), [row for row in archived if not row.is_range]
        )
        find_archived, find_recorded = ends.finder(archived), ends.finder(found.recorded)
        rows = [_with_archived(row, find_archived(row), find_recorded(row), found, sources) for row in rows]
    rows += uncovered(archived, rows)
    if any(row.array_id for row in (*rows, *leaves)):
        rows = [row for row in rows if row.array_id]
    elif quirks.records_parts_as_one_job_at_first and len(rows) > 1:
        rows = [row for row in rows if row.native_id != row.number]
    if queued:
        # A job that is in the queue again has not finished, unless it has done so since the queue was read.
        listed_at = sources.reading.began_at(sources.live[queued[0].number].time)
        queued = uncovered(queued, [row for row in rows if (row.finished_at or 0) > listed_at])
    if queued:
        return uncovered(rows, queued), False
    if uncovered((row for row in leaves if row.state is not _FINISHED), rows):
        return rows, False
    parent = _parent(found, was, rows, sources)
    if parent and parent.state is not _FINISHED:
        return rows, False
    return [*rows, parent] if parent else rows, True


def _with_archived(row: Job, was: Job | None, recorded: Job | None, found: _Found, sources: Sources) -> Job:
    """Merges a finished row with the archive's. Either may have the end as the queue gave it, which is the truer."""
    if was is None or row.is_range:
        return row
    is_same_run = ends.are_of_one_run(row, was)
    if recorded is None and is_same_run and not (found.job.has_accounting and row.record and not was.record):
        # The archive's row may be accounting's, which has more than the queue's or the store's.
        merged = ends.merged(structs.replace(was), row)
    else:
        merged = ends.with_known_end(row, was)
    merged = ends.with_what_accounting_forgets(merged, was, (), sources.reading.quirks)
    merged = ends.with_what_accounting_forgets(merged, row, (), sources.reading.quirks)
    is_truer = found.is_first_hand if recorded is None else _end(row) != _end(recorded)
    if is_truer and is_same_run and row.outcome is not JobOutcome.UNKNOWN and _end(row)[1:] != (None, None):
        merged.exit_code, merged.exit_signal = row.exit_code, row.exit_signal
    if is_same_run and JobOutcome.CANCELLED in (row.outcome, was.outcome):
        merged.outcome = JobOutcome.CANCELLED
    merged.tags, merged.marker = row.tags or was.tags, row.marker or was.marker or merged.marker
    return merged


def _end(row: Job) -> tuple[JobOutcome | None, int | None, int | None]:
    return row.outcome, row.exit_code, row.exit_signal


def _parent(found: _Found | None, was: Sequence[Job], tasks: list[Job], sources: Sources) -> Job | None:
    """None for a job that is no array."""
    fresh = found.job.rows[0] if found and found.job.is_array else None
    archived = next((row for row in was if row.is_parent), None)
    if archived and _by_id(tasks) == _by_id(row for row in was if not row.is_parent) and not (found and found.recorded):
        return archived
    if fresh and (not tasks or (not was and len(tasks) == len(fresh.tasks or ()))):
        return fresh
    if not tasks or tasks[0].array_id is None:
        return None
    if fresh and fresh.state is not _FINISHED and not (archived or (found and found.job.has_accounting)):
        return fresh
    # A parent that the gateway built has the record of whichever task led then. The scheduler's own is kept.
    own = fresh if found and any(row.is_parent for row in found.recorded) else None
    made_with = next((each.array_indices for each in (fresh, archived) if each and each.array_indices), None)
    return parent_of(own, tasks, made_with, sources.reading.cluster_time, all_known=True)
