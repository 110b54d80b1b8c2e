"""Those of Fleet's methods that only reach one of its parts, which the schema and the gateway may not hold."""

from collections.abc import Callable

from adapters.cluster.commands.output_files import Chunk
from adapters.cluster.files.download import Download
from adapters.cluster.files.links import Grant
from adapters.cluster.files.reader import Files
from adapters.cluster.store.webhooks import StoredWebhook
from adapters.cluster.subscriptions.events import Events
from adapters.cluster.webhooks.dispatcher import ViewerNow, WebhookStatistics
from adapters.cluster.webhooks.queries import Queries
from adapters.cluster.webhooks.webhooks import WebhookRequest, Webhooks
from adapters.model.files import FileEntry
from adapters.model.job import Job
from adapters.model.viewer import Viewer


class FileMethods:
    files: Files

    async def list_folder(
        self, viewer: Viewer, job: Job, path: str, first: int, after: str | None
    ) -> list[FileEntry] | None:
        return await self.files.list_folder(viewer, job, path, first, after)

    async def find_file(self, viewer: Viewer, job: Job, path: str) -> FileEntry | None:
        return await self.files.find(viewer, job, path)

    async def read_file(self, viewer: Viewer, job: Job, entry: FileEntry, offset: int, limit: int) -> Chunk | None:
        return await self.files.read(viewer, job, entry, offset, limit)

    async def ticket_maker(self, viewer: Viewer) -> Callable[[Job, FileEntry], str]:
        """One call to the store then serves all the download links of a request."""
        issuer = await self.files.issuer()
        return lambda job, entry: issuer.issue(self.files.grant(viewer, job, entry))

    async def redeem(self, ticket: str) -> Grant | None:
        return await self.files.redeem(ticket)

    async def download(self, viewer: Viewer, grant: Grant) -> Download:
        return await self.files.download(viewer, grant)


class WebhookMethods:
    webhooks: Webhooks
    _events: Events

    def cursor_now(self, viewer: Viewer) -> str:
        return self._events.cursor_now(viewer)

    def require_webhook_url(self, viewer: Viewer, url: str) -> None:
        self.webhooks.require_allowed(viewer, url)

    async def create_webhook(self, viewer: Viewer, request: WebhookRequest) -> StoredWebhook:
        return await self.webhooks.create(viewer, request, self.cursor_now(viewer))

    async def delete_webhook(self, viewer: Viewer, webhook_id: str) -> StoredWebhook:
        return await self.webhooks.delete(viewer, webhook_id)

    async def webhooks_of(self, viewer: Viewer) -> list[StoredWebhook]:
        return await self.webhooks.of(viewer)

    async def send_webhooks(self, queries: Queries, viewer_now: ViewerNow) -> None:
        """Runs until it is cancelled."""
        await self.webhooks.dispatcher.run(queries, viewer_now)

    def recheck_webhooks(self, viewer_now: ViewerNow) -> None:
        self.webhooks.dispatcher.recheck(viewer_now)

    def webhook_statistics(self) -> WebhookStatistics:
        return self.webhooks.dispatcher.statistics()
