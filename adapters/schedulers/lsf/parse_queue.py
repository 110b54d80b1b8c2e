"""Reads `bjobs -json -o` as it arrives, and the table of `bjobs -w -W` for versions with no `-json`."""

import codecs
import io
import json
import re
from collections.abc import Iterator, Mapping
from types import GenericAlias

import msgspec

from adapters.model.job import Listing
from adapters.schedulers.lsf.ids import id_of
from adapters.schedulers.lsf.jobs import make_job
from adapters.schedulers.lsf.values import Fields, count

CORE_FIELDS = (
    *("jobid", "jobindex", "stat", "user", "queue", "job_name", "proj_name", "command", "job_description"),
    *("from_host", "exec_host", "submit_time", "start_time", "finish_time", "exit_code", "exit_reason"),
    *("dependency", "cpu_used", "run_time", "max_mem", "memlimit", "min_req_proc", "effective_resreq"),
    *("output_file", "error_file", "sub_cwd", "exec_home", "exec_cwd"),
)
"""What is asked for when bjobs refuses the whole list and does not say which field it lacks."""
FIELDS = (
    *CORE_FIELDS,
    *("pend_reason", "runtimelimit", "nreq_slot", "nalloc_slot", "combined_resreq", "user_group", "application"),
    *("service_class", "job_group", "job_priority", "pids", "first_host", "nexec_host", "estimated_start_time"),
    *("specified_start_time", "specified_terminate_time", "time_left", "pend_time", "slots", "mem", "avg_mem"),
    *("swap", "swaplimit", "max_req_proc", "input_file", "nthreads", "gpu_num", "ask_hosts"),
)

_PIECE_BYTES = 1 << 16
OPENING = re.compile(r'"RECORDS" ?: ?\[')
_BETWEEN_RECORDS = re.compile(r"[\s,]*")
_RECORD_END = re.compile(r"\n *\}(?=,?\r?\n *(?:\{|\]))")
_RECORD_NUMBER = re.compile(r'"JOBID" ?: ?"(\d{1,10})"', re.ASCII)
_NO_RECORDS = re.compile(r'"JOBS" ?: ?0\s*\}')
_decode_record = json.JSONDecoder(strict=False).raw_decode
# Most of a job's values are empty, and this leaves them out without making them.
_Record = msgspec.defstruct(
    "_Record", [(field.upper(), str, "") for field in FIELDS], omit_defaults=True, forbid_unknown_fields=True, gc=False
)
_decode_records = msgspec.json.Decoder(GenericAlias(list, _Record)).decode

STAMP = r"(?:\d{4}/)?\d\d/\d\d-\d\d:\d\d:\d\d"
# A job that has only just been dispatched shows 000:00:-2.00 (OpenLava 4.0).
_CPU = r"\d{1,9}:\d\d:[-\d]\d(?:\.\d+)?"
_HEAD = re.compile(r" *(\d{1,10})(?:\[(\d{1,10})\])? +(\S+) +([A-Z]+) +(\S+) +(\S+) +(\S+) ", re.ASCII)
# Both a name and a project may hold blanks. LSF 9.1 adds the last column.
_SUBMITTED = re.compile(rf"(.*) ({STAMP}) ", re.ASCII | re.DOTALL)
TAIL = re.compile(rf" ({_CPU}) +(\d+) +(\d+) +([\d,]+|-) +({STAMP}|-) +({STAMP}|-)(?: +(\d+|-))?$", re.ASCII)
_INDEX = re.compile(r"\[(\d{1,10})\]$", re.ASCII)
_ROW_NUMBER = re.compile(r" *(\d{1,10})[ \[]", re.ASCII)

_HEAD_KEYS = ("JOBID", "JOBINDEX", "USER", "STAT", "QUEUE", "FROM_HOST", "EXEC_HOST")
_TAIL_KEYS = ("CPU_USED", "MEM", "SWAP", "PIDS", "START_TIME", "FINISH_TIME", "SLOTS")
# In the long format a job's name can imitate these; in the table it cannot.
_IDENTITY_KEYS = ("JOBID", "JOBINDEX", "USER", "QUEUE", "JOB_NAME", "PROJ_NAME")


