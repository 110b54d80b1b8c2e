"""Plans a selection once, as one Python expression of plain reads, and leaves all else to the stock executor.

A plan either gives exactly the stock result or raises. If it raises, the stock executor does that value over, and so
makes every error and awaits every resolver. It tries plans again further down: one odd job slows only itself.
"""

from collections.abc import Callable
from inspect import iscoroutine
from types import SimpleNamespace
from typing import Any, NoReturn

from graphql import (
    Executor,
    FieldNode,
    GraphQLEnumType,
    GraphQLField,
    GraphQLID,
    GraphQLList,
    GraphQLNonNull,
    GraphQLObjectType,
    GraphQLOutputType,
    GraphQLResolveInfo,
    GraphQLScalarType,
    GraphQLString,
    GraphQLUnionType,
    get_argument_values,
    get_named_type,
    is_composite_type,
)
from graphql.execution.collect_fields import FieldDetailsList
from graphql.pyutils import Path

from schema.context import Context
from schema.declare import READ_TOGETHER, read_of
from schema.execution import slices
from schema.execution.documents import Operation
from schema.execution.resolvers import class_of, declaration_of
from schema.scalars import LARGEST_BIG_INT

Plan = Callable[[Any, Context, "PlannedExecutor"], Any]

KEPT_PLANS = 500
_GIVE_UP = "give_up()"
_WHOLE_NUMBERS = {"Int": 2**31, "BigInt": LARGEST_BIG_INT}


def _give_up() -> NoReturn:
    raise LookupError


