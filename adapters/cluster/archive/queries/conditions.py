"""`JobFilter` as SQL. `Filter.keep` is the same in memory, and a property test holds the two together."""

from functools import cache

from adapters.cluster.archive.columns import SQL_TYPES, Kind
from adapters.cluster.archive.engine import SqlType
from adapters.cluster.archive.queries.parameters import SHORT_LIST, Parameters, all_of, any_of, complement, is_storable
from adapters.cluster.archive.queries.scope import SqlScope
from adapters.cluster.lists.conditions import END_OF_CASED_LETTERS, Condition, fold, folds_to
from adapters.cluster.lists.fields import UNIFORM
from adapters.cluster.lists.filters import Filter
from adapters.model.job import INDEX_SLOT

NEEDLE_LENGTH = 1500
"""About how many letters have a case. Each is looked at for each text that is sought."""


def length_of(wanted: Filter) -> int:
    """About how much work it is to write the filter's SQL, where an entry of a list is 1."""
    length = 0
    for each in wanted.walk():
        needles = [each.search, *(condition.contains for condition in each.conditions)]
        length += sum(map(len, filter(None, [*each.text_sets, *(condition.among for condition in each.conditions)])))
        length += NEEDLE_LENGTH * sum(map(bool, needles))
    return length


def matching(scope: SqlScope, wanted: Filter, *, keeps_doubts: bool = False) -> str:
    """The outermost `clusters` and `mine` are the scope's. A doubt is a row that the site's pattern could not judge."""
    clusters_of: dict[str | None, list[str]] = {}
    for cluster, view in scope.subject.views.items():
        clusters_of.setdefault(view.visibility.user, []).append(cluster)
    if len(clusters_of) == 1:
        return _filter(scope, wanted.for_user(next(iter(clusters_of))), keeps_doubts)
    # The start-up token stands for another user on each cluster.
    choices = (
        all_of(scope.parameters.among("cluster", SqlType.TEXT, clusters), _filter(scope, own, keeps_doubts))
        for user, clusters in clusters_of.items()
        for own in [wanted.for_user(user)]
    )
    return any_of(*choices)


def _filter(scope: SqlScope, wanted: Filter, keeps_doubts: bool) -> str:
    parameters = scope.parameters
    texts = {"owner": wanted.owners, "account": wanted.accounts, "name": wanted.names}
    for name, members in (("state", wanted.states), ("outcome", wanted.outcomes), ("reason", wanted.reasons)):
        texts[name] = None if members is None else frozenset(each.name for each in members)
    conditions = [Condition(UNIFORM[name], among) for name, among in texts.items() if among is not None]
    parts = [_condition(scope, each, keeps_doubts) for each in (*conditions, *wanted.conditions)]
    if (queues := wanted.queues) is not None:
        is_its_queue = parameters.among("queue", SqlType.TEXT, queues)
        parts.append(any_of(is_its_queue, _overlaps(scope, "queue_choices", queues)))
    for column, values in (("tags", wanted.tags), ("node_names", wanted.node_names)):
        if values is not None:
            parts.append(_overlaps(scope, column, values))
    for operator, moment in ((">=", wanted.submitted_after), ("<", wanted.submitted_before)):
        if moment is not None:
            parts.append(parameters.compare("submitted_at", operator, moment))
    if wanted.search:
        parts.append(_search(scope, wanted.search.casefold()))
    parts += [_nested(scope, child, keeps_doubts) for child in wanted.all_of]
    if wanted.any_of is not None:
        parts.append(any_of(*(_nested(scope, child, keeps_doubts) for child in wanted.any_of)))
    if wanted.negated:
        parts.append(complement(_nested(scope, wanted.negated, not keeps_doubts)))
    return all_of(*parts)


def _nested(scope: SqlScope, wanted: Filter, keeps_doubts: bool) -> str:
    chosen = "TRUE" if wanted.clusters is None else scope.parameters.among("cluster", SqlType.TEXT, wanted.clusters)
    return all_of(chosen, _filter(scope, wanted, keeps_doubts))


