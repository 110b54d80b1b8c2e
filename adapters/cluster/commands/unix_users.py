"""Asks a cluster who a Unix user is there, and which of some groups they are in."""

import asyncio
import logging
import math
from collections import OrderedDict
from dataclasses import dataclass

from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.concurrency.single_flight import OUTAGE_SECONDS
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.model.command import Command, Reply
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.transport.protocol import Transport

log = logging.getLogger(__name__)

REFRESH_SECONDS = 60
"""An answer of this age is still used, while the next is fetched."""
TRUSTED_SECONDS = 300
"""An older answer lets nobody in."""
RETRY_SECONDS = 2
KEPT_USERS = 20_000

_NO_USER = 3
# Groups are compared by number: `id -Gn` cannot tell the group `domain users` from the groups `domain` and `users`.
_SCRIPT = f"""user=$1; shift
id -u -- "$user" || {{ code=$?; [ $code = 1 ] && exit {_NO_USER}; exit $code; }}
id -un -- "$user" && id -G -- "$user" || exit
for group; do
    entry=$(getent group "$group"); code=$?
    [ $code = 0 ] || [ $code = 2 ] || exit $code
    entry=${{entry#*:*:}}; echo "gid=${{entry%%:*}}"
done"""


@dataclass(frozen=True, slots=True)
class UnixUser:
    uid: int
    name: str
    """The cluster's own spelling, which a directory service may make differ from the one that was asked about."""
    groups: frozenset[str]
    """Those of the groups asked about that the user is in."""
    unknown_groups: frozenset[str]
    """Those that the cluster does not know."""


@dataclass(slots=True)
class Knowledge:
    """What the cluster last said of one user."""

    user: UnixUser | None = None
    """None if it has no such user, or has not answered yet."""
    answered_at: float = -math.inf
    problem: Problem | None = None
    """Why the last try failed, if it did."""
    failed_at: float = -math.inf
    tried_at: float = -math.inf
    asking: asyncio.Task[None] | None = None

    @property
    def has_answer(self) -> bool:
        return self.answered_at > -math.inf


class UnixUsers:
    def __init__(self, cluster_id: str, transport: Transport, tasks: BackgroundTasks, clock: Clock) -> None:
        self._cluster_id, self._transport, self._tasks, self._clock = cluster_id, transport, tasks, clock
        self._known: OrderedDict[tuple[str, tuple[str, ...]], Knowledge] = OrderedDict()
        self._reported_groups: set[str] = set()
        self._under_way = 0
        self._failed_at = -math.inf
        self.silent_since = -math.inf
        """Since when the cluster has been asked without replying, about anyone."""

    def known(self, user: str, groups: tuple[str, ...]) -> Knowledge:
        """This runs no command."""
        return self._known.get((user, groups)) or Knowledge()

    def is_trusted(self, known: Knowledge) -> bool:
        return self._clock.monotonic() - known.answered_at < TRUSTED_SECONDS

    def is_failing(self, known: Knowledge) -> bool:
        """Whether the last try failed so recently that the next is not worth a long wait."""
        return known.problem is not None and self._clock.monotonic() - known.failed_at < OUTAGE_SECONDS

    def refreshed(self, user: str, groups: tuple[str, ...], timeout_seconds: float) -> Knowledge:
        """Starts to ask if that is due. Whoever needs the new answer waits for `asking`."""
        if (known := self._known.get(key := (user, groups))) is None:
            if len(self._known) >= KEPT_USERS:
                self._known.popitem(last=False)
            known = self._known[key] = Knowledge()
        self._known.move_to_end(key)
        now = self._clock.monotonic()
        if known.asking is None and now - known.tried_at >= (RETRY_SECONDS if known.problem else REFRESH_SECONDS):
            if not self._under_way and now - self._failed_at >= OUTAGE_SECONDS:
                self.silent_since = now
            self._under_way += 1
            known.tried_at, known.asking = now, self._tasks.start(self._ask(known, user, groups, timeout_seconds))
        return known

    async def _ask(self, known: Knowledge, user: str, groups: tuple[str, ...], timeout_seconds: float) -> None:
        argv = ("/bin/sh", "-c", _SCRIPT, "hpcql", user, *groups)
        try:
            # One asker for all users, so that a directory service that hangs leaves shells for other commands.
            reply = await self._transport.run(Command(argv, timeout_seconds=timeout_seconds, name="id", asker="#id"))
            known.user, known.answered_at, known.problem = _user_in(reply, groups), known.tried_at, None
            self._note_reply()
        except ProblemError as error:
            if known.problem is None:
                log.warning("%s: could not look up the user %s: %s", self._cluster_id, user, error.problem.message)
            known.problem, known.failed_at = error.problem, self._clock.monotonic()
            if error.problem.code is ProblemCode.COMMAND_FAILED:
                self._note_reply()  # The cluster is not silent, and may well answer about the next user.
            else:
                self._failed_at = known.failed_at
        finally:
            self._under_way -= 1
            known.asking = None
        for group in known.user.unknown_groups - self._reported_groups if known.user else ():
            self._reported_groups.add(group)
            log.warning("%s: its access table names the group %s, which it does not know.", self._cluster_id, group)

    def _note_reply(self) -> None:
        self.silent_since, self._failed_at = self._clock.monotonic(), -math.inf


def _user_in(reply: Reply, groups: tuple[str, ...]) -> UnixUser | None:
    if reply.exit_code == _NO_USER:
        return None
    lines = reply.text.splitlines()
    if reply.exit_code or len(lines) != 3 + len(groups) or not lines[0].removeprefix("-").isdecimal():
        message = (
            f"Looking up a user failed (exit {reply.exit_code}). Put id and getent on the login account's PATH, and "
            "check the cluster's directory service."
        )
        raise ProblemError(reply.problem(ProblemCode.COMMAND_FAILED, message))
    own = set(lines[2].split())
    gids = {group: line.removeprefix("gid=") for group, line in zip(groups, lines[3:], strict=True)}
    among = frozenset(group for group, gid in gids.items() if gid in own)
    return UnixUser(int(lines[0]), lines[1], among, frozenset(group for group, gid in gids.items() if not gid))
