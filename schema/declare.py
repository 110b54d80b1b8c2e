"""Ways to declare fields and enums over the cluster layer's own values, with no copying in between."""

from collections.abc import Callable, Mapping
from copy import copy
from enum import Enum
from typing import TYPE_CHECKING, Any, TypeVar

import strawberry
from strawberry.annotation import StrawberryAnnotation
from strawberry.types.field import StrawberryField

from adapters.cluster.fleet import NO_ENUM_VALUES

if TYPE_CHECKING:
    from schema.context import Context

Read = Callable[[Any, "Context"], object]
Resolver = TypeVar("Resolver")
_READ = "read"
_SERVED_AS = "served_as"
_SCALAR = str | None
READ_TOGETHER = "read_together"
"""The name of a type's optional static method. Given field names, it returns a function that reads them all at once."""


def plain(description: str, read: Read | None = None, *, name: str | None = None) -> Any:
    """A field that needs no I/O, and so can be planned: the source's attribute of that name, or `read`."""
    if read is None:
        return strawberry.field(description=description, name=name)

    def resolve(root: object, info: strawberry.Info):  # type: ignore[no-untyped-def]
        return read(root, info.context)

    return strawberry.field(resolve, description=description, name=name, metadata={_READ: read})


def resolved(description: str, *, returns: object = None, name: str | None = None) -> Callable[[Resolver], Resolver]:
    """A field with arguments or I/O. `returns` is its GraphQL type, where the resolver gives a model value."""
    decorator: Callable[[Resolver], Resolver] = strawberry.field(
        description=description, graphql_type=returns, name=name
    )
    return decorator


def streamed(description: str, *, returns: object) -> Callable[[Resolver], Resolver]:
    decorator: Callable[[Resolver], Resolver] = strawberry.subscription(description=description, graphql_type=returns)
    return decorator


def read_of(field: StrawberryField) -> Read | str | None:
    """A plain field's function or attribute name."""
    read: Read | None = field.metadata.get(_READ) if field.metadata else None
    return read or (field.python_name if field.is_basic_field else None)


def option(description: str, *, name: str | None = None, default: object = None) -> Any:
    """An input field that may be left out, which is the same as null."""
    return strawberry.field(description=description, default=default, name=name)


def unconverted(description: str, kind: Callable[[], Any], *, name: str | None = None) -> Any:
    """An `option` whose objects arrive as dicts, so that its reader can refuse a huge one before any is converted.

    It is declared as a scalar, which is passed on as it is. `as_served` gives it its real type.
    """
    metadata = {_SERVED_AS: kind}
    return strawberry.field(description=description, default=None, name=name, graphql_type=_SCALAR, metadata=metadata)


def site_option() -> Any:
    """Stands for the input field `custom`, which `schema.custom` replaces or leaves out."""
    return strawberry.field(graphql_type=_SCALAR, default=None)


def as_served(field: StrawberryField) -> StrawberryField:
    if not field.metadata or _SERVED_AS not in field.metadata:
        return field
    served = copy(field)
    # With a default, each object that arrives would hold this field too.
    served.default_value = strawberry.UNSET
    served.type_annotation = StrawberryAnnotation(field.metadata[_SERVED_AS]() | None)
    return served


def class_with(name: str, fields: Mapping[str, tuple[Any, Any]]) -> type:
    """A class with these fields, each given as its annotation and its declaration."""
    annotations = {key: annotation for key, (annotation, _) in fields.items()}
    return type(name, (), {"__annotations__": annotations, **{key: field for key, (_, field) in fields.items()}})


def enum_of_names(name: str, description: str, descriptions: Mapping[str, str]) -> Any:
    """An enum with a value for each field's name. One that GraphQL forbids there, such as `null`, gets a `_`."""
    members = {}
    for at, (field, text) in enumerate(descriptions.items()):
        spelling = field
        while spelling in NO_ENUM_VALUES or (spelling != field and spelling in descriptions):
            spelling += "_"
        members[f"field_{at}"] = strawberry.enum_value(field, name=spelling, description=text)
    return strawberry.enum(Enum(name, members), description=description)  # type: ignore[call-overload]


def about(description: str) -> Any:
    return strawberry.argument(description=description)


def publish(enum: type[Enum], name: str, description: str, /, **values: str) -> None:
    strawberry.enum(enum, name=name, description=description)
    for value in enum.__strawberry_definition__.values:  # type: ignore[attr-defined]
        value.description = values[value.name]
