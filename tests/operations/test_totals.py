"""The totals behind the live page, `top --watch` and Prometheus."""

import time

import pytest
from prometheus_client import CollectorRegistry

from ratelimit_window import Limit
from ratelimit_window.contrib.prometheus import Collector
from ratelimit_window.engine import process
from ratelimit_window.operations import activity
from tests.support.calls import command

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]


def test_totals_are_kept_by_the_minute(ratelimits):
    limit = Limit("2/m, 99/h", name="a")
    for hits, pause in (3, "5m"), (1, "54m"):
        for _ in range(hits):
            limit.hit()
        process.get().flush()
        ratelimits.advance(pause)
    [found], _ = activity.last_hour(["a", "idle"], 5)
    assert found.totals == {"admitted": 3, "refused": 1, "watched": 0}
    assert found.minutes["admitted"] == [2, 0, 0, 0, 0, 1] + [0] * 54


def test_top_watch_draws_the_totals_and_the_clients(traffic, monkeypatch):
    def interrupt(seconds):
        raise KeyboardInterrupt

    monkeypatch.setattr(time, "sleep", interrupt)
    frame = command("top", "--watch")
    assert ["a", "█", "5", "2", "0"] in [line.split() for line in frame.splitlines()]
    assert "192.0.2.1" in frame
    assert "\x1b" not in frame


def test_prometheus_gets_totals_labelled_by_limit_and_outcome_only(each_store, traffic):
    registry = CollectorRegistry()
    registry.register(Collector())
    labels = {"limit": "a", "outcome": "refused"}
    assert registry.get_sample_value("ratelimit_window_requests_total", labels) == 2
    assert registry.get_sample_value("ratelimit_window_store_up") == 1
    assert {n for m in registry.collect() for s in m.samples for n in s.labels} == set(labels)
