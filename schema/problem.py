"""Failures, as data."""

import strawberry

from adapters.model.problem import ProblemCode
from schema.declare import plain


@strawberry.type(
    description="An expected failure, as data. An entry in the response's `errors` carries the same keys in "
    "`extensions`, and `cluster`."
)
class Problem:
    code: ProblemCode = plain("The kind of failure.")
    message: str = plain("The cause, and what to do about it.")
    retryable: bool = plain("Whether the same request may succeed later.")
    retry_after_seconds: int | None = plain("How long to wait before trying again, where that is known.")
    field: str | None = plain("The input at fault, such as `input.name`.")
    exit_code: int | None = plain("The exit code of the command that failed.")
    stderr: str | None = plain("What the command that failed wrote on its standard error.")
