"""The traffic summary, from the middleware to `read`."""

import asyncio
import itertools
import json
import random
from pathlib import Path
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpResponse
from django.test import AsyncClient, Client, RequestFactory
from django.urls import path, register_converter, resolve, reverse
from django.urls.converters import StringConverter

from ratelimit_window import conf
from ratelimit_window.core import clock
from ratelimit_window.core.summary import CAPACITY
from ratelimit_window.engine import process, sampling
from ratelimit_window.engine.traffic import LOCK
from ratelimit_window.middleware import RateLimitMiddleware
from ratelimit_window.operations.traffic import DIMENSIONS, NO_VIEW, read
from ratelimit_window.stores import Store, StoreError, StoreOptions
from ratelimit_window.stores.local import LocalStore
from tests.support import servers
from tests.support.admin import staff
from tests.support.calls import ok, statuses
from tests.support.servers import wait_until

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]

GPTBOT = "Mozilla/5.0 (compatible; GPTBot/1.2; +https://openai.com/gptbot)"


class WithoutDocuments(LocalStore):
    """As a store that has only the required methods."""

    save_document, load_documents = Store.save_document, Store.load_documents


class Broken(StringConverter):
    def to_python(self, value):
        raise RuntimeError


register_converter(Broken, "broken")


def counts(by, minutes=5):
    return {source.name: source.requests for source in read(by, minutes).sources}


def document():
    name = f"traffic-v1-{clock.now() // 60_000}"
    return process.get().store.primary.load_documents([name])[0]


@pytest.fixture
def flood(serve):
    """Sends (address, agent) pairs through the middleware alone, which is quick."""
    serve(a=ok)
    response, match = HttpResponse(), resolve("/a/")
    middleware = RateLimitMiddleware(lambda request: response)

    def flood(clients):
        request = SimpleNamespace(path_info="/a/", resolver_match=match)
        for address, agent in clients:
            request.META = {"REMOTE_ADDR": address, "HTTP_USER_AGENT": agent}
            middleware(request)

    return flood


def test_each_dimension_lists_its_sources_exactly_and_the_heaviest_first(each_store, serve):
    serve(path("b/", ok), a=ok)
    statuses("/b/", 1, REMOTE_ADDR="2001:db8:1:2::9")
    statuses("/a/", 3, REMOTE_ADDR="192.0.2.1", HTTP_USER_AGENT=GPTBOT)
    statuses("/a/", 2, REMOTE_ADDR="192.0.2.2", HTTP_USER_AGENT="curl/8.5.0")
    assert {by: list(counts(by).items()) for by in DIMENSIONS} == {
        "agent": [("GPTBot", 3), ("curl", 2), ("(none)", 1)],
        "network": [("192.0.2.0/24", 5), ("2001:db8:1::/48", 1)],
        "address": [("192.0.2.1", 3), ("192.0.2.2", 2), ("2001:db8:1:2::/64", 1)],
        "view": [("a", 5), ("tests.support.calls.ok", 1)],
    }
    found = read("agent", 60)
    assert (found.requests, found.estimated, found.problem) == (6, False, "")


@pytest.mark.parametrize("store", ["database", f"{__name__}.WithoutDocuments"])
def test_other_stores_add_up_several_writes(configure, store):
    configure(STORE=store)
    for total in 2, 4:
        statuses("/missing/", 2)
        assert counts("address") == {"127.0.0.1": total}


def test_refusals_and_404s_count_with_their_time(serve, configure, get, view, monkeypatch):
    monkeypatch.setattr(sampling, "perf_counter", itertools.count(step=0.25).__next__)
    serve(a=view)
    configure(LIMITS=[{"name": "r", "path": "/a/", "rate": "1/h"}])
    assert [get(each) for each in ("/a/", "/a/", "/missing/")] == [200, 429, 404]
    assert read("view", 5) == (3, 0.75, False, "", [("a", 2, 0.5), (NO_VIEW, 1, 0.25)])


def test_a_request_whose_client_hangs_up_counts():
    async def cancelled(request):
        raise asyncio.CancelledError

    async def run():
        with pytest.raises(asyncio.CancelledError):
            await RateLimitMiddleware(cancelled)(RequestFactory().get("/"))

    async_to_sync(run)()
    assert read("view", 5).requests == 1


def test_no_path_query_or_credential_is_kept(serve):
    serve(path("reset/<token>/", ok, name="reset"))
    client = Client(headers={"Authorization": "Bearer secret", "Cookie": "a=secret"})
    for each in "/reset/secret/?key=secret", "/secret/":
        client.get(each, HTTP_USER_AGENT="curl/8 secret")
    assert counts("view") == {"reset": 1, NO_VIEW: 1}
    assert "secret" not in document()


