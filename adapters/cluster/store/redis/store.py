"""Implements `Store` on Redis or Valkey. The names of its keys are the stored format."""

import hashlib
import math
import secrets
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from adapters.cluster.concurrency.batchers import Batcher
from adapters.cluster.concurrency.clock import Clock, Timed
from adapters.cluster.jobs.records import JOB_LIFE_SECONDS, StoredJob, Submission, SubmitStatus
from adapters.cluster.store.buckets import Buckets
from adapters.cluster.store.protocol import SECRET_BYTES
from adapters.cluster.store.redis.connection import Connection
from adapters.cluster.store.redis.listings import SharedListings
from adapters.cluster.store.redis.webhooks import RedisWebhooks
from adapters.model.job import Listing
from adapters.model.problem import ProblemError

UNCONFIRMED = "hpcql:unconfirmed"
CLUSTERS = "hpcql:clusters"
SECRETS = "hpcql:secrets"
ADMITTED = "hpcql:admitted:"
KEPT_INVALIDATIONS = 10_000
AT_ONCE = 500

_SWAP_SUBMISSION = """
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[2], 'EX', ARGV[3])
redis.call(ARGV[4], KEYS[2], KEYS[1])
return 1
"""
_SWAP_JOBS = """
local raced = {}
redis.call('SADD', KEYS[3], ARGV[1])
for at = 2, #ARGV, 4 do
  if (redis.call('HGET', KEYS[1], ARGV[at]) or '') == ARGV[at + 1] then
    redis.call('HSET', KEYS[1], ARGV[at], ARGV[at + 2])
    redis.call('ZADD', KEYS[2], ARGV[at + 3], ARGV[at])
  else raced[#raced + 1] = ARGV[at] end
end
return raced
"""
_PRUNE = """
local old = redis.call('ZRANGEBYSCORE', KEYS[2], '-inf', ARGV[1], 'LIMIT', 0, ARGV[2])
if #old > 0 then redis.call('HDEL', KEYS[1], unpack(old)); redis.call('ZREM', KEYS[2], unpack(old)) end
return #old
"""
_TAKE = """
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6
local full_at = math.max(tonumber(redis.call('GET', KEYS[1]) or 0), now)
local wait = full_at - now - (ARGV[2] - 1) / ARGV[1]
if wait > 0 then return tostring(wait) end
full_at = full_at + 1 / ARGV[1]
redis.call('SET', KEYS[1], string.format('%.6f', full_at), 'PX', math.ceil((full_at - now) * 1000))
return '0'
"""

_submissions = msgspec.json.Decoder(Submission)
_jobs = msgspec.json.Decoder(StoredJob)

Mark = tuple[str, str | None]


def _submission_key(viewer: str, key: str) -> str:
    return "hpcql:submission:" + hashlib.sha256(msgspec.json.encode([viewer, key])).hexdigest()


def _job_keys(cluster: str) -> tuple[str, str]:
    """The keys of a hash of jobs by number, and of those numbers sorted by end time: infinity if unfinished."""
    return f"hpcql:memories:{cluster}", f"hpcql:ended:{cluster}"


