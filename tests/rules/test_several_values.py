"""Conditions on the agent, the query and headers; lists of values; exceptions."""

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.urls import path
from django.utils import translation

from ratelimit_window import ratelimit
from ratelimit_window.models import Rule
from ratelimit_window.rules.rule import SETTINGS, CompiledRule
from tests.support.calls import ok, problems, statuses

pytestmark = pytest.mark.django_db


def agent(text):
    return {"HTTP_USER_AGENT": text}


def query(text):
    return {"QUERY_STRING": text}


def at(path):
    return {"path": path}


def on(host):
    return {"HTTP_HOST": host}


@pytest.mark.parametrize(
    ("condition", "meeting", "missing"),
    [
        (
            {"user_agent": ["gptbot", "Büro"]},
            [agent("x GPTBot/1"), agent("x" * 8000 + "GPTBOT"), agent("BÃ\x9cRO")],
            [agent("GPT Bot"), agent("\xff"), {}],
        ),
        ({"user_agent": "\ufeffbot \r\n\r\n ! Googlebot"}, [agent("bot")], [agent("Googlebot")]),
        ({"user_agent": "!Mozilla"}, [agent("curl"), {}], [agent("mozilla/5.0")]),
        (
            {"query": "color"},
            [query("color"), query("a=1&%63olor=red"), query("a&" * 4000 + "color=1")],
            [query("colors=1"), query("a=color"), query("a=%26color"), {}],
        ),
        (
            {"query": ["color=dark red", "?utm_*", "!page=1"]},
            [query("color=dark+red&color=blue"), query("utm_source=x&page=10")],
            [query("color=dark"), query("utm_source=x&page=1")],
        ),
        (
            {"query": ["!page=1", "!page=2", "!feed"]},
            [query("page=1&page=50"), query("p%61ge=50&page=1"), query("page=1&page"), {}],
            [query("page=1&a=2&page=%32"), query("page=1&page=50&feed=a&feed=b")],
        ),
        ({"header": "x-debug"}, [{"HTTP_X_DEBUG": "0"}], [{"HTTP_X_DEBUG": ""}, {}]),
        (
            {"header": ["Accept:*JSON*", "Content-Type: text/[x]"]},
            [{"HTTP_ACCEPT": "application/json"}, {"CONTENT_TYPE": "text/[x]"}],
            [{"HTTP_ACCEPT": "text/html"}, {"CONTENT_TYPE": "text/x"}],
        ),
        ({"header": "!Accept-Language"}, [{}], [{"HTTP_ACCEPT_LANGUAGE": "de"}]),
        ({"path": ["/*", "!/health"]}, [at("/"), at("/health/x")], [at("/health/")]),
        ({"path": "!/health"}, [at("/ping/")], [at("/health")]),
        ({"path": ["/a,b", "/c/*"]}, [at("/a,b"), at("/c/d")], [at("/a")]),
        ({"url_name": ["admin:*", "!admin:login"]}, [at("/admin/")], [at("/admin/login/"), {}]),
        ({"url_name": "!item"}, [{}, at("/nowhere")], [at("/api/items/7/")]),
        ({"host": "a.example, b.example"}, [on("a.example"), on("b.example")], [on("c.example")]),
        ({"host": [".example", "!a.example"]}, [on("b.example")], [on("A.example:80")]),
        ({"host": "!a.example"}, [on("b.example")], [on("a.example")]),
    ],
)
def test_a_rule_applies_if_a_value_matches_and_no_exception_does(
    rules, client, condition, meeting, missing
):
    rules({"rate": "0/m", **condition})
    sent = [{"method": "GET", "path": "/ping/", **each} for each in meeting + missing]
    refused = [client.generic(**each).status_code == 429 for each in sent]
    assert refused == [True] * len(meeting) + [False] * len(missing)


def test_an_allow_rule_does_not_exempt_a_parameter_that_also_has_another_value(rules, get):
    rules({"rate": "0/m"}, {"action": "allow", "query": ["as=rss", "!full=1"]})
    queries = "as=rss", "as=rss&as=html", "as=rss&full=0", "as=rss&full=0&full=1"
    assert [get(f"/ping/?{each}") for each in queries] == [200, 429, 200, 429]


@pytest.mark.parametrize("typed", ["/a, /b", "/a,/b", "/* !/health", "/a *.php"])
def test_paths_on_one_line_are_refused_when_typed_and_stay_valid_if_stored(typed):
    rule = Rule(name="r", rate="1/m", path=typed)
    with pytest.raises(ValidationError, match="several paths"):
        rule.full_clean()
    rule.save()
    rule.full_clean()
    assert rule.compile().path.wanted == (typed,)


def test_a_query_is_found_under_both_kinds_of_server(rules, get):
    rules({"rate": "0/m", "query": "größe=é"})
    assert [get("/ping/?größe=é"), get("/ping/?größe=e")] == [429, 200]


