"""The tables of the settings file and their keys, as the models declare them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

ANY_NAME = "NAME"


@dataclass(frozen=True)
class Section:
    path: tuple[str, ...]
    """ANY_NAME stands for a name of the user's choosing."""
    keys: dict[str, FieldInfo]
    description: str = ""
    repeats: bool = False

    @property
    def heading(self) -> str:
        dotted = ".".join(self.path)
        return f"[[{dotted}]]" if self.repeats else f"[{dotted}]"

    def is_at(self, path: tuple[str, ...]) -> bool:
        return len(path) == len(self.path) and all(
            ours in (theirs, ANY_NAME) for ours, theirs in zip(self.path, path, strict=True)
        )


def table_in(annotation: Any) -> type[BaseModel] | None:
    if get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(table_in, get_args(annotation))), None)


def sections(
    model: type[BaseModel], path: tuple[str, ...] = (), description: str = "", *, repeats: bool = False
) -> Iterator[Section]:
    keys = {field.alias or name: field for name, field in model.model_fields.items()}
    yield Section(path, keys, description, repeats)
    for key, field in keys.items():
        if table := table_in(field.annotation):
            container = get_origin(field.annotation)
            inner = (*path, key, ANY_NAME) if container is dict else (*path, key)
            yield from sections(table, inner, field.description or "", repeats=container is list)
