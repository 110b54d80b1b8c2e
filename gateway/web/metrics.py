"""What `/metrics` reports. No label's value comes from a user or a request's text."""

from collections.abc import Container, Iterator
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Sample

from adapters.cluster.fleet import Archive, Fleet
from adapters.model.job import JobState

BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30)


class Metrics(Collector):
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        self._clusters: Container[str] = ()
        ProcessCollector(registry=registry)
        requests = Counter(
            "hpcql_requests", "GraphQL requests.", ["transport", "operation", "result"], registry=registry
        )
        durations = Histogram(
            "hpcql_request_seconds", "Time to answer.", ["operation"], buckets=BUCKETS, registry=registry
        )
        # Looking a series up by its labels takes longer than updating it.
        self._requests, self._durations = cache(requests.labels), cache(durations.labels)
        self._commands = Counter(
            "hpcql_commands", "Commands run on clusters.", ["cluster", "command", "result"], registry=registry
        )
        self._command_durations = Histogram(
            "hpcql_command_seconds", "Time that commands took.", ["cluster"], buckets=BUCKETS, registry=registry
        )
        fallbacks = Counter("hpcql_plan_fallbacks", "Values that a plan gave up.", ["cause"], registry=registry)
        self._fallbacks = {cause: fallbacks.labels(cause) for cause in ("io", "size", "error", "fault")}
        self.sockets = Gauge("hpcql_websockets", "Open WebSockets that have signed in.", registry=registry)
        self.subscriptions = Gauge("hpcql_subscriptions", "Operations running on streams.", registry=registry)
        self.downloads = Gauge("hpcql_downloads", "Downloads under way.", registry=registry)
        self._reloads = Counter("hpcql_reloads", "Reloads of the settings.", ["result"], registry=registry)
        for result in ("ok", "failed"):
            self._reloads.labels(result)
        self._last_reload = Gauge("hpcql_last_reload_successful", "0 if the last reload failed.", registry=registry)
        self._last_reload.set(1)
        self._keys_for_restart = Gauge(
            "hpcql_keys_needing_restart", "Changed keys that only a restart applies.", registry=registry
        )

    def watch(self, fleet: Fleet, archive: Archive) -> None:
        self._clusters = fleet.info
        self._registry.register(_FleetCollector(fleet, archive))

    def count_request(self, transport: str, operation: str, result: str, seconds: float) -> None:
        self._requests(transport, operation, result).inc()
        if operation in ("query", "mutation"):
            self._durations(operation).observe(seconds)

    def count_command(self, cluster: str, command: str, result: str, seconds: float) -> None:
        self._commands.labels(cluster, command, result.lower()).inc()
        self._command_durations.labels(cluster).observe(seconds)

    def count_reload(self, *, has_succeeded: bool, keys_for_restart: int = 0) -> None:
        self._reloads.labels("ok" if has_succeeded else "failed").inc()
        self._last_reload.set(has_succeeded)
        if has_succeeded:
            self._keys_for_restart.set(keys_for_restart)

    def count_fallback(self, cause: str) -> None:
        self._fallbacks[cause].inc()

    def collect(self) -> Iterator[Metric]:
        for metric in self._registry.collect():
            metric.samples = list(filter(self._is_shown, metric.samples))
            yield metric

    def _is_shown(self, sample: Sample) -> bool:
        """A removed cluster's series are left out here and not deleted, as its last commands would add them again."""
        is_removed = "cluster" in sample.labels and sample.labels["cluster"] not in self._clusters
        # The library's own switch for the `_created` series is global, and would change a host's metrics too.
        return not (is_removed or sample.name.endswith("_created"))

    def render(self) -> bytes:
        return generate_latest(self)


class _FleetCollector(Collector):
    """Reads what the clusters already know: a scrape runs no command."""

    def __init__(self, fleet: Fleet, archive: Archive) -> None:
        self._fleet = fleet
        self._archive = archive

    def collect(self) -> Iterator[Metric]:
        labels = ["cluster"]
        age = GaugeMetricFamily("hpcql_snapshot_age_seconds", "Age of the latest listing.", labels=labels)
        hits = CounterMetricFamily("hpcql_cache_hits", "Reads answered from the cache.", labels=labels)
        misses = CounterMetricFamily("hpcql_cache_misses", "Reads that waited for the scheduler.", labels=labels)
        connections = GaugeMetricFamily("hpcql_connections", "Open connections to the cluster.", labels=labels)
        subscribers = GaugeMetricFamily("hpcql_subscribers", "Subscribers to the cluster's jobs.", labels=labels)
        jobs = GaugeMetricFamily("hpcql_jobs", "Jobs in the latest listing.", labels=[*labels, "state"])
        for name, statistics in self._fleet.statistics().items():
            hits.add_metric([name], statistics.cache_hits)
            misses.add_metric([name], statistics.cache_misses)
            connections.add_metric([name], statistics.connections)
            subscribers.add_metric([name], statistics.subscribers)
            # With no listing yet, the counts are unknown, not zero.
            if statistics.snapshot_age_seconds is not None:
                age.add_metric([name], statistics.snapshot_age_seconds)
                for state in JobState:
                    jobs.add_metric([name, state.name.lower()], statistics.jobs_by_state.get(state, 0))
        yield from (age, hits, misses, connections, subscribers, jobs)
        archive = self._archive
        yield CounterMetricFamily("hpcql_archive_rows", "Rows written to the archive or deleted.", archive.rows_changed)
        if archive.is_up is not None:
            yield GaugeMetricFamily("hpcql_archive_up", "Whether the archive's last use went well.", archive.is_up)
        yield from self._webhooks()

    def _webhooks(self) -> Iterator[Metric]:
        found = self._fleet.webhook_statistics()
        tries = CounterMetricFamily("hpcql_webhook_deliveries", "Tries, and deliveries given up.", labels=["result"])
        for result, count in found.results.items():
            tries.add_metric([result], count)
        yield tries
        yield GaugeMetricFamily("hpcql_webhooks", "Webhooks that this replica sends for.", found.count)
        yield GaugeMetricFamily("hpcql_webhooks_failing", "Those of them whose receiver is failing.", found.failing)
        yield GaugeMetricFamily("hpcql_webhook_pending", "Their deliveries that wait.", found.pending)
