"""Stand-ins for a cluster: recordings of OpenLava, and scripted replies."""

import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from unittest.mock import patch

from adapters.model.command import Reply
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.schedulers.lsf import Lsf
from adapters.schedulers.lsf.options import LsfOptions

RECORDED = Path(__file__).parents[3] / "recorded" / "openlava"


def utc(*parts):
    return datetime(*parts, tzinfo=UTC).timestamp()


def recording(name):
    return json.loads((RECORDED / "adapter" / f"{name}.json").read_text())


def command(number):
    return json.loads(next((RECORDED / "commands").glob(f"{number:02}-*")).read_text())


def reply_of(exchange):
    return Reply(exchange["exit_code"], exchange["stdout"].encode(), exchange["stderr"].encode())


class Scripted:
    """A `Run`. `answer` gets the command line and gives a Reply, or None for a command that is not installed."""

    def __init__(self, answer):
        self.answer = answer
        self.calls = []

    def path(self, name):
        return name

    async def __call__(self, *argv, stdin=b"", env=None, stream=None):
        self.calls.append(argv)
        reply = self.answer(argv)
        if reply is None:
            raise ProblemError(Problem(ProblemCode.COMMAND_FAILED, f"{argv[0]} was not found", exit_code=127))
        if stream is None:
            return reply
        stream(reply.stdout)
        return Reply(reply.exit_code, b"", reply.stderr)


def replay(*names):
    """Answers only the exact command lines that OpenLava was given."""
    replies = {tuple(each["argv"]): reply_of(each) for name in names for each in recording(name)["exchanges"]}
    return Scripted(replies.__getitem__)


@asynccontextmanager
async def openlava(name, **options):
    """A probed adapter and a `Run`, at the time of the recording."""
    adapter, run = Lsf(LsfOptions(**options)), replay("probe", name)
    with patch("time.time", return_value=recording(name)["captured_at"]):
        await adapter.probe(run, "alice")
        run.calls.clear()
        yield adapter, run


async def ibm(version="10.1.0.14", **options):
    adapter = Lsf(LsfOptions(**options))
    replies = {
        "lsid": f"IBM Spectrum LSF Standard {version}, Apr 20 2023\n",
        "bhosts": "HOST_NAME STATUS MAX\ncurie1 ok 4\n",
    }
    await adapter.probe(Scripted(lambda argv: Reply(0, replies.get(argv[0], "").encode())), "alice")
    return adapter


def document(*records):
    """In the layout of `bjobs -json`."""
    body = {"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}
    return json.dumps(body, indent=2, separators=(",", ":")).encode()
