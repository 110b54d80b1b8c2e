"""Asks a scheduler and the store as one user, and follows each job from the queue into accounting."""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

from msgspec import structs

from adapters.cluster.commands.cluster_clock import ClusterClock
from adapters.cluster.commands.runner import Runner
from adapters.cluster.concurrency.batchers import CommandBatcher
from adapters.cluster.concurrency.clock import Clock, Timed, timed
from adapters.cluster.concurrency.lanes import Lane
from adapters.cluster.concurrency.single_flight import SingleFlight
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.concurrency.threads import maybe_in_thread
from adapters.cluster.internal_errors import internal
from adapters.cluster.jobs.evidence import Evidence, Reading
from adapters.cluster.jobs.identity import is_same_job
from adapters.cluster.jobs.job_rows import JobRows, compacted
from adapters.cluster.jobs.reconcile import reconcile
from adapters.cluster.jobs.records import StoredJob
from adapters.cluster.jobs.runs import may_tell_of_runs, with_earlier_runs
from adapters.cluster.jobs.visibility import Visibility
from adapters.cluster.lists.snapshot import Snapshot
from adapters.cluster.reads.accounting import Accounting, AccountingRows
from adapters.cluster.reads.cache import JobCache
from adapters.cluster.reads.grouped_rows import GroupedRows
from adapters.cluster.store import Store
from adapters.cluster.store.write_behind import Loaded, WriteBehind
from adapters.model.job import Job, JobRef, JobState, Listing
from adapters.model.problem import Problem, ProblemError
from adapters.schedulers.protocol import Capability, Scheduler, Site

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_IDS = 10_000
"""In one look-up."""
SITE_SECONDS = 300
"""How often the scheduler's version and capabilities are read again."""


@dataclass(frozen=True, slots=True)
class _Batches:
    queue: CommandBatcher[JobRef, tuple[GroupedRows, Loaded]]
    accounting: Accounting


@dataclass(frozen=True, slots=True)
class LookUp:
    jobs: dict[str, JobRows | Problem]
    """By number, for each number that was asked about."""
    aliases: dict[str, Job]
    """The tasks that some of the unknown numbers are other names for."""


