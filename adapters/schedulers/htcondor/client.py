"""Asks condor_q, condor_history and condor_status for ads."""

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence

from adapters.schedulers import api
from adapters.schedulers.htcondor import errors
from adapters.schedulers.htcondor.parse_ads import Ads, AdStream, read_ads
from adapters.schedulers.htcondor.values import Ad

_PLAIN_NAME = re.compile(r"[\w.@+-]+", re.ASCII)
_MOST_OWNERS = 500


async def ask(run: api.Run, command: str, attributes: Sequence[str], *selection: str) -> Ads:
    names = _names(attributes)
    reply = await run(command, "-json", "-attributes", ",".join(names.values()), *selection)
    if reply.exit_code:
        raise errors.failure(command, reply)
    found = await asyncio.to_thread(read_ads, command, reply.stdout)
    return Ads(await asyncio.to_thread(_spelt_as_asked, found.ads, names), found.unreadable)


async def stream_queue(
    run: api.Run, take: Callable[[list[Ad]], None], attributes: Sequence[str], *selection: str
) -> list[str | None]:
    """Asks condor_q, and gives `take` the ads as they arrive, off the event loop. Returns what could not be read."""
    names = _names(attributes)
    stream = AdStream("condor_q", lambda ads: take(_spelt_as_asked(ads, names)))
    reply = await run("condor_q", "-json", "-attributes", ",".join(names.values()), *selection, stream=stream.feed)
    if reply.exit_code:
        raise errors.failure("condor_q", reply)
    return await asyncio.to_thread(stream.finish)


def _names(attributes: Sequence[str]) -> dict[str, str]:
    """HTCondor ignores the case of names, so of two spellings only the first is asked for."""
    names: dict[str, str] = {}
    for name in attributes:
        names.setdefault(name.lower(), name)
    return names


def _spelt_as_asked(ads: list[Ad], names: Mapping[str, str]) -> list[Ad]:
    """condor_q spells a name as it was asked for, but condor_history as the job's owner did (23.9)."""
    asked = set(names.values())
    return [
        ad if asked.issuperset(ad) else {names.get(key.lower(), key): value for key, value in ad.items()} for ad in ads
    ]


async def of_factories_and_jobs(run: api.Run, *options: str) -> str:
    """What condor_q prints with these options, for every user's factories and then for their jobs."""
    printed = []
    for kind in (("-factory",), ()):
        reply = await run("condor_q", "-allusers", *kind, *options)
        if reply.exit_code:
            raise errors.failure("condor_q", reply)
        printed.append(reply.text)
    return "\n".join(printed)


def owned_by(owners: Sequence[str] | None) -> str:
    """A constraint that at least these owners' jobs meet. A name that would need escapes is never put into one."""
    if not owners or len(owners) > _MOST_OWNERS or not all(map(_PLAIN_NAME.fullmatch, owners)):
        return "true"
    return "member(Owner, {" + ",".join(f'"{owner}"' for owner in owners) + "})"
