"""Faults in the gateway itself."""

import logging

from adapters.model.problem import Problem, ProblemCode, ProblemError

log = logging.getLogger(__name__)


def internal(error: BaseException, request_id: str) -> Problem:
    """Logs an unexpected exception, and returns its Problem. The client learns only the request's id."""
    log.error("Request %s failed", request_id, exc_info=error)
    return Problem(ProblemCode.INTERNAL, f"The gateway failed. Its log has the cause, under request {request_id}.")


def as_problem(error: Exception, request_id: str) -> Problem:
    """The problem that an expected failure carries. Any other exception is `internal`."""
    return error.problem if isinstance(error, ProblemError) else internal(error, request_id)
