"""Implements the transport: it runs each command in a shell from the pool, within the command's deadline."""

import asyncio
import posixpath
from collections.abc import Collection
from dataclasses import dataclass

from adapters.model.command import Command, Reply, Stream
from adapters.model.problem import Problem, ProblemCode
from adapters.transport import script
from adapters.transport.compression import Link
from adapters.transport.connection import ChannelLostError, Dialer
from adapters.transport.errors import not_run
from adapters.transport.pool import ANSWER_SECONDS, Pool
from adapters.transport.protocol import TransportError
from adapters.transport.settings import ActAs
from adapters.transport.user_check import UserCheck

MIN_ANSWER_SECONDS = 1
NEW_SHELLS_TRIED = 3


@dataclass(slots=True)
class _Attempt:
    deadline: float
    has_started: bool = False
    """The shell has acknowledged the command, which is never sent again from then on."""
    may_have_run: bool = False
    """It has started, or it is repeatable and has been sent."""
    new_shells_lost: int = 0

    @property
    def seconds_left(self) -> float:
        return max(0, self.deadline - asyncio.get_running_loop().time())


class ShellTransport:
    def __init__(
        self,
        login_user: str,
        dialer: Dialer,
        pool: Pool,
        bulk_pool: Pool,
        link: Link,
        act_as: ActAs,
        min_uid: int,
        service_users: Collection[str],
    ) -> None:
        self.login_user = login_user
        self._dialer = dialer
        self._pool = pool
        self._bulk_pool = bulk_pool
        self._link = link
        self._act_as = act_as
        self._user_check = UserCheck(self.run, min_uid, service_users)

    @property
    def where(self) -> str:
        return self._dialer.where

    @property
    def connection_count(self) -> int:
        return self._pool.connection_count + self._bulk_pool.connection_count if self._dialer.is_remote else 0

    async def run(self, command: Command, *, user: str | None = None, stream: Stream | None = None) -> Reply:
        try:
            script.check(command)
        except ValueError as error:
            raise not_run(ProblemCode.COMMAND_FAILED, f"A command was not sent: {error}.") from None
        attempt = _Attempt(asyncio.get_running_loop().time() + command.timeout_seconds)
        try:
            async with asyncio.timeout_at(attempt.deadline) as timeout:
                if user is not None:
                    await self._authorize(user, command.timeout_seconds)
                return await self._run(command, user or self.login_user, stream, attempt)
        except TimeoutError:
            if not timeout.expired():
                raise
            raise self._timed_out(command, attempt) from None
        except TransportError as error:
            if attempt.may_have_run and not error.may_have_run:  # A later try failed to connect.
                raise TransportError(error.problem, may_have_run=True) from None
            raise

    async def close(self) -> None:
        await asyncio.gather(self._pool.close(), self._bulk_pool.close())

    async def _authorize(self, user: str, timeout_seconds: float) -> None:
        if self._act_as is not ActAs.LOGIN:
            try:
                await self._user_check.require_ordinary(user, timeout_seconds)
            except TransportError as error:
                error.may_have_run = False  # The error is about the `id` check. The caller's command did not run.
                raise
        elif user != self.login_user:
            raise not_run(
                ProblemCode.FORBIDDEN,
                f"This cluster runs commands only as {self.login_user}. "
                "To run them as each caller, set act_as to certificate, key or sudo.",
            )

    async def _run(self, command: Command, user: str, stream: Stream | None, attempt: _Attempt) -> Reply:
        login = self.login_user if self._act_as is ActAs.SUDO else user
        pool = self._bulk_pool if command.is_bulk else self._pool
        while True:
            try:
                async with pool.lend(login, user, command.asker) as shell:
                    answer_seconds = min(ANSWER_SECONDS, max(MIN_ANSWER_SECONDS, attempt.seconds_left / 2))
                    attempt.may_have_run = script.starts_at_once(command)
                    await shell.prepare(command, attempt.seconds_left, answer_seconds, self._link)
                    attempt.has_started = attempt.may_have_run = True
                    return await shell.run(command, attempt.seconds_left, stream)
            except ChannelLostError:
                attempt.new_shells_lost += not shell.has_run
                if attempt.has_started or attempt.new_shells_lost == NEW_SHELLS_TRIED:
                    when = "while it ran" if attempt.has_started else "before it was seen to start"
                    message = f"The connection to {shell.connection.host} was lost with {_name(command)}, {when}."
                    problem = Problem(ProblemCode.CLUSTER_UNREACHABLE, f"{message} Try again.")
                    raise TransportError(problem, may_have_run=attempt.may_have_run) from None

    def _timed_out(self, command: Command, attempt: _Attempt) -> TransportError:
        within = f"on {self.where} within {command.timeout_seconds:g} s"
        if attempt.has_started:
            message = f"{_name(command)} did not finish {within}. Try again, or raise timeout_seconds."
        else:
            message = (
                f"{_name(command)} could not start {within}: the host, its login profile or earlier commands are slow. "
                "Try again, or raise timeout_seconds."
            )
        return TransportError(Problem(ProblemCode.TIMEOUT, message), may_have_run=attempt.may_have_run)


def _name(command: Command) -> str:
    return command.name or posixpath.basename(command.argv[0])
