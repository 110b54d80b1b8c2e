"""The gateway under test, and a client that adds little of its own to a time."""

import http.client
import io
from contextlib import ExitStack, closing, contextmanager, redirect_stderr
from urllib.parse import urlsplit

import orjson

from benchmarks.report import check
from tests.serving import serving

CLUSTER = "bed"
FIELDS = """id name owner state queue account cpus timeLimitSeconds submittedAt
    native { ... on SlurmJob { partition qos priorityLong } }"""
LISTING = f"""query($age: Int, $after: String) {{ jobs(first: 10000, after: $after, maxAgeSeconds: $age) {{
    nodes {{ {FIELDS} }} pageInfo {{ endCursor hasNextPage }} }} }}"""
ONE_JOB = f"query($id: ID!, $age: Int) {{ job(id: $id, maxAgeSeconds: $age) {{ {FIELDS} }} }}"
PAGE = f"""query($filter: JobFilter, $order: JobOrder) {{
    jobs(first: 50, filter: $filter, orderBy: $order) {{ totalCount nodes {{ {FIELDS} }} }} }}"""
ANY_AGE = 3600

# Not an admin: half of the jobs are someone else's, and go through the privacy rules.
ALICE = {"alice": {"user": "alice", "scopes": ["read", "read_all"]}}


@contextmanager
def quietly(serving_context):
    """Keeps the gateway's log off the terminal when it stops, unless the benchmark has failed."""
    with ExitStack() as stack:
        yield stack.enter_context(serving_context)
        with redirect_stderr(io.StringIO()):
            stack.close()


@contextmanager
def started(testbed, viewers=ALICE, **cluster):
    """`hpcql serve` in front of the testbed's Slurm, over SSH, with every default that `cluster` leaves."""
    settings = {"clusters": {CLUSTER: {"scheduler": "slurm", "ssh": testbed.ssh(), **cluster}}}
    with quietly(serving(settings, viewers)) as gateway:
        gateway.ask("{ clusters { status { up } } }")
        yield gateway


def squeue_count(gateway):
    return int(gateway.metric("hpcql_commands_total", command="squeue"))


def request_body(query, **variables):
    return orjson.dumps({"query": query, "variables": variables})


@contextmanager
def connected(gateway, viewer=None):
    """Gives a function that posts a query on one kept connection, and returns the reply's bytes."""
    headers = {**gateway.headers(viewer), "content-type": "application/json"}
    with closing(http.client.HTTPConnection(urlsplit(gateway.url).netloc, timeout=120)) as connection:

        def post(query, **variables):
            connection.request("POST", "/graphql", request_body(query, **variables), headers)
            return connection.getresponse().read()

        yield post


def data_of(reply):
    """The one root field of a reply."""
    response = orjson.loads(reply)
    check("errors" not in response, f"a reply has no errors ({str(response.get('errors'))[:300]})")
    (value,) = response["data"].values()
    return value


def jobs_of(reply):
    """Those of a page, or the one job."""
    value = data_of(reply)
    return value.get("nodes", [value])