class PlannedExecutor(Executor[Any]):
    def __init__(self, *args: Any, prepared: Operation, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._plans = prepared.plans
        self._switches = tuple([self.variable_values.coerced.get(name) for name in prepared.switches])
        self._arguments: dict[tuple[int, int], dict[str, Any]] = {}

    def plan(self, kind: GraphQLOutputType, fields: FieldDetailsList) -> Plan | None:
        key = (kind, self._switches, *[id(field.node) for field in fields])
        if key not in self._plans:
            if len(self._plans) >= KEPT_PLANS:
                self._plans.clear()
            self._plans[key] = _Planner(self).plan(kind, fields) if is_composite_type(get_named_type(kind)) else None
        plan: Plan | None = self._plans[key]
        return plan

    def complete_value(
        self,
        return_type: GraphQLOutputType,
        field_details_list: FieldDetailsList,
        info: "GraphQLResolveInfo[Any]",
        path: Path,
        result: Any,
        position_context: Any,
    ) -> Any:
        if isinstance(return_type, GraphQLList) and isinstance(result, list) and len(result) > slices.SLICE_ITEMS:
            return slices.in_slices(self, return_type, field_details_list, info, path, result, position_context)
        # The stock executor unwraps a non-null type and comes straight back here.
        if not isinstance(return_type, GraphQLNonNull) and (plan := self.plan(return_type, field_details_list)):
            rows = self.context_value.rows
            try:
                return plan(result, self.context_value, self)
            except Exception:
                self.context_value.rows = rows
        return super().complete_value(return_type, field_details_list, info, path, result, position_context)

    def call(self, field: GraphQLField, node: FieldNode, source: object, context: Context) -> object:
        """A resolver's value, if it has one at once and needs nothing of its `info` but the context."""
        key = id(field), id(node)
        if key not in self._arguments:
            self._arguments[key] = get_argument_values(field, node, self.variable_values)
        assert field.resolve is not None
        value = field.resolve(source, SimpleNamespace(context=context), **self._arguments[key])
        if iscoroutine(value):
            value.close()
            _give_up()
        return value


class _Planner:
    """Writes the expression. Nothing from the query goes into its text: even response keys are looked up by name."""

    def __init__(self, executor: PlannedExecutor) -> None:
        self._executor = executor
        self._names: dict[str, Any] = {"give_up": _give_up}

    def plan(self, kind: GraphQLOutputType, fields: FieldDetailsList) -> Plan | None:
        try:
            if self._is_hopeless(kind, fields):
                return None
            return self._function(self._value(kind, fields, "source"))
        except Exception:
            # Such as a null for @skip's argument, which the stock executor reports where it meets it.
            return None

    def _is_hopeless(self, kind: GraphQLOutputType, fields: FieldDetailsList) -> bool:
        named = get_named_type(kind)
        return isinstance(named, GraphQLObjectType) and self._object(named, fields) == _GIVE_UP

    def _name(self, value: object) -> str:
        name = f"_{len(self._names)}"
        self._names[name] = value
        return name

    def _function(self, expression: str) -> Plan:
        function: Plan = eval(f"lambda source, context, executor: {expression}", self._names)
        return function

    def _value(self, kind: GraphQLOutputType, fields: FieldDetailsList, value: str) -> str:
        if isinstance(kind, GraphQLNonNull):
            return f"({_GIVE_UP} if (v := {value}) is None else {self._present(kind.of_type, fields)})"
        return f"(None if (v := {value}) is None else {self._present(kind, fields)})"

    def _present(self, kind: Any, fields: FieldDetailsList) -> str:
        """The expression for `v`, which is not None."""
        if isinstance(kind, GraphQLList):
            items = f"[{self._value(kind.of_type, fields, 'item')} for item in source]"
            if is_composite_type(get_named_type(kind)):
                items = f"{_GIVE_UP} if len(source) > {slices.SLICE_ITEMS} else {items}"
            return f"{self._name(self._function(items))}(v, context, executor)"
        if isinstance(kind, GraphQLEnumType):
            return "v._name_"
        if isinstance(kind, GraphQLScalarType):
            coerced = f"{self._name(kind.coerce_output_value)}(v)"
            if kind in (GraphQLString, GraphQLID):
                return f"(v if type(v) is str else {coerced})"
            if bound := _WHOLE_NUMBERS.get(kind.name):
                return f"(v if type(v) is int and {-bound} < v < {bound} else {coerced})"
            return coerced
        if isinstance(kind, GraphQLObjectType):
            return self._object(kind, fields)
        members = kind.types if isinstance(kind, GraphQLUnionType) else self._executor.schema.get_possible_types(kind)
        choices = (f"{self._present(each, fields)} if {self._name(each.is_type_of)}(v, None) else " for each in members)
        return f"({''.join(choices)}{_GIVE_UP})"

    def _object(self, kind: GraphQLObjectType, fields: FieldDetailsList) -> str:
        selected = self._executor.collect_subfields(kind, fields).grouped_field_set
        nodes = {key: details[0].node for key, details in selected.items()}
        source = f"source{self._name(kind)}"
        reads = {key: self._read(kind, node, source) for key, node in nodes.items()}
        if None in reads.values():
            return _GIVE_UP
        value = "v"
        if together := getattr(class_of(kind), READ_TOGETHER, None):
            names = {key: node.name.value for key, node in nodes.items() if node.name.value in kind.fields}
            reads |= {key: f"{source}[{at}]" for at, key in enumerate(names)}
            value = f"{self._name(together(names.values()))}(v)"
        entries = []
        for key, details in selected.items():
            definition = self._executor.schema.get_field(kind, nodes[key].name.value)
            assert definition is not None
            entries.append(f"{self._name(key)}: {self._value(definition.type, details, str(reads[key]))}")
        return f"(({source} := {value}) is not None and {{{', '.join(entries)}}})"

    def _read(self, kind: GraphQLObjectType, node: FieldNode, source: str) -> str | None:
        name = node.name.value
        if name == "__typename":
            return self._name(kind.name)
        declared = declaration_of(kind, name)
        if declared is None or declared.is_async:
            return None
        read = read_of(declared)
        if read is None:
            return f"executor.call({self._name(kind.fields[name])}, {self._name(node)}, {source}, context)"
        return f"{source}.{read}" if isinstance(read, str) else f"{self._name(read)}({source}, context)"
