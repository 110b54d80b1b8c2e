"""One file or folder under a job's `workDir`."""

from functools import partial
from typing import Annotated, Any

import strawberry

from adapters.cluster.fleet import shown_path
from schema.context import Info
from schema.declare import about, plain, resolved
from schema.files.finding import FileOfJob
from schema.job import OutputChunk, OutputLimit, check_output_bounds
from schema.limits import DEFAULT_OUTPUT_LIMIT
from schema.scalars import BigInt, DateTime

DOWNLOAD_PATH = "download"
TICKET_PARAMETER = "ticket"
_START = BigInt(0)

Root = strawberry.Parent[FileOfJob]


def _of_entry(description: str, name: str) -> Any:
    return plain(description, lambda file, _: getattr(file.entry, name))


@strawberry.type(description="A file or folder under a job's `workDir`. A link stands for its target there.")
class JobFile:
    path: str = plain(
        "From `workDir`. A byte that is not UTF-8 is shown as one of U+EF80 to U+EFFF, and is taken back as such.",
        lambda file, _: shown_path(file.entry.path),
    )
    is_directory: bool = _of_entry("Whether it is a folder, which `Job.files` can list.", "is_directory")
    size: BigInt | None = _of_entry("In bytes. Null unless it is a regular file.", "size")
    modified_at: DateTime | None = _of_entry(
        "To the second. Null for a link that leads nowhere, or out of `workDir`.", "modified_at"
    )

    @resolved(
        "Part of its text: `limit` bytes from `offset`. Null unless it is a regular file that is still there.",
        returns=OutputChunk | None,
    )
    @staticmethod
    async def read(
        file: Root,
        info: Info,
        offset: Annotated[BigInt, about("Where to begin, in bytes.")] = _START,
        limit: OutputLimit = DEFAULT_OUTPUT_LIMIT,
    ) -> Any:
        context = info.context
        check_output_bounds(offset, limit)
        if file.entry.size is None:
            return None
        context.budget.spend_output(limit)
        return await context.fleet.read_file(context.viewer, file.job, file.entry, offset, limit)

    @resolved(
        "A link that gives this one file for five minutes, to whoever has it and with no token. It is relative: "
        "resolve it against the URL that you sent the query to. Null unless it is a regular file.",
        returns=str | None,
    )
    @staticmethod
    async def download_url(file: Root, info: Info) -> Any:
        if file.entry.size is None:
            return None
        context = info.context
        ticket_for = await context.shared("ticket maker", partial(context.fleet.ticket_maker, context.viewer))
        return f"{DOWNLOAD_PATH}?{TICKET_PARAMETER}={ticket_for(file.job, file.entry)}"
