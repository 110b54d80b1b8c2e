"""Lists and reads jobs' folders for their owners, and turns a download's ticket into its file."""

import math
import posixpath
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from adapters.cluster.cluster import Cluster
from adapters.cluster.commands import output_files
from adapters.cluster.commands.output_files import Chunk
from adapters.cluster.commands.runner import Runner
from adapters.cluster.concurrency.batchers import CommandBatcher
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.concurrency.deadline import Deadline
from adapters.cluster.files import commands, paths
from adapters.cluster.files.commands import Answers, Find, ListFolder, Piece, Question, Read
from adapters.cluster.files.download import Download
from adapters.cluster.files.links import LINK_SECONDS, Grant, Issuer, Tickets
from adapters.cluster.routing import AllClusters
from adapters.cluster.store import Store
from adapters.model.files import FileEntry
from adapters.model.job import Job, JobState
from adapters.model.problem import Problem, ProblemCode, ProblemError, bad_input, forbidden, over_limit, unsupported
from adapters.model.viewer import Viewer

MAX_PAGE = 10_000
FOLDERS_A_COMMAND = 20

_NOT_YET = Problem(
    ProblemCode.WRONG_STATE,
    "The scheduler has not shown this job's `workDir` yet. Ask again, or give `workDir` when you submit.",
    retry_after_seconds=1,
)


class Files:
    def __init__(self, clusters: AllClusters, store: Store, clock: Clock) -> None:
        self._clusters = clusters
        self._clock = clock
        self._tickets = Tickets(store, clock)
        self._batchers: WeakValueDictionary[tuple[Cluster, str, int], CommandBatcher[Question, Answers]]
        self._batchers = WeakValueDictionary()
        """By cluster, user and size of batch, so that a folder that hangs holds up only its owner."""

    async def list_folder(
        self, viewer: Viewer, job: Job, path: str, first: int, after: str | None
    ) -> list[FileEntry] | None:
        """A page of the folder's entries in order of their names' bytes, or None if there is no such folder."""
        if first < 0:
            raise bad_input("first", "`first` cannot be negative.")
        if first > MAX_PAGE:
            raise over_limit(f"`first` is at most {MAX_PAGE:,}. Ask for the rest with `after`.", "first")
        path, after_name = paths.checked(path, "path"), ""
        if after is not None:
            folder, after_name = posixpath.split(paths.checked(after, "after"))
            if (folder or ".") != path or after_name == ".":
                raise bad_input(
                    "after", "`after` is not in the folder `path`. Give the last `path` of the page before."
                )
        question = ListFolder(self._work_dir(viewer, job), path, after_name, first)
        entries: list[FileEntry] | None = await self._ask(viewer, job, question, FOLDERS_A_COMMAND)
        return entries

    async def find(self, viewer: Viewer, job: Job, path: str) -> FileEntry | None:
        question = Find(self._work_dir(viewer, job), paths.checked(path, "path"))
        entry: FileEntry | None = await self._ask(viewer, job, question)
        return entry

    async def read(self, viewer: Viewer, job: Job, entry: FileEntry, offset: int, limit: int) -> Chunk | None:
        question = Read(self._work_dir(viewer, job), entry.path, offset, limit + output_files.SPARE_BYTES)
        piece: Piece | None = await self._ask(viewer, job, question)
        if piece is None:
            return None
        is_final = job.state is JobState.FINISHED
        return output_files.chunk_of(bytes(piece.data), offset, piece.file_size, limit, is_final=is_final)

    async def issuer(self) -> Issuer:
        return await self._tickets.issuer()

    def grant(self, viewer: Viewer, job: Job, entry: FileEntry) -> Grant:
        """It ends no later than the viewer's sign-in."""
        expires_at = min(self._clock.wall() + LINK_SECONDS, viewer.expires_at or math.inf)
        work_dir = paths.to_bytes(self._work_dir(viewer, job))
        assert job.owner is not None
        return Grant(viewer, job.cluster, job.owner, work_dir, paths.to_bytes(entry.path), expires_at)

    async def redeem(self, ticket: str) -> Grant | None:
        """What the ticket allows, or None if it is not one of ours, has expired, or its cluster is gone or hidden."""
        grant = await self._tickets.read(ticket)
        if grant is None or self._clock.wall() >= grant.expires_at:
            return None
        await self._clusters.look_up(grant.viewer, lambda: [grant.cluster])
        return grant if grant.cluster in self._clusters.seen_by(grant.viewer) else None

    async def download(self, viewer: Viewer, grant: Grant) -> Download:
        """`viewer` is the grant's, as they stand now."""
        checked: Cluster | None = None

        async def runner() -> Runner:
            nonlocal checked
            cluster = self._clusters.still(grant.cluster)
            if cluster is not checked:
                _require_owner(cluster, viewer, grant.user)
                await cluster.access.require_ordinary(viewer)
                await cluster.sessions.of(viewer)  # A cluster that has just started may not know its scheduler yet.
                checked = cluster
            elif cluster.admission.is_restricted:
                await cluster.admission.require(viewer)
            return replace(cluster.runners.for_reading(grant.user), is_bulk=True)

        return await Download.open(runner, paths.from_bytes(grant.work_dir), paths.from_bytes(grant.path))

    def _work_dir(self, viewer: Viewer, job: Job) -> str:
        """Raises unless the viewer may read there."""
        _require_owner(self._clusters[job.cluster], viewer, job.owner)
        if job.work_dir is None and job.state is JobState.SUBMITTED:
            raise ProblemError(_NOT_YET)
        if job.work_dir is None or not job.work_dir.startswith("/"):
            raise unsupported("The scheduler has not kept this job's `workDir`, so its files cannot be found.")
        return job.work_dir

    async def _ask(self, viewer: Viewer, job: Job, question: Question, most: int = output_files.FILES_A_COMMAND) -> Any:
        cluster = self._clusters[job.cluster]
        user = cluster.access.acting_user(viewer)
        try:
            async with Deadline(cluster.settings.deadline_seconds, "Reading the job's files"):
                await cluster.access.require_ordinary(viewer)
                await cluster.sessions.of(viewer)
                if (batcher := self._batchers.get(key := (cluster, user, most))) is None:
                    load = partial(commands.ask, cluster.runners.for_reading(user))
                    batcher = self._batchers[key] = CommandBatcher(load, cluster.runners.tasks, most)
                answer = (await batcher.ask([question]))[question]
        except ProblemError as error:
            answer = error.problem
        if isinstance(answer, Problem):
            raise ProblemError(answer.on(cluster.id))
        return answer


def _require_owner(cluster: Cluster, viewer: Viewer, owner: str | None) -> None:
    """`workDir` is often the home, so reading it takes what running a job as its owner would. ADMIN gains nothing."""
    user = cluster.access.acting_user(viewer)
    if owner is None or owner != cluster.access.visibility(viewer).user:
        raise forbidden("A job's files are for its owner alone, even with `admin`. Use a token of that user.")
    if user != owner:
        raise forbidden(
            f"This cluster runs commands only as its login account, which is not {owner}. "
            f"Its administrator can set act_as under [clusters.{cluster.id}]."
        )
