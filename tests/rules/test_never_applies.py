"""A limit that cannot apply as it is written says so."""

import pytest

from ratelimit_window import ratelimit
from ratelimit_window.engine import arrivals
from ratelimit_window.models import Rule
from ratelimit_window.rules import url_names
from tests.support.admin import APP, RULE
from tests.support.calls import command, data, ok, problems, statuses

pytestmark = pytest.mark.django_db


@pytest.fixture(autouse=True)
def _new_worker():
    arrivals.tally_of.cache_clear()
    url_names.log_problem.cache_clear()


def warnings():
    return " ".join(entry["warning"] for entry in data("list")).strip()


@pytest.mark.parametrize("names", [["ping", "search"], "ping, search", "p*, sea*"])
def test_url_name_takes_several_names_and_wildcards(configure, names):
    configure(LIMITS=[{"name": "n", "url_name": names, "rate": "1/h"}])
    found = [statuses(each, 1)[0] for each in ("/ping/", "/search/", "/api/items/1/", "/no/")]
    assert (found, problems()) == ([200, 429, 200, 404], {})


def test_a_rule_file_takes_several_url_names(tmp_path):
    rule = '{"name": "n", "rate": "1/h", "url_name": "ping,search"}'
    (tmp_path / "rules").write_text(f'{{"version": 1, "rules": [{rule}]}}')
    command("import", tmp_path / "rules")
    assert Rule.objects.get().url_name == "ping, search"


@pytest.mark.parametrize(
    ("names", "code"), [("pnig", "W015"), (["ping", "x*"], "W015"), ([], "E001"), (7, "E001")]
)
def test_check_reports_a_url_name_that_names_nothing(configure, names, code):
    configure(LIMITS=[{"name": "n", "url_name": names, "rate": "1/h"}])
    assert list(problems()) == [code]


def test_the_form_the_log_and_the_list_report_a_stored_typo(admin_client, caplog):
    said = "No URL is named pnig."
    assert said in admin_client.post(f"{APP}rule/add/", RULE | {"url_name": "pnig"}).text
    Rule.objects.create(name="r", rate="1/h", url_name="pnig")
    assert said in admin_client.get(f"{APP}limits/").text
    assert (warnings(), caplog.text.count(said)) == (said, 1)


@pytest.mark.parametrize("key", ["post:username", "get:q", "ip, header:X-Key", "cookie:id", "user"])
def test_a_value_that_never_arrives_is_reported(serve, admin_client, caplog, key):
    serve(a=ratelimit("99/h", key=key, name="n")(ok))
    statuses("/a/", 25, method="post", data={"login": "kim"})
    assert caplog.text.count("20 requests, so they were counted by address") == 1
    assert "25 requests" in warnings()
    assert "25 requests" in admin_client.get(f"{APP}limits/").text


def test_correcting_the_key_ends_the_report():
    Rule.objects.create(name="r", rate="99/h", key="post:username")
    statuses("/ping/", 20, method="post", data={"login": "kim"})
    assert "post:username never arrived" in warnings()
    Rule.objects.update(key="post:login")
    assert not warnings()


def test_a_field_that_sometimes_arrives_is_not_reported(serve, caplog):
    serve(a=ratelimit("99/h", key="post:login", name="n")(ok))
    statuses("/a/", 25)
    statuses("/a/", 1, method="post", data={"login": "kim"})
    statuses("/a/", 25, method="post")
    assert (warnings(), caplog.text) == ("", "")


def test_check_reports_a_user_key_when_nothing_signs_anyone_in(settings, serve, configure):
    serve(a=ratelimit("9/h", key="user", name="on-view")(ok))
    assert not problems()
    settings.MIDDLEWARE = [
        each
        for each in settings.MIDDLEWARE
        if each.startswith("django.contrib.sess") or "ratelimit" in each
    ]
    assert "'on-view'" in problems()["W016"]
    configure(LIMITS=[{"name": "in-settings", "rate": "1/h", "key": "user"}])
    assert "'in-settings'" in problems()["W016"]


def test_user_or_ip_expects_anonymous_visitors(settings, serve, caplog):
    settings.MIDDLEWARE = [each for each in settings.MIDDLEWARE if ".auth." not in each]
    serve(a=ratelimit("99/h", key="user_or_ip", name="n")(ok))
    Rule.objects.create(name="r", rate="99/h", key="user_or_ip")
    statuses("/a/", 25)
    assert (warnings(), caplog.text, "W016" in problems()) == ("", "", False)
