"""Runs an adapter's commands with the site's paths, variables and deadline."""

import logging
import posixpath
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from adapters.cluster.concurrency.allowance import count_command
from adapters.cluster.concurrency.clock import Clock
from adapters.cluster.concurrency.single_flight import SingleFlight
from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.cluster.settings import CommonClusterSettings
from adapters.model.command import MAX_OUTPUT_BYTES, Command, Reply, Stream
from adapters.model.problem import ProblemCode, ProblemError
from adapters.schedulers.protocol import Scheduler
from adapters.transport.protocol import Transport

log = logging.getLogger(__name__)

HOME_CACHE_SECONDS = 600
NOT_RUNNABLE = {126: "could not be run", 127: "was not found"}

CommandObserver = Callable[[str, str, str, float], None]
"""Called after each command with the cluster, the command's name, `ok`, `failed` or a problem code, and the seconds."""


@dataclass(frozen=True, slots=True)
class Runner:
    cluster: str
    settings: CommonClusterSettings
    transport: Transport
    scheduler: type[Scheduler]
    user: str | None = None
    """None for the login user."""
    observer: CommandObserver | None = None
    asker: str | None = None
    """See `Command.asker`."""
    max_output_bytes: int = MAX_OUTPUT_BYTES
    is_bulk: bool = False
    """See `Command.is_bulk`."""
    is_repeatable: bool = False
    """See `Command.is_repeatable`."""

    def path(self, command: str) -> str:
        if command in self.settings.commands:
            return self.settings.commands[command]
        if self.settings.bin_dir and command in self.scheduler.commands:
            return posixpath.join(self.settings.bin_dir, command)
        return command

    async def __call__(
        self, *argv: str, stdin: bytes = b"", env: Mapping[str, str] | None = None, stream: Stream | None = None
    ) -> Reply:
        reply = await self.send(argv, stdin, {**self.scheduler.environment, **(env or {})}, stream=stream)
        self.check_runnable(argv[0], reply)
        return reply

    async def send(
        self,
        argv: tuple[str, ...],
        stdin: bytes,
        env: Mapping[str, str],
        *,
        stream: Stream | None = None,
        name: str | None = None,
        outlives_caller: bool = False,
        unset: tuple[str, ...] | None = None,
    ) -> Reply:
        """Runs a command without the adapter's variables, whatever its exit code. `unset` replaces the adapter's."""
        count_command()
        command = Command(
            (self.path(argv[0]), *argv[1:]),
            stdin,
            {**self.settings.env, **env},
            self.scheduler.unset if unset is None else unset,
            self.settings.timeout_seconds,
            self.max_output_bytes,
            outlives_caller=outlives_caller,
            name=name,
            asker=self.asker,
            is_bulk=self.is_bulk,
            is_repeatable=self.is_repeatable,
        )
        name = name or posixpath.basename(argv[0])
        began, result = time.monotonic(), "interrupted"
        try:
            reply = await self.transport.run(command, user=self.user, stream=stream)
            result = "failed" if reply.exit_code else "ok"
            return reply
        except ProblemError as error:
            result = error.problem.code.value
            raise
        finally:
            seconds = time.monotonic() - began
            log.debug("%s: %s took %.3f s: %s", self.cluster, name, seconds, result)
            if self.observer:
                self.observer(self.cluster, name, result, seconds)

    def check_runnable(self, command: str, reply: Reply) -> None:
        if reply.exit_code in NOT_RUNNABLE:
            raise ProblemError(
                reply.problem(
                    ProblemCode.COMMAND_FAILED,
                    f"{command} {NOT_RUNNABLE[reply.exit_code]} on {self.transport.where} (exit {reply.exit_code}). "
                    f"Set bin_dir or setup under [clusters.{self.cluster}].",
                )
            )


@dataclass(slots=True)
class Runners:
    """Makes a cluster's Runner for each user."""

    cluster: str
    settings: CommonClusterSettings
    transport: Transport
    observer: CommandObserver | None
    tasks: BackgroundTasks
    clock: Clock
    scheduler: type[Scheduler] | None
    """None until it is detected, where the settings leave it out."""
    _homes: dict[str, SingleFlight[str]] = field(default_factory=dict)

    def of(self, user: str | None = None, scheduler: type[Scheduler] | None = None) -> Runner:
        """Its commands take that user's share of the shells. With no user, they are the login user's, for everyone."""
        scheduler, run_as = scheduler or self.scheduler, None if user == self.transport.login_user else user
        assert scheduler is not None
        return Runner(self.cluster, self.settings, self.transport, scheduler, run_as, self.observer, asker=user)

    def for_reading(self, user: str | None = None, scheduler: type[Scheduler] | None = None) -> Runner:
        """Like `of`, for commands that change nothing. They may run twice, where the adapter allows that."""
        run = self.of(user, scheduler)
        return replace(run, is_repeatable=run.scheduler.has_repeatable_reads)

    async def home_of(self, user: str) -> str:
        async def read() -> str:
            reply = await self.for_reading(user).send(("/bin/sh", "-c", 'printf %s "$HOME"'), b"", {}, name="home")
            if not reply.text.startswith("/"):
                raise ProblemError(reply.problem(ProblemCode.COMMAND_FAILED, f"{user} has no home folder."))
            return reply.text

        if user not in self._homes:
            self._homes[user] = SingleFlight.of(read, self.tasks, 1, self.clock)
        return (await self._homes[user].get(HOME_CACHE_SECONDS)).value

    def tidy(self) -> None:
        self._homes.clear()
