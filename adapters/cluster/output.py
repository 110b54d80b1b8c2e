"""Reads jobs' output files for viewers."""

from dataclasses import replace
from functools import partial

from msgspec import structs

from adapters.cluster.access import AccessPolicy
from adapters.cluster.commands import output_files
from adapters.cluster.commands.output_files import Chunk, Chunks, Slice
from adapters.cluster.commands.runner import Runners
from adapters.cluster.concurrency.batchers import CommandBatcher
from adapters.cluster.concurrency.deadline import Deadline
from adapters.cluster.sessions import Sessions, UserSession
from adapters.model.job import Job, JobRef, JobState, OutputStream
from adapters.model.problem import Problem, ProblemError, forbidden
from adapters.model.viewer import Viewer


class OutputReader:
    def __init__(self, access: AccessPolicy, sessions: Sessions, runners: Runners) -> None:
        self._access = access
        self._sessions = sessions
        self._runners = runners
        self._batchers: dict[tuple[str, str], CommandBatcher[Slice, Chunks]] = {}
        """By acting user and asker, so that a file that hangs holds up only the viewer who asked for it."""

    def path(self, viewer: Viewer, job: Job, stream: OutputStream) -> str | None:
        pattern = job.output_pattern(stream)
        session = self._sessions.known(viewer) if pattern else None
        return session.scheduler.expand_path(pattern, job) if pattern and session else None

    async def read(
        self, viewer: Viewer, job: Job, stream: OutputStream, offset: int | None, limit: int
    ) -> Chunk | None:
        """Part of the file, or None while there is no file. With no `offset`, it is the file's end."""
        user = self._access.acting_user(viewer, job, to_read=True)
        await self._access.require_ordinary_unless_admin(viewer)
        session = await self._sessions.of(viewer)
        scheduler = session.scheduler
        if job.name_is_private and job.name is None:
            job = await _with_its_name(session, job)
        path = self.path(viewer, job, stream)
        if path is None:
            output_files.check_path_may_come(job, stream)
            return None
        if job.owner is None:
            raise forbidden("The scheduler does not say whose job this is, so its output is not read.")
        must_belong_to = None if user == job.owner == self._access.visibility(viewer).user else job.owner
        name = scheduler.default_output_name(job, stream)
        wanted = Slice(path, name, must_belong_to, offset, limit, job.state is JobState.FINISHED)
        key = user, self._access.asker(viewer)
        if key not in self._batchers:
            read = partial(output_files.read_slices, replace(self._runners.for_reading(user), asker=key[1]))
            self._batchers[key] = CommandBatcher(read, self._runners.tasks, output_files.FILES_A_COMMAND)
        async with Deadline(self._runners.settings.deadline_seconds, "Reading output"):
            chunk = (await self._batchers[key].ask([wanted]))[wanted]
        if isinstance(chunk, Problem):
            raise ProblemError(chunk)
        return chunk

    def tidy(self) -> None:
        self._batchers.clear()


async def _with_its_name(session: UserSession, job: Job) -> Job:
    """The file may be named after the job, whose name READ_OUTPUT does not see. The name goes no further."""
    if not isinstance(ref := session.parse_id(job.native_id, "id"), JobRef):
        return job
    async with Deadline(session.fetcher.settings.deadline_seconds, "Looking up the job"):
        (found,) = await session.reader.find([ref], None, with_tasks=False)
    if isinstance(found, Problem):
        raise ProblemError(found)
    is_same = found.job is not None and (found.job.owner, found.job.submitted_at) == (job.owner, job.submitted_at)
    return structs.replace(job, name=found.job.name) if found.job and is_same else job
