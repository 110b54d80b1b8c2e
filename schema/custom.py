"""The types that a site's `[custom_fields]` add to the schema."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import strawberry
from strawberry.types import get_object_definition
from strawberry.types.field import StrawberryField

from adapters.cluster.fleet import CustomFieldSettings, value_type_of
from adapters.model.job import Job
from adapters.model.problem import Problem, ProblemError
from schema.context import Context, Info
from schema.declare import class_with, enum_of_names, option, plain
from schema.lists.conditions import filter_type
from schema.native import TYPES

COPY_VALUES = 10
"""What the budget counts for the copy of a job that a site's function gets."""
_UNLISTED = "It comes from the site's own code, so it cannot be filtered, sorted or grouped by."


class _Batches:
    """Gathers the jobs that one request asks a site's function about. Asking about one asks about its whole page."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._open: list[Job] = []
        self._places: dict[int, tuple[list[Job], int]] = {}
        """By each job's `id`: its batch, and its place there."""
        self._page_of: dict[int, Sequence[Job]] = {}
        self._known_pages = 0

    def value(self, job: Job, context: Context) -> Any:
        if id(job) not in self._places:
            for page in islice(reversed(context.pages.values()), len(context.pages) - self._known_pages):
                self._page_of.update(dict.fromkeys(map(id, page), page))
            self._known_pages = len(context.pages)
            for each in self._page_of.get(id(job), (job,)):
                if id(each) not in self._places:
                    self._places[id(each)] = self._open, len(self._open)
                    self._open.append(each)
        batch, at = self._places[id(job)]
        key, call = ("site function", id(batch)), partial(self._call, batch, context)
        if key in context.outcomes:
            return _value_at(context.once(key, call), at)

        async def later() -> object:
            return _value_at(await context.shared(key, call), at)

        return later()

    async def _call(self, batch: list[Job], context: Context) -> list[object]:
        if batch is self._open:
            self._open = []
        context.budget.spend(COPY_VALUES * len(batch))
        return await context.fleet.site_values(context.viewer, self._name, batch)


def _value_at(values: list[object], at: int) -> object:
    if isinstance(value := values[at], Problem):
        raise ProblemError(value)
    return value


def _field(name: str, settings: CustomFieldSettings, description: str) -> tuple[Any, Any]:
    kind = TYPES[value_type_of(settings)] | None
    if not settings.function:
        return kind, plain(
            description, lambda job, context: context.fleet.custom_fields[name].read_soon(job), name=name
        )

    def resolve(root: object, info: Info):  # type: ignore[no-untyped-def]
        if name not in (batches := info.context.batches):
            batches[name] = _Batches(name)
        return batches[name].value(root, info.context)

    return kind, strawberry.field(resolve, description=f"{description} {_UNLISTED}", name=name)


def custom_additions(settings: Mapping[str, CustomFieldSettings]) -> dict[str, StrawberryField]:
    """The field `custom`, by the name of the type that gets it."""
    if not settings:
        return {}
    for name in settings:
        if not re.fullmatch(r"(?!__)[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError(f"custom_fields.{name} is not a GraphQL name. Use letters and digits, as in projectCode.")
    descriptions = {name: each.description or f"The site's own field {name}." for name, each in settings.items()}
    values = {f"field_{at}": _field(name, each, descriptions[name]) for at, (name, each) in enumerate(settings.items())}
    about = "This site's own fields, worked out from what the viewer may see of the job."
    value_type = strawberry.type(class_with("CustomFields", values), description=about)
    additions: dict[str, tuple[Any, Any]] = {"Job": (value_type, plain(about, lambda job, _: job))}
    if listed := {name: descriptions[name] for name, each in settings.items() if not each.function}:
        fields = {name: (value_type_of(settings[name]), description) for name, description in listed.items()}
        conditions = filter_type("CustomFieldsFilter", "Conditions on `Job.custom`.", fields)
        names = enum_of_names("CustomField", "A field of `Job.custom`.", listed)
        additions["JobFilter"] = conditions | None, option("By `custom`.")
        additions["JobOrder"] = names | None, option("A field of the site's own to sort by.")
        additions["JobKey"] = names | None, option("A field of the site's own.")
    return {
        name: get_object_definition(strawberry.type(class_with(name, {"custom": field})), strict=True).fields[0]
        for name, field in additions.items()
    }