def _overlaps(scope: SqlScope, column: str, values: frozenset[str]) -> str:
    """Whether a column that is a list of texts holds any of these."""
    parameters, known = scope.parameters, sorted(filter(is_storable, values))
    if len(known) <= SHORT_LIST:
        return f"{column} && {parameters.array(SqlType.TEXT, known)}" if known else "FALSE"
    # `&&` would go through the whole of a long list for each row.
    is_wanted = parameters.among("entry", SqlType.TEXT, known)
    if parameters.dialect == "postgresql":
        return f"EXISTS (SELECT 1 FROM unnest({column}) AS entries(entry) WHERE {is_wanted})"
    entries = f"SELECT row_id, unnest({column}) AS entry FROM jobs WHERE {scope.rows}"
    return f"row_id IN (SELECT row_id FROM ({entries}) WHERE {is_wanted})"


def _condition(scope: SqlScope, condition: Condition, keeps_doubts: bool) -> str:
    is_met = _is_met(scope.parameters, scope.value(condition.field), condition)
    if not condition.field.has_pattern:
        return is_met
    is_in_doubt = scope.is_undecided(condition.field)
    return any_of(is_met, is_in_doubt) if keeps_doubts else all_of(is_met, complement(is_in_doubt))


def _is_met(parameters: Parameters, value: str, condition: Condition) -> str:
    if condition.is_null:
        return f"{value} IS NULL" if condition.is_met_by_null else "FALSE"
    parts = []
    if condition.among is not None:
        parts.append(parameters.among(value, SQL_TYPES[condition.field.type], condition.among))
    for operator, bound in ((">=", condition.at_least), ("<=", condition.at_most)):
        if bound is not None:
            parts.append(parameters.compare(value, operator, bound))
    if (needle := condition.contains) is not None:
        folded = _translated(parameters, value, *folds_to(needle))
        parts.append(f"strpos({folded}, {parameters.value(fold(needle))}) > 0" if is_storable(needle) else "FALSE")
    return all_of(*parts) if parts else f"{value} IS NOT NULL"


def _translated(parameters: Parameters, text: str, letters: str, replacements: str) -> str:
    """Folds the letter case of a text. Each engine's `lower` is quick, and agrees with Python's only on ASCII."""
    byte_count = "strlen" if parameters.dialect == "duckdb" else "octet_length"
    translated = f"translate({text}, {parameters.value(letters)}, {parameters.value(replacements)})"
    return f"CASE WHEN {byte_count}({text}) = length({text}) THEN lower({text}) ELSE {translated} END"


def _search(scope: SqlScope, needle: str) -> str:
    """A range matches here only if all its tasks do. `ranges.narrowed` finds those of which some do."""
    if not is_storable(needle):
        return "FALSE"
    parameters = scope.parameters
    sought = parameters.value(needle)
    texts = [scope.value(UNIFORM[name]) for name in ("foldedName", "foldedOwner", "foldedAccount")]
    choices = _casefolded(parameters, "array_to_string(queue_choices, ',')", needle)
    texts.append(f"CASE WHEN queue_choices IS NULL THEN {scope.value(UNIFORM['foldedQueue'])} ELSE {choices} END")
    # Ids are ASCII. Joining their two parts is slow, and only a needle with the colon can span both.
    job_id = "cluster || ':' || native_id" if ":" in needle else "native_id"
    is_in_id = f"strpos(lower({job_id}), {sought}) > 0"
    if set(INDEX_SLOT) & set(needle):
        is_in_id = all_of(is_in_id, f"kind <> {Kind.RANGE}")
    clusters = [cluster for cluster in scope.subject.views if needle in cluster.casefold()]
    is_in_cluster = parameters.among("cluster", SqlType.TEXT, clusters)
    return any_of(is_in_cluster, is_in_id, *(f"strpos({text}, {sought}) > 0" for text in texts))


def _casefolded(parameters: Parameters, text: str, needle: str) -> str:
    """As `str.casefold`, for the letters that could make up the needle."""
    letters = set(needle)
    folds = {letter: folded for letter, folded in _casefolds().items() if not letters.isdisjoint(folded)}
    for letter in [letter for letter, folded in folds.items() if len(folded) > 1]:
        text = f"replace({text}, {parameters.value(letter)}, {parameters.value(folds.pop(letter))})"
    return f"translate({text}, {parameters.value(''.join(folds))}, {parameters.value(''.join(folds.values()))})"


@cache
def _casefolds() -> dict[str, str]:
    letters = map(chr, range(END_OF_CASED_LETTERS))
    return {letter: folded for letter in letters if (folded := letter.casefold()) != letter}
