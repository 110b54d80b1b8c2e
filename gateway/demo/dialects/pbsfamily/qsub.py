"""The options of qsub that both schedulers have."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from adapters.schedulers.common.units import parse_duration, parse_size
from gateway.demo.batch.job import Dependency, Job, Request
from gateway.demo.dialect import AFTER_WORDS, Answer, Call
from gateway.demo.dialects.pbsfamily.attributes import job_id
from gateway.demo.dialects.pbsfamily.dialect import Complaint, FamilyDialect
from gateway.demo.options import Options, directive_words, parse_options

_COMMON = {**dict.fromkeys([f"-{letter}" for letter in "aAejklmMNopqrSvW"], 1), "-f": 0, "-h": 0, "-V": 0}
_CONDITIONS = {word + suffix: when for when, word in AFTER_WORDS.items() for suffix in ("", "array")}
_CONDITIONS["afterstartarray"] = _CONDITIONS.pop("afterarray")


class Submission:
    """A command line over its script's directives."""

    def __init__(self, dialect: FamilyDialect, call: Call, more_options: Mapping[str, int], resources: set[str]):
        self._dialect = dialect
        self._call = call
        known = {**_COMMON, **more_options}
        # Both qsubs take a line that starts with a colon for a comment.
        written = parse_options(directive_words(re.sub(rb"(?m)^:", b"#", call.stdin), "#PBS"), known, getopt=True)
        self.options: Options = parse_options(call.arguments, known, getopt=True).over(written)
        self.resources = self.options.pairs("-l")
        dialect.check_name("qsub", self.options)
        for name in self.resources.keys() - resources - {"walltime", "cput", "mem", "ncpus"}:
            raise dialect.refusal(Complaint.UNKNOWN_RESOURCE, f" Resource_List.{name}")

    def count(self, name: str, text: str | None, default: int) -> int:
        if text is not None and not text.isdecimal():
            raise self._dialect.refusal(Complaint.BAD_VALUE, f" Resource_List.{name}")
        return default if text is None else int(text)

    def size(self, name: str, text: str | None) -> int | None:
        amount = None if text is None or "." in text else parse_size(text)
        if text is not None and amount is None:
            raise self._dialect.refusal(Complaint.BAD_VALUE, f" Resource_List.{name}")
        return amount

    def submit(self, own: Mapping[str, Any], **fields: Any) -> Answer:
        dialect, get = self._dialect, self.options.get
        limit = self.resources.get("walltime")
        if limit is not None and ("-" in limit or parse_duration(limit) is None):
            raise dialect.refusal(Complaint.BAD_VALUE, " Resource_List.walltime")
        kept = {"join": get("-j"), "keep": get("-k"), "mail": get("-m"), "mail_to": get("-M")}
        request = Request(
            name=get("-N") or "STDIN",
            owner=dialect.site.user,
            queue=get("-q") or dialect.site.default_queue.name,
            work_dir=self._call.cwd,
            account=get("-A"),
            script=self._call.stdin,
            environment=self._environment(),
            stdout=self._path("-o"),
            stderr=self._path("-e"),
            time_limit=parse_duration(limit or ""),
            hold="-h" in self.options,
            rerunnable=get("-r") != "n",
            start_after=self._call.parse_time(get("-a"), "%Y%m%d%H%M.%S", dialect.illegal("qsub", "-a")),
            dependencies=tuple(self._dependencies()),
            own={**kept, "arguments": " ".join(self._call.arguments), **own},
        )
        request = replace(request, **fields)
        if fault := dialect.fault(request):
            raise dialect.refusal(fault)
        job = dialect.batch.submit(request)
        return Answer(job_id(dialect.site, job.number, "" if job.is_array else None) + "\n")

    def _path(self, option: str) -> str | None:
        path = self.options.get(option)
        return path and posixpath.join(self._call.cwd, path)

    def _environment(self) -> dict[str, str]:
        env = self._call.env
        copied = {f"PBS_O_{name}": env[name] for name in ("MAIL", "TZ") if name in env}
        named = {name: value or env.get(name, "") for name, value in self.options.pairs("-v").items()}
        return {**(env if "-V" in self.options else {}), **copied, **named}

    def _dependencies(self) -> list[Dependency]:
        given = [value for value in self.options.all("-W") if value.startswith("depend=")]
        found = []
        for clause in given[-1].removeprefix("depend=").split(",") if given else ():
            condition, *operands = clause.split(":")
            if condition not in _CONDITIONS:
                raise self._dialect.illegal("qsub", "-W")
            for other in (self._dialect.resolve(each.replace("[][1]", "[]")) for each in operands):
                if other is None:
                    raise self._dialect.refusal(Complaint.BAD_DEPENDENCY)
                index = None if isinstance(other, Job) else other.index
                found.append(Dependency(other.number, _CONDITIONS[condition], index))
        return found