class RedisStore:
    def __init__(self, url: str, clock: Clock) -> None:
        self._clock = clock
        self._connection = Connection(url)
        self._run = self._connection.run
        self._redis = self._connection.client
        self._take = self._redis.register_script(_TAKE)
        self._replica = secrets.token_hex(8).encode()
        self._own_buckets = Buckets(clock)
        self._invalidations = Batcher(self._read_invalidations, self._connection.tasks, AT_ONCE)
        self._listings = SharedListings(self._connection, clock)
        self.webhooks = RedisWebhooks(self._connection, clock)

    async def secret(self, name: str, first: bytes | None = None) -> bytes:
        async def agree() -> bytes:
            await self._redis.hsetnx(SECRETS, name, (first or secrets.token_bytes(SECRET_BYTES)).hex())
            return bytes.fromhex((await self._redis.hget(SECRETS, name)).decode())

        stored = await self._run(lambda: self._redis.hget(SECRETS, name))
        return bytes.fromhex(stored.decode()) if stored else await self._run(agree)

    async def has_secret(self, name: str) -> bool:
        return bool(await self._run(lambda: self._redis.hexists(SECRETS, name)))

    def _unexpired(self, data: bytes | None) -> Submission | None:
        submission = _submissions.decode(data) if data else None
        return submission if submission and submission.expires_at > self._clock.wall() else None

    async def submission(self, viewer: str, key: str) -> Submission | None:
        return self._unexpired(await self._run(lambda: self._redis.get(_submission_key(viewer, key))))

    async def swap_submission(self, old: Submission | None, new: Submission) -> bool:
        key = _submission_key(new.viewer, new.key)
        stored = await self._run(lambda: self._redis.get(key))
        if self._unexpired(stored) != old:
            return False
        seconds = max(math.ceil(new.expires_at - self._clock.wall()), 1)
        index = "SADD" if new.status is SubmitStatus.UNCONFIRMED else "SREM"
        values = stored or b"", msgspec.json.encode(new), seconds, index
        return bool(await self._run(lambda: self._redis.eval(_SWAP_SUBMISSION, 2, key, UNCONFIRMED, *values)))

    async def unconfirmed_submissions(self) -> list[Submission]:
        keys = await self._run(lambda: self._redis.smembers(UNCONFIRMED))
        stored = await self._run(lambda: self._redis.mget(keys)) if keys else []
        return [each for each in map(self._unexpired, stored) if each and each.status is SubmitStatus.UNCONFIRMED]

    async def save_jobs(self, cluster: str, jobs: Sequence[StoredJob]) -> None:
        keys = _job_keys(cluster)

        async def write() -> None:
            waiting = list(jobs)
            while some := waiting[:AT_ONCE]:
                values: list[object] = []
                for job, old in zip(some, await self._redis.hmget(keys[0], [job.number for job in some]), strict=True):
                    kept = _jobs.decode(old).merged(job) if old else job
                    ended_at = "+inf" if kept.is_open else kept.ended_at
                    values += [kept.number, old or b"", msgspec.json.encode(kept), ended_at]
                raced = await self._redis.eval(_SWAP_JOBS, 3, *keys, CLUSTERS, cluster, *values)
                waiting[:AT_ONCE] = [job for job in some if job.number.encode() in raced]

        await self._run(write)

    async def jobs(self, cluster: str, numbers: Collection[str]) -> list[StoredJob]:
        stored = await self._run(lambda: self._redis.hmget(_job_keys(cluster)[0], list(numbers))) if numbers else []
        return [_jobs.decode(each) for each in stored if each]

    async def admitted_users(self, cluster: str) -> set[str]:
        return {each.decode() for each in await self._run(lambda: self._redis.smembers(ADMITTED + cluster))}

    async def set_admitted(self, cluster: str, user: str, *, is_admitted: bool) -> None:
        await self._run(lambda: (self._redis.sadd if is_admitted else self._redis.srem)(ADMITTED + cluster, user))

    async def unfinished_jobs(self, cluster: str) -> list[StoredJob]:
        return await self._jobs_by_end(cluster, "+inf", "+inf")

    async def finished_jobs(self, cluster: str, since: float, until: float) -> list[StoredJob]:
        # An unfinished job's score is infinity, which `(` leaves out.
        return await self._jobs_by_end(cluster, since, until if until < math.inf else "(+inf")

    async def _jobs_by_end(self, cluster: str, least: float | str, most: float | str) -> list[StoredJob]:
        numbers = await self._run(lambda: self._redis.zrangebyscore(_job_keys(cluster)[1], least, most))
        return await self.jobs(cluster, numbers)

    async def prune(self) -> None:
        async def prune() -> None:
            for key in await self._redis.smembers(UNCONFIRMED):
                if not await self._redis.exists(key):
                    await self._redis.srem(UNCONFIRMED, key)
            for cluster in await self._redis.smembers(CLUSTERS):
                keys, now = _job_keys(cluster.decode()), self._clock.wall()
                if lost := [job.number for job in await self.unfinished_jobs(cluster.decode()) if job.expires_at < now]:
                    await self._redis.zadd(keys[1], dict.fromkeys(lost, 0), xx=True)
                while await self._redis.eval(_PRUNE, 2, *keys, now - JOB_LIFE_SECONDS, AT_ONCE):
                    pass

        await self._run(prune)

    async def durability_warning(self) -> str | None:
        return await self._run(self._connection.durability_warning)

    async def publish_invalidations(self, cluster: str, numbers: Collection[str]) -> None:
        entry = {"by": self._replica, "numbers": " ".join(numbers)}
        with suppress(ProblemError):
            await self._run(lambda: self._redis.xadd(f"hpcql:touches:{cluster}", entry, maxlen=KEPT_INVALIDATIONS))

    async def invalidations_since(self, cluster: str, mark: str | None) -> tuple[str | None, list[str]]:
        try:
            entries = (await self._invalidations.ask([(cluster, mark)]))[cluster, mark]
        except ProblemError:
            return mark, []
        theirs = [fields[b"numbers"].decode() for _, fields in entries if mark and fields[b"by"] != self._replica]
        return entries[-1][0].decode() if entries else mark or "0-0", " ".join(theirs).split()

    async def _read_invalidations(self, marks: list[Mark]) -> dict[Mark, Any]:
        together = self._redis.pipeline(transaction=False)
        for cluster, mark in marks:
            key = f"hpcql:touches:{cluster}"
            together.xrange(key, f"({mark}") if mark else together.xrevrange(key, count=1)
        return dict(zip(marks, await self._run(together.execute), strict=True))

    async def shared_listing(
        self, name: str, not_before: float, read: Callable[[], Awaitable[Listing]]
    ) -> Timed[Listing]:
        return await self._listings.get(name, not_before, read)

    async def take_token(self, key: str, per_second: float, burst: int) -> float:
        try:
            return float(await self._run(lambda: self._take([f"hpcql:rate:{key}"], [per_second, burst])))
        except ProblemError:
            return self._own_buckets.take(key, per_second, burst)

    async def close(self) -> None:
        await self._connection.close()
