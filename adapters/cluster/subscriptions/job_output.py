"""Follows a job's output file until the job has ended and the file has been read."""

import asyncio
from collections.abc import AsyncGenerator

from adapters.cluster.commands.output_files import Chunk, has_run
from adapters.cluster.routing import AllClusters
from adapters.model.job import WAITING, JobState, OutputStream
from adapters.model.problem import Problem, ProblemError, bad_input, not_found
from adapters.model.viewer import Viewer

CHUNK_BYTES = 256 * 1024
POLL_SECONDS = 1
LATE_FILE_SECONDS = 5
"""PBS and LSF copy the file into place as the job ends, and a network file system may show it later still."""


async def follow_output(
    clusters: AllClusters, cluster_id: str, viewer: Viewer, native_id: str, stream: OutputStream, offset: int
) -> AsyncGenerator[Chunk, None]:
    give_up_at = started_at = None
    last: Chunk | None = None
    while True:
        # Each time, since a reload may have replaced it.
        cluster = clusters.still(cluster_id)
        try:
            (job,) = await cluster.sessions.find(viewer, [native_id])
            if job is None or isinstance(job, Problem):
                raise ProblemError(job or not_found(f"{cluster.id}:{native_id}"))
            cluster.access.acting_user(viewer, job, to_read=True)
            if job.tasks and job.state not in WAITING and cluster.outputs.path(viewer, job, stream) is None:
                raise bad_input("id", "That is an array, whose tasks each have their own output. Follow one of them.")
            chunk = None
            # Until the job has run, a file at its path was left by another job.
            if has_run(job):
                if last and started_at != job.started_at:
                    # A requeued job's file is emptied by some schedulers, and added to by others.
                    again = await cluster.outputs.read(viewer, job, stream, last.offset, last.next_offset - last.offset)
                    if again is None or again.text != last.text:
                        offset, last = 0, None
                started_at = job.started_at
                chunk = await cluster.outputs.read(viewer, job, stream, offset, CHUNK_BYTES)
        except ProblemError as error:
            if not error.problem.retryable:
                raise ProblemError(error.problem.on(cluster.id)) from error
        else:
            if chunk and chunk.file_size < offset and job.restart_count:
                offset, last = 0, None
                continue
            if chunk and chunk.next_offset > offset:
                offset, last = chunk.next_offset, chunk
                yield chunk
                if offset < chunk.file_size:
                    continue
            if job.state is JobState.FINISHED:
                give_up_at = give_up_at or cluster.clock.monotonic() + LATE_FILE_SECONDS
                if chunk or job.started_at is None or cluster.clock.monotonic() > give_up_at:
                    return
        # All followers wake at the same moment, so that their reads share one command.
        await asyncio.sleep(POLL_SECONDS - cluster.clock.monotonic() % POLL_SECONDS)
