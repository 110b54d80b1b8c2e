"""One line for each mutation: who, as which account, what, and the result. Never a script or a variable's value."""

import logging
from collections import Counter
from collections.abc import Sequence

import msgspec

from adapters.cluster.actions import Result
from adapters.cluster.submissions import Answer
from adapters.model.spec import Action
from adapters.model.viewer import Viewer

log = logging.getLogger("hpcql.audit")

_LONGEST_TEXT = 300


def _write(viewer: Viewer, action: str, results: list[dict[str, object]], **details: object) -> None:
    tally = ", ".join(f"{count} {result}" for result, count in Counter(each["result"] for each in results).items())
    fields = {"viewer": viewer.identity, "user": viewer.user, "action": action, **details, "results": results}
    log.info("%s: %s", action, tally or "nothing", extra={"fields": fields})


def submitted(viewer: Viewer, clusters: Sequence[str], answers: Sequence[Answer]) -> None:
    results: list[dict[str, object]] = [
        {
            "cluster": cluster[:_LONGEST_TEXT],
            "account": answer.account,
            "key": answer.idempotency_key[:_LONGEST_TEXT],
            "job": answer.job and answer.job.id,
            "result": "REPLAYED" if answer.replayed else answer.status.value,
            "problem": answer.problem and answer.problem.code.value,
        }
        for cluster, answer in zip(clusters, answers, strict=True)
    ]
    _write(viewer, "submit", results)


def acted(viewer: Viewer, action: Action, outcomes: Sequence[Result]) -> None:
    results: list[dict[str, object]] = [
        {
            "job": each.job_id[:_LONGEST_TEXT],
            "account": each.account,
            "result": each.problem.code.value if each.problem else "OK",
        }
        for each in outcomes
    ]
    details = {"signal": action.signal, "changes": msgspec.to_builtins(action.changes)}
    _write(viewer, action.kind.name.lower(), results, **{name: value for name, value in details.items() if value})