def test_the_address_is_the_one_behind_the_trusted_proxy(configure):
    configure(TRUSTED_PROXIES=1)
    statuses("/", 1, HTTP_X_FORWARDED_FOR="192.0.2.66, 198.51.100.5")
    assert counts("address") == {"198.51.100.5": 1}


def test_a_sample_never_changes_the_response(serve, configure, ratelimits):
    serve(path("b/<broken:x>/", ok), a=ok)
    configure(TRUSTED_PROXIES=["10.0.0.0/8"])
    doubtful = {"REMOTE_ADDR": "192.0.2.1", "HTTP_X_FORWARDED_FOR": "192.0.2.1, 192.0.2.2"}
    assert statuses("/a/", 1, **doubtful, HTTP_USER_AGENT="\x1b\xff<" * 3000) == [200]
    assert counts("address") == {"unknown": 1}
    ratelimits.reset()
    early = RateLimitMiddleware(lambda request: HttpResponse(status=301))
    assert early(RequestFactory().get("/b/x/")).status_code == 301
    assert counts("view") == {NO_VIEW: 1}


def test_the_live_page_s_refreshes_do_not_count_but_a_stranger_s_do():
    figures = reverse("admin:ratelimit_window_live_figures")
    assert statuses(figures, 2, staff("view_counters")) == [200, 200]
    assert async_to_sync(AsyncClient().get)(figures).status_code != 200
    assert read("view", 5).requests == 1


def test_figures_stay_for_a_full_five_minutes_and_a_full_hour(each_store, ratelimits):
    statuses("/", 1)
    seen = []
    for step in "5m", "1m", "54m", "1m":
        ratelimits.advance(step)
        seen.append((read("view", 5).requests, read("view", 60).requests))
    assert seen == [(1, 1), (0, 1), (0, 1), (0, 0)]


def test_without_the_setting_or_the_middleware_it_says_why(configure, settings):
    configure(TRAFFIC=False)
    statuses("/", 3)
    process.this().store(at_once=True)
    assert document() is None
    assert "TRAFFIC" in read("agent", 5).problem
    configure(TRAFFIC=True)
    settings.MIDDLEWARE = []
    assert "MIDDLEWARE" in read("agent", 5).problem


def test_the_setting_must_be_true_or_false(configure):
    configure(TRAFFIC="False")
    with pytest.raises(ImproperlyConfigured, match=r"TRAFFIC.*True or False"):
        conf.get()


def test_in_a_million_requests_each_hundredth_is_listed_within_a_fifth(flood, ratelimits):
    chance = random.Random(1)

    def clients(count):
        for _ in range(count):
            if (heavy := chance.randrange(100)) < 20:
                yield f"198.51.{heavy}.7", f"Heavy{heavy}Bot/1.0"
            else:
                number = chance.getrandbits(32)
                yield f"2001:db8:{number >> 16:x}:{number & 65535:x}::1", f"Tool{number}x/1"

    for _ in range(50):
        flood(clients(20_000))
        process.get().flush()
        assert len(document()) < 100_000
        ratelimits.advance(2)
    for by, name in [
        ("agent", "Heavy%dBot"),
        ("address", "198.51.%d.7"),
        ("network", "198.51.%d.0/24"),
    ]:
        found = read(by, 5)
        listed = {source.name: source.requests for source in found.sources[:20]}
        assert listed == pytest.approx({name % n: 10_000 for n in range(20)}, rel=0.2)
        assert found.requests == pytest.approx(1_000_000, rel=0.02)
        assert found.estimated
        assert len(found.sources) < 3 * 1.1 * CAPACITY  # of three minutes at most


def test_a_source_that_keeps_a_rhythm_is_neither_missed_nor_overcounted(flood):
    agents = itertools.cycle(["Beat/1"] + ["Other/1"] * (sampling.MAX_WEIGHT - 1))
    flood(("192.0.2.1", next(agents)) for _ in range(200_000))
    assert counts("agent")["Beat"] == pytest.approx(200_000 / sampling.MAX_WEIGHT, rel=0.2)


def test_counting_is_exact_again_after_a_flood(flood, ratelimits):
    flood([("192.0.2.1", "Flood/1")] * 5000)
    ratelimits.advance("6m")
    process.get().flush()
    flood([("192.0.2.1", "curl/8")] * 3)
    assert (counts("agent"), read("agent", 5).estimated) == ({"curl": 3}, False)


