"""Reads parts of many output files in one command, and transfers only those parts."""

import secrets
from dataclasses import dataclass

from adapters.cluster.commands.runner import Runner
from adapters.model.job import WAITING, Job, JobOutcome, OutputStream
from adapters.model.problem import Problem, ProblemCode, ProblemError, unsupported

FILES_A_COMMAND = 50
_LONGEST_CHARACTER_BYTES = 4
SPARE_BYTES = 2 * _LONGEST_CHARACTER_BYTES
"""How much more than its limit `chunk_of` needs, to begin and end at a whole character."""

# Opening a FIFO would block, so the kind is tested first. The kind and the owner that count are those of the open
# file, since its owner can swap the path at any moment. `tail -c +N` seeks.
_SCRIPT = """
end=$1; shift
one() {
  path=$1
  [ -n "$2" ] && [ -d "$path" ] && path=$path/$2
  [ -e "$path" ] || { up=${path%/*}; [ -x "$up" ] || [ ! -e "$up" ] && echo missing || echo denied; return; }
  [ -f "$path" ] || { echo irregular; return; }
  [ -r "$path" ] || { echo denied; return; }
  {
    set -f; set -- "$3" "$4" "$5" $(LC_ALL=C ls -dLn /dev/fd/3)
    case $4 in -*) ;; *) echo irregular; return ;; esac
    [ -z "$1" ] || [ "$6" = "$(id -u -- "$1")" ] || { echo foreign; return; }
    from=$2
    [ "$from" -ge 0 ] || from=$(($8 > -from ? $8 + from : 0))
    echo "$8 $from"
    [ "$from" -ge "$8" ] || tail -c "+$((from + 1))" <&3 | head -c "$3"
  } 3<"$path"
}
unset BLOCK_SIZE LS_BLOCK_SIZE
while [ $# -gt 0 ]; do (one "$@"); printf %s "$end"; shift 5; done
"""

_REFUSALS = {
    b"denied": (ProblemCode.FORBIDDEN, "The account that reads output has no permission on the output file."),
    b"foreign": (ProblemCode.FORBIDDEN, "The output path names a file that the job's owner does not own."),
    b"irregular": (ProblemCode.UNSUPPORTED, "The output path is not a regular file, so it is not read."),
}


@dataclass(frozen=True, slots=True)
class Slice:
    path: str
    name_in_folder: str | None
    """The file's name, in case `path` is a folder."""
    must_belong_to: str | None
    offset: int | None
    """None for the file's end."""
    limit: int
    is_final: bool
    """The job has finished, so a character cut short at the end of the file will never be completed."""


@dataclass(frozen=True, slots=True)
class Chunk:
    text: str
    offset: int
    next_offset: int
    file_size: int


Chunks = dict[Slice, Chunk | Problem | None]


def has_run(job: Job) -> bool:
    return job.state not in WAITING and not (job.outcome is JobOutcome.CANCELLED and job.started_at is None)


def check_path_may_come(job: Job, stream: OutputStream) -> None:
    """For a job with no output path: raises if the job has run and ended, since its path will then never be known."""
    pattern = job.output_pattern(stream)
    tasks_have_paths = bool((job.tasks or job.task_summary) and pattern)
    if job.outcome and has_run(job) and not tasks_have_paths:
        raise unsupported("The scheduler has not kept this job's output path, so its output cannot be read.")


async def read_slices(run: Runner, slices: list[Slice]) -> Chunks:
    end = secrets.token_hex(16)
    argv = ["/bin/sh", "-c", _SCRIPT, "hpcql", end]
    for each in slices:
        start = -max(each.limit, 1) if each.offset is None else each.offset
        length = each.limit + SPARE_BYTES
        argv += [each.path, each.name_in_folder or "", each.must_belong_to or "", str(start), str(length)]
    reply = await run.send(tuple(argv), b"", {}, name="output")
    parts = reply.stdout.split(end.encode())[:-1]
    if len(parts) != len(slices):
        raise ProblemError(reply.problem(ProblemCode.COMMAND_FAILED, "Reading the output file failed."))
    return {each: _chunk(each, part) for each, part in zip(slices, parts, strict=True)}


def _chunk(wanted: Slice, part: bytes) -> Chunk | Problem | None:
    head, _, data = part.partition(b"\n")
    if head == b"missing":
        return None
    try:
        size, start = map(int, head.split())
    except ValueError:
        return Problem(*_REFUSALS.get(head, (ProblemCode.COMMAND_FAILED, "The output file could not be opened.")))
    if wanted.limit == 0 and wanted.offset is None:
        start, data = max(size, start + len(data)), b""
        size = start
    return chunk_of(data, start, size, wanted.limit, is_final=wanted.is_final)


def chunk_of(data: bytes, start: int, size: int, limit: int, *, is_final: bool) -> Chunk:
    """The whole characters among the first `limit` bytes of `data`, which was read at `start` in a file of `size`."""
    size = max(size, start + len(data)) if data else size
    if limit == 0:
        return Chunk("", start, start, size)
    first = 0
    while start > 0 and first < min(len(data), _LONGEST_CHARACTER_BYTES - 1) and _continues(data[first]):
        first += 1
    last = _whole_up_to(data, first, min(first + limit, len(data)))
    if last == first:
        # The limit is smaller than the next character: give that one, so that a reader always advances.
        last = _whole_up_to(data, first, min(first + _length(data[first : first + 1]), len(data)))
    if is_final and start + len(data) == size and len(data) - first <= limit:
        last = len(data)
    return Chunk(data[first:last].decode(errors="replace"), start + first, start + last, size)


def _continues(byte: int) -> bool:
    return byte & 0xC0 == 0x80


def _length(lead: bytes) -> int:
    return 1 + sum(lead >= bound for bound in (b"\xc2", b"\xe0", b"\xf0")) if lead < b"\xf5" else 1


def _whole_up_to(data: bytes, first: int, last: int) -> int:
    """Returns `last`, or the start of the UTF-8 character that it would cut in two."""
    for lead in range(last - 1, max(first, last - _LONGEST_CHARACTER_BYTES + 1) - 1, -1):
        if not _continues(data[lead]):
            may_go_on = last == len(data) or _continues(data[last])
            return lead if may_go_on and lead + _length(data[lead : lead + 1]) > last else last
    return last
