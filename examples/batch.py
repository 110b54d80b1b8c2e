"""Runs a script once for each input, and follows the jobs to their end. Exits with 0 if all of them succeeded.

    HPCQL_TOKEN=... python batch.py run-42 owens align.sh a.fastq b.fastq

It keeps no state. However it was stopped, run the same command again within 7 days, which is how long the gateway keeps
a key: it finds the jobs that exist, and submits the rest.
"""

import argparse
import asyncio
import os
import sys
import time
from pathlib import Path
from typing import Any

from gql import Client, GraphQLRequest
from gql.client import AsyncClientSession
from gql.transport.exceptions import TransportError, TransportQueryError
from gql.transport.websockets import WebsocketsTransport
from websockets import ConnectionClosed

SUBMIT = """
mutation ($inputs: [SubmitJobInput!]!) {
  submitJobs(inputs: $inputs) { status replayed job { id } problem { message retryable } }
}"""
FOLLOW = """
subscription ($ids: [ID!]!) {
  jobEvents(ids: $ids) { kind jobId job { state outcome } source { problem { message } } }
}"""

MAX_INPUTS = 10_000  # One subscription follows no more.
JOBS_A_REQUEST = 100
PAUSE_SECONDS = 2
TOKEN_REFUSED = 4403


def tell(*words: str) -> None:
    print(*words, flush=True)


class Batch:
    def __init__(self, jobs: dict[str, dict[str, Any]], patience_seconds: float) -> None:
        self.unsent = jobs
        """Each input's SubmitJobInput, until its answer is final."""
        self.unfinished: dict[str, str] = {}
        """The input of each job id."""
        self.outcomes: dict[str, str] = {}
        self._patience_seconds = patience_seconds

    async def submit(self, session: AsyncClientSession) -> None:
        give_up_at = time.monotonic() + self._patience_seconds
        while self.unsent:
            items, is_last_try = list(self.unsent), time.monotonic() > give_up_at
            for start in range(0, len(items), JOBS_A_REQUEST):
                some = items[start : start + JOBS_A_REQUEST]
                request = GraphQLRequest(SUBMIT, variable_values={"inputs": [self.unsent[item] for item in some]})
                for item, answer in zip(some, (await session.execute(request))["submitJobs"], strict=True):
                    self._take(item, answer, is_last_try)
            if self.unsent:
                await asyncio.sleep(PAUSE_SECONDS)

    def _take(self, item: str, answer: dict[str, Any], is_last_try: bool) -> None:
        status, problem = answer["status"], answer["problem"]
        if status == "ACCEPTED":
            tell(item, "was already" if answer["replayed"] else "is", answer["job"]["id"])
            self.unfinished[answer["job"]["id"]] = item
        else:
            tell(item, f"{status}:", problem["message"])
            # UNCONFIRMED may have made a job. Sending the same key again finds out, and never makes a second.
            if (status == "UNCONFIRMED" or problem["retryable"]) and not is_last_try:
                return
            self.outcomes[item] = status
        del self.unsent[item]

    async def follow(self, session: AsyncClientSession) -> None:
        """The stream begins with each job's present state, so nothing is missed while it was not open."""
        request = GraphQLRequest(FOLLOW, variable_values={"ids": list(self.unfinished)})
        async for result in session.subscribe(request):
            event = result["jobEvents"]
            if event["kind"] == "SOURCE":
                problem = event["source"]["problem"]
                tell(f"Waiting: {problem['message']}" if problem else "The cluster is back.")
            elif item := self.unfinished.get(event["jobId"]):
                job = event["job"] or {"outcome": "MISSING"}
                tell(item, job["outcome"] or job["state"])
                if job["outcome"]:
                    self.outcomes[item] = job["outcome"]
                    del self.unfinished[event["jobId"]]


def is_passing(error: Exception) -> bool:
    if isinstance(error, TransportQueryError):
        return any(entry.get("extensions", {}).get("retryable") for entry in error.errors or ())
    closing = error.__cause__
    return not (isinstance(closing, ConnectionClosed) and closing.rcvd and closing.rcvd.code == TOKEN_REFUSED)


async def run(batch: Batch, url: str, token: str) -> None:
    while batch.unsent or batch.unfinished:
        transport = WebsocketsTransport(url.replace("http", "ws", 1), init_payload={"authorization": f"Bearer {token}"})
        try:
            async with Client(transport=transport, execute_timeout=None) as session:
                await batch.submit(session)
                if batch.unfinished:
                    await batch.follow(session)
        except (TransportError, OSError) as error:
            if not is_passing(error):
                sys.exit(f"The gateway refused: {error.__cause__ or error}")
            tell(f"No answer from {url} ({error.__cause__ or error}). Trying again.")
            await asyncio.sleep(PAUSE_SECONDS)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("batch", help="a name of your choice: the jobs' name and tag, and the start of their keys")
    parser.add_argument("cluster")
    parser.add_argument("script", type=Path)
    parser.add_argument("inputs", nargs="+", help="each becomes the $1 of one job")
    parser.add_argument("--url", default=os.environ.get("HPCQL_URL", "http://127.0.0.1:8000/graphql"))
    parser.add_argument("--work-dir", help="a folder on the cluster; by default, the home")
    parser.add_argument("--patience", type=float, default=600, help="seconds to go on trying a submission")
    args = parser.parse_args()
    if not (token := os.environ.get("HPCQL_TOKEN")):
        parser.error("set HPCQL_TOKEN to your token")
    if len(args.inputs) > MAX_INPUTS:
        parser.error(f"a batch takes up to {MAX_INPUTS:,} inputs: split this one")
    try:
        script = args.script.read_text(encoding="utf-8")
    except (OSError, UnicodeError) as error:
        parser.error(f"cannot read {args.script} as UTF-8 text: {error}")

    # A key names the work, not the try: nothing random, no time and no position in the list goes into it.
    shared = {"cluster": args.cluster, "script": script, "name": args.batch, "tags": [args.batch]}
    jobs = {
        item: {**shared, "workDir": args.work_dir, "arguments": [item], "idempotencyKey": f"{args.batch}/{item}"}
        for item in args.inputs
    }
    batch = Batch(jobs, args.patience)
    try:
        asyncio.run(run(batch, args.url, token))
    except KeyboardInterrupt:
        sys.exit("Stopped. The jobs go on: run the same command to follow them.")
    succeeded = list(batch.outcomes.values()).count("SUCCEEDED")
    tell(f"{succeeded} of {len(batch.outcomes)} succeeded.")
    return 0 if succeeded == len(batch.outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
