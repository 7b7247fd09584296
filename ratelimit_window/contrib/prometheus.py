"""The totals of every limit, for Prometheus: `registry.register(Collector())`."""

import contextlib
from collections.abc import Iterator

from prometheus_client import registry
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from ..engine import process
from ..stores.base import StoreError

__all__ = ["Collector"]


class Collector(registry.Collector):
    """Reads the store, so any one worker answers for all that share it."""

    def describe(self) -> Iterator[Metric]:
        yield from _families()

    def collect(self) -> Iterator[Metric]:
        # Collectors are often registered before Django has loaded its models.
        from ..operations import activity
        from ..operations.catalog import Catalog

        requests, up = _families()
        # A worker that has had no limited request yet has not opened its store.
        healthy = not process.get().store.health().problem
        up.add_metric([], healthy)
        with contextlib.suppress(StoreError):  # a gap is better than zeros, which look like a reset
            for name, totals in activity.this_week(Catalog().limits).items():
                for outcome, count in totals.items():
                    requests.add_metric([name, outcome], count)
        yield from (requests, up)


def _families() -> tuple[CounterMetricFamily, GaugeMetricFamily]:
    return (
        CounterMetricFamily(
            "ratelimit_window_requests",
            "Requests that a limit admitted, refused, or would have refused (watched).",
            labels=["limit", "outcome"],
        ),
        GaugeMetricFamily("ratelimit_window_store_up", "1 while the counter store is healthy."),
    )
