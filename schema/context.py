"""What a request's resolvers share, and what the request has used up."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import strawberry

from adapters.cluster.fleet import Fleet
from adapters.cluster.mutations import Mutator
from adapters.model.problem import Problem, over_limit
from adapters.model.viewer import Viewer
from schema.limits import QueryLimits

Rows = TypeVar("Rows", bound=Sequence[object])


@dataclass(slots=True)
class Context:
    fleet: Fleet
    viewer: Viewer
    limits: QueryLimits
    request_id: str
    problems: list[tuple[Problem, list[str | int]]] = field(default_factory=list)
    """Failures that go into `errors` although their field has a value, each with its path."""
    rows: float = 0
    output_bytes: int = 0
    submissions: int = 0
    commands: set[Hashable] = field(default_factory=set)

    @property
    def mutator(self) -> Mutator:
        return Mutator(self.fleet, self.viewer, self.request_id, self.limits.max_script_bytes)

    def counted(self, rows: Rows, weight: float = 1) -> Rows:
        self.check_rows(len(rows) * weight)
        self.rows += len(rows) * weight
        return rows

    def check_rows(self, more: float = 0) -> None:
        if self.rows + more > self.limits.max_rows:
            self.rows = self.limits.max_rows + 1
            raise over_limit(f"A response holds at most {self.limits.max_rows:,} rows (limits.max_rows). Ask for less.")

    def count_command(self, key: Hashable | None = None) -> None:
        """Questions with the same key share their commands. One with no key shares nothing."""
        self.commands.add(object() if key is None else key)
        if len(self.commands) > self.limits.max_commands:
            raise over_limit(
                f"A request puts at most {self.limits.max_commands:,} separate questions to the schedulers "
                "(limits.max_commands). Pass lists of ids, or split the request."
            )

    def count_output(self, limit: int) -> None:
        self.output_bytes += max(limit, 4096)
        if self.output_bytes > self.limits.max_output_bytes:
            most = self.limits.max_output_bytes
            raise over_limit(
                f"A response holds at most {most:,} bytes of output (limits.max_output_bytes). Lower `limit`."
            )


Info = strawberry.Info[Context, None]
