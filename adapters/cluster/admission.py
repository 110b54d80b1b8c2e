"""Decides who may use a cluster at all: the table `[clusters.NAME.access]`, and whom a portal may name."""

import asyncio
from collections.abc import Iterable
from enum import Enum

from adapters.cluster.commands.unix_users import RETRY_SECONDS, Knowledge, UnixUsers
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.settings import CommonClusterSettings
from adapters.model.problem import Problem, ProblemCode, ProblemError, forbidden
from adapters.model.viewer import Scope, Viewer
from adapters.schedulers.registry import SERVICE_USERS
from adapters.transport.user_check import is_system_user

PATIENCE_SECONDS = 5
"""How long requests wait for a cluster to say whether it is theirs. They may want only other clusters."""

_NO_ANSWER = Problem(
    ProblemCode.TIMEOUT, "The cluster has not yet said who this user is. Try again.", retry_after_seconds=RETRY_SECONDS
)


class Standing(Enum):
    ADMITTED = "ADMITTED"
    LAPSED = "LAPSED"
    """Admitted by an answer that is now too old. The viewer still sees the cluster's name, and nothing on it."""
    REFUSED = "REFUSED"
    UNDECIDED = "UNDECIDED"
    """The cluster has never said which groups the viewer is in, so it is hidden from them."""

    @property
    def sees_name(self) -> bool:
        return self in (Standing.ADMITTED, Standing.LAPSED)


class Admission:
    def __init__(self, cluster_id: str, settings: CommonClusterSettings, users: UnixUsers, clock: Clock) -> None:
        self.settings = settings
        self._cluster_id, self._users, self._clock = cluster_id, users, clock

    @property
    def is_restricted(self) -> bool:
        return self.settings.access is not None

    def standing(self, viewer: Viewer) -> Standing:
        """By what the cluster last said. This runs no command."""
        if (is_admitted := self._by_name(viewer)) is not None:
            return Standing.ADMITTED if is_admitted else Standing.REFUSED
        access = self.settings.access
        assert access is not None and viewer.user is not None
        known = self._users.known(viewer.user, access.all_groups)
        if not known.has_answer:
            return Standing.UNDECIDED
        # `id` says the same of a user who does not exist as of one whose directory service is down.
        if (user := known.user) is None or user.name != viewer.user or user.groups & set(access.blocked_groups):
            return Standing.REFUSED
        if not (access.admits_by_name(user.name) or user.groups & set(access.groups or ())):
            return Standing.REFUSED
        if user.unknown_groups & set(access.blocked_groups):
            return Standing.UNDECIDED
        return Standing.ADMITTED if self._users.is_trusted(known) else Standing.LAPSED

    def _by_name(self, viewer: Viewer) -> bool | None:
        """Whether the viewer is admitted, or None if that depends on their groups."""
        if (access := self.settings.access) is None or viewer.is_login_user or viewer.can(Scope.ADMIN):
            return True
        if viewer.user is None:
            return access.admits_by_name(None)
        if viewer.user in access.blocked_users:
            return False
        if access.admits_by_name(viewer.user):
            return None if access.blocked_groups else True
        return None if access.groups else False

    def _refreshed(self, viewer: Viewer) -> Knowledge:
        assert viewer.user is not None
        groups = self.settings.access.all_groups if self.settings.access else ()
        return self._users.refreshed(viewer.user, groups, self.settings.timeout_seconds)

    def start_look_up(self, viewer: Viewer) -> tuple[asyncio.Task[None], float] | None:
        """Brings `standing` up to date. Returns the look-up that is worth a wait, if one is, and for how long."""
        if self._by_name(viewer) is not None:
            return None
        known = self._refreshed(viewer)
        if known.asking is None or self._users.is_trusted(known) or self._users.is_failing(known):
            return None
        return known.asking, max(0, known.tried_at + PATIENCE_SECONDS - self._clock.monotonic())

    async def require(self, viewer: Viewer) -> None:
        """Raises unless the viewer may use the cluster now. Every read and action on it passes here."""
        if self._by_name(viewer) is None and not self._users.is_trusted(known := self._refreshed(viewer)):
            await self._wait(known)
            if not self._users.is_trusted(known):
                raise ProblemError(known.problem or _NO_ANSWER)
        if not self.standing(viewer).sees_name:
            raise forbidden(
                "This cluster is kept to other users. Ask the administrator, who can change "
                f"[clusters.{self._cluster_id}.access]."
            )
        if viewer.portal:
            await self._require_ordinary(viewer)

    async def _require_ordinary(self, viewer: Viewer) -> None:
        """A uid does not change, so any earlier answer will do. A name that the cluster lacks has nothing to see."""
        if not (known := self._refreshed(viewer)).has_answer:
            await self._wait(known)
        if not known.has_answer:
            raise ProblemError(known.problem or _NO_ANSWER)
        if known.user and is_system_user(known.user.name, known.user.uid, self.settings.min_uid, SERVICE_USERS):
            raise forbidden(
                f"{viewer.user} is a system account, which no portal may act for. Name an ordinary user; if people "
                "here have low uids, lower min_uid."
            )

    async def _wait(self, known: Knowledge) -> None:
        if known.asking:
            seconds = RETRY_SECONDS if self._users.is_failing(known) else self.settings.deadline_seconds
            await asyncio.wait([known.asking], timeout=seconds)


async def look_up(admissions: Iterable[Admission], viewer: Viewer) -> None:
    """Brings the viewer's standing on these clusters up to date, as far as they answer soon."""
    if waits := [wait for each in admissions if (wait := each.start_look_up(viewer))]:
        await asyncio.wait([task for task, _ in waits], timeout=max(seconds for _, seconds in waits))