def test_a_worker_writes_every_two_seconds_and_not_while_idle(ratelimits, monkeypatch):
    saved = []
    monkeypatch.setattr(LocalStore, "save_document", lambda *_: saved.append(clock.now()))
    ratelimits.advance(60 - clock.now() // 1000 % 60)  # a new minute would add a document
    start = clock.now()
    for tick in range(20):
        statuses("/", tick < 8)
        process.get().flush()
        ratelimits.advance(0.5)
    assert [each - start for each in saved] == [0, 2000, 4000]


def test_figures_wait_for_the_lock_of_a_worker_that_died(ratelimits):
    process.get().store.primary.hit([LOCK])
    statuses("/", 2)
    assert read("view", 5).requests == 0
    ratelimits.advance(11)
    assert (read("view", 5).requests, read("view", 5).estimated) == (2, False)


def test_an_outage_trips_no_breaker_and_its_figures_come_late_and_marked(settings, ratelimits):
    with servers.Redis() as redis:
        settings.CACHES = {"default": redis.cache()}
        redis.kill()
        statuses("/", 3)
        assert "cannot be read from the store" in read("view", 5).problem
        assert not process.get().store.outage
        ratelimits.advance("3m")
        redis.start()
        wait_until(lambda: not read("view", 5).problem)
        assert (counts("view"), read("view", 5).estimated) == ({NO_VIEW: 3}, True)


def test_a_long_outage_keeps_the_heaviest_sources_and_the_totals(flood, ratelimits, monkeypatch):
    def full(*arguments):
        raise StoreError("no room")

    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "save_document", full)
        for minute in range(70):
            flood([("192.0.2.1", "")] * 10 + [(f"10.0.{minute}.{n}", "") for n in range(200)])
            process.get().flush()
            ratelimits.advance("1m")
    found = read("address", 60)
    assert (found.requests, found.sources[0][:2]) == (60 * 210, ("192.0.2.1", 600))
    assert len(found.sources) < 60 * 80


def test_a_document_of_version_1_is_read_and_added_to():
    text = (Path(__file__).parents[1] / "formats/traffic-v1.json").read_text()
    process.get().store.primary.save_document(f"traffic-v1-{clock.now() // 60_000}", text, 60_000)
    assert read("agent", 5) == (3, 1.5, False, "", [("GPTBot", 2, 1.0), ("curl", 1, 0.5)])
    statuses("/", 1, HTTP_USER_AGENT=GPTBOT)
    assert counts("agent") == {"GPTBot": 3, "curl": 1}


@pytest.mark.parametrize("sources", [[], {"curl": [1]}, {"curl": ["a", "b", "c"]}])
def test_a_damaged_document_is_replaced_and_marked(sources):
    content = {"requests": 1, "microseconds": 1, "estimated": []}
    text = json.dumps(content | {"sources": dict.fromkeys(DIMENSIONS, sources)})
    process.get().store.primary.save_document(f"traffic-v1-{clock.now() // 60_000}", text, 60_000)
    statuses("/", 1, HTTP_USER_AGENT="curl/8")
    assert (counts("agent"), read("agent", 5).estimated) == ({"curl": 1}, True)


def test_a_flood_of_the_longest_names_fits_the_store(each_store, flood):
    for start in range(0, 60_000, 20_000):
        flood(
            (f"2001:{n:x}:aaaa:bbbb::1", f"A{n}{'x' * 8000}") for n in range(start, start + 20_000)
        )
        found = read("agent", 5)
    assert found.requests == pytest.approx(60_000, rel=0.1)
    assert CAPACITY <= len(found.sources) < 1.1 * CAPACITY
    assert len(document()) < 100_000


def test_a_redis_cluster_gives_the_minutes_of_all_its_nodes(settings, ratelimits):
    with servers.cluster() as nodes:
        settings.CACHES = {"default": nodes[0].cache()}
        for _ in range(12):
            ratelimits.advance("1m")
            statuses("/", 1)
            process.get().flush()
        assert (read("view", 5).requests, read("view", 60).requests) == (6, 12)


def test_the_local_store_deletes_expired_documents_while_idle(tmp_path, ratelimits):
    store = LocalStore(StoreOptions(directory=str(tmp_path)))
    store.save_document("old", "text", 60_000)
    store.save_document("new", "text", 3_600_000)
    ratelimits.advance("3m")
    store.flush()
    assert [each.name for each in tmp_path.glob("*/document-*")] == ["document-new"]
