"""Decides which Unix users the gateway may run commands as. It never acts as a system user."""

import asyncio
import re
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection
from weakref import WeakValueDictionary

from adapters.model.command import Command, Reply
from adapters.model.problem import ProblemCode
from adapters.model.users import USER_NAME_RULE, is_user_name
from adapters.transport.errors import not_run, output_tail

MIN_UID = 1000
NOBODY_UIDS = frozenset({65534, 65535, 2**32 - 2, 2**32 - 1})
CACHE_SECONDS = 300
CACHED_USERS = 10_000

_IDENTIFY = 'id -u -- "$1" && id -un -- "$1"'
_SYSTEM_NAMES = re.compile(
    r"root|toor|daemon|bin|sys|sync|adm|lp|mail|news|uucp|operator|games|ftp|halt|shutdown|nobody|nfsnobody|sshd"
    r"|www-data|apache|nginx|mysql|postgres|redis|munge|systemd-.*",
    re.IGNORECASE,
)


def is_system_name(name: str, service_users: Collection[str]) -> bool:
    """`service_users` are the schedulers' own, in lower case."""
    return name.lower() in service_users or _SYSTEM_NAMES.fullmatch(name) is not None


def is_system_user(name: str, uid: int, min_uid: int, service_users: Collection[str]) -> bool:
    return uid < max(min_uid, 1) or uid in NOBODY_UIDS or is_system_name(name, service_users)


class UserCheck:
    """Checks a name with `id`, which `run` runs as the login user. A name that passes is cached for a while."""

    def __init__(
        self, run: Callable[[Command], Awaitable[Reply]], min_uid: int, service_users: Collection[str]
    ) -> None:
        self._run = run
        self._min_uid = min_uid
        self._service_users = service_users
        self._allowed_until: OrderedDict[str, float] = OrderedDict()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def require_ordinary(self, user: str, timeout_seconds: float) -> None:
        """Raises FORBIDDEN unless the cluster knows the name as that of an ordinary user."""
        if not is_user_name(user):
            raise not_run(ProblemCode.FORBIDDEN, f"The user's name is not an account's, which is {USER_NAME_RULE}.")
        if is_system_name(user, self._service_users):
            raise _system_user_error(user, "Sign in as an ordinary user.")
        async with self._locks.setdefault(user, asyncio.Lock()):
            if self._allowed_until.get(user, 0) <= time.monotonic():
                argv = ("/bin/sh", "-c", _IDENTIFY, "hpcql", user)
                command = Command(argv, timeout_seconds=timeout_seconds, name="id", is_repeatable=True)
                self._check_id_reply(user, await self._run(command))
                self._allowed_until[user] = time.monotonic() + CACHE_SECONDS
                if len(self._allowed_until) > CACHED_USERS:
                    self._allowed_until.popitem(last=False)

    def _check_id_reply(self, user: str, reply: Reply) -> None:
        if reply.exit_code == 1:
            message = f"The cluster knows no account named {user}. Ask its administrators for one."
            raise not_run(ProblemCode.FORBIDDEN, message)
        uid, _, name = reply.text.strip().partition("\n")
        if reply.exit_code or not uid.removeprefix("-").isdecimal():
            message = f"`id -u {user}` gave no uid (exit {reply.exit_code}). Put id on the login account's PATH."
            raise not_run(ProblemCode.COMMAND_FAILED, message, output_tail(reply.stderr))
        if is_system_user(name, int(uid), self._min_uid, self._service_users):
            remedy = f"Its uid is {uid}; if people here have uids that low, lower min_uid."
            raise _system_user_error(user, remedy if 0 < int(uid) < self._min_uid else "Sign in as an ordinary user.")
        # id also accepts a uid, and a directory service other spellings. Jobs are owned by the name that id prints.
        if name != user:
            message = f"On the cluster, {user} stands for the account {name}. Sign in with the account's own name."
            raise not_run(ProblemCode.FORBIDDEN, message)


def _system_user_error(user: str, remedy: str) -> Exception:
    return not_run(ProblemCode.FORBIDDEN, f"{user} is a system account, which the gateway never acts as. {remedy}")
