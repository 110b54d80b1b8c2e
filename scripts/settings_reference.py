"""Rewrites the reference in docs/settings.md from the settings' models. With --check, only fails if it is stale."""

import json
import re
import sys
from enum import Enum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from adapters.model.viewer import Scope
from gateway.settings import Settings
from gateway.settings.outline import Section, sections, table_in
from gateway.settings.reloading import on_reload

PAGE = Path(__file__).parent.parent / "docs" / "settings.md"
MARK = "<!-- The rest is made from the models by scripts/settings_reference.py. -->\n"

COLUMNS = ("Key", "Value", "Default", "Reloads", "Meaning")
NAMES = {str: "text", int: "whole number", float: "number", bool: "true or false", Path: "path", re.Pattern: "pattern"}


def kind(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return kind(arguments[0])
    if origin in (Union, UnionType):
        return " or ".join(kind(each) for each in arguments if each is not NoneType)
    if origin is Literal:
        return ", ".join(f"`{each}`" for each in arguments)
    if origin in (list, tuple, frozenset):
        return f"list of {kind(arguments[0])}"
    if origin is dict:
        return f"table of {kind(arguments[1])}"
    if annotation is Scope:
        return "[scopes](security.md#scopes)"
    if origin is None and issubclass(annotation, Enum):
        return ", ".join(f"`{each.value}`" for each in annotation)
    return NAMES[origin or annotation]


def default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = to_jsonable_python(field.get_default(call_default_factory=True))
    return "" if value in (None, {}, []) else f"`{json.dumps(value, separators=(', ', ' = '))}`"


def reloads(section: Section, key: str) -> str:
    return on_reload((*section.path, key)).value


def row(*cells: str) -> str:
    return f"| {' | '.join(' '.join(cell.split()) for cell in (each.replace('|', '&#124;') for each in cells))} |\n"


def describe(section: Section, everything: list[Section]) -> str:
    opening = f"\n### `{section.heading}`\n\n{' '.join(section.description.split())}"
    if (first := next(each for each in everything if each.keys == section.keys)) is not section:
        return f"{opening} The keys are those of `{first.heading}`.\n"
    rows = [
        row(f"`{key}`", kind(field.annotation), default(field), reloads(section, key), field.description or "")
        for key, field in section.keys.items()
        if not table_in(field.annotation)
    ]
    table = "".join(["\n", row(*COLUMNS), row(*["---"] * len(COLUMNS)), *rows]) if rows else ""
    return f"{opening}\n{table}"


def main() -> None:
    present = PAGE.read_text()
    tables = [section for section in sections(Settings) if section.path and section.keys]
    reference = "".join(describe(section, tables) for section in tables)
    fresh = present.partition(MARK)[0] + MARK + reference
    if "--check" not in sys.argv:
        PAGE.write_text(fresh)
    elif fresh != present:
        sys.exit("docs/settings.md is stale. Run .venv/bin/python scripts/settings_reference.py")


if __name__ == "__main__":
    main()
