"""The limits on one request."""

from typing import Annotated

from pydantic import Field

from adapters.model.settings import Table
from adapters.model.units import DAY_SECONDS

Count = Annotated[int, Field(ge=1)]

MAX_IDS = 10_000
MAX_SUBMISSIONS = 1000
DEFAULT_OUTPUT_LIMIT = 1 << 16
MAX_OUTPUT_LIMIT = 1 << 20


class QueryLimits(Table):
    max_depth: Annotated[int, Field(ge=1, le=100)] = 20
    """How deeply selections may nest."""
    max_aliases: Count = 500
    """Aliases in a query, counted each time that their fragment is spread."""
    max_tokens: Count = 15_000
    """The names, values and punctuation marks in a GraphQL document, and its fields with fragments written out."""
    max_values: Count = 15_000_000
    """The work of one request, counted in values of its response. Slower work counts as several values."""
    max_reply_bytes: Count = 160 << 20
    """The size of one response, before it is compressed."""
    max_rows: Count = 50_000
    """Jobs, nodes, queues, groups and files in one response, in nested lists too."""
    max_commands: Count = 1000
    """Commands that one request causes on clusters. An action is one, and a submission or a cached answer is none."""
    max_history_days: Annotated[float, Field(gt=0)] = 400
    """The longest window of `jobHistory`, and how far back a subscription can resume."""
    max_script_bytes: Count = 1 << 20
    """The size of one job script."""
    max_output_bytes: Count = 64 << 20
    """The sum of the `limit` of every `output` and `read` in one response."""

    @property
    def max_history_seconds(self) -> float:
        return self.max_history_days * DAY_SECONDS
