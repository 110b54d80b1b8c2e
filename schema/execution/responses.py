"""Builds the whole response to a query, to a mutation, and to each event of a subscription."""

from collections.abc import Sequence
from typing import Any

import orjson
from msgspec import structs

from adapters.model.problem import Problem, ProblemError
from schema.budget import Budget
from schema.errors import Entry, error_entry, field_errors
from schema.execution.executor import FIELD_VALUES, Executor
from schema.execution.json_text import JOINED_BYTES, NULL, Pieces, RootSlot, Text, joined
from schema.execution.selections import Field, Selections
from schema.limits import QueryLimits

RESERVE_LIMITS = QueryLimits(max_values=4_000_000, max_reply_bytes=32 << 20)
"""A second budget, for the plain fields of mutations whose full answers exceeded the first."""

_SHORTENED = (
    "The mutation at `path` is answered, but its fields that take arguments or need another read are null. "
    "Later mutations were not carried out."
)
_UNANSWERED = (
    "The mutation at `path` may have taken effect, but its answer does not fit: ask `lookupJobs` or "
    "`submission` how it went. Later mutations were not carried out."
)
_NOT_RUN = "The mutation at `path`, and later ones, were not carried out."


def refused(problem: Problem) -> bytes:
    return orjson.dumps({"data": None, "errors": [error_entry(problem)]})


async def query_response(executor: Executor, fields: list[Field]) -> Text:
    context, root = executor.context, RootSlot()
    try:
        if len(fields) != 1 or not (field := fields[0]).has_object:
            await executor.run([executor.walk_object(root, fields, None)])
            return await _response(executor, root)
        # The fast path: most requests have one root field, and a single plan writes its whole value.
        value = await executor.root_value(field)
        if context.budget.refusal:
            return refused(context.budget.refusal)
        may_plan = value is not None and not isinstance(value, Exception) and not context.problems
        if may_plan and (text := executor.run_plan(field, field.bare_type, value)):
            context.budget.spend(FIELD_VALUES, len(field.prefix) + 2)
            return b'{"data":{%b%b}}' % (field.prefix, text)
        await executor.run([executor.walk_root_value(root, field, value, not may_plan)])
        return await _response(executor, root)
    except ProblemError as error:
        return refused(error.problem)


async def event_responses(executor: Executor, selections: Selections, events: Sequence[object]) -> list[Text]:
    """Renders the events together, so that they share commands and one budget. Raises ProblemError past the budget."""
    (field,) = selections.roots()
    plan, runner, opening = selections.plan(field, field.definition.type), executor.runner, b'{"data":{' + field.prefix
    results: list[Any] = []
    budget, is_all_planned = executor.context.budget, True
    while plan and len(results) < len(events):
        await executor.pace.wait()
        done, has_given_up = runner.run(plan, events, len(results))
        budget.foresee(0, len(done) * len(opening))
        try:
            # Formatting copies orjson's output, whose buffer of kilobytes is too much to keep per event and viewer.
            texts = [b"%b%b}}" % (opening, orjson.dumps(each)) for each in done]
        except orjson.JSONEncodeError:
            break
        budget.spend(0, sum(map(len, texts)))
        results += texts
        if has_given_up:
            results.append(RootSlot())
            is_all_planned = False
    if is_all_planned and len(results) == len(events):
        return results
    results += [RootSlot() for _ in events[len(results) :]]
    unplanned = [(root, event) for root, event in zip(results, events, strict=True) if isinstance(root, RootSlot)]
    await executor.run([executor.walk_root_value(root, field, event) for root, event in unplanned])
    return [await _response(executor, each) if isinstance(each, RootSlot) else each for each in results]


async def mutation_response(executor: Executor, fields: list[Field]) -> Text:
    """Runs the mutations in order. Past the budget, earlier answers stay, and the error says what was carried out."""
    context, whole = executor.context, RootSlot()
    members: list[Text] = []
    notice: list[Entry] = []
    for at, field in enumerate(fields):
        root, remark = await _mutate(executor, field)
        if remark and not notice and (problem := context.mutation_refusal):
            problem = structs.replace(problem, message=f"{problem.message} {remark}")
            notice = [{**error_entry(problem), "path": [field.key]}]
        if root is None:
            members += [each.prefix + NULL for each in fields[at:]]
            break
        whole.errors += root.errors
        if root.text == NULL:
            return await _response(executor, whole, notice)
        members.append(_without_braces(root.text))
    separated = [part for member in members for part in (b",", member)]
    whole.text = joined([b"{", *separated[1:], b"}"])
    return await _response(executor, whole, notice)


async def _mutate(executor: Executor, field: Field) -> tuple[RootSlot | None, str | None]:
    """Returns one mutation's answer if it has one, and what the client must be told if it exceeded the budget."""
    context = executor.context
    await executor.pace.wait()
    context.outcomes.clear()
    value = await executor.root_value(field)
    if context.budget.refusal:
        context.mutation_refusal = context.mutation_refusal or context.budget.refusal
        return None, _NOT_RUN
    remark = None
    while True:
        try:
            await executor.run([executor.walk_root_value(root := RootSlot(), field, value)])
        except ProblemError as error:
            if executor.is_plain_only:
                return None, _UNANSWERED
            context.mutation_refusal, context.budget = error.problem, Budget(RESERVE_LIMITS)
            executor.is_plain_only, remark = True, _SHORTENED
        else:
            return root, remark


def _without_braces(text: Text) -> Text:
    """Removes an object's outer braces. In Pieces, each brace is a piece of its own."""
    return text[1:-1] if isinstance(text, bytes) else Pieces(text[1:-1])


async def _response(executor: Executor, root: RootSlot, notice: Sequence[Entry] = ()) -> Text:
    context, data = executor.context, root.text
    if isinstance(data, bytes) and not (root.errors or context.problems or notice):
        return b'{"data":%b}' % data
    parts, root.text = [b'{"data":', data], NULL
    reported = [{**error_entry(problem), "path": path} for problem, path in context.problems]
    errors = [orjson.dumps(entry) for entry in notice]
    for entry in (*field_errors(root.errors, context.request_id), *reported):
        await executor.pace.wait()
        text = orjson.dumps(entry)
        try:
            context.budget.spend(0, len(text) + 1)
        except ProblemError as error:
            if not executor.is_mutation:
                raise
            errors += [] if notice else [orjson.dumps(error_entry(error.problem))]
            break
        errors.append(text)
    if errors:
        parts += [b',"errors":[', *[part for each in errors for part in (b",", each)][1:], b"]"]
    whole = joined([*parts, b"}"])
    del data, parts, errors
    return whole if isinstance(whole, bytes) else await _coalesced(executor, whole)


async def _coalesced(executor: Executor, pieces: Pieces) -> Pieces:
    """Joins small pieces, each of which would be a write of its own. The old ones are freed as it goes."""
    coalesced, run, size = Pieces(), [], 0
    pieces.reverse()
    while pieces:
        run.append(pieces.pop())
        size += len(run[-1])
        if size >= JOINED_BYTES or not pieces:
            coalesced.append(b"".join(run))
            run, size = [], 0
            await executor.pace.wait()
    return coalesced
