"""The manual's second subgraph, which adds `note` to a job."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

from graphql import build_schema, graphql_sync

from tests.serving import ROOT

NODE = Path(__file__).parent / "node"
MANUAL = {
    code.split()[1]: code
    for code in re.findall(r"^```(?:js|gql)\n(.*?)^```", (ROOT / "docs/embedding.md").read_text(), re.S | re.M)
}
"""The files that the manual shows, by name."""

_ENTITIES = "scalar _Any union _Entity = Job extend type Query { _entities(representations: [_Any!]!): [_Entity]! }"


@contextmanager
def notes_subgraph(port):
    """Yields its `notes` by job id, for a test to fill, and the `tokens` that it was sent."""
    state = SimpleNamespace(notes={}, tokens=set())
    schema = build_schema(MANUAL["notes.graphql"] + _ENTITIES, assume_valid_sdl=True)

    def job(job_id):
        return {"__typename": "Job", "id": job_id, "note": state.notes.get(job_id)}

    root = {
        "notedJobs": lambda _: [job(each) for each in state.notes],
        "_entities": lambda _, representations: [job(each["id"]) for each in representations],
    }

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            state.tokens.add(self.headers["authorization"])
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            result = graphql_sync(schema, request["query"], root, variable_values=request.get("variables"))
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(result.formatted).encode())

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield state
        finally:
            server.shutdown()
