"""The steps that try each custom field: is its attribute there, or does its function answer?"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches

from msgspec import structs

from adapters.cluster.details.site_functions import SiteFunction
from adapters.cluster.reads.fetcher import JobFetcher
from adapters.cluster.settings import CustomFieldSettings
from adapters.model.job import Job
from adapters.model.native import NativeSpec, loose
from adapters.model.problem import ProblemError
from adapters.model.viewer import Scope, Viewer
from gateway.check.report import Finding, Report
from gateway.common.wording import counted

_PAGE_JOBS = 50


def check_custom_fields(
    report: Report, fetcher: JobFetcher, fields: Mapping[str, CustomFieldSettings], jobs: Sequence[Job]
) -> None:
    """A missing attribute is only a warning, since one of the site's own may be in none of the jobs just read."""
    scheduler = fetcher.scheduler
    known = _attribute_names(scheduler.native, jobs)
    for name, field in fields.items():
        key = field.from_cluster.get(fetcher.cluster) or field.from_scheduler.get(scheduler.kind)
        if not key:
            continue
        step = Finding("custom", text=f"{name} reads {key}")
        if loose(key) not in known:
            nearest = get_close_matches(loose(key), known, n=1)
            guess = f"Did you mean {known[nearest[0]]}?" if nearest else "A job's `attributes` shows the right names."
            step.warn(
                f"{name} reads {key}, which is no attribute that hpcql knows of {scheduler.title}, nor one of the "
                f"{counted(len(jobs), 'job')} just read, so it is null. {guess} See [custom_fields.{name}]."
            )
        report.add(step)


async def check_site_functions(
    report: Report, functions: Iterable[SiteFunction], cluster: str, jobs: Sequence[Job]
) -> None:
    """Calls each function as for an administrator's page of these jobs."""
    page = [structs.replace(job, cluster=cluster) for job in jobs[:_PAGE_JOBS] if not job.is_range]
    for function in functions:
        with report.step("custom", f"calling {function.settings.function}") as step:
            if not page:
                step.warn(f"{function.settings.function} was imported, but there is no job to call it with.")
                continue
            with suppress(ProblemError):
                values = await function.values(Viewer("check", None, frozenset({Scope.ADMIN})), page)
                found = sum(value is not None for value in values)
                step.text = f"{function.name} has a value for {found} of {counted(len(page), 'job')}"
            if function.last_fault:
                step.fail(f"{function.last_fault}. See [custom_fields.{function.name}].")


def _attribute_names(native: NativeSpec, jobs: Sequence[Job]) -> dict[str, str]:
    """Returns the declared keys and those in these jobs, each under its normalised spelling."""
    declared = [field.keys for field in native.fields]
    seen = dict.fromkeys(job.record.keys for job in jobs if job.record)
    return {loose(key): key for keys in (*declared, *seen) for key in keys}
