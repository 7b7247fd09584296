"""Rules and overrides, as the middleware applies them."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from io import BytesIO, StringIO
from unittest.mock import Mock

import pytest
from asgiref.sync import SyncToAsync, async_to_sync
from django.conf.urls.i18n import i18n_patterns
from django.contrib.auth.models import Group, User
from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.db import IntegrityError, OperationalError, transaction
from django.test import AsyncClient, AsyncRequestFactory, Client
from django.urls import path
from django.utils import translation
from django.views.decorators.csrf import csrf_exempt

from ratelimit_window import Limit, ratelimit
from ratelimit_window.engine import process
from ratelimit_window.middleware import RateLimitMiddleware
from ratelimit_window.models import Override, Rule
from ratelimit_window.operations import activity
from ratelimit_window.operations.steering import after
from ratelimit_window.rules import loader
from tests.support.calls import aok, command, ok, statuses, used

pytestmark = pytest.mark.django_db
ME = "127.0.0.1"


@pytest.fixture(params=["settings", "database"])
def rules(request, configure):
    def add(*entries):
        entries = [{"name": f"r{n}", **entry} for n, entry in enumerate(entries)]
        if request.param == "settings":
            configure(LIMITS=entries)
        else:
            Rule.objects.bulk_create(Rule(**entry) for entry in entries)

    return add


@pytest.fixture(params=["wsgi", "asgi"])
def get(request):
    def get(path, user=None):
        client = Client() if request.param == "wsgi" else AsyncClient()
        if user:
            client.force_login(user)
        return (client.get if request.param == "wsgi" else async_to_sync(client.get))(
            path
        ).status_code

    return get


def test_a_path_that_is_a_404(rules, get):
    rules({"path": "/api/*", "rate": "2/m"})
    assert [get("/api/none") for _ in range(3)] + [get("/ping/")] == [404, 404, 429, 200]


@pytest.mark.parametrize(
    ("condition", "meets", "misses"),
    [
        ({"url_name": "item"}, {"path": "/api/items/7/"}, {}),
        ({"url_name": "admin:login"}, {"path": "/admin/login/"}, {}),
        ({"method": "post, put"}, {"method": "PUT"}, {}),
        (
            {"host": "API.example.com"},
            {"HTTP_HOST": "api.example.com:80"},
            {"HTTP_HOST": "example.com"},
        ),
        ({"host": "*.example.com"}, {"HTTP_HOST": "a.example.com"}, {"HTTP_HOST": "aexample.com"}),
        (
            {"networks": "192.0.2.0/24\n2001:db8::5"},
            {"REMOTE_ADDR": "2001:db8::5"},
            {"REMOTE_ADDR": "2001:db8::6"},
        ),
        ({"networks": "192.0.2.0/24", "path": "/ping"}, {"REMOTE_ADDR": "192.0.2.9"}, {}),
    ],
)
def test_conditions(rules, client, condition, meets, misses):
    rules({"rate": "0/m", **condition})
    found = [
        client.generic(**{"method": "GET", "path": "/ping/", **each}) for each in (meets, misses)
    ]
    assert [response.status_code for response in found] == [429, 200]


def test_plans_by_group(rules, get):
    free, pro = (User.objects.create(username=name) for name in ("free", "pro"))
    pro.groups.add(Group.objects.create(name="pro"))
    rules(
        {"users": "anonymous", "rate": "1/m"},
        {"users": "signed_in", "rate": "3/m", "key": "user"},
        {"group": "pro", "rate": "2/m", "key": "user"},
    )
    admitted = [[get("/ping/", user) for _ in range(5)].count(200) for user in (None, free, pro)]
    assert admitted == [1, 3, 2]


def test_allow_wins_then_block_then_every_limit(rules, serve, client):
    serve(a=ratelimit("0/m")(ok))
    rules(
        {"action": "allow", "networks": "192.0.2.1"},
        {"action": "block", "networks": "192.0.2.0/24"},
        {"rate": "5/m"},
        {"rate": "1/h"},
    )
    assert statuses("/a/", 3, REMOTE_ADDR="192.0.2.1") == [200] * 3
    blocked = client.get("/ping/", REMOTE_ADDR="192.0.2.2")
    assert (blocked.status_code, "Retry-After" in blocked, "RateLimit" in blocked) == (
        403,
        False,
        False,
    )
    assert statuses("/ping/", 2) == [200, 429]
    assert used() == {("r2", ME): 1, ("r3", ME): 1}


def test_watching_changes_no_response(rules, client):
    rules(
        {"mode": "watch", "rate": "1/m"},
        {"mode": "watch", "action": "block"},
        {"mode": "watch", "action": "allow"},
        {"mode": "off", "rate": "0/m"},
        {"rate": "3/m"},
    )
    responses = [client.get("/ping/") for _ in range(4)]
    assert [each.status_code for each in responses] == [200, 200, 200, 429]
    assert {each["RateLimit-Policy"] for each in responses} == {'"r4";q=3;w=60'}
    assert not responses[2].wsgi_request.limited
    totals = {each.limit: each.totals for each in activity.last_hour(["r0", "r1", "r4"], 9)[0]}
    assert totals == {
        "r0": {"admitted": 1, "refused": 0, "watched": 3},
        "r1": {"admitted": 0, "refused": 0, "watched": 4},
        "r4": {"admitted": 3, "refused": 1, "watched": 0},
    }


def test_watching_users_adds_no_vary_header(rules, admin_client):
    rules({"mode": "watch", "rate": "1/m", "key": "user", "users": "signed_in"})
    assert "Vary" not in admin_client.get("/ping/")
    assert list(used().values()) == [1]
    assert "Cookie" in admin_client.get("/admin/")["Vary"]


def test_watching_leaves_a_large_upload_unread(settings, rules, serve, client):
    def upload(request):
        request.upload_handlers = []  # which fails once the body has been parsed
        return ok(request)

    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 1000
    serve(a=csrf_exempt(upload))
    rules({"mode": "watch", "rate": "1/m", "key": "post:k"})
    assert client.post("/a/", {"k": "x", "file": BytesIO(bytes(5000))}).status_code == 200

    serve(a=csrf_exempt(ok))
    Override.objects.create(limit=next(iter(process.get().ruleset.rules)), mode="enforce")
    padded = ({"k": "x", "file": BytesIO(bytes(5000))} for _ in range(2))
    assert [client.post("/a/", each).status_code for each in padded] == [200, 429]


def test_a_url_name_in_any_language(settings, rules, serve):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.locale.LocaleMiddleware"]
    serve(*i18n_patterns(path("in/", ok, name="in")))
    rules({"url_name": "in", "rate": "1/m"})
    with translation.override("en"):
        assert statuses("/fr/in/", 1) + statuses("/de/in/", 1) == [200, 429]


def test_start_and_expiry(ratelimits, rules):
    rules({"rate": "0/m", "starts": after(10), "expires": after(20)})
    found = []
    for step in 9.999, 0.001, 9.999, 0.001:
        ratelimits.advance(step)
        found += statuses("/ping/", 1)
    assert found == [200, 429, 429, 200]


def test_an_exempt_view_is_spared_limits_but_not_blocks(rules, serve, view):
    serve(a=ratelimit.exempt(view), b=view)
    rules({"rate": "0/m"}, {"action": "block", "networks": "192.0.2.1"})
    found = statuses("/a/", 1) + statuses("/b/", 1) + statuses("/a/", 1, REMOTE_ADDR="192.0.2.1")
    assert found == [200, 429, 403]


def test_no_query_and_no_user_unless_a_matching_rule_asks(admin_client, django_assert_num_queries):
    Rule.objects.create(name="all", rate="9/m")
    Rule.objects.create(name="users", rate="9/m", key="user", path="/search")
    admin_client.get("/ping/")
    with django_assert_num_queries(0):
        assert "Vary" not in admin_client.get("/ping/")
    with django_assert_num_queries(2):
        admin_client.get("/search/")


@pytest.mark.parametrize("store", ["local", "redis"])
def test_async_requests_stay_on_the_event_loop(
    settings, configure, redis_server, monkeypatch, store
):
    configure(LIMITS=[{"name": "site", "rate": "9/m"}])
    if store == "redis":
        settings.CACHES = {"default": redis_server.cache()}
    site = RateLimitMiddleware(ratelimit("3/m", key=("ip", "header:k"))(aok))

    async def run():
        await site(AsyncRequestFactory().get("/"))  # the first one connects
        with monkeypatch.context() as patch:
            patch.delattr(SyncToAsync, "__call__")
            patch.delattr(ThreadPoolExecutor, "submit")
            return [(await site(AsyncRequestFactory().get("/"))).status_code for _ in range(4)]

    assert asyncio.run(run()) == [200, 200, 429, 429]


def test_a_typo_in_the_settings_stops_the_server_from_starting(configure):
    configure(LIMITS=[{"name": "api", "rate": "1/m", "methods": "GET"}])
    with pytest.raises(ImproperlyConfigured, match=r"LIMITS\['api'\].*Did you mean: method\?"):
        RateLimitMiddleware(ok)


class TestStoredRules:
    def test_every_kind_of_write_applies_and_a_rollback_does_not(self):
        rule = Rule.objects.create(name="a", rate="0/m")
        assert statuses("/ping/", 1) == [429]
        Rule.objects.update(mode="off")
        with transaction.atomic():
            rule.save()
            assert statuses("/ping/", 1) == [429]
            transaction.set_rollback(True)
        assert statuses("/ping/", 1) == [200]
        rule.save()
        Rule.objects.all().delete()
        assert statuses("/ping/", 1) == [200]

    def test_an_invalid_row_is_skipped_logged_and_marked(self, admin_client, caplog):
        Rule.objects.create(name="bad", rate="0/m", key="os.system")
        Rule.objects.create(name="good", rate="1/m", path="/ping")
        Override.objects.create(limit="good", rate="many")
        assert statuses("/ping/", 2) == [200, 429]
        assert "Rule 'bad' is skipped: key: 'os.system' names a function" in caplog.text
        for page in "rule", "limits", "override":
            assert (
                b"so it is skipped" in admin_client.get(f"/admin/ratelimit_window/{page}/").content
            )

    def test_validation_gives_fields_their_usual_spelling(self):
        rule = Rule(name="a", rate="100 per Minute", method="put post", key="IP,Header:K", ban="60")
        rule.full_clean()
        rule.save()
        rule.refresh_from_db()
        assert (rule.rate, rule.method, rule.key, rule.ban) == (
            "100/m",
            "POST, PUT",
            "ip, header:K",
            "1m",
        )

    def test_names_are_unique(self):
        limit = Limit("1/m", name="taken")
        with pytest.raises(ValidationError, match="override it"):
            Rule(name=limit.name, rate="1/m").full_clean()
        Rule.objects.create(name="a")
        with pytest.raises(IntegrityError), transaction.atomic():
            Rule.objects.create(name="a")

    def test_an_overrides_client_must_be_in_its_stored_form(self):
        with pytest.raises(ValidationError, match="neither an address nor user:"):
            Override(limit="a", client="ann", rate="5/d").full_clean()

    def test_a_rule_follows_its_renamed_group(self):
        group = Group.objects.create(name="pro")
        Rule.objects.create(name="a", rate="1/m", group="pro")
        group.name = "gold"
        group.save()
        assert Rule.objects.get().group == "gold"


class TestOverrides:
    def test_one_limit_changes_and_keeps_its_count(self, each_store, settings, serve):
        settings.MIDDLEWARE = []
        serve(a=ratelimit("2/m", name="a")(ok), b=ratelimit("2/m", name="b")(ok))
        assert statuses("/a/", 3) == [200, 200, 429]
        Override.objects.create(limit="a", rate="3/m")
        assert statuses("/a/", 2) + statuses("/b/", 3) == [200, 429, 200, 200, 429]

    def test_a_clients_own_beats_everyones_until_it_expires(self, ratelimits):
        sms = Limit("9/d", name="sms")
        command("set", "sms", "--rate", "1/d")
        command("set", "sms", "--rate", "5/d", "--client", "ann", "--for", "2h")
        assert (sms.hit("ann").quota, sms.hit("bob").quota) == (5, 1)
        ratelimits.advance("2h")
        assert not sms.hit("ann")
        command("unset", "sms")
        assert sms.hit("ann").remaining == 7

    @pytest.mark.parametrize(
        ("rule", "mode", "status"),
        [
            ({"rate": "0/m"}, "off", 200),
            ({"rate": "0/m"}, "watch", 200),
            ({"rate": "0/m", "mode": "off"}, "enforce", 429),
            ({"action": "block"}, "off", 200),
            ({"action": "block", "mode": "watch"}, "enforce", 403),
        ],
    )
    def test_modes(self, rules, rule, mode, status):
        rules(rule)
        Override.objects.create(limit="r0", mode=mode, client=ME)
        assert statuses("/ping/", 1) == [status]
        assert statuses("/ping/", 1, REMOTE_ADDR="192.0.2.1") != [status]

    def test_loosening_frees_a_banned_client(self, each_store, serve):
        serve(a=ratelimit("1/m", name="a", ban="1d")(ok))
        assert statuses("/a/", 2) == [200, 429]
        command("set", "a", "--rate", "3/m")
        assert statuses("/a/", 3) == [200, 200, 429]

    def test_a_temporary_one_leaves_a_lasting_one_beneath_it(self, ratelimits):
        sms = Limit("9/d", name="sms")
        command("set", "sms", "--rate", "50/d")
        command("set", "sms", "--rate", "400/d", "--for", "1h")
        assert "replaces: 400/d until" in command("set", "sms", "--rate", "500/d", "--for", "1h")
        assert sms.peek().quota == 500
        ratelimits.advance("1h")
        assert sms.peek().quota == 50
        command("set", "sms", "--rate", "1/d", "--for", "1h")
        assert "applies again: 50/d" in command("unset", "sms")
        command("unset", "sms")
        assert (sms.peek().quota, Override.objects.count()) == (9, 0)

    @pytest.mark.parametrize("key", ["header:X-Real-IP", "header:X-Key", ("ip", "header:X-Key")])
    def test_an_address_as_the_client(self, serve, key):
        serve(a=ratelimit("0/m", name="a", key=key)(ok))
        command("set", "a", "--mode", "off", "--client", "192.0.2.9")
        assert statuses("/a/", 1, REMOTE_ADDR="192.0.2.9", HTTP_X_REAL_IP="192.0.2.9") == [200]


@pytest.mark.parametrize(
    "terms", [{"mode": "off"}, {"mode": "watch"}, {"rate": "1/m", "client": "192.0.2.1"}]
)
def test_an_override_asks_no_key_function_about_a_request_with_no_rate(db, serve, terms):
    serve(a=ratelimit(lambda request: None, key=lambda request: request.user.email, name="n")(ok))
    Override.objects.create(limit="n", **terms)
    assert statuses("/a/", 2) == [200, 200]


class Replica:
    def db_for_read(self, model, **hints):
        return "lagging" if model in (Rule, Override) else None


def test_rules_and_overrides_are_never_read_from_a_replica(settings):
    settings.DATABASE_ROUTERS = [Replica()]
    Rule.objects.create(name="r", rate="5/m")
    for rate in "9/m", "1/m":
        command("set", "r", "--rate", rate)
    assert Override.objects.get().rate == "1/m"


def test_a_group_rename_that_fails_moves_no_rule(transactional_db):
    free, _ = (Group.objects.create(name=name) for name in ("free", "pro"))
    Rule.objects.create(name="r", rate="5/m", group="free")
    free.name = "pro"
    with pytest.raises(IntegrityError):
        free.save()
    assert Rule.objects.get().group == "free"


def test_the_command_says_when_it_cannot_read_the_rules(monkeypatch):
    monkeypatch.setattr(loader, "read", Mock(side_effect=OperationalError("gone")))
    for words in ["list"], ["explain", "/"], ["show", "ann"]:
        command(*words, stderr=(errors := StringIO()))
        assert "overrides and users are left out: gone" in errors.getvalue()


def test_a_time_needs_a_year_that_a_database_can_hold():
    with pytest.raises(ValidationError, match="is not a time"):
        Rule(name="r", rate="5/m", starts=datetime(1, 1, 1, tzinfo=UTC)).full_clean()
