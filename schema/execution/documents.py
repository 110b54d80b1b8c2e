"""Parses and validates a query once, within the limits on its size and shape."""

from collections import Counter, OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, Literal

from graphql import (
    DocumentNode,
    FieldNode,
    FragmentDefinitionNode,
    FragmentSpreadNode,
    GraphQLError,
    GraphQLSchema,
    InlineFragmentNode,
    OperationDefinitionNode,
    SelectionSetNode,
    VariableNode,
    get_operation_ast,
    parse,
    validate,
)

from adapters.model.problem import Problem, ProblemCode
from schema.errors import RequestError
from schema.limits import QueryLimits

KEPT_OPERATIONS = 1000
KEPT_VARIABLES = 2000
KEPT_CHARACTERS = 1_000_000
MAX_MERGES = 20_000
"""Validation compares each pair of fields that share a place in the response. Real queries have some hundreds."""


@dataclass(eq=False, slots=True)
class Operation:
    document: DocumentNode
    kind: Literal["query", "mutation", "subscription"]
    name: str | None
    switches: tuple[str, ...]
    """The variables that @skip and @include read: all that a plan depends on beside the document."""
    plans: dict[Hashable, Any] = field(default_factory=dict)


def _refusal(message: str) -> RequestError:
    return RequestError.of(Problem(ProblemCode.LIMIT_EXCEEDED, message))


class Documents:
    def __init__(self, schema: GraphQLSchema, limits: QueryLimits) -> None:
        self._schema = schema
        self._limits = limits
        self._kept: OrderedDict[tuple[str, str | None], Operation] = OrderedDict()
        self._characters = 0
        self._seen: set[int] = set()
        self.checked: dict[tuple[Operation, str], dict[str, Any]] = {}
        """What came of checking an operation's variables. It holds nothing of a viewer or a cluster."""

    def prepare(self, query: str, name: str | None) -> Operation:
        key = query, name
        if key in self._kept:
            self._kept.move_to_end(key)
            return self._kept[key]
        try:
            operation = self._kept[key] = self._read(query, name)
        except RecursionError:
            raise _refusal(f"A query nests at most {self._limits.max_depth} deep (limits.max_depth).") from None
        self._characters += len(query)
        while len(self._kept) > KEPT_OPERATIONS or self._characters > KEPT_CHARACTERS:
            self._characters -= len(self._kept.popitem(last=False)[0][0])
            self.checked.clear()
        return operation

    def is_repeated(self, operation: Operation, variables: str) -> bool:
        """Whether these were sent lately. Those that come only once are not worth the memory."""
        mark = hash((operation, variables))
        if mark in self._seen:
            return True
        if len(self._seen) >= KEPT_VARIABLES:
            self._seen.clear()
        self._seen.add(mark)
        return False

    def keep_checked(self, operation: Operation, variables: str, arguments: dict[str, Any]) -> None:
        if len(self.checked) >= KEPT_VARIABLES:
            self.checked.clear()
        self.checked[operation, variables] = arguments

    def _read(self, query: str, name: str | None) -> Operation:
        most = self._limits.max_tokens
        try:
            document = parse(
                query.removeprefix("\ufeff"), max_tokens=most, max_comments=most, allow_empty_selection_sets=False
            )
        except GraphQLError as error:
            if "contains more than" in error.message:
                message = f"A document has at most {most:,} tokens (limits.max_tokens). Pass long lists as variables."
                raise _refusal(message) from None
            if "nested too deeply" in error.message:
                raise RecursionError from None
            raise RequestError.invalid([error], self._schema) from None
        shape = _Shape(document, self._limits)
        if errors := validate(self._schema, document, max_errors=20):
            raise RequestError.invalid(errors, self._schema)
        definition = get_operation_ast(document, name)
        if definition is None:
            message = "No operation has this `operationName`." if name else "Name one operation in `operationName`."
            raise RequestError.of(Problem(ProblemCode.BAD_INPUT, message, "operationName"))
        own_name = definition.name.value if definition.name else None
        return Operation(document, definition.operation.value, own_name, tuple(shape.switches))


class _Shape:
    """Walks a document with its fragments written out, and stops as soon as it is past a limit."""

    def __init__(self, document: DocumentNode, limits: QueryLimits) -> None:
        self.switches: set[str] = set()
        self._limits = limits
        self._fragments = {
            each.name.value: each for each in document.definitions if isinstance(each, FragmentDefinitionNode)
        }
        self._spread: set[str] = set()
        self._selections = self._aliases = self._merges = 0
        self._places: Counter[tuple[object, ...]] = Counter()
        for at, each in enumerate(document.definitions):
            if isinstance(each, OperationDefinitionNode):
                self._walk(each.selection_set, (at,), ())
        # Validation works on fragments that nothing spreads, too.
        for at, each in enumerate(document.definitions):
            if isinstance(each, FragmentDefinitionNode) and not (
                each.name.value in self._spread and self._fragments[each.name.value] is each
            ):
                self._walk(each.selection_set, (at,), (each.name.value,))

    def _walk(self, selections: SelectionSetNode, place: tuple[object, ...], within: tuple[str, ...]) -> None:
        limits = self._limits
        for node in selections.selections:
            self._selections += 1
            if self._selections > limits.max_tokens:
                raise _refusal(
                    f"A query has at most {limits.max_tokens:,} fields, with fragments written out (limits.max_tokens)."
                )
            values = (argument.value for each in node.directives or () for argument in each.arguments or ())
            self.switches.update(value.name.value for value in values if isinstance(value, VariableNode))
            if isinstance(node, FieldNode):
                self._field(node, place, within)
            elif isinstance(node, InlineFragmentNode):
                self._meet((*place, "..."))
                self._walk(node.selection_set, place, within)
            elif isinstance(node, FragmentSpreadNode) and (name := node.name.value) in self._fragments:
                self._meet((*place, "..."))
                self._spread.add(name)
                if name not in within:
                    self._walk(self._fragments[name].selection_set, place, (*within, name))

    def _field(self, node: FieldNode, place: tuple[object, ...], within: tuple[str, ...]) -> None:
        limits = self._limits
        self._aliases += node.alias is not None
        if self._aliases > limits.max_aliases:
            raise _refusal(f"A query has at most {limits.max_aliases:,} aliases (limits.max_aliases).")
        if len(place) > limits.max_depth:
            raise _refusal(f"A query nests at most {limits.max_depth} deep (limits.max_depth).")
        place = (*place, (node.alias or node.name).value)
        self._meet(place)
        if node.selection_set:
            self._walk(node.selection_set, place, within)

    def _meet(self, place: tuple[object, ...]) -> None:
        self._merges += self._places[place]
        self._places[place] += 1
        if self._merges > MAX_MERGES:
            raise _refusal(f"A query repeats fields or fragments in at most {MAX_MERGES:,} pairs. Select each once.")
