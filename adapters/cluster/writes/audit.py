"""Logs each mutation: who asked, as which user, what, and the result. It never logs a script or a variable's value."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import msgspec

from adapters.cluster.jobs.records import Submission
from adapters.cluster.writes.actions import IdResult
from adapters.model.spec import Action
from adapters.model.viewer import Viewer

if TYPE_CHECKING:
    from adapters.cluster.writes.submissions import SubmitResult

log = logging.getLogger("hpcql.audit")

_LONGEST_TEXT = 300


def _named(identity: str, user: str | None, portal: str | None) -> dict[str, object]:
    return {"viewer": identity, "user": user, **({"portal": portal} if portal else {})}


def _who(viewer: Viewer) -> dict[str, object]:
    return _named(viewer.identity, viewer.user, viewer.portal.identity if viewer.portal else None)


def _write(who: dict[str, object], action: str, results: list[dict[str, object]], **details: object) -> None:
    tally = ", ".join(f"{count} {result}" for result, count in Counter(each["result"] for each in results).items())
    fields = {**who, "action": action, **details, "results": results}
    log.info("%s: %s", action, tally or "nothing", extra={"fields": fields})


def submitted(
    viewer: Viewer, clusters: Sequence[str], answers: Sequence["SubmitResult"], repeats: str | None = None
) -> None:
    """`repeats` is the id that a resubmission names."""
    results: list[dict[str, object]] = [
        {
            "cluster": cluster[:_LONGEST_TEXT],
            "account": answer.user,
            "key": answer.idempotency_key[:_LONGEST_TEXT],
            "job": answer.job and answer.job.id,
            "result": "REPLAYED" if answer.replayed else answer.status.value,
            "problem": answer.problem and answer.problem.code.value,
        }
        for cluster, answer in zip(clusters, answers, strict=True)
    ]
    details = {} if repeats is None else {"repeats": repeats[:_LONGEST_TEXT]}
    _write(_who(viewer), "submit", results, **details)


def found(record: Submission) -> None:
    """Logs a job whose id came too late for its submission's own line, under the viewer who submitted it."""
    result: dict[str, object] = {
        "cluster": record.cluster,
        "account": record.origin.owner,
        "key": record.key,
        "job": f"{record.cluster}:{record.native_id}",
        "result": record.status.value,
        "problem": None,
    }
    _write(_named(record.viewer, record.user, record.portal), "confirm", [result])


def acted(viewer: Viewer, action: Action, outcomes: Sequence[IdResult]) -> None:
    results: list[dict[str, object]] = [
        {
            "job": each.job_id[:_LONGEST_TEXT],
            "account": each.user,
            "result": each.problem.code.value if each.problem else "OK",
        }
        for each in outcomes
    ]
    details = {"signal": action.signal, "changes": msgspec.to_builtins(action.changes)}
    given = {name: value for name, value in details.items() if value}
    _write(_who(viewer), action.kind.name.lower(), results, **given)


def webhook(viewer: Viewer, action: str, result: str, webhook_id: str | None = None, url: str | None = None) -> None:
    """`url` must be without its query, which may hold a secret."""
    _write(_who(viewer), action, [{"webhook": webhook_id, "url": url, "result": result}])
