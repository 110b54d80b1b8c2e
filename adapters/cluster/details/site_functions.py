"""A custom field whose values come from a function of the site's own."""

import asyncio
import importlib
import inspect
import logging
import math
import pkgutil
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from adapters.cluster.settings import CustomFieldSettings
from adapters.model.job import Job
from adapters.model.problem import Problem, ProblemCode, ProblemError
from adapters.model.viewer import Scope, Viewer
from adapters.schedulers.registry import SCHEDULERS

log = logging.getLogger(__name__)

CALLS_AT_ONCE = 16
VIEWERS_CALLS_AT_ONCE = 4


@dataclass(frozen=True, slots=True)
class SiteJob:
    """What the function gets of a job. It is a copy, since a redacted `Job` still carries its private attributes."""

    id: str
    cluster: str
    native_id: str
    name: str | None
    owner: str | None
    account: str | None
    queue: str | None
    state: str
    submitted_at: datetime | None
    attributes: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class SiteViewer:
    user: str | None
    scopes: frozenset[str]


def _site_job(job: Job) -> SiteJob:
    entries = SCHEDULERS[job.record.scheduler].native.open(job.record).entries() if job.record else []
    submitted_at = None if job.submitted_at is None else datetime.fromtimestamp(job.submitted_at, UTC)
    common = job.id, job.cluster, job.native_id, job.name, job.owner, job.account, job.queue, job.state.name
    return SiteJob(*common, submitted_at, dict(reversed(entries)))


def _checked(kind: str, value: object) -> object:
    """The value as its GraphQL type is served. Raises ValueError or ArithmeticError if it is not of that type."""
    match kind, value:
        case "String", str(text):
            return text.encode().decode()  # Refuses half a surrogate pair, which JSON cannot hold.
        case "Boolean", bool():
            return value
        case _, bool():
            raise ValueError
        case "DateTime", datetime(tzinfo=zone) as moment if zone:
            return moment.astimezone(UTC).timestamp()
        case "Seconds", timedelta() as span:
            return span // timedelta(seconds=1)
        case "Float", (int() | float() | Decimal()) as number if math.isfinite(number):
            return float(number)
        case (("Int" | "Bytes" | "Seconds"), (int() | float() | Decimal()) as number):
            if abs(number) < 2 ** (31 if kind == "Int" else 53) and number == int(number):
                return int(number)
    raise ValueError


class _ThreadError(Exception):
    """Stands for whatever the function raised in its thread. Its text is that exception's `_cause`."""


def _cause(error: BaseException) -> str:
    """Leaves out the exception's text, which may quote the password of the site's database."""
    if isinstance(error, _ThreadError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    ours = (__file__, pkgutil.__file__, importlib.__file__, "<frozen ")
    places = dict.fromkeys(f"{each.filename}:{each.lineno}" for each in frames if not each.filename.startswith(ours))
    return f"{type(error).__name__} at {', '.join(places)}" if places else type(error).__name__


def _imported(name: str, settings: CustomFieldSettings) -> Callable[..., Any]:
    key, wanted = f"custom_fields.{name}.function", str(settings.function)
    if settings.python_path and str(settings.python_path) not in sys.path:
        # At the end, so that a file there cannot stand in for one of the gateway's libraries.
        sys.path.append(str(settings.python_path))
    try:
        function: Callable[..., Any] = pkgutil.resolve_name(wanted)
    except (ImportError, AttributeError, SyntaxError) as error:
        raise ValueError(
            f"{key}: cannot import {wanted}: {error}. Install it in the gateway's Python, or set python_path."
        ) from None
    except (Exception, SystemExit) as error:
        raise ValueError(f"{key}: importing {wanted} raised {_cause(error)}. Mend the module.") from None
    try:
        inspect.signature(function).bind("jobs", "viewer")
    except (TypeError, ValueError):
        raise ValueError(f"{key}: {wanted} must be a function of two arguments, `jobs` and `viewer`.") from None
    return function


class SiteFunction:
    def __init__(self, name: str, settings: CustomFieldSettings) -> None:
        """Imports the function, or raises ValueError with the cause."""
        self.name = name
        self.settings = settings
        self._function = _imported(name, settings)
        self._turns = asyncio.Semaphore(CALLS_AT_ONCE)
        self._viewers_turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self.last_fault: str | None = None
        """What was last logged. A fault is logged again only after a call that had none, or had another."""

    async def values(self, viewer: Viewer, jobs: Sequence[Job]) -> list[object]:
        """A value or a Problem for each of these redacted jobs. Raises ProblemError if the call as a whole fails."""
        seconds = self.settings.timeout_seconds
        try:
            async with asyncio.timeout(seconds) as limit:
                given = await self._call(viewer, jobs)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # An async function also raises it by awaiting a task of its own that something else has cancelled.
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            if limit.expired():
                raise ProblemError(self._fault(f"took more than {seconds:g} s", ProblemCode.TIMEOUT)) from None
            raise ProblemError(self._fault("failed", cause=_cause(error))) from None
        if not isinstance(given, list | tuple) or len(given) != len(jobs):
            raise ProblemError(self._fault("did not return a list with one value for each job"))
        values: list[object] = []
        problem = None
        for value in given:
            try:
                values.append(None if value is None else _checked(self.settings.type, value))
            except (ValueError, ArithmeticError):
                problem = problem or self._fault(
                    f"gave a value that is no {self.settings.type}", cause=str(type(value))
                )
                values.append(problem)
        if problem is None:
            self.last_fault = None
        return values

    async def _call(self, viewer: Viewer, jobs: Sequence[Job]) -> object:
        """Calls the function in a thread. If it is async, that only makes its coroutine, which runs on the loop."""
        result: Future[object] = Future()
        shown = SiteViewer(viewer.user, frozenset(scope.value for scope in Scope if viewer.can(scope)))

        def work() -> None:
            try:
                result.set_result(self._function([_site_job(job) for job in jobs], shown))
            except BaseException as error:
                # A future cannot carry a StopIteration, and a task lets a SystemExit end the event loop.
                result.set_exception(_ThreadError(_cause(error)))

        async with AsyncExitStack() as turns:
            own_turns = self._viewers_turns.setdefault(viewer.identity, asyncio.Semaphore(VIEWERS_CALLS_AT_ONCE))
            await turns.enter_async_context(own_turns)
            await turns.enter_async_context(self._turns)
            # Python waits for a pool's threads before it exits, so a call that hangs would keep the gateway alive.
            threading.Thread(target=work, name=f"hpcql-custom-{self.name}", daemon=True).start()
            running = asyncio.wrap_future(result)
            try:
                given = await asyncio.shield(running)
            except asyncio.CancelledError:
                # A thread cannot be stopped, so it keeps its turns until it ends.
                turns.pop_all()
                running.add_done_callback(partial(self._end_abandoned, own_turns))
                raise
            return await given if inspect.isawaitable(given) else given

    def _end_abandoned(self, own_turns: asyncio.Semaphore, ended: asyncio.Future[object]) -> None:
        self._turns.release()
        own_turns.release()
        if not ended.exception() and inspect.iscoroutine(given := ended.result()):
            given.close()

    def _fault(self, what: str, code: ProblemCode = ProblemCode.INTERNAL, cause: str | None = None) -> Problem:
        fault = f"{self.settings.function} {what}" + (f": {cause}" if cause else "")
        if fault != self.last_fault:
            self.last_fault = fault
            log.error("Custom field %s: %s", self.name, fault)
        return Problem(code, f"The site's function for `custom.{self.name}` {what}. The gateway's log says more.")
