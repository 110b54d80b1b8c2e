"""Parses and validates queries within the limits on their size and shape, and caches the results."""

import math
from collections import Counter, OrderedDict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from graphql import (
    DocumentNode,
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLError,
    GraphQLSchema,
    InlineFragmentNode,
    NamedTypeNode,
    Node,
    OperationDefinitionNode,
    SelectionSetNode,
    Source,
    SourceLocation,
    TypeNode,
    VariableNode,
    get_operation_ast,
    parse,
    validate,
)

from adapters.cluster.fleet import Threads
from adapters.model.problem import Problem, ProblemCode
from adapters.model.viewer import Viewer
from schema.errors import RequestError
from schema.execution.nested_filters import count_written
from schema.limits import QueryLimits

CACHED_CHARACTERS = 1_000_000
CACHED_TOKENS = 24_000
"""These bound the cache. A token is about four objects, and each adds a microsecond to a full garbage collection."""
MAX_MERGES = 20_000
"""Validation compares each pair of fields that share a place in the response. Real queries have some hundreds."""
ARGUMENT_TOKENS_FACTOR = 4
"""With fragments written out, arguments and directives may have this many times `max_tokens`."""
INLINE_CHARACTERS = 2000
INLINE_STEPS = 500
"""A document within these two limits takes a few milliseconds, on the event loop. Any other is read in a thread."""
SMALL_FIELDS = 100
LONG_CHARACTERS = 100_000
"""Past this, a misspelt name gets no suggestion: comparing a long one takes 30 times its size in memory."""


@dataclass(eq=False, slots=True, weakref_slot=True)
class Operation:
    document: DocumentNode
    kind: Literal["query", "mutation", "subscription"]
    name: str | None
    conditions: tuple[str, ...]
    """The variables that @skip and @include read. A plan depends on these and on the document alone."""
    is_small: bool
    """Whether it is small enough to be cached with each of its sets of variables."""
    has_many_variables: bool
    """Whether they take so long to check that it is done in a thread."""
    tokens: int
    filter_variables: tuple[str, ...]
    """The variables of the type JobFilter."""
    _prefixes: dict[str, bytes] = field(default_factory=dict)

    def prefix_of(self, key: str) -> bytes:
        """The JSON before a key's value. Made once, since a fragment can put a long alias in many places."""
        if key not in self._prefixes:
            self._prefixes[key] = b'"%b":' % key.encode()
        return self._prefixes[key]


def _refusal(message: str) -> RequestError:
    return RequestError.of(Problem(ProblemCode.LIMIT_EXCEEDED, message))


def _too_deep(limits: QueryLimits) -> RequestError:
    return _refusal(f"A query nests at most {limits.max_depth} deep (limits.max_depth).")


class _NeedsThread(Exception):
    pass


class Documents:
    def __init__(
        self, schema: GraphQLSchema, limits: QueryLimits, threads: Threads, on_evict: Callable[[], None]
    ) -> None:
        self._schema = schema
        self._limits = limits
        self._threads = threads
        self._cache: OrderedDict[tuple[str, str | None], Operation] = OrderedDict()
        self._on_evict = on_evict
        self._characters = self._tokens = 0

    async def prepare(self, query: str, name: str | None, viewer: Viewer) -> Operation:
        key = query, name
        if key in self._cache:
            self._cache.move_to_end(key)
            return self._cache[key]
        operation = None
        if len(query) <= INLINE_CHARACTERS:
            with suppress(_NeedsThread):
                operation = self._read(query, name, INLINE_STEPS)
        operation = operation or await self._threads.run(viewer, partial(self._read, query, name, math.inf))
        # A very long document is not cached, since it would evict all the others.
        if key not in self._cache and len(query) <= CACHED_CHARACTERS // 10 and operation.tokens <= CACHED_TOKENS // 3:
            self._cache[key] = operation
            self._characters += len(query)
            self._tokens += operation.tokens
            while self._tokens > CACHED_TOKENS or self._characters > CACHED_CHARACTERS:
                (text, _), oldest = self._cache.popitem(last=False)
                self._characters -= len(text)
                self._tokens -= oldest.tokens
                self._on_evict()
        return self._cache.get(key, operation)

    def _read(self, query: str, name: str | None, max_steps: float) -> Operation:
        try:
            document = self._parse(query)
            check = _LimitCheck(document, self._limits, max_steps)
        except RecursionError:
            raise _too_deep(self._limits) from None
        if errors := validate(self._schema, document, max_errors=20, hide_suggestions=len(query) > LONG_CHARACTERS):
            raise RequestError.invalid(errors, self._schema)
        definition = get_operation_ast(document, name)
        if definition is None:
            message = "No operation has this `operationName`." if name else "Name one operation in `operationName`."
            raise RequestError.of(Problem(ProblemCode.BAD_INPUT, message, "operationName"))
        own_name = definition.name.value if definition.name else None
        is_small = len(query) <= INLINE_CHARACTERS and check.selections <= SMALL_FIELDS
        variables = definition.variable_definitions or ()
        has_many = sum(map(_tokens, variables)) > INLINE_STEPS
        conditions, tokens = tuple(check.conditions), _tokens(document)
        filters = tuple(each.variable.name.value for each in variables if _type_name(each.type) == "JobFilter")
        return Operation(
            document, definition.operation.value, own_name, conditions, is_small, has_many, tokens, filters
        )

    def _parse(self, query: str) -> DocumentNode:
        most, source = self._limits.max_tokens, _Source(query.removeprefix("\ufeff"))
        try:
            document = parse(source, max_tokens=most, max_comments=most, allow_empty_selection_sets=False)
        except GraphQLError as error:
            if "contains more than" in error.message:
                message = f"A document has at most {most:,} tokens (limits.max_tokens). Pass long lists as variables."
                raise _refusal(message) from None
            if "nested too deeply" in error.message:
                raise RecursionError from None
            raise RequestError.invalid([error], self._schema) from None
        # graphql-core would count the text's lines for each error. `schema.errors` takes them from the tokens.
        source.body = ""
        return document


