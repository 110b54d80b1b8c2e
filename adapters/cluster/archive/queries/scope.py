"""The visibility rule in SQL: which rows a question may read, and each field as its viewer sees it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from operator import attrgetter

from adapters.cluster.archive.columns import Derived, FieldSql, Kind, sql_of
from adapters.cluster.archive.deriving import Needs
from adapters.cluster.archive.engine import Dialect, SqlType
from adapters.cluster.archive.queries.parameters import Parameters, all_of, any_of
from adapters.cluster.jobs.visibility import Visibility
from adapters.cluster.lists.cursors import Window
from adapters.cluster.lists.custom_fields import CustomField
from adapters.cluster.lists.fields import UNIFORM, Field, Shown
from adapters.model.job import Job

LEAVES = f"kind <= {Kind.RANGE}"
"""Jobs, tasks and ranges: the rows of an EXPANDED list, and of all totals."""
COLLAPSED = f"kind <> {Kind.TASK} AND kind <> {Kind.RANGE}"
"""Jobs and parents. DuckDB takes twice as long over an IN."""


@dataclass(frozen=True, slots=True)
class View:
    """How one viewer reads one cluster."""

    reader: str
    visibility: Visibility


@dataclass(frozen=True, slots=True)
class Subject:
    """The jobs that a question is about, before its filter."""

    views: Mapping[str, View]
    """By cluster."""
    window: Window | None = None
    array: Job | None = None
    """Only the rows of this parent's array."""
    mine: bool = False
    numbers: Collection[int] | None = None


class SqlScope:
    """Writes the SQL of one question, and notes which derived columns that uses."""

    def __init__(self, dialect: Dialect, subject: Subject, custom_fields: Mapping[str, CustomField]) -> None:
        self.parameters = Parameters(dialect)
        self.subject = subject
        self._custom_fields = custom_fields
        self._derived: dict[Derived, None] = {}
        self._sees_whole = self._rows_seen_whole()
        self.rows = self.rows_within(subject.window)
        """The condition that every statement must have."""

    def _is_limited_to_own(self, visibility: Visibility) -> bool:
        return self.subject.mine or visibility.sees_only_own

    def _is_own(self, visibility: Visibility) -> str:
        return "FALSE" if visibility.user is None else self.parameters.compare("owner", "=", visibility.user)

    def _is_seen(self, visibility: Visibility, bounds: str) -> str:
        """`bounds` narrows the search for parents with hidden tasks to the rows that the question is about."""
        if self._is_limited_to_own(visibility):
            return self._is_own(visibility)
        if visibility.sees_others or visibility.is_admin:
            return "TRUE"
        charged = self.parameters.among("account", SqlType.TEXT, visibility.accounts)
        array = "cluster, reader, number, identity"
        parents = f"SELECT row_id, {array} FROM jobs WHERE {all_of(f'kind = {Kind.PARENT}', charged, bounds)}"
        is_moved = f"kind IN ({Kind.TASK}, {Kind.RANGE}) AND account IS NOT NULL AND NOT ({charged})"
        moved = f"SELECT {array} FROM jobs WHERE {is_moved}"
        with_hidden_tasks = f"SELECT row_id FROM ({parents}) AS parents JOIN ({moved}) AS moved USING ({array})"
        return any_of(self._is_own(visibility), all_of(charged, f"row_id NOT IN ({with_hidden_tasks})"))

    def rows_within(self, window: Window | None) -> str:
        """As `rows`, for another window than the subject's."""
        compare, subject = self.parameters.compare, self.subject
        bounds = [compare("ended_at", ">=", window[0]), compare("ended_at", "<=", window[1])] if window else []
        if subject.numbers is not None:
            bounds.append(self.parameters.among("number", SqlType.INTEGER, subject.numbers))
        if subject.array:
            bounds.append(compare("number", "=", int(subject.array.number)))
        alike: dict[tuple[str, Visibility], list[str]] = {}
        for cluster, view in subject.views.items():
            alike.setdefault((view.reader, view.visibility), []).append(cluster)
        choices = (
            all_of(
                self.parameters.among("cluster", SqlType.TEXT, clusters),
                compare("reader", "=", reader),
                self._is_seen(visibility, all_of(*bounds)),
            )
            for (reader, visibility), clusters in alike.items()
        )
        conditions = [any_of(*choices), *bounds]
        if array := subject.array:
            is_it = all_of(f"kind = {Kind.PARENT}", compare("coalesce(submitted_at, 0)", "=", array.submitted_at or 0))
            conditions.append(f"identity IN (SELECT identity FROM jobs WHERE {all_of(*conditions, is_it)})")
        return all_of(*conditions)

    def _rows_seen_whole(self) -> str:
        """Of the visible rows, those that `Visibility.redact` leaves as they are."""
        views = self.subject.views
        tests = {
            seen: "TRUE" if seen.is_admin or self._is_limited_to_own(seen) else self._is_own(seen)
            for seen in dict.fromkeys(view.visibility for view in views.values())
        }
        if len(set(tests.values())) == 1:
            return next(iter(tests.values()))
        compare = self.parameters.compare
        return any_of(*(all_of(compare("cluster", "=", name), tests[view.visibility]) for name, view in views.items()))

    def value(self, field: Field) -> str:
        return self._as_seen(field, attrgetter("sql"))

    def partly_hidden_column(self, field: Field) -> str | None:
        """For a uniform field that is hidden in some rows: the column that its `value` equals wherever it has one."""
        if field.name not in UNIFORM or field.shown is Shown.ALWAYS or self._sees_whole == "TRUE":
            return None
        return sql_of(field, self._custom_fields).sql

    def is_undecided(self, field: Field) -> str:
        """Whether the site's pattern took too long on the text that the viewer sees."""
        return self._as_seen(field, lambda found: any_of(*(column.undecided for column in found.derived)))

    def _as_seen(self, field: Field, write: Callable[[FieldSql], str]) -> str:
        def side(*, as_public: bool) -> str:
            found = sql_of(field, self._custom_fields, as_public=as_public)
            self._derived |= dict.fromkeys(found.derived)
            return write(found)

        if field.shown is Shown.ALWAYS or self._sees_whole == "TRUE":
            return side(as_public=False)
        if self._sees_whole == "FALSE":
            return side(as_public=True)
        return f"(CASE WHEN {self._sees_whole} THEN {side(as_public=False)} ELSE {side(as_public=True)} END)"

    def needs(self) -> Needs:
        """The derived columns of all the SQL that has been written so far."""
        rows = self.parameters.statement(self.rows)
        return Needs(list(self._derived), rows.sql, rows.parameters)
