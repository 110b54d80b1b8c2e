"""Passes values to SQL. No text that a client or a job gave is ever written into a statement."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from adapters.cluster.archive.engine import Dialect, SqlType
from adapters.model.text import NOT_TEXT

SHORT_LIST = 8
"""A list up to this long is written out, which lets an engine skip blocks of rows by their bounds."""

_PLACE = re.compile(r"\$([0-9]+)")
_TYPES = {str: SqlType.TEXT, bool: SqlType.BOOLEAN, int: SqlType.INTEGER, float: SqlType.FLOAT}


@dataclass(frozen=True, slots=True)
class Statement:
    sql: str
    parameters: Sequence[object]


def is_storable(value: object) -> bool:
    """False for text with a NUL or a lone surrogate. No column holds either, and an engine would refuse them."""
    return not (isinstance(value, str) and NOT_TEXT.search(value))


def all_of(*conditions: str) -> str:
    needed = [each for each in conditions if each != "TRUE"]
    return f"({' AND '.join(needed)})" if needed else "TRUE"


def any_of(*conditions: str) -> str:
    possible = [each for each in conditions if each != "FALSE"]
    return f"({' OR '.join(possible)})" if possible else "FALSE"


def complement(condition: str) -> str:
    """SQL's own NOT would also leave out the rows for which the condition is null."""
    return f"NOT coalesce({condition}, FALSE)"


class Parameters:
    """The values of one question. Each method returns SQL that refers to them, for any of its statements."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self._values: list[object] = []

    def statement(self, sql: str) -> Statement:
        """Takes the values that this SQL uses, and numbers them anew, since the engines allow no unused one."""
        places: dict[int, int] = {}
        numbered = _PLACE.sub(lambda found: f"${places.setdefault(int(found[1]), len(places) + 1)}", sql)
        return Statement(numbered, [self._values[at] for at in places])

    def _place(self, value: object) -> str:
        self._values.append(value)
        return f"${len(self._values) - 1}"

    def value(self, value: str | float) -> str:
        return f"CAST({self._place(value)} AS {_TYPES[type(value)].value})"

    def array(self, type: SqlType, values: Collection[Any]) -> str:
        if self.dialect == "duckdb":
            # DuckDB takes far longer over a Python list.
            text = self._place(msgspec.json.encode(list(values)).decode())
            return f"""from_json_strict({text}, '["{type.value}"]')"""
        typed = [float(each) for each in values] if type is SqlType.FLOAT else list(values)
        return f"CAST({self._place(typed)} AS {type.value}[])"

    def table(self, columns: Mapping[str, tuple[SqlType, Collection[Any]]]) -> str:
        """A subquery with these columns, which are all of one length."""
        return f"(SELECT {', '.join(f'unnest({self.array(*each)}) AS {name}' for name, each in columns.items())})"

    def compare(self, expression: str, operator: str, value: str | float) -> str:
        """`operator` is one of =, <, <=, > and >=."""
        if isinstance(value, str) and (found := NOT_TEXT.search(value)):
            if operator == "=":
                return "FALSE"
            # The least storable text that sorts after it divides the rows in the same way.
            value = value[: found.start()] + ("\x01" if found[0] == "\0" else "\ue000")
            operator = "<" if "<" in operator else ">="
        return f"{expression} {operator} {self.value(value)}"

    def among(self, expression: str, type: SqlType, values: Collection[Any]) -> str:
        # Sorted, so that one question is one statement, whoever asks it.
        known = sorted(filter(is_storable, values))
        if len(known) <= SHORT_LIST:
            return f"{expression} IN ({', '.join(map(self.value, known))})" if known else "FALSE"
        return f"{expression} = ANY({self.array(type, known)})"
