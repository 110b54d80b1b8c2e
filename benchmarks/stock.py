"""What strawberry does unaided, over plain objects that are already in memory: called directly, or served over HTTP."""

import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from datetime import datetime
from enum import Enum
from typing import Annotated, NewType

import orjson
import strawberry
import uvicorn
from strawberry.asgi import GraphQL
from strawberry.extensions import ParserCache, ValidationCache
from strawberry.schema.config import StrawberryConfig

from benchmarks.client import FIELDS
from tests.serving import ROOT, Client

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
class JobConnection:
    total_count: int
    nodes: list[Job]


@strawberry.input
class JobFilter:
    states: list[JobState] | None = None
    owners: list[str] | None = None
    accounts: list[str] | None = None
    queues: list[str] | None = None
    search: str = ""


@strawberry.enum
class JobOrderField(Enum):
    SUBMITTED_AT = "submitted_at"
    NAME = "name"
    CPUS = "cpus"


@strawberry.enum
class Direction(Enum):
    ASC = "ASC"
    DESC = "DESC"


@strawberry.input
class JobOrder:
    field: JobOrderField
    direction: Direction


class _Queue:
    """Keeps each filter's sorted matches for good, where the gateway keeps them only as long as its snapshot."""

    def __init__(self, jobs):
        self.jobs = [_in_memory(job) for job in jobs]
        self._matches = {}

    def matching(self, wanted, order):
        if (key := repr((wanted, order))) not in self._matches:
            lists = {"state": wanted.states, "owner": wanted.owners, "account": wanted.accounts, "queue": wanted.queues}
            named = (job for job in self.jobs if wanted.search in job.name)
            self._matches[key] = sorted(
                (
                    job
                    for job in named
                    if all(not among or getattr(job, name) in among for name, among in lists.items())
                ),
                key=lambda job: (getattr(job, order.field.value), int(job.id.partition(":")[2])),
                reverse=order.direction is Direction.DESC,
            )
        return self._matches[key]


@strawberry.type
class Query:
    @strawberry.field
    def jobs(
        self, info: strawberry.Info, first: int, filter: JobFilter | None = None, order_by: JobOrder | None = None
    ) -> JobConnection:
        found = info.context.matching(filter, order_by) if filter else info.context.jobs
        return JobConnection(total_count=len(found), nodes=found[:first])


_SCALARS = {
    BigInt: strawberry.scalar(name="BigInt", serialize=int),
    datetime: strawberry.scalar(name="DateTime", serialize=lambda moment: moment.isoformat()[:-6] + "Z"),
}
_LISTING = f"query($first: Int!) {{ jobs(first: $first) {{ nodes {{ {FIELDS} }} }} }}"


def _schema(*extensions):
    return strawberry.Schema(Query, config=StrawberryConfig(scalar_map=_SCALARS), extensions=extensions)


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
    schema, queue = _schema(), _Queue(jobs)
    return lambda first: orjson.dumps({"data": schema.execute_sync(_LISTING, {"first": first}, queue).data})


@contextmanager
def served(jobs, *, has_caches=False):
    """Gives a Client of strawberry's own ASGI application, in a process of its own on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-m", __name__, str(listener.fileno())]
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/graphql"
        server = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, pass_fds=[listener.fileno()])
    try:
        with server.stdin:
            server.stdin.write(orjson.dumps([jobs, has_caches]))
        # It signs nobody in. The token is only there so that both servers get the same request.
        with closing((client := Client(url, {"alice": "unused"})).http):
            yield client
    finally:
        server.kill()
        server.wait()


def _serve(listener, jobs, has_caches):
    queue = _Queue(jobs)

    class Application(GraphQL):
        async def get_context(self, request, response):
            return queue

        def encode_json(self, data):
            return orjson.dumps(data)

    app = Application(_schema(ParserCache, ValidationCache) if has_caches else _schema())
    config = uvicorn.Config(
        app,
        loop="uvloop",
        http="httptools",
        lifespan="off",
        log_level="error",
        access_log=False,
        server_header=False,
        timeout_keep_alive=3600,
    )
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), *orjson.loads(sys.stdin.buffer.read()))
