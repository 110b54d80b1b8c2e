"""The tables `[clusters.NAME]` and `[custom_fields.NAME]` of the settings file."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    StringConstraints,
    create_model,
    field_validator,
    model_validator,
)

from adapters.model.settings import AnyCase, SettingsPath, Table
from adapters.model.units import DAY_SECONDS
from adapters.model.users import USER_NAME_RULE, is_user_name
from adapters.schedulers.registry import ENTRY_POINTS, SCHEDULERS, unusable
from adapters.transport.settings import ActAs, SshSettings


def scheduler_name(value: object) -> object:
    """The kind of the scheduler that a product's name stands for."""
    if not isinstance(value, str):
        return value
    name = re.sub(r"[\s_-]", "", value).lower()
    return next((kind for kind, each in SCHEDULERS.items() if name in each.aliases), name)


def _ssh_table(value: object) -> object:
    logins = value if isinstance(value, list) else [value]
    if any(isinstance(each, str) and ":" in each.strip().removeprefix("ssh://").rpartition("@")[0] for each in logins):
        raise ValueError('give [USER@]HOST[:PORT] and no password, as in "alice@login.example.org"')
    return {"host": value} if isinstance(value, str | list) else value


CustomType = Literal["String", "Int", "Float", "Boolean", "DateTime", "Bytes", "Seconds"]


def _type_name(value: object) -> object:
    names = {name.lower(): name for name in get_args(CustomType)}
    return names.get(value.strip().lower(), value) if isinstance(value, str) else value


SchedulerName = BeforeValidator(scheduler_name)
if TYPE_CHECKING:
    Kind = str
else:
    Kind = Literal[*SCHEDULERS]
Seconds = Annotated[float, Field(ge=0, le=DAY_SECONDS)]
VariableName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]

KEYS_CHANGED_IN_PLACE = ("title", "labels", "access")
"""A reload changes these without reconnecting. For any other key, it replaces the cluster."""


def _user_name(name: str) -> str:
    if not is_user_name(name):
        raise ValueError(f'give the name of a Unix user, such as "alice": {USER_NAME_RULE}')
    return name


def _group_name(name: str) -> str:
    if not re.fullmatch(r"[^-:][^:]{0,255}", name) or not name.isprintable():
        raise ValueError('give the name or the number of a Unix group, such as "staff"')
    return name


UserName = Annotated[str, AfterValidator(_user_name)]
GroupName = Annotated[str, AfterValidator(_group_name)]


class AccessSettings(Table):
    users: list[UserName] | None = None
    """The Unix users who may use the cluster. With neither this nor `groups`, everyone may who is not blocked."""
    groups: list[GroupName] | None = None
    """The Unix groups whose members may too, as `id` on the cluster gives them."""
    blocked_users: list[UserName] = []
    """The users who may not use the cluster, even if `users` or `groups` has them."""
    blocked_groups: list[GroupName] = []
    """The groups whose members may not use it either."""

    def admits_by_name(self, user: str | None) -> bool:
        """Whether the user needs none of `groups`."""
        return user in self.users if self.users is not None else self.groups is None

    @property
    def all_groups(self) -> tuple[str, ...]:
        return *(self.groups or ()), *self.blocked_groups