class JobFetcher:
    """Reconciles each read with what `cache` knows. It leaves the cache as it is: `Reader` puts the results there."""

    def __init__(
        self,
        scheduler: Scheduler,
        run: Runner,
        user: str,
        store: Store,
        tasks: BackgroundTasks,
        accounting: Lane,
        clock: Clock,
    ) -> None:
        self.clock = clock
        self.cache = JobCache(clock)
        self.scheduler = scheduler
        self.run = run
        self.user = user
        self.cluster = run.cluster
        self.settings = run.settings
        self.store = store
        self.tasks = tasks
        self.retry_seconds = min(self.settings.min_refresh_seconds, 1)
        self.write_behind = WriteBehind(run.cluster, store, tasks)
        self.site = SingleFlight.of(self._probe, tasks, self.retry_seconds, clock)
        self.cluster_clock = ClusterClock(self.single_flight(scheduler.read_clock), clock)
        scheduler.now = self.cluster_clock.now
        self.accounting_lane = accounting
        """Every read of accounting takes a turn here."""
        self._batches = self._batches_run_by(run)
        self._history_batches = self._batches_run_by(replace(run, asker=user))
        """Kept apart, so that no look-up waits while history reads whole arrays."""

    def _batches_run_by(self, run: Runner) -> _Batches:
        async def read_accounting(refs: list[JobRef]) -> GroupedRows:
            return await self.read_accounting(lambda: self.scheduler.find_finished(run, refs))

        return _Batches(
            CommandBatcher(lambda refs: self._read_queue(run, refs), self.tasks, MAX_IDS),
            Accounting(read_accounting, self.tasks, MAX_IDS, self.accounting_lane, self.clock),
        )

    def single_flight(self, read: Callable[[Runner], Awaitable[T]]) -> SingleFlight[T]:
        return SingleFlight.of(lambda: self.logged(read(self.run)), self.tasks, self.retry_seconds, self.clock)

    async def _probe(self) -> Site:
        site = await self.logged(self.scheduler.probe(self.run, self.user))
        await self.cluster_clock.sync()
        return site

    async def ready(self) -> Site:
        self.site.refresh_ahead(SITE_SECONDS)
        site = self.site.latest or await self.site.get(SITE_SECONDS)
        await self.cluster_clock.sync()
        return site.value

    async def offers(self, capability: Capability) -> bool:
        return capability in (await self.ready()).capabilities

    def has_accounting(self, site: Site) -> bool:
        """Whether the site's history has every finished job, and not only those that its queue still keeps."""
        return Capability.HISTORY in site.capabilities and self.scheduler.has_own_accounting

    async def logged(self, read: Awaitable[T]) -> T:
        try:
            return await read
        except ProblemError as error:
            problem = error.problem
            fields = {"code": problem.code.value, "exit_code": problem.exit_code, "stderr": problem.stderr}
            log.warning("%s", problem.on(self.cluster).message, extra={"fields": fields})
            raise
        except Exception as error:
            # A bug in one adapter becomes a problem of its cluster, so that the other clusters still answer.
            raise ProblemError(internal(error, secrets.token_hex(6))) from error

    async def _read_queue(self, run: Runner, refs: list[JobRef]) -> tuple[GroupedRows, Loaded]:
        listing, loaded = await asyncio.gather(
            timed(self.logged(self.scheduler.find_jobs(run, refs)), self.clock),
            self.load(self.store.jobs(self.cluster, {ref.number for ref in refs})),
        )
        return await GroupedRows.of(self.cluster, listing, self.cluster_clock.offset()), loaded

    async def read_accounting(self, read: Callable[[], Awaitable[Listing]]) -> GroupedRows:
        return await GroupedRows.of(self.cluster, await timed(self.logged(read()), self.clock))

    async def load(self, read: Awaitable[list[StoredJob]]) -> Loaded:
        """Reads stored jobs. A session that reads as its viewer gets none that the site hides from that viewer."""
        found = await self.write_behind.load(read)
        if self.settings.query_as == "viewer" and (await self.ready()).hides_other_jobs:
            own = (job for job in found.jobs.values() if all(row.owner == self.user for row in job.rows))
            found.jobs = {job.number: job for job in own}
        return found

    def reading(self, site: Site, rows: GroupedRows) -> Reading:
        return Reading(
            rows.time,
            rows.time.ended + self.cluster_clock.shift(),
            self.settings.submit_grace_seconds,
            Capability.HISTORY in site.capabilities,
            self.scheduler.quirks,
            self.user if site.hides_other_jobs else None,
            None in rows.unreadable,
            site.records_cancels,
        )

    async def look_up(
        self, refs: Sequence[JobRef], with_accounting: bool, visibility: Visibility | None, *, for_history: bool
    ) -> LookUp:
        """Reads these jobs now.

        A job that `visibility` hides is asked about like an unknown one, and fails like one. Otherwise a source that
        is down would tell which ids are in use.
        """
        site = await self.ready()
        numbers = {ref.number: ref for ref in refs}
        batches = self._history_batches if for_history else self._batches
        queue, loaded = await batches.queue.ask(numbers.values())
        reading, stored = self.reading(site, queue), loaded.jobs
        row_count = sum(len(queue.by_number.get(number, ())) + 1 for number in numbers)
        cases = await maybe_in_thread(row_count, lambda: self._evidence(numbers, queue, stored, reading))
        aliases = queue.aliases() if len(queue.by_number.keys() & numbers) < len(numbers) else {}
        hidden = {case.number for case in cases if is_hidden(case.queue or case.known, visibility)}
        wanted = await maybe_in_thread(
            sum(case.row_count for case in cases),
            lambda: [
                case
                for case in cases
                if (with_accounting or case.needs_accounting or case.has_ended or case.number in hidden)
                and (case.number in queue.by_number or case.number not in aliases)
            ],
        )
        must_wait = with_accounting or bool(hidden) or not all(case.is_known for case in wanted)
        asked = [numbers[case.number] for case in wanted] if reading.keeps_history else []
        accounting = await batches.accounting.ask(asked, must_wait=must_wait)
        aliases |= accounting.aliases

        found: dict[str, JobRows | Problem] = {}
        for number, job in (await self._reconcile(cases, accounting)).items():
            is_unknown = is_hidden(job.rows, visibility) or (not job.rows and number not in aliases)
            problem, is_unreadable = None, number in queue.unreadable and number not in queue.by_number
            if is_unreadable or (is_unknown and reading.has_illegible_rows):
                problem = queue.problem
            elif number not in accounting.rows and (with_accounting or is_unknown):
                problem = accounting.problem
            found[number] = problem or (loaded.problem if is_unknown else None) or job
        return LookUp(found, aliases)

    async def list_all(self, not_before: float) -> tuple[Timed[Snapshot], list[JobRows]]:
        """Lists the queue, and the jobs that have left it with no end seen yet. The result is for `put_listing`."""
        site = await self.ready()
        name, read = f"{self.cluster}:{self.user}", lambda: self.logged(self.scheduler.list_jobs(self.run))
        listing = await self.store.shared_listing(name, not_before, read)
        queue = await GroupedRows.of(self.cluster, listing, self.cluster_clock.offset())
        reading = self.reading(site, queue)
        stored = (await self.load(self.store.unfinished_jobs(self.cluster))).jobs
        cache, recent = self.cache, self.cache.recent()
        jobs, to_reconcile, departed = await maybe_in_thread(
            len(queue.by_number) + len(cache.listed), lambda: self._triage(queue, stored.keys(), recent)
        )
        unasked = [n for n in to_reconcile if n not in stored and _may_be_stored(cache.get(n), n in queue.by_number)]
        if unasked:
            stored |= (await self.load(self.store.jobs(self.cluster, unasked))).jobs

        def examine() -> tuple[list[Evidence], list[JobRef]]:
            cases = self._evidence(to_reconcile, queue, stored, reading)
            wanted = [case for case in cases if case.needs_accounting][:MAX_IDS]
            return cases, [self.ref_for(case.number, case.queue or case.known) for case in wanted]

        cases, refs = await maybe_in_thread(len(listing.value.jobs) if to_reconcile else 0, examine)
        accounting = await self._batches.accounting.ask(refs if reading.keeps_history else [], must_wait=False)
        reconciled = await self._reconcile(cases, accounting)
        jobs.update((number, job) for number, job in reconciled.items() if job.rows)
        others = departed + [reconciled[number] for number in reconciled.keys() & recent.keys()]
        return Timed(Snapshot(jobs, queue.time.observed_at, queue.problem), queue.time), others

    def _evidence(
        self, numbers: Collection[str], queue: GroupedRows, stored: Mapping[str, StoredJob], reading: Reading
    ) -> list[Evidence]:
        return [Evidence(n, queue.by_number.get(n, ()), self.cache.get(n), stored.get(n), reading) for n in numbers]

    def _triage(
        self, queue: GroupedRows, stored: Collection[str], recent: Mapping[str, JobRows]
    ) -> tuple[dict[str, JobRows], list[str], list[JobRows]]:
        """Returns the jobs that need no reconciling, the numbers of those that do, and finished jobs that have left."""
        jobs: dict[str, JobRows] = {}
        to_reconcile: list[str] = []
        time, listed, finished = queue.time, self.cache.listed, JobState.FINISHED
        for number, rows in queue.by_number.items():
            row = rows[0]
            known = listed.get(number) or recent.get(number)
            if (
                len(rows) == 1
                and row.array_id is None
                and row.state is not finished
                and number not in stored
                # One that was requeued may be in the store as finished.
                and (known.stored is None if known else not row.restart_count)
            ):
                if known and row.restart_count != 0 and known.rows and may_tell_of_runs(was := known.rows[0], row):
                    is_same = is_same_job((row,), (was,), self.scheduler.quirks)
                    rows = (with_earlier_runs(row, was),) if is_same else rows
                jobs[number] = JobRows(number, rows, time)
            else:
                to_reconcile.append(number)
        departed: list[JobRows] = []
        unfinished = (number for number, job in recent.items() if not job.is_finished)
        for number in {each for each in chain(listed, stored, unfinished) if each not in queue.by_number}:
            known = self.cache.get(number)
            if known and (known.time.began > time.began or number in queue.unreadable):
                jobs[number] = known
            elif known and known.is_finished and number not in stored:
                departed.append(known)
            else:
                to_reconcile.append(number)
        return jobs, to_reconcile, departed

    def ref_of(self, row: Job) -> JobRef:
        """The id of the row's whole job: for a task, that of its array."""
        return self.scheduler.parse_id(row.array_id or row.native_id) or JobRef(row.number, row.number)

    def ref_for(self, number: str, rows: Sequence[Job]) -> JobRef:
        """The id of a job of which no row may be known, or kept any more."""
        return self.ref_of(rows[0]) if rows else JobRef(number, number)

    async def _reconcile(self, cases: Sequence[Evidence], accounting: AccountingRows) -> dict[str, JobRows]:
        def work() -> tuple[dict[str, JobRows], list[StoredJob]]:
            jobs = {case.number: reconcile(case, accounting.rows.get(case.number)) for case in cases}
            shift = self.cluster_clock.shift()
            return jobs, [each for job in jobs.values() if (each := self._update_stored(job, shift))]

        jobs, stored = await maybe_in_thread(
            sum(case.row_count + len(accounting.rows.get(case.number, ())) for case in cases), work
        )
        await self.write_behind.save(stored)
        return jobs

    def _update_stored(self, job: JobRows, shift: float) -> StoredJob | None:
        """Returns the job's stored form if it has one and this read changes it."""
        if job.stored is None or not job.rows or job.stored.is_current(stored := self.to_store(job, shift)):
            return None
        job.stored = stored
        return stored

    def to_store(self, job: JobRows, shift: float) -> StoredJob:
        """The job as it is to be stored. `shift` is the cluster clock's, worked out once for many jobs."""
        rows = compacted(job.leaves, self.scheduler.task_id_template, job.numbering(self.scheduler))
        read_at = job.time.began + shift
        if job.stored:
            return structs.replace(job.stored, rows=rows, observed_at=read_at)
        return StoredJob(number=job.number, since=self.clock.monotonic() + shift, rows=rows, observed_at=read_at)


def is_hidden(rows: Sequence[Job], visibility: Visibility | None) -> bool:
    """Whether these rows of one job number are of a job that the viewer may not see."""
    return visibility is not None and bool(rows) and not visibility.sees(rows[0])


def _may_be_stored(known: JobRows | None, is_listed: bool) -> bool:
    """False for a finished job that is still listed: the store was asked about it when it was first seen."""
    return known is None or not known.is_finished or not is_listed
