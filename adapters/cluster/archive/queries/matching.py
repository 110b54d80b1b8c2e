"""The rows that match a question, as the FROM and WHERE of its statements."""

from collections.abc import Iterable

from adapters.cluster.archive.engine import SqlType
from adapters.cluster.archive.queries.conditions import matching
from adapters.cluster.archive.queries.parameters import all_of, any_of, complement
from adapters.cluster.archive.queries.ranges import Narrowed
from adapters.cluster.archive.queries.scope import LEAVES, SqlScope
from adapters.cluster.lists.fields import Field
from adapters.cluster.lists.filters import Filter


class Matching:
    def __init__(self, scope: SqlScope, wanted: Filter, kinds: str, narrowed: Narrowed) -> None:
        self.scope = scope
        self.narrowed = narrowed
        self.has_ranges = kinds == LEAVES
        self.source = "jobs"
        self.size = "size"
        """How many matching jobs a row stands for."""
        is_match = matching(scope, wanted)
        if narrowed:
            sizes = [len(indices) for indices in narrowed.values()]
            cut = scope.parameters.table({"cut_id": (SqlType.INTEGER, narrowed), "cut_size": (SqlType.INTEGER, sizes)})
            self.source, self.size = f"jobs LEFT JOIN {cut} AS cut ON cut_id = row_id", "coalesce(cut_size, size)"
            is_match = any_of("cut_size > 0", all_of("cut_size IS NULL", is_match))
        self.where = all_of(scope.rows, kinds, is_match)
        self.left_undecided = None
        """For a filter that runs a site's pattern: the rows that are left out, though they might match."""
        if wanted.has_pattern:
            may_match = matching(scope, wanted, keeps_doubts=True)
            self.left_undecided = all_of(scope.rows, kinds, may_match, complement(is_match))

    def undecided_in(self, fields: Iterable[Field]) -> str | None:
        """The matching rows in which one of these is null only because the site's pattern took too long."""
        doubts = [self.scope.is_undecided(field) for field in fields if field.has_pattern]
        return all_of(self.where, any_of(*doubts)) if doubts else None