def test_another_charset_does_not_hide_a_parameter(rules, client):
    rules({"rate": "0/m", "query": "color"})
    hidden = "color=1".encode("cp037").decode("latin-1")
    response = client.get("/ping/", QUERY_STRING=hidden, CONTENT_TYPE="text/plain; charset=cp037")
    assert "color" in response.wsgi_request.GET
    assert response.status_code == 429


def test_a_request_that_matches_two_values_counts_once(rules):
    rules({"rate": "2/m", "path": ["/ping", "/p*", "/*"]})
    assert statuses("/ping/", 3) == [200, 200, 429]


@pytest.mark.parametrize(("action", "status"), [("block", 200), ("allow", 429)])
def test_an_exception_covers_a_page_in_every_language(settings, rules, serve, action, status):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.middleware.locale.LocaleMiddleware"]
    serve(*i18n_patterns(path("in/", ratelimit("0/m")(ok) if action == "allow" else ok)))
    rules({"action": action, "path": ["/*", "!/in"]})
    with translation.override("en"):
        assert statuses("/de/in/", 1) == [status]


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        (["a, b", "\\!c"], [200, 429, 429, 429]),
        (["a, b", "!!c"], [200, 429, 200, 200]),
        ("!a, b", [429, 200, 429, 200]),
    ],
)
def test_groups_take_several_names_and_exceptions(rules, get, group, expected):
    a, c = (Group.objects.create(name=name) for name in ("a, b", "!c"))
    users = [User.objects.create(username=name) for name in "xyz"]
    a.user_set.set(users[::2]), c.user_set.set(users[1:])
    rules({"rate": "0/m", "group": group})
    assert [get("/ping/", user) for user in (None, *users)] == expected


def test_a_list_follows_a_renamed_group():
    group = Group.objects.create(name="pro")
    Rule.objects.create(name="a", group=["pro plus", "pro"])
    Rule.objects.create(name="b", group="!pro")
    group.name = "!paid"
    group.save()
    assert [rule.group for rule in Rule.objects.all()] == ["pro plus\n\\!paid", "!!paid"]


@pytest.mark.parametrize(
    ("field", "value", "said"),
    [
        *((name, [], "no value") for name in ("path", "host", "group", "query", "limits")),
        ("user_agent", "", "no value"),
        ("user_agent", [" "], "no value"),
        ("user_agent", "!", "needs a value"),
        ("user_agent", [1], "neither text"),
        ("user_agent", "x" * 501, "more than 500"),
        ("user_agent", ["x"] * 50_001, "more than 50000"),
        ("query", "a=1&b=2", "not one parameter"),
        ("query", "color, size", "not one parameter"),
        ("query", "color!=red", "not one parameter"),
        ("query", "color=red, size=big", "not one parameter"),
        ("query", "/search?color=red", "not one parameter"),
        ("query", "color: red", "not one parameter"),
        ("path", "/a, /b", "comma as %2C"),
        ("limits", "*", "not a name"),
        ("limits", ["!login"], "not a name"),
        ("header", "HTTP_ACCEPT", "not a header's name"),
        ("path", ["/a", "!b"], "must start with a slash"),
        ("limits", "pages", "whose action is allow"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_value_is_refused_under_its_field(field, value, said):
    with pytest.raises(ValidationError) as caught:
        CompiledRule({"name": "r", "action": "block", field: value}, SETTINGS)
    assert said in caught.value.message_dict[field][0]


def test_a_stored_rule_cannot_be_used_to_spell_out_a_credential():
    kinds = ["Cookie", "Cookie: *sessionid=*", "Authorization: Bearer *"]
    assert Rule(name="r", rate="1/m", header=kinds).compile().header.wanted == tuple(kinds)
    for guess in "Cookie: *sessionid=a*", "!authorization: Bearer a*", "Authorization: *Q=*":
        with pytest.raises(ValidationError, match="part of a credential"):
            Rule(name="r", rate="1/m", header=guess).compile()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"user_agent": "Googlebot"}, {"W017"}),
        ({"header": "X-Debug", "path": "/a", "networks": "0.0.0.0/0"}, {"W017"}),
        ({"query": "a", "group": "!pro"}, {"W017"}),
        ({"user_agent": "Googlebot", "networks": "192.0.2.0/24", "limits": ["pages"]}, set()),
        ({"user_agent": "GPTBot, CCBot", "group": "pro"}, {"W018"}),
        *(
            ({"user_agent": typed, "group": "pro"}, {"W018"})
            for typed in ("*bot*", '"GPTBot"', "User-agent: GPTBot", "(none)", "*like Gecko*")
        ),
        ({"user_agent": "KHTML, like Gecko; compatible; GPTBot", "group": "pro"}, set()),
        ({"networks": "192.0.2.0/24", "limits": ["page"]}, {"E012"}),
    ],
)
def test_check_reports_an_allow_rule_that_would_not_do_what_was_meant(configure, fields, expected):
    configure(LIMITS=[{"name": "pages", "rate": "9/m"}, {"name": "r", "action": "allow", **fields}])
    assert problems().keys() & {"W017", "W018", "E012"} == expected
