"""Log lines: text for a terminal, JSON for everything else."""

import asyncio
import itertools
import json
import logging
import os
import re
import secrets
import sys
from contextvars import Context, ContextVar
from datetime import UTC, datetime
from typing import Any

log = logging.getLogger(__name__)

current_request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

LIMITED_LINES = 60
LIMITED_SECONDS = 60

_OFFERED_ID = re.compile(r"[A-Za-z0-9._:=-]{1,128}")
_PROCESS = secrets.token_hex(4)
_numbers = itertools.count(1)

_URL_PASSWORD = re.compile(r"(://[^\s/:@]*:)[^\s/]+@")
_COLOURS = {"DEBUG": 2, "INFO": 32, "WARNING": 33, "ERROR": 31, "CRITICAL": 31}
# These log every connection, and uvicorn its headers too. The gateway reports their failures in its own words.
_LIBRARY_LEVELS = {"uvicorn": "WARNING", "uvicorn.error": "WARNING", "paramiko": "CRITICAL"}
_OUR_LOGGERS = ("gateway", "schema", "adapters")


def begin_request(offered_id: str = "") -> str:
    """Gives the running task's log lines an id: the one that the client or its proxy offers, if well-formed."""
    request_id = offered_id if offered_id and _OFFERED_ID.fullmatch(offered_id) else f"{_PROCESS}-{next(_numbers):x}"
    current_request_id.set(request_id)
    return request_id


class LineLimit:
    """Lets a number of log lines through each minute, and then writes one that says how many it left out."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._count = 0

    def admit(self) -> bool:
        if not self._count:
            asyncio.get_running_loop().call_later(LIMITED_SECONDS, self._sum_up, context=Context())
        self._count += 1
        return self._count <= LIMITED_LINES

    def _sum_up(self) -> None:
        left_out, self._count = self._count - LIMITED_LINES, 0
        if left_out > 0:
            log.warning("%s: %d more in the last minute were not logged.", self._what, left_out)


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    fields = {"request_id": current_request_id.get(), **getattr(record, "fields", {})}
    return {name: value for name, value in fields.items() if value is not None}


def _without_passwords(text: str) -> str:
    return _URL_PASSWORD.sub(r"\1***@", text)


def printable(text: str) -> str:
    """Escapes control characters, so that a job's or a file's name cannot steer a terminal or start a new line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _without_passwords(record.getMessage()),
        }
        entry |= {name: value for name, value in _fields(record).items() if name not in entry}
        if record.exc_info:
            entry["exception"] = _without_passwords(self.formatException(record.exc_info))
        # Not orjson, which refuses the lone surrogates that stand for bytes that are not UTF-8.
        return json.dumps(entry, default=str)


class TextFormatter(logging.Formatter):
    def __init__(self, *, colour: bool) -> None:
        super().__init__()
        self._colour = colour

    def format(self, record: logging.LogRecord) -> str:
        level = f"{record.levelname.lower():7}"
        if self._colour:
            level = f"\x1b[{_COLOURS.get(record.levelname, 0)}m{level}\x1b[0m"
        words = [_without_passwords(record.getMessage())]
        for name, value in _fields(record).items():
            is_word = isinstance(value, str) and re.fullmatch(r"[\w.:@/+-]+", value)
            words.append(f"{name}={value if is_word else json.dumps(value, default=str, ensure_ascii=False)}")
        text = " ".join(words)
        if record.exc_info:
            text += f"\n{_without_passwords(self.formatException(record.exc_info))}"
        # Indented, so that no later line can pass for a record of its own.
        body = "\n    ".join(map(printable, text.split("\n")))
        return f"{self.formatTime(record, '%H:%M:%S')} {level} {body}"


def set_log_level(level: str) -> None:
    for name in _OUR_LOGGERS:
        logging.getLogger(name).setLevel(level.upper())


def configure_logs(level: str, style: str) -> None:
    on_terminal = sys.stderr.isatty()
    as_text = style == "text" or (style == "auto" and on_terminal)
    colour = on_terminal and not os.environ.get("NO_COLOR")
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter(colour=colour) if as_text else JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    set_log_level(level)
    for name, its_level in {"hpcql.audit": "INFO", **_LIBRARY_LEVELS}.items():
        logging.getLogger(name).setLevel(its_level)
    # uvicorn warns of each request that is not HTTP, which anyone can send.
    malformed = LineLimit("Warnings about connections")
    logging.getLogger("uvicorn.error").filters = [lambda line: line.levelno != logging.WARNING or malformed.admit()]