class CommonClusterSettings(Table):
    title: str | None = None
    """The name that people see. By default, the cluster's id."""
    scheduler: Annotated[Kind | None, SchedulerName] = None
    """Detected when left out. Product names such as `sge`, `uge`, `pbspro` and `openlava` are taken too."""
    cache_seconds: Seconds = 5
    """How old an answer may be unless the client says otherwise, and how often subscriptions poll."""
    min_refresh_seconds: Seconds = 1
    """The least `maxAgeSeconds` that is obeyed, which keeps clients from asking the scheduler more often."""
    inventory_cache_seconds: Seconds = 30
    """How old queues, nodes, accounts, limits, reservations and licences may be."""
    timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = 30
    """The deadline of each command."""
    submit_grace_seconds: Seconds = 120
    """How long a job that neither the queue nor accounting shows stays SUBMITTED or COMPLETING."""
    max_accounting_commands: Annotated[int, Field(ge=1)] = 3
    """How many reads of accounting run at once. History gets all but one of these turns, and at least one."""
    follow_history: bool = False
    """Keeps the archive current though nobody asks: for a cluster with no accounting, or one that forgets soon."""
    max_submit_commands: Annotated[int, Field(ge=1)] = 5
    """How many submissions run at once. One user gets all but one of these turns, and at least one."""
    bin_dir: str | None = None
    """The folder of the scheduler's commands. By default, the PATH of a login shell."""
    commands: dict[str, str] = {}
    """Paths of single commands, by name. They win over `bin_dir`."""
    setup: str | None = None
    """Shell text run before the commands, such as `module load slurm`."""
    env: dict[VariableName, str] = {}
    """Variables for every command."""
    receipts_dir: str = ".hpcql/receipts"
    """Where each submit command's result is kept, relative to the user's home. All login hosts must share it."""
    keep_submissions: bool = True
    """Keeps each job's script and options, with `environment`, in `receipts_dir` for 30 days, for `resubmitJob`."""
    act_as: Annotated[ActAs, AnyCase] = ActAs.LOGIN
    """Which Unix user submits, acts and reads output. With `login`, only the login user or `admin` may."""
    min_uid: Annotated[int, Field(ge=1)] = 1000
    """Users with a lower uid are system users, which the gateway never acts as."""
    query_as: Annotated[Literal["login", "viewer"], AnyCase] = "login"
    """Which Unix user reads the queue. `viewer` is for sites that hide other people's jobs."""
    access: AccessSettings | None = None
    """Keeps the cluster to some users or groups, and hides it from all others but `admin`."""
    ssh: Annotated[SshSettings | None, BeforeValidator(_ssh_table)] = None
    """Left out, the commands run on this machine. `ssh = "alice@host"` is short for a table with only `host`."""
    labels: dict[str, str] = {}
    """For each attribute's name, the label that people see in place of hpcql's."""

    @model_validator(mode="after")
    def _check_act_as(self) -> Self:
        if self.query_as == "viewer" and self.act_as is ActAs.LOGIN:
            raise ValueError('query_as = "viewer" needs each viewer\'s account: set act_as to certificate, key or sudo')
        if self.act_as is ActAs.CERTIFICATE and not (self.ssh and self.ssh.ca_key_file):
            raise ValueError('act_as = "certificate" needs ssh.ca_key_file')
        if self.act_as is ActAs.KEY and not (self.ssh and self.ssh.user_key_file):
            raise ValueError('act_as = "key" needs ssh.user_key_file')
        return self

    @property
    def deadline_seconds(self) -> float:
        """The deadline of a whole read. A command's own deadline passes first, since its error says more."""
        return self.timeout_seconds + 1

    def options(self, kind: str) -> Table:
        options: Table = getattr(self, kind)
        return options


for _entry in ENTRY_POINTS.values():
    if _entry.name in CommonClusterSettings.model_fields or hasattr(CommonClusterSettings, _entry.name):
        raise unusable(_entry, "its kind is a name that [clusters.NAME] uses for something else")

_SCHEDULER_TABLES: dict[str, Any] = {
    kind: (each.options_table, Field(default_factory=each.options_table, description=f"For {each.title} only."))
    for kind, each in SCHEDULERS.items()
}
ClusterSettings: type[CommonClusterSettings] = create_model(
    "ClusterSettings", __base__=CommonClusterSettings, **_SCHEDULER_TABLES
)
"""`[clusters.NAME]`: the common keys, and a table for each scheduler."""


class CustomFieldSettings(Table):
    type: Annotated[CustomType, BeforeValidator(_type_name)] = "String"
    """The field's type. Bytes and Seconds are read with their units, and served as BigInt."""
    description: str | None = None
    """Shown in the schema."""
    from_scheduler: dict[Annotated[Kind, SchedulerName], str] = Field({}, alias="from")
    """The attribute to read, by scheduler."""
    from_cluster: dict[str, str] = {}
    """The attribute to read, by cluster. Wins over `from`."""
    pattern: re.Pattern[str] | None = None
    """A regular expression: the value is its first group."""
    function: str | None = None
    """In place of an attribute: the site's own function that gives the values, as `package.module:name`."""
    python_path: SettingsPath | None = None
    """A folder in which to look for the function's module, if it is not installed."""
    timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = 5
    """How long a call of the function may take."""

    @field_validator("function")
    @classmethod
    def _names_a_function(cls, function: str | None) -> str | None:
        if function is not None and not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", function):
            raise ValueError('give a module and a name, with a colon between them, as in "mysite.grants:grant_of"')
        return function

    @field_validator("pattern")
    @classmethod
    def _needs_a_group(cls, pattern: re.Pattern[str] | None) -> re.Pattern[str] | None:
        if pattern is not None and not pattern.groups:
            raise ValueError(r"put the part to keep in parentheses, as in 'grant=(\w+)'")
        return pattern

    @model_validator(mode="after")
    def _needs_a_source(self) -> Self:
        if self.function:
            if self.from_scheduler or self.from_cluster or self.pattern:
                raise ValueError("give either `function`, or an attribute to read with `from` and `pattern`")
        elif not self.from_scheduler and not self.from_cluster:
            raise ValueError('name the attribute to read, as in from = { slurm = "Comment" }')
        elif self.model_fields_set & {"python_path", "timeout_seconds"}:
            raise ValueError("python_path and timeout_seconds are for a `function`: leave them out")
        return self
