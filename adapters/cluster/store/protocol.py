"""What the gateway needs of its stored state. Unless a method says otherwise, it fails as STATE_UNAVAILABLE."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Protocol

from adapters.cluster.concurrency.clock import Timed
from adapters.cluster.jobs.records import StoredJob, Submission
from adapters.cluster.store.webhooks import WebhookStore
from adapters.model.job import Listing

SECRET_BYTES = 32


class Store(Protocol):
    @property
    def webhooks(self) -> WebhookStore: ...

    async def secret(self, name: str, first: bytes | None = None) -> bytes:
        """Random bytes that are the same on every replica and after a restart. If there are none yet, `first`."""

    async def has_secret(self, name: str) -> bool: ...

    async def submission(self, viewer: str, key: str) -> Submission | None:
        """The submission with this key, or None if there is none or it has expired."""

    async def swap_submission(self, old: Submission | None, new: Submission) -> bool:
        """Stores `new`, durably, only if `old` is what `submission` would answer now."""

    async def unconfirmed_submissions(self) -> list[Submission]: ...

    async def save_jobs(self, cluster: str, jobs: Sequence[StoredJob]) -> None:
        """Stores each job, merged with the stored one by `StoredJob.merged`."""

    async def jobs(self, cluster: str, numbers: Collection[str]) -> list[StoredJob]: ...

    async def unfinished_jobs(self, cluster: str) -> list[StoredJob]: ...

    async def finished_jobs(self, cluster: str, since: float, until: float) -> list[StoredJob]: ...

    async def admitted_users(self, cluster: str) -> set[str]:
        """Those whom a restricted cluster's groups admitted, when it was last asked about each."""

    async def set_admitted(self, cluster: str, user: str, *, is_admitted: bool) -> None: ...

    async def prune(self) -> None:
        """Drops expired submissions, and expired jobs: see `StoredJob.expires_at`."""

    async def durability_warning(self) -> str | None:
        """Says how the store, as it is set up, could forget a key, and what to do about it."""

    # The rest is how replicas work together. None of it fails: without the store, each gateway goes on alone.

    async def publish_invalidations(self, cluster: str, numbers: Collection[str]) -> None:
        """Tells the other replicas that a mutation has changed these jobs."""

    async def invalidations_since(self, cluster: str, mark: str | None) -> tuple[str | None, list[str]]:
        """The mark to pass next, and the job numbers that other replicas have invalidated since `mark`."""

    async def shared_listing(
        self, name: str, not_before: float, read: Callable[[], Awaitable[Listing]]
    ) -> Timed[Listing]:
        """A listing that a replica began after `not_before`, or else the result of `read`. Times are monotonic."""

    async def take_token(self, key: str, per_second: float, burst: int) -> float:
        """Takes a token from a rate limit's bucket. Returns 0, or the seconds until there is one."""

    async def close(self) -> None: ...
