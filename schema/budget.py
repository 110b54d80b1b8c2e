"""What one request, or one event of a subscription, may use. Work is counted here before it is done."""

from typing import NoReturn

from adapters.model.problem import Problem, ProblemError, over_limit
from schema.limits import QueryLimits

SMALLEST_OUTPUT_BYTES = 4096

_REFUSALS = {
    "max_values": "A request works out at most {:,} values (limits.max_values). Ask for fewer rows or fields.",
    "max_reply_bytes": "A response has at most {:,} bytes (limits.max_reply_bytes). Ask for fewer rows or fields.",
    "max_rows": "A response holds at most {:,} rows (limits.max_rows). Ask for less.",
    "max_commands": "A request causes at most {:,} commands (limits.max_commands). Pass lists of ids, or split it.",
    "max_output_bytes": "A response holds at most {:,} bytes of output (limits.max_output_bytes). Lower `limit`.",
}


class Budget:
    __slots__ = ("commands", "limits", "output_bytes", "refusal", "reply_bytes", "rows", "values")

    def __init__(self, limits: QueryLimits) -> None:
        self.limits = limits
        self.values = self.reply_bytes = self.rows = self.commands = self.output_bytes = 0
        self.refusal: Problem | None = None
        """Set once a limit is passed. It ends the request even where a resolver catches the error."""

    def spend(self, values: int, reply_bytes: int = 0) -> None:
        self.values += values
        self.reply_bytes += reply_bytes
        if self.values > self.limits.max_values or self.reply_bytes > self.limits.max_reply_bytes:
            self.foresee(0, 0)  # This raises, for whichever limit was passed.

    def foresee(self, values: int, reply_bytes: int) -> None:
        """Raises if this much more would pass a limit. It spends nothing."""
        if self.values + values > self.limits.max_values:
            self.refuse(self.past("max_values"))
        if self.reply_bytes + reply_bytes > self.limits.max_reply_bytes:
            self.refuse(self.past("max_reply_bytes"))

    def spend_rows(self, rows: int) -> None:
        self.rows += rows
        if self.rows > self.limits.max_rows:
            self.refuse(self.past("max_rows"))

    def spend_output(self, limit: int) -> None:
        self.output_bytes += max(limit, SMALLEST_OUTPUT_BYTES)
        if self.output_bytes > self.limits.max_output_bytes:
            self.refuse(self.past("max_output_bytes"))

    def count_commands(self, commands: int) -> None:
        self.commands += commands

    def check_commands(self) -> None:
        if self.commands > self.limits.max_commands:
            self.refuse(self.past("max_commands"))

    def past(self, key: str) -> Problem:
        """The problem of a request that has passed the limit with this settings key."""
        return over_limit(_REFUSALS[key].format(getattr(self.limits, key))).problem

    def refuse(self, problem: Problem) -> NoReturn:
        self.refusal = self.refusal or problem
        raise ProblemError(self.refusal)
