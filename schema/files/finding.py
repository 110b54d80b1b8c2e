"""Finds the files that `Job.files` and `Job.file` answer with."""

from dataclasses import dataclass

from adapters.model.files import FileEntry
from adapters.model.job import Job
from schema.context import Context


@dataclass(frozen=True, slots=True)
class FileOfJob:
    job: Job
    entry: FileEntry


async def in_folder(job: Job, context: Context, path: str, first: int, after: str | None) -> list[FileOfJob] | None:
    entries = await context.fleet.list_folder(context.viewer, job, path, first, after)
    return None if entries is None else [FileOfJob(job, entry) for entry in context.counted(entries)]


async def at_path(job: Job, context: Context, path: str) -> FileOfJob | None:
    entry = await context.fleet.find_file(context.viewer, job, path)
    return FileOfJob(job, entry) if entry else None
