"""Who sees what on a cluster, and as which Unix user a viewer reads and acts."""

from functools import lru_cache, partial

from adapters.cluster.admission import Admission
from adapters.cluster.jobs.visibility import Visibility
from adapters.cluster.settings import CommonClusterSettings
from adapters.model.job import Job
from adapters.model.problem import bad_input, forbidden
from adapters.model.users import USER_NAME_RULE, is_user_name
from adapters.model.viewer import Scope, Viewer
from adapters.schedulers.registry import SERVICE_USERS
from adapters.transport.protocol import Transport
from adapters.transport.settings import ActAs
from adapters.transport.user_check import UserCheck, is_system_name

_is_system_name = lru_cache(maxsize=1024)(partial(is_system_name, service_users=SERVICE_USERS))
_NO_ACCOUNTS: frozenset[str] = frozenset()


@lru_cache(maxsize=1024)
def _accounts_on(cluster_id: str, accounts: frozenset[str]) -> frozenset[str]:
    """An entry with a colon is `CLUSTER:ACCOUNT`."""
    parts = (each.partition(":") for each in accounts)
    return frozenset(rest if colon else first for first, colon, rest in parts if not colon or first == cluster_id)


class AccessPolicy:
    def __init__(
        self, cluster_id: str, settings: CommonClusterSettings, transport: Transport, admission: Admission
    ) -> None:
        self.admission = admission
        self.login_user = transport.login_user
        self._cluster_id = cluster_id
        self._settings = settings
        self._acts_as_viewers = settings.act_as is not ActAs.LOGIN
        self._users = UserCheck(transport.run, settings.min_uid, SERVICE_USERS)

    def visibility(self, viewer: Viewer) -> Visibility:
        user = self.login_user if viewer.is_login_user else viewer.user
        sees_others, accounts = viewer.can(Scope.READ_ALL), _NO_ACCOUNTS
        if viewer.accounts and not sees_others and viewer.can(Scope.READ_ACCOUNTS):
            accounts = _accounts_on(self._cluster_id, viewer.accounts)
        reads_output = (sees_others or bool(accounts)) and viewer.can(Scope.READ_OUTPUT)
        return Visibility(user, sees_others, viewer.can(Scope.ADMIN), viewer.can(Scope.WRITE), accounts, reads_output)

    def update(self, settings: CommonClusterSettings) -> None:
        """Takes settings that differ in nothing that the transport or the sessions were made from."""
        self._settings = self.admission.settings = settings

    def asker(self, viewer: Viewer) -> str:
        """The name under which the viewer's reads wait their turn. All of one user's tokens share it."""
        return self.visibility(viewer).user or viewer.identity

    def user_asked_about(self, viewer: Viewer, named: str | None) -> str | None:
        """The user whom a question names, or else the viewer's own. Raises unless the viewer may ask about them."""
        own = self.visibility(viewer).user
        if named is None or named == own:
            return own
        viewer.require(Scope.READ_ALL)
        if not is_user_name(named):
            raise bad_input("user", f"`user` is not a user's name. Give one of {USER_NAME_RULE}.")
        return named

    def reading_user(self, viewer: Viewer) -> str:
        """The user who reads the queue for this viewer."""
        if self._settings.query_as == "login":
            return self.login_user
        visibility = self.visibility(viewer)
        if visibility.user is None and not visibility.is_admin:
            raise forbidden("This cluster is read as each viewer, and this token stands for no user. Give it one.")
        return self.login_user if visibility.is_admin or visibility.user is None else visibility.user

    def acting_user(self, viewer: Viewer, job: Job | None = None, *, to_read: bool = False) -> str:
        """The user who submits for this viewer, or who acts on this job or reads its output."""
        if not to_read:
            viewer.require(Scope.WRITE)
        visibility = self.visibility(viewer)
        if user := self._user_for(visibility, job, to_read=to_read):
            return user
        if job is not None and not visibility.owns(job):
            scopes = "`read_output` or `admin`" if to_read else "`admin`"
            raise forbidden(f"{job.id} is someone else's job. That needs the scope {scopes}.")
        if visibility.user is None:
            raise forbidden("This token stands for no user. Give it a `user`.")
        raise forbidden(
            f"This cluster runs commands only as its login account, which is not {visibility.user}. "
            f"Its administrator can set act_as under [clusters.{self._cluster_id}]."
        )

    def owner_to_read_as(self, viewer: Viewer, job: Job) -> str:
        """The user who asks what a scheduler tells only a job's owner. For an admin too, wherever `act_as` allows."""
        user = self.acting_user(viewer, job, to_read=True)
        return job.owner if self._acts_as_viewers and job.owner and not _is_system_name(job.owner) else user

    def can_read_as_owner(self, viewer: Viewer, job: Job) -> bool:
        """Whether `owner_to_read_as` has a user for this viewer."""
        return self._user_for(self.visibility(viewer), job, to_read=True) is not None

    def may_act(self, viewer: Viewer, job: Job) -> bool:
        """Whether the viewer may act on the job, as far as names tell. Finding a low uid would take a command."""
        visibility = self.visibility(viewer)
        if not visibility.writes or (user := self._user_for(visibility, job)) is None:
            return False
        is_checked = self._acts_as_viewers and user == viewer.user
        return not (is_checked and _is_system_name(user)) or (visibility.is_admin and user == self.login_user)

    def _user_for(self, visibility: Visibility, job: Job | None, *, to_read: bool = False) -> str | None:
        is_own = visibility.user is not None and (job is None or visibility.owns(job))
        if is_own and (self._acts_as_viewers or visibility.user == self.login_user):
            return visibility.user
        may_read = to_read and visibility.reads_output and job is not None and visibility.sees(job)
        return self.login_user if visibility.is_admin or may_read else None

    async def require_ordinary(self, viewer: Viewer) -> None:
        """Raises FORBIDDEN if the viewer has the login user's name, and that is a system user.

        The transport checks every other user, but not this one, whom the gateway's own commands need. The start-up
        token has no name, and with `act_as = "login"` the administrator has chosen this user for all jobs.
        """
        if viewer.user == self.login_user and self._acts_as_viewers:
            await self._users.require_ordinary(self.login_user, self._settings.timeout_seconds)

    async def require_ordinary_unless_admin(self, viewer: Viewer) -> None:
        """The check for reading and acting on jobs, which an admin of any name does as the login user."""
        if not viewer.can(Scope.ADMIN):
            await self.require_ordinary(viewer)
