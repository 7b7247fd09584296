"""`settle` replaces an estimate with the real cost."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal
from functools import wraps

import pytest
from asgiref.sync import async_to_sync
from django.http import HttpResponse, StreamingHttpResponse

from ratelimit_window import Limit, ratelimit
from ratelimit_window.core import periods
from ratelimit_window.engine import process
from ratelimit_window.stores import Store, Window
from ratelimit_window.stores.local import LocalStore
from tests.support.cache import key_by_tenant, tenant
from tests.support.calls import counts, ok, statuses

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]

DATABASE = {"BACKEND": "django.core.cache.backends.db.DatabaseCache", "LOCATION": "unused"}
tokens = Limit("1000/m", name="metered")


class SixMethods(LocalStore):
    book, abook = Store.book, Store.abook


@pytest.fixture(params=["local", "redis", "memcached", "database", "custom"])
def store(request, settings, configure):
    if request.param in ("redis", "memcached"):
        settings.CACHES = {"default": request.getfixturevalue(f"{request.param}_server").cache()}
    configure(TIMEOUT=5)
    if stores := {"database": "database", "custom": f"{__name__}.SixMethods"}.get(request.param):
        configure(STORE=stores)
    yield
    assert not process.get().store.outage


def used(limit=tokens):
    return limit.peek("a", 0).used


def settling(*costs, status=200, name=None):
    def view(request):
        for cost in costs:
            request.ratelimit.settle(cost, name)
        return HttpResponse(status=status)

    return view


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("estimate", [0, 100])
def test_each_call_replaces_the_figure(store, estimate, awaited):
    decision = tokens.hit("a", estimate)
    for cost in 40, 40, 300, 5000, 0, 7:
        (async_to_sync(decision.asettle) if awaited else decision.settle)(cost)
        assert (used(), decision.used, decision.remaining) == (cost, cost, max(1000 - cost, 0))
        assert (bool(decision), bool(decision.resets_in)) == (True, bool(cost))


def test_a_cost_past_the_quota_makes_the_client_wait_until_it_leaves(store, ratelimits):
    decision = tokens.hit("a", 100)
    ratelimits.advance(30)
    decision.settle(3000)
    wait = tokens.hit("a").retry_after
    assert 60 <= wait <= 66
    ratelimits.advance(wait)
    assert tokens.hit("a", 1000)


def test_the_newest_booking_is_refunded_first_and_the_rest_keeps_its_time(store, ratelimits):
    decision = tokens.hit("a", 100)
    ratelimits.advance(30)
    decision.settle(500)
    decision.settle(130)
    ratelimits.advance(40)
    assert used() == 30


def test_huge_costs_saturate(store):
    for decision in [tokens.hit("a") for _ in range(6)]:
        decision.settle(float("inf"))
    assert used() >= 10**9


def test_a_refused_or_peeked_charge_is_not_settled():
    tokens.hit("a", 900)
    for decision in tokens.hit("a", 200), tokens.peek("a"), tokens.peek("a", 0):
        decision.settle(50)
    assert used() == 900


def test_a_refused_estimate_of_zero_is_not_settled():
    tokens.hit("a").settle(2000)
    tokens.hit("a", 0).settle(50)
    assert used() == 2000


@pytest.mark.parametrize("cost", [-1, None, "5", float("nan")])
def test_a_bad_cost_is_an_error(cost):
    with pytest.raises(ValueError, match=r"cost: .* is not a number"):
        tokens.hit("a").settle(cost)


def test_a_fraction_is_rounded_up():
    tokens.hit("a").settle(Decimal("2.1"))
    assert used() == 3


def test_every_rate_is_settled_but_places_are_left_alone():
    limit = Limit("100/m, 900/month, 2 at once", name="mixed")
    with limit.hit("a", 10) as decision:
        decision.settle(50)
        assert sorted(v[0] for _, v in limit.peek("a").results) == [1, 50, 50]


def test_a_charge_settled_after_midnight_leaves_the_new_day_alone(ratelimits):
    limit = Limit("100/calendar day", name="daily")
    decision = limit.hit("a", 10)
    ratelimits.advance(decision.resets_in)
    limit.hit("a", 5)
    for cost in 90, 0:
        decision.settle(cost)
        assert used(limit) == 5


def test_racing_calls_leave_one_of_their_figures(store):
    decision = tokens.hit("a", 100)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(decision.settle, [10, 500, 70, 900] * 10))
    assert used() == decision.used
    assert decision.used in (10, 500, 70, 900)


@pytest.mark.parametrize(("cost", "left"), [(30, 70), (500, 0)])
def test_headers_show_the_settled_figure(serve, client, cost, left):
    serve(a=ratelimit("100/m", name="t", cost=50)(settling(cost)))
    assert client.get("/a/")["RateLimit"] == f'"t";r={left};t=60'


def test_a_stream_settles_at_its_end(serve, client, site_rule):
    @ratelimit("100/m", name="t", cost=50)
    def view(request):
        def chunks():
            yield "a"
            request.ratelimit.settle(8, name="t")

        return StreamingHttpResponse(chunks())

    serve(a=view)
    response = client.get("/a/")
    assert counts() == {"t": 50, "site": 1}
    assert (response.getvalue(), counts()) == (b"a", {"t": 8, "site": 1})


def test_the_decisions_of_one_request_share_the_figure(rf):
    @ratelimit("100/m", name="t", cost=50)
    def view(request):
        first = request.ratelimit
        first.settle(70)
        ratelimit("1000/m", name="inner")(settling(20, name="t"))(request)
        assert first.used == 20
        first.settle(25)
        return HttpResponse()

    assert view(rf.get("/"))["RateLimit"] == '"t";r=75;t=60'
    assert counts() == {"t": 25, "inner": 1}


@pytest.mark.parametrize("cost", [0, 3, 40])
def test_a_layer_gives_back_just_what_is_booked_and_then_settling_does_nothing(rf, cost):
    limit, kept = ratelimit("100/m", name="t", cost=10, count="errors"), []

    def view(request):
        kept.append(request.ratelimit)
        return settling(cost)(request)

    limit(settling(20, status=400))(rf.get("/"))
    request = rf.get("/")
    assert limit(view)(request)["RateLimit"] == '"t";r=80;t=60'
    for decision in *kept, request.ratelimit:
        decision.settle(60)
    assert counts() == {"t": 20}


def test_a_count_of_running_requests_is_not_settled(rf):
    limit = ratelimit("100/m", name="t", cost=10, count="errors", ban="1h")
    limit(settling(20, status=400))(rf.get("/"))
    assert counts() == {"t": 20}


@pytest.mark.parametrize("same", [False, True])
def test_limits_that_share_a_counter_settle_it_once(serve, client, same):
    outer = ratelimit("100/m", name="t", cost=10)
    inner = outer if same else ratelimit("100/m", name="t", cost=10)

    def between(view):
        def call(request):
            return view(request)

        return wraps(view)(call)

    serve(a=outer(between(inner(settling(4)))))
    assert (client.get("/a/")["RateLimit"], counts()) == ('"t";r=96;t=60', {"t": 4})


@pytest.mark.parametrize(
    ("name", "message"), [(None, r"Several limits apply \('one', 'two'\)"), ("tow", "No limit")]
)
def test_an_unclear_name_is_an_error(rf, name, message):
    view = ratelimit("9/m", name="one")(ratelimit("9/m", name="two")(settling(1, name=name)))
    with pytest.raises(ValueError, match=message):
        view(rf.get("/"))


def test_a_limit_without_a_rate_for_this_client_is_no_error(serve):
    free = ratelimit(lambda request: None, name="plan")
    serve(a=ratelimit("9/m", name="one")(free(settling(5, name="plan"))))
    assert (statuses("/a/", 1), counts()) == ([200], {"one": 1})


def test_a_limit_that_is_off_is_no_error(serve, ratelimits):
    serve(a=ratelimit("9/m", name="one")(settling(5, name="one")), b=ratelimit("9/m")(ok))
    ratelimits.off()
    assert (statuses("/a/", 1), counts()) == ([200], {})


def test_a_settled_decision_can_be_pickled():
    decision = tokens.hit("a", 100)
    decision.settle(5)
    assert pickle.loads(pickle.dumps(decision)).used == 5


@pytest.mark.parametrize("kind", ["redis", "memcached", "database"])
def test_the_tenant_of_the_hit_is_settled(request, settings, configure, kind):
    alias = DATABASE if kind == "database" else request.getfixturevalue(f"{kind}_server").cache()
    settings.CACHES = {"default": alias | {"KEY_FUNCTION": key_by_tenant}}
    configure(STORE="cache", TIMEOUT=5)
    with tenant("one"):
        decision = tokens.hit("a", 100)
    with tenant("two"):
        async_to_sync(decision.asettle)(500)
        decision.settle(300)
        assert used() == 0
    with tenant("one"):
        assert used() == 300


def test_a_booking_in_an_outage_is_counted_on_the_host_and_moves_back_afterwards(monkeypatch):
    store, window = process.get().store, Window("moved", 1, 60_000)
    charge = window, "a", 1
    monkeypatch.setattr(store, "outage", "down")
    stamps = store.book([(charge, store.book([(charge, 0)])[0])])
    assert store.hit([charge], True)[0][0] == 1
    assert store.book([((replace(window, on_store_error="allow"), "a", 1), 0)]) == [0]
    monkeypatch.setattr(store, "outage", "")
    store.book([(charge, stamps[0])])
    assert (store.hit([charge], True)[0][0], store.fallback.hit([charge], True)[0][0]) == (1, 0)


def test_a_full_set_of_places_is_neither_remembered_nor_carried_into_an_outage(
    settings, redis_server, monkeypatch
):
    settings.CACHES = {"default": redis_server.cache()}
    store, charge = process.get().store, (Window("places", 1, periods.AT_ONCE), "a", 1)
    stamp = store.hit([charge])[0][3]
    assert store.hit([charge])[0][1]
    store.primary.refund([(charge, stamp)])  # as another worker would
    assert not store.hit([charge])[0][1]
    monkeypatch.setattr(store, "outage", "down")
    assert not store.hit([charge])[0][1]
