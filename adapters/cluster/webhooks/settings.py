"""The table `[webhooks]`."""

from typing import Annotated

from pydantic import AfterValidator, Field

from adapters.cluster.webhooks.addresses import Address
from adapters.model.settings import SettingsPath, Table


def _place(url: str) -> str:
    if Address.parse(url).query:
        raise ValueError("leave out the query: a webhook's own URL may have any")
    return url


class WebhookSettings(Table):
    allowed_urls: list[Annotated[str, AfterValidator(_place)]] = []
    """Where webhooks may go: each of these URLs, and all paths below it. With none, webhooks are off."""
    ca_file: SettingsPath | None = None
    """The certificate authorities to trust for receivers. By default, the system's."""
    timeout_seconds: Annotated[float, Field(gt=0, le=300)] = 15
    """How long one try may take, from connecting to the end of the reply."""
    retry_seconds: Annotated[float, Field(ge=0.01, le=60)] = 2
    """The pause after a delivery's first failed try. It doubles with each further one, up to an hour."""
    max_webhooks: Annotated[int, Field(ge=1)] = 20
    """How many webhooks each viewer may have."""
    max_pending: Annotated[int, Field(ge=1, le=1_000_000)] = 10_000
    """How many deliveries of one webhook may wait for its receiver. Later jobs' ends wait in the archive."""
    max_days: Annotated[float, Field(gt=0, le=3660)] = 366
    """How far ahead a webhook's `expiresAt` may be."""
    max_unchecked_days: Annotated[float, Field(ge=0, le=3660)] = 30
    """The same for a maker who signed in through OpenID Connect or a host, where the gateway cannot see access being
    withdrawn. With 0, such a webhook lasts only as long as that sign-in."""

    def allows(self, address: Address) -> bool:
        return any(address.is_under(Address.parse(each)) for each in self.allowed_urls)
