"""The connection to Redis, which fails at once while Redis is known to be down."""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import urlsplit

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError, ResponseError

from adapters.cluster.concurrency.tasks import BackgroundTasks
from adapters.model.problem import Problem, ProblemCode, ProblemError, bad_input

log = logging.getLogger(__name__)

T = TypeVar("T")

FORMAT_VERSION = 3
FORMAT_KEY = "hpcql:format"
TIMEOUT_SECONDS = 3
PROBE_SECONDS = 0.5

# Versions 2 and 3 only add keys and values, so raising the number is the whole migration.
_RAISE_VERSION = """
local version = tonumber(redis.call('GET', KEYS[1]) or 0)
if version < tonumber(ARGV[1]) then redis.call('SET', KEYS[1], ARGV[1]) end
return version
"""


class Connection:
    def __init__(self, url: str) -> None:
        try:
            pool = BlockingConnectionPool.from_url(
                url,
                max_connections=32,
                timeout=TIMEOUT_SECONDS,
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
                # One more try replaces a connection that a restart closed. Every write may safely be sent twice.
                retry=Retry(NoBackoff(), 1, (RedisConnectionError,)),
            )
            # Not the whole URL, which may hold a password.
            self._where = urlsplit(url).netloc.rpartition("@")[2]
        except ValueError:
            raise bad_input("server.state", "server.state is not a Redis URL such as redis://HOST:6379/0.") from None
        self.client: Any = Redis.from_pool(pool)
        self.tasks = BackgroundTasks()
        self._is_checked = False
        self._outage: Problem | None = None

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        if self._outage:
            raise ProblemError(self._outage)
        task = asyncio.current_task()
        cancels = task.cancelling() if task else 0
        try:
            if not self._is_checked:
                await self._check_format()
            return await work()
        except (RedisError, OSError) as error:
            problem = self._problem(f"failed: {str(error).rstrip('.') or 'no answer'}. Try again once it is back.")
            # A Redis that answers with an error, as a full one does to writes, can still be read.
            if self._outage is None and not isinstance(error, ResponseError):
                self._outage = problem
                log.warning("%s Reads go on, and submissions are refused.", problem.message)
                self.tasks.start(self._probe_until_back())
            raise ProblemError(problem) from error
        finally:
            # The client sends under `asyncio.wait_for`, which in Python 3.11 can swallow a task's cancellation.
            if task and task.cancelling() > cancels and not isinstance(sys.exception(), asyncio.CancelledError):
                raise asyncio.CancelledError

    def _problem(self, what: str) -> Problem:
        return Problem(ProblemCode.STATE_UNAVAILABLE, f"The state store at {self._where} {what}", retry_after_seconds=1)

    async def _check_format(self) -> None:
        if (version := await self.client.eval(_RAISE_VERSION, 1, FORMAT_KEY, FORMAT_VERSION)) > FORMAT_VERSION:
            raise ProblemError(self._problem(f"has format version {version}, from a newer hpcql. Upgrade hpcql."))
        if not self._is_checked:
            self._is_checked = True
            if warning := await self.durability_warning():
                log.warning("%s", warning)

    async def durability_warning(self) -> str | None:
        try:
            info = await self.client.info("persistence") | await self.client.info("memory")
        except ResponseError:  # An ACL or a hosted service may keep INFO to itself.
            return None
        remedies = []
        if info.get("aof_enabled") == 0:
            remedies.append("`appendonly yes`")
        if info.get("maxmemory") and info.get("maxmemory_policy", "noeviction") != "noeviction":
            remedies.append("`maxmemory-policy noeviction`")
        if not remedies:
            return None
        risk = (
            f"The state store at {self._where} can forget idempotency keys, and a retry could then make a second job."
        )
        return f"{risk} Give it {' and '.join(remedies)}."

    async def _probe_until_back(self) -> None:
        while self._outage:
            await asyncio.sleep(PROBE_SECONDS)
            try:
                await self.client.ping()
            except (RedisError, OSError):
                continue
            self._outage, self._is_checked = None, False
            log.info("The state store at %s is back.", self._where)

    async def close(self) -> None:
        await self.tasks.cancel()
        await self.client.aclose()
