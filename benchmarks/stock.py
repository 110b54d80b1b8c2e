"""What strawberry does unaided: plain objects that are already in memory, with no HTTP, filtering or sorting."""

from datetime import datetime
from enum import Enum
from typing import Annotated, NewType

import orjson
import strawberry
from strawberry.schema.config import StrawberryConfig

from benchmarks.client import FIELDS

BigInt = NewType("BigInt", int)


@strawberry.enum
class JobState(Enum):
    QUEUED = "QUEUED"


@strawberry.type
class SlurmJob:
    partition: str | None
    qos: str | None
    priority_long: BigInt | None


@strawberry.type
class OtherJob:
    name: str | None


@strawberry.type
class Job:
    id: strawberry.ID
    name: str | None
    owner: str | None
    state: JobState
    queue: str | None
    account: str | None
    cpus: int | None
    time_limit_seconds: int | None
    submitted_at: datetime | None
    native: Annotated[SlurmJob | OtherJob, strawberry.union("NativeJob")] | None


@strawberry.type
class Query:
    @strawberry.field
    def jobs(self, first: int, info: strawberry.Info) -> list[Job]:
        return info.context[:first]


_SCALARS = {
    BigInt: strawberry.scalar(name="BigInt", serialize=int),
    datetime: strawberry.scalar(name="DateTime", serialize=lambda moment: moment.isoformat()[:-6] + "Z"),
}
_SCHEMA = strawberry.Schema(Query, config=StrawberryConfig(scalar_map=_SCALARS))
_QUERY = f"query($first: Int!) {{ jobs(first: $first) {{ {FIELDS} }} }}"


def _in_memory(job):
    native = job["native"]
    return Job(
        **{key: job[key] for key in ("id", "name", "owner", "queue", "account", "cpus")},
        state=JobState(job["state"]),
        time_limit_seconds=job["timeLimitSeconds"],
        submitted_at=datetime.fromisoformat(job["submittedAt"]),
        native=SlurmJob(partition=native["partition"], qos=native["qos"], priority_long=native["priorityLong"]),
    )


def holding(jobs):
    """Gives a function that answers with the first so many of them, as JSON."""
    held = [_in_memory(job) for job in jobs]
    return lambda first: orjson.dumps({"data": _SCHEMA.execute_sync(_QUERY, {"first": first}, held).data})
