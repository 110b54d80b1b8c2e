"""Decides who may use a cluster at all: the table `[clusters.NAME.access]`, and whom a portal may name."""

import asyncio
from collections.abc import Iterable
from enum import Enum

from adapters.cluster.commands.unix_users import RETRY_SECONDS, Knowledge, UnixUser, UnixUsers
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.settings import AccessSettings, CommonClusterSettings
from adapters.cluster.store.admitted import AdmittedUsers
from adapters.model.problem import Problem, ProblemCode, ProblemError, forbidden
from adapters.model.viewer import Scope, Viewer
from adapters.schedulers.registry import SERVICE_USERS
from adapters.transport.user_check import is_system_user

PATIENCE_SECONDS = 5
"""How long requests wait for a cluster to say whether it is theirs. They want other clusters too."""

Wait = tuple[asyncio.Task[None], float]
"""A task, and the most seconds to wait for it."""

_NO_ANSWER = Problem(
    ProblemCode.TIMEOUT, "The cluster has not yet said who this user is. Try again.", retry_after_seconds=RETRY_SECONDS
)


class Standing(Enum):
    ADMITTED = "ADMITTED"
    LAPSED = "LAPSED"
    """Admitted by an answer that is too old, or from before a restart. They see the cluster's name, and no more."""
    REFUSED = "REFUSED"
    UNDECIDED = "UNDECIDED"
    """The cluster cannot say, and has not admitted the viewer before. It is hidden, just as if it had refused."""

    @property
    def sees_name(self) -> bool:
        return self in (Standing.ADMITTED, Standing.LAPSED)


def gone(cluster_id: str) -> Problem:
    """The same for a cluster that a reload has removed as for one that is now kept to others."""
    message = "This cluster is no longer served to this viewer. `clusters` lists those that are."
    return Problem(ProblemCode.NOT_FOUND, message).on(cluster_id)


class Admission:
    def __init__(
        self, cluster_id: str, settings: CommonClusterSettings, users: UnixUsers, admitted: AdmittedUsers, clock: Clock
    ) -> None:
        self.settings = settings
        self._cluster_id, self._users, self._admitted, self._clock = cluster_id, users, admitted, clock

    @property
    def is_restricted(self) -> bool:
        return self.settings.access is not None

    def standing(self, viewer: Viewer) -> Standing:
        """By what the cluster last said. This runs no command."""
        if (is_admitted := self._by_name(viewer)) is not None:
            return Standing.ADMITTED if is_admitted else Standing.REFUSED
        access, known = self.settings.access, self._known(viewer)
        assert access is not None and viewer.user is not None
        if not known.has_answer:
            return Standing.LAPSED if viewer.user in self._admitted else Standing.UNDECIDED
        standing = _by_groups(access, viewer.user, known.user)
        if not self._users.is_trusted(known):
            return Standing.LAPSED if standing is Standing.ADMITTED else standing
        self._admitted.note(viewer.user, is_admitted=standing is Standing.ADMITTED)
        return standing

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

    @property
    def _groups(self) -> tuple[str, ...]:
        return self.settings.access.all_groups if self.settings.access else ()

    def _known(self, viewer: Viewer) -> Knowledge:
        assert viewer.user is not None
        return self._users.known(viewer.user, self._groups)

    def _refreshed(self, viewer: Viewer) -> Knowledge:
        assert viewer.user is not None
        return self._users.refreshed(viewer.user, self._groups, self.settings.timeout_seconds)

    def start_look_up(self, viewer: Viewer) -> list[Wait]:
        """Starts to bring `standing` up to date. Returns what is worth a wait."""
        if self._by_name(viewer) is not None:
            return []
        known, first_read = self._refreshed(viewer), self._admitted.refresh()
        if self._users.is_trusted(known):
            return []
        waits: list[Wait] = [] if first_read.done() else [(first_read, PATIENCE_SECONDS)]
        # Counted from the silence, so that a cluster which hangs does not cost each new user a wait of their own.
        seconds = min(known.tried_at, self._users.silent_since) + PATIENCE_SECONDS - self._clock.monotonic()
        if known.asking and seconds > 0 and not self._users.is_failing(known):
            waits.append((known.asking, seconds))
        return waits

    async def require(self, viewer: Viewer) -> None:
        """Raises unless the viewer may use the cluster now. Every read and action on it passes here."""
        # A loop, since a reload during the wait may name other groups, of which this answer says nothing.
        while self._by_name(viewer) is None and not self._users.is_trusted(known := self._refreshed(viewer)):
            await self._wait(known)
            if not self._users.is_trusted(known):
                raise ProblemError(known.problem or _NO_ANSWER)
        if not self.standing(viewer).sees_name:
            raise ProblemError(gone(self._cluster_id))
        if viewer.portal:
            await self._require_ordinary(viewer)

    async def _require_ordinary(self, viewer: Viewer) -> None:
        """A uid does not change, so any earlier answer will do. A name that the cluster lacks has nothing to see."""
        known = self._known(viewer)
        if known.user is None and not (known := self._refreshed(viewer)).has_answer:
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


def _by_groups(access: AccessSettings, name: str, user: UnixUser | None) -> Standing:
    # `id` says the same of a user who does not exist as of one whose directory service is down.
    if user is None or user.name != name or user.groups & set(access.blocked_groups):
        return Standing.REFUSED
    if not (access.admits_by_name(name) or user.groups & set(access.groups or ())):
        return Standing.REFUSED
    return Standing.UNDECIDED if user.unknown_groups & set(access.blocked_groups) else Standing.ADMITTED


async def look_up(admissions: Iterable[Admission], viewer: Viewer) -> None:
    """Brings the viewer's standing on these clusters up to date, as far as they answer soon."""
    if waits := [wait for each in admissions for wait in each.start_look_up(viewer)]:
        await asyncio.gather(*(asyncio.wait([task], timeout=seconds) for task, seconds in waits))