class JsonReader:
    """Takes stdout through `feed`. A record that is not valid JSON costs only itself."""

    def __init__(self, now: float) -> None:
        self.listing = Listing()
        self.errors: list[str] = []
        """The texts of records such as `{"JOBID":"7","ERROR":"Job <7> is not found"}`."""
        self.opened = False
        self.closed = False
        self._now = now
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._rest = ""

    @property
    def other_text(self) -> str:
        """All of stdout, if it held no JSON."""
        return "" if self.opened else self._rest

    def feed(self, data: bytes) -> None:
        for at in range(0, len(data), _PIECE_BYTES):
            if not self.closed:
                self._rest += self._decoder.decode(data[at : at + _PIECE_BYTES])
                self._read()

    def _read(self) -> None:
        text, at = self._rest, 0
        if not self.opened:
            # Sites' hooks and "Please wait" lines can come first.
            opening = OPENING.search(text)
            if opening is None:
                self.opened = self.closed = _NO_RECORDS.search(text) is not None
                self._rest = text[-_PIECE_BYTES:]
                return
            self.opened, at = True, opening.end()
        text, at = text[self._read_at_once(text, at) :], 0
        while (gap := _BETWEEN_RECORDS.match(text, at)) and (at := gap.end()) < len(text):
            if text[at] == "]":
                self.closed = True
                break
            try:
                record, end = _decode_record(text, at)
            except (ValueError, RecursionError):
                record_end = _RECORD_END.search(text, at)
                if record_end is None:
                    break
                record, end = None, record_end.end()
            if not self._take(record):
                number = _RECORD_NUMBER.search(text, at, end)
                self.listing.unreadable.append(number[1] if number else None)
            at = end
        self._rest = text[at:]

    def _read_at_once(self, text: str, at: int) -> int:
        """The quick way, for whole jobs that are all well formed. Returns how far it got."""
        end = text.rfind("},") + 1
        try:
            records = _decode_records(f"[{text[at:end].lstrip().removeprefix(',')}]")
        except (ValueError, msgspec.DecodeError):
            return at
        numbers = [fields.get("JOBID", "") for fields in msgspec.to_builtins(records) if not self._add(fields)]
        self.listing.unreadable += [number if count(number) else None for number in numbers]
        return max(at, end)

    def _take(self, record: object) -> bool:
        if not isinstance(record, dict):
            return False
        if "ERROR" in record:
            self.errors.append(str(record["ERROR"]))
            return True
        return self._add({key: str(value) for key, value in record.items() if value})

    def _add(self, fields: Fields) -> bool:
        job = make_job(fields, self._now)
        if job is not None:
            self.listing.jobs.append(job)
        return job is not None


def read_table(stdout: bytes, unreadable: list[str | None]) -> Iterator[Fields]:
    """Lines that do not start with a job number are the header, or a site's notices."""
    for raw in io.BytesIO(stdout):
        line = raw.decode(errors="replace").rstrip()
        if number := _ROW_NUMBER.match(line):
            if fields := _read_row(line):
                yield fields
            else:
                unreadable.append(number[1])


def with_details(row: Fields, details: Mapping[str, Fields]) -> Fields:
    """Adds what `bjobs -l`, which was run later, said of the job."""
    if row["JOBID"] in details:
        # A name made from a command can end like an index.
        row.pop("JOBINDEX", None)
    detail = details.get(id_of(row))
    if detail is None:
        return row
    if detail.get("STAT", row["STAT"]) != row["STAT"]:
        return detail | {key: row[key] for key in _IDENTITY_KEYS if key in row}
    return detail | row | {key: detail[key] for key in ("MEM", "SWAP") if key in detail}


def _read_row(line: str) -> Fields | None:
    head = _HEAD.match(line)
    tail = TAIL.search(line, head.end()) if head else None
    middle = _SUBMITTED.match(line, head.end() - 1, tail.start() + 1) if head and tail else None
    if not (head and tail and middle):
        return None
    cells = zip((*_HEAD_KEYS, *_TAIL_KEYS), (*head.groups(), *tail.groups()), strict=True)
    fields = {key: value for key, value in cells if value and value != "-"}
    fields["JOB_NAME"] = middle[1].strip()
    fields["SUBMIT_TIME"] = middle[2]
    fields["PROJ_NAME"] = line[middle.end() : tail.start()].strip()
    if index := _INDEX.search(fields["JOB_NAME"]):
        fields.setdefault("JOBINDEX", index[1])
    return fields
