"""Plays back what real OpenPBS and Torque printed.

A numbered file holds one command. A file under sent/ holds the exact commands of the adapter in one scene.
"""

import base64
import json
from pathlib import Path

from adapters.model.command import Reply
from adapters.schedulers.pbs import Pbs
from adapters.schedulers.torque import Torque

RECORDED = Path(__file__).parents[3] / "recorded"
ADAPTERS = {"pbs": Pbs, "torque": Torque}


def adapter(kind, **options):
    return ADAPTERS[kind](ADAPTERS[kind].options_table(**options))


def _reply(exchange):
    stdout = base64.b64decode(exchange["stdout_base64"]) if "stdout_base64" in exchange else exchange["stdout"].encode()
    return Reply(exchange["exit_code"], stdout, exchange["stderr"].encode())


def recorded(kind, number):
    (path,) = (RECORDED / kind).glob(f"{number:03}-*.json")
    return _reply(json.loads(path.read_text()))


class Answers:
    """A Run that gives these replies in turn, and then the last one again."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.sent = []

    def reply_to(self, argv):
        return self.replies.pop(0) if self.replies[1:] else self.replies[0]

    async def __call__(self, *argv, stdin=b"", env=None, stream=None):
        self.sent.append(argv)
        reply = self.reply_to(argv)
        if stream is None:
            return reply
        for at in range(0, len(reply.stdout), 997):
            stream(reply.stdout[at : at + 997])
        return Reply(reply.exit_code, b"", reply.stderr)


class Scene(Answers):
    """A Run that accepts only the commands that the real scheduler was sent, in their order."""

    def __init__(self, kind, name):
        super().__init__()
        self.facts = json.loads((RECORDED / kind / "sent" / f"{name}.json").read_text())
        self.exchanges = list(self.facts["exchanges"])

    def reply_to(self, argv):
        exchange = self.exchanges.pop(0)
        assert list(argv) == exchange["argv"]
        return _reply(exchange)


async def probed(kind):
    scheduler, run = adapter(kind), Scene(kind, "probe")
    assert await scheduler.detect(run)
    await scheduler.probe(run, "alice")
    return scheduler


async def look_up(kind, name):
    scheduler, run = await probed(kind), Scene(kind, name)
    ref = scheduler.parse_id(run.facts["id"])
    listing = await scheduler.find_jobs(run, [ref])
    # Torque also reads the jobs that this one waits for.
    listing.jobs = [job for job in listing.jobs if job.number == ref.number]
    return listing


async def rows_in(kind, reply):
    """The rows of one reply to a look-up, by id without the server's name."""
    scheduler = adapter(kind)
    listing = await scheduler.find_jobs(Answers(reply), [scheduler.parse_id("1")])
    assert listing.unreadable == []
    return {job.native_id.partition(".")[0]: job for job in listing.jobs}


def standing(job):
    """Such as `QUEUED DEPENDENCY` or `FINISHED FAILED 3`."""
    signal = job.exit_signal and f"signal {job.exit_signal}"
    words = (
        job.state.name,
        job.reason and job.reason.code.name,
        job.outcome and job.outcome.name,
        job.exit_code,
        signal,
    )
    return " ".join(str(word) for word in words if word is not None)
