"""What a request's resolvers share."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import strawberry
from graphql import FieldNode, InlineFragmentNode

from adapters.cluster.fleet import Fleet, Mutator
from adapters.model.problem import Problem
from adapters.model.viewer import Viewer
from schema.budget import Budget
from schema.limits import QueryLimits

if TYPE_CHECKING:
    from schema.webhooks.queries import WebhookQueries

T = TypeVar("T")
Rows = TypeVar("Rows", bound=Sequence[object])


@dataclass(slots=True)
class Context:
    fleet: Fleet
    viewer: Viewer
    limits: QueryLimits
    request_id: str
    webhook_queries: "WebhookQueries | None" = field(default=None, kw_only=True)
    """Set for a client's request."""
    budget: Budget = field(init=False)
    problems: list[tuple[Problem, list[str | int]]] = field(default_factory=list)
    """Failures that go into `errors` although their field has a value, each with its path."""
    submissions: int = 0
    """The jobs that this request's mutations have asked to submit so far."""
    refused_ids: int = 0
    """The ids in those of its actions that a limit has refused."""
    mutation_refusal: Problem | None = None
    """A limit that the request has passed. It is the answer of each later mutation."""
    outcomes: dict[Hashable, tuple[Any, object]] = field(default_factory=dict)
    """The results of `shared`. Each is kept with its function, so that no object whose `id` is in a key is freed."""
    pages: dict[int, Sequence[Any]] = field(default_factory=dict)
    """The jobs of each page that is being answered, by the list's `id`."""
    batches: dict[str, Any] = field(default_factory=dict)
    """By a custom field's name: the calls of the site's function that this request has gathered."""
    _working: dict[Hashable, asyncio.Event] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.budget = Budget(self.limits)

    @property
    def mutator(self) -> Mutator:
        return self.fleet.mutator(self.viewer, self.request_id, self.limits.max_script_bytes)

    def counted(self, rows: Rows) -> Rows:
        self.budget.spend_rows(len(rows))
        return rows

    def page_rows(self, jobs: Rows) -> Rows:
        self.pages[id(jobs)] = jobs
        return self.counted(jobs)

    def once(self, key: Hashable, work: Callable[[], Awaitable[T]], *, are_rows: bool = False) -> Any:
        """Like `shared`, but a result that this request already has is returned as it is, so that a plan can use it."""
        if key not in self.outcomes:
            return self._once_later(key, work, are_rows)
        value = self._outcome(key)
        return self.counted(value) if are_rows and value else value

    async def _once_later(self, key: Hashable, work: Callable[[], Awaitable[T]], are_rows: bool) -> Any:
        await self.shared(key, work)
        return self.once(key, work, are_rows=are_rows)

    async def shared(self, key: Hashable, work: Callable[[], Awaitable[T]]) -> T:
        """Does the work for the first who asks, and gives all others in this request the same outcome."""
        while key in self._working:
            await self._working[key].wait()
        if key not in self.outcomes:
            self._working[key] = asyncio.Event()
            try:
                self.outcomes[key] = await work(), work
            except Exception as error:
                self.outcomes[key] = error, work
            finally:
                self._working.pop(key).set()
        value: T = self._outcome(key)
        return value

    def _outcome(self, key: Hashable) -> Any:
        outcome = self.outcomes[key][0]
        if isinstance(outcome, Exception):
            # Otherwise its traceback would grow with each row.
            raise outcome.with_traceback(None)
        return outcome


Info = strawberry.Info[Context, None]


def selected_names(info: Any) -> set[str]:
    """The fields that are selected directly under an async resolver's own. One that @skip leaves out still counts."""
    # A subscription's resolver gets strawberry's wrapper around graphql-core's `info`.
    info = getattr(info, "_raw_info", info)
    names, spread, nodes = set(), set(), list(info.field_nodes)
    while nodes:
        for node in nodes.pop().selection_set.selections:
            if isinstance(node, FieldNode):
                names.add(node.name.value)
            elif isinstance(node, InlineFragmentNode):
                nodes.append(node)
            elif node.name.value not in spread:
                spread.add(node.name.value)
                nodes.append(info.fragments[node.name.value])
    return names
