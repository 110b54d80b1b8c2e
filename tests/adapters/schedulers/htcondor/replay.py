"""A stand-in for a pool, which answers with what a real one was recorded to print. `record.py` makes the recordings."""

import json
from pathlib import Path

from adapters.schedulers import api
from adapters.schedulers.htcondor import Htcondor

RECORDED = Path(__file__).parents[3] / "recorded" / "htcondor"


def recording(name):
    return json.loads((RECORDED / f"{name}.json").read_text())


def shortened(argv):
    """A recording leaves out the long list of attributes."""
    return tuple("..." if before == "-attributes" else each for before, each in zip(("", *argv), argv, strict=False))


def reply_of(exchange):
    return api.Reply(
        exchange["exit_code"], *(exchange[name].encode(errors="surrogateescape") for name in ("stdout", "stderr"))
    )


def delivered(reply, stream):
    """As a transport does it: a Stream gets stdout in pieces, and the reply then has none."""
    if stream is None:
        return reply
    for at in range(0, len(reply.stdout), 997):
        stream(reply.stdout[at : at + 997])
    return api.Reply(reply.exit_code, b"", reply.stderr)


class Replay:
    """A `Run` that answers only the command lines of these recordings. `edit` may change each stdout."""

    def __init__(self, *names, edit=lambda stdout: stdout):
        exchanges = [each for name in names for each in recording(name)["exchanges"]]
        self.replies = {tuple(each["argv"]): reply_of({**each, "stdout": edit(each["stdout"])}) for each in exchanges}
        self.calls = []

    async def __call__(self, *argv, stream=None):
        self.calls.append(argv)
        return delivered(self.replies[shortened(argv)], stream)


async def probed(probe="probe", **options):
    adapter = Htcondor(Htcondor.options_table(**options))
    await adapter.probe(Replay(probe), "alice")
    return adapter


async def look_up(adapter, run, number):
    """The queue's rows of a job, and then the history's."""
    refs = [adapter.parse_id(number)]
    return api.Listing.join([await adapter.find_jobs(run, refs), await adapter.find_finished(run, refs)])


async def read(name, probe="probe", **keywords):
    return await look_up(await probed(probe), Replay(name, **keywords), recording(name)["number"])