class _Source(Source):
    def get_location(self, position: int) -> SourceLocation:
        """Locates a syntax error faster than graphql-core's own method, which loops over the lines in Python."""
        text = self.body[:position]
        line = 1 + text.count("\n") + text.count("\r") - text.count("\r\n")
        return SourceLocation(line, position - max(text.rfind("\n"), text.rfind("\r")))


def _type_name(node: TypeNode) -> str:
    return node.name.value if isinstance(node, NamedTypeNode) else _type_name(node.type)  # type: ignore[attr-defined]


def _tokens(node: Node) -> int:
    assert node.loc is not None
    token, count = node.loc.start_token, 1
    while token is not node.loc.end_token and token.next is not None:
        token, count = token.next, count + 1
    return count


class _LimitCheck:
    """Walks a document with its fragments written out, and stops as soon as it is past a limit."""

    def __init__(self, document: DocumentNode, limits: QueryLimits, max_steps: float) -> None:
        self._max_steps = max_steps
        self.conditions: set[str] = set()
        self._limits = limits
        self._fragments = {
            each.name.value: each for each in document.definitions if isinstance(each, FragmentDefinitionNode)
        }
        self._spread: set[str] = set()
        self.selections = self._aliases = self._merges = self._argument_tokens = self._nested_filters = 0
        self._paths: Counter[tuple[object, ...]] = Counter()
        for at, each in enumerate(document.definitions):
            if isinstance(each, OperationDefinitionNode):
                self._walk(each.selection_set, (at,), ())
        # Validation works on fragments that nothing spreads, too.
        for at, each in enumerate(document.definitions):
            if isinstance(each, FragmentDefinitionNode) and not (
                each.name.value in self._spread and self._fragments[each.name.value] is each
            ):
                self._walk(each.selection_set, (at,), (each.name.value,))

    def _walk(self, selections: SelectionSetNode, path: tuple[object, ...], within: tuple[str, ...]) -> None:
        limits = self._limits
        for node in selections.selections:
            self.selections += 1
            if self.selections > limits.max_tokens:
                raise _refusal(
                    f"A query has at most {limits.max_tokens:,} fields, with fragments written out (limits.max_tokens)."
                )
            self._count_arguments([*(node.directives or ()), *(getattr(node, "arguments", None) or ())])
            if self.selections + self._merges + self._argument_tokens > self._max_steps:
                raise _NeedsThread
            values = (argument.value for each in node.directives or () for argument in each.arguments or ())
            self.conditions.update(value.name.value for value in values if isinstance(value, VariableNode))
            if isinstance(node, FieldNode):
                self._field(node, path, within)
            elif isinstance(node, InlineFragmentNode):
                self._count_merges((*path, "..."))
                self._walk(node.selection_set, path, within)
            elif isinstance(node, FragmentSpreadNode) and (name := node.name.value) in self._fragments:
                self._count_merges((*path, "..."))
                self._spread.add(name)
                if name not in within:
                    self._walk(self._fragments[name].selection_set, path, (*within, name))

    def _count_arguments(self, nodes: list[Node]) -> None:
        self._argument_tokens += sum(map(_tokens, nodes))
        if self._argument_tokens > (most := ARGUMENT_TOKENS_FACTOR * self._limits.max_tokens):
            raise _refusal(
                f"A query's arguments and directives have at most {most:,} tokens, with fragments written out "
                f"({ARGUMENT_TOKENS_FACTOR} times limits.max_tokens). Pass long lists as variables."
            )

    def _field(self, node: FieldNode, path: tuple[object, ...], within: tuple[str, ...]) -> None:
        limits = self._limits
        for argument in node.arguments or ():
            self._nested_filters = count_written(argument.value, self._nested_filters)
        self._aliases += node.alias is not None
        if self._aliases > limits.max_aliases:
            raise _refusal(f"A query has at most {limits.max_aliases:,} aliases (limits.max_aliases).")
        if len(path) > limits.max_depth:
            raise _too_deep(limits)
        path = (*path, (node.alias or node.name).value)
        self._count_merges(path)
        if node.selection_set:
            self._walk(node.selection_set, path, within)

    def _count_merges(self, path: tuple[object, ...]) -> None:
        self._merges += self._paths[path]
        self._paths[path] += 1
        if self._merges > MAX_MERGES:
            raise _refusal(f"A query repeats fields or fragments in at most {MAX_MERGES:,} pairs. Select each once.")
