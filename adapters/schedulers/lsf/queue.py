"""Reads the jobs that `bjobs` knows, in the best format that this LSF has."""

import asyncio
import logging
import re
from collections.abc import Callable, Sequence

from adapters.model.command import Reply
from adapters.model.job import Listing
from adapters.model.problem import ProblemCode, ProblemError, unreadable
from adapters.schedulers.lsf import errors
from adapters.schedulers.lsf.history import Endings
from adapters.schedulers.lsf.ids import id_of
from adapters.schedulers.lsf.jobs import make_job
from adapters.schedulers.lsf.parse_long import read_long
from adapters.schedulers.lsf.parse_queue import CORE_FIELDS, FIELDS, JsonReader, read_table, with_details
from adapters.schedulers.lsf.site import Product
from adapters.schedulers.lsf.values import Fields
from adapters.schedulers.protocol import Run

log = logging.getLogger(__name__)

_UNKNOWN_OPTION = re.compile(r"(?:illegal|invalid|unknown) option|^Usage: ", re.IGNORECASE | re.MULTILINE)
_WORD = re.compile(r"\w+")
_ESSENTIAL_FIELDS = frozenset(("jobid", "jobindex", "stat", "user"))


class Bjobs:
    def __init__(self, product: Product, now: Callable[[], float]) -> None:
        self._now = now
        self._fields: tuple[str, ...] | None = FIELDS if product.is_lsf_10 else None
        self._uncondensed = product.uncondensed
        self._endings = Endings() if product.is_openlava else None

    async def read(self, run: Run, selection: Sequence[str]) -> Listing:
        """`selection` is the rest of the command line: options, then ids."""
        selection = (*self._uncondensed, *selection)
        while (fields := self._fields) is not None:
            try:
                return await _read_json(run, fields, selection, self._now())
            except _RefusedError as refusal:
                if _UNKNOWN_OPTION.search(refusal.text) and "field" not in refusal.text.partition("Usage")[0]:
                    log.warning("bjobs has no -json, so its table is read instead")
                    self._fields = None
                elif unknown := _unknown_fields(refusal.text, fields):
                    log.warning("bjobs lacks the fields %s, which will be null", ", ".join(sorted(unknown)))
                    self._fields = tuple(field for field in fields if field not in unknown)
                else:
                    # The cause may pass, so the next read asks for everything again.
                    return await _read_json(
                        run, [field for field in CORE_FIELDS if field in fields], selection, self._now()
                    )
        return await self._read_wide(run, selection)

    async def _read_wide(self, run: Run, selection: Sequence[str]) -> Listing:
        listing = Listing()
        table = await run("bjobs", "-a", "-w", "-W", *selection)
        rows = await asyncio.to_thread(list, read_table(table.stdout, listing.unreadable))
        errors.check("bjobs", table, has_records=bool(rows or listing.unreadable))
        if not rows:
            return listing
        # The table has no reasons, exit codes, limits or paths. Not -UF, which would spare the unwrapping: OpenLava
        # 4.0 gives printf each job's text as its format, so that `%I` is garbled and `%s` can crash it.
        long = await run("bjobs", "-a", "-l", *selection)
        details = await asyncio.to_thread(lambda: {id_of(each): each for each in read_long(long.stdout)})
        errors.check("bjobs", long, has_records=bool(details))
        rows = await asyncio.to_thread(lambda: [with_details(row, details) for row in rows])
        if self._endings:
            await self._endings.add_to(run, rows, self._now())
        await asyncio.to_thread(_add_jobs, listing, rows, self._now())
        return listing


class _RefusedError(ProblemError):
    """bjobs failed, and not for want of its daemons."""

    text = ""


async def _read_json(run: Run, fields: Sequence[str], selection: Sequence[str], now: float) -> Listing:
    reader = JsonReader(now)
    reply = await run("bjobs", "-a", "-json", "-o", " ".join(fields), *selection, stream=reader.feed)
    if reader.opened and not reader.closed:
        if errors.says_unavailable(reply.error_text):
            raise errors.failure("bjobs", reply)
        raise unreadable("The output of bjobs ended in the middle. Try again.")
    if odd := [error for error in reader.errors if not errors.says_no_jobs(error)]:
        raise errors.failure("bjobs", Reply(reply.exit_code or 255, stderr="\n".join(odd).encode()))
    try:
        errors.check("bjobs", reply, has_records=reader.closed, notes="\n".join((reader.other_text, *reader.errors)))
    except ProblemError as error:
        if error.problem.code is ProblemCode.SCHEDULER_UNAVAILABLE:
            raise
        refusal = _RefusedError(error.problem)
        refusal.text = f"{reply.error_text}\n{reader.other_text}"
        raise refusal from None
    return reader.listing


def _unknown_fields(text: str, fields: Sequence[str]) -> set[str]:
    """The wording is `<gpu_num> in the format string is not a valid field name.`, or something like it."""
    complaints = (line for line in text.lower().splitlines() if "field" in line)
    named = {word for line in complaints for word in _WORD.findall(line)}
    return named.intersection(fields) - _ESSENTIAL_FIELDS


def _add_jobs(listing: Listing, rows: Sequence[Fields], now: float) -> None:
    for row in rows:
        if job := make_job(row, now):
            listing.jobs.append(job)
        else:
            listing.unreadable.append(row.get("JOBID"))
