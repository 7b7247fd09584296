"""A rule covers every URL of its page, and counts a redirected visit once."""

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.urls import path, re_path
from django.utils import translation
from django.utils.functional import lazy
from rest_framework.urlpatterns import format_suffix_patterns

from ratelimit_window import ratelimit
from ratelimit_window.models import Override
from tests.support.admin import APP, RULE
from tests.support.calls import ME, command, data, ok, statuses, used

pytestmark = pytest.mark.django_db

DJANGO = ["django.middleware.locale.LocaleMiddleware", "django.middleware.common.CommonMiddleware"]
JOIN = lazy(lambda: "beitreten/" if translation.get_language() == "de" else "join/", str)()


def other(request, **kwargs):
    return ok(request)


@pytest.fixture(params=["above", "below"])
def site(request, settings, serve):
    settings.LANGUAGE_CODE = "en"
    ours = settings.MIDDLEWARE
    settings.MIDDLEWARE = DJANGO + ours if request.param == "above" else ours + DJANGO
    serve(
        path("my/login/", other),  # "my" is also the code for Burmese
        *i18n_patterns(path("login/", ok), path("ping/", other)),
        *format_suffix_patterns([path("api/codes/", ok)]),
        re_path(r"^api/codes\.bak$", other),
    )
    with translation.override("en"):
        yield


def visit(*paths):
    return [statuses(each, 1, follow=True)[0] for each in paths]


def test_a_path_rule_covers_every_language(site, rules):
    rules({"path": "/login/", "rate": "2/h"})
    assert visit("/de/login/", "/fr/login/", "/en/login/", "/my/login/") == [200, 200, 429, 200]


@pytest.mark.parametrize("prefix_default", [True, False])
def test_a_path_rule_covers_a_translated_route(site, serve, rules, prefix_default):
    serve(*i18n_patterns(path(JOIN, ok, name="join"), prefix_default_language=prefix_default))
    rules({"path": "/join/", "rate": "2/h"})
    assert visit("/de/beitreten/", "/join/", "/de/beitreten/") == [200, 200, 429]


def test_a_path_rule_covers_a_format_suffix(site, rules):
    rules({"path": "/api/codes/*", "rate": "2/h"}, {"path": "/api/*", "rate": "9/h"})
    found = visit("/api/codes/", "/api/codes.json", "/api/codes.api", "/api/codes.bak/x")
    assert found == [200, 200, 429, 404]


def test_an_allow_rule_covers_its_own_page_and_no_other(site, rules):
    allowed = ({"path": each, "action": "allow"} for each in ("/login", "/ping", "/api/codes"))
    rules({"rate": "0/h"}, *allowed)
    assert visit("/de/login/", "/api/codes.json", "/ping/") == [200] * 3
    assert visit("/de/ping/", "/my/login/", "/login.php") == [429] * 3


@pytest.mark.parametrize(
    ("pattern", "url", "shown"),
    [("/login/", "/de/login/", "/en/login/"), ("/api/codes/*", "/api/codes.json", "format&gt;")],
)
def test_explain_preview_and_replay_agree(
    site, configure, admin_client, tmp_path, pattern, url, shown
):
    configure(LIMITS=[{"name": "n", "path": pattern, "rate": "0/h"}])
    assert "Refused with 429 by n" in command("explain", url)
    page = admin_client.post(f"{APP}rule/add/", RULE | {"path": pattern, "_preview": "1"}).text
    assert f"{shown}</code>" in page
    log = tmp_path / "log"
    log.write_text(f'192.0.2.1 - - [04/Jan/2027:10:00:00 +0000] "GET {url} HTTP/1.1" 200 5\n' * 2)
    assert "'refused': 2" in str(data("replay", log))
    assert "'refused': 1" in str(data("replay", log, "--rate", "1/h", "--path", pattern))


@pytest.mark.parametrize("url", ["/search", "/login/", "/login", "/de/login"])
class TestRedirects:
    def test_a_visit_counts_once(self, site, configure, url):
        configure(LIMITS=[{"name": "n", "rate": "4/h"}])
        assert visit(*[url] * 5) == [200] * 4 + [429]
        assert used()["n", ME] == 4

    def test_a_redirect_is_no_error(self, site, configure, url):
        configure(LIMITS=[{"name": "n", "rate": "2/h", "count": "errors"}])
        assert visit(*[url] * 4, "/no", "/de/no", "/no") == [200] * 4 + [404, 404, 429]

    def test_redirects_cannot_be_flooded(self, site, configure, url):
        configure(LIMITS=[{"name": "n", "rate": "4/h"}])
        assert statuses(url, 6)[4:] == [429, 429]


def test_a_missing_slash_is_an_error_where_nothing_appends_it(rules, get):
    rules({"rate": "1/h", "count": "errors"})
    assert [get("/search"), get("/search/")] == [404, 429]


def for_bots(request):
    return "9/m" if "bot" in request.GET else None


def test_an_override_for_everyone_limits_only_requests_that_have_a_rate(serve):
    serve(a=ratelimit(for_bots, name="bots")(ok))
    command("set", "bots", "--rate", "1/m")
    Override.objects.create(limit="bots", client=ME, mode="enforce")
    assert statuses("/a/", 2) + statuses("/a/?bot", 2) == [200, 200, 200, 429]


def test_a_clients_own_rate_applies_to_requests_that_have_none(serve):
    serve(a=ratelimit(for_bots, name="bots")(ok))
    Override.objects.create(limit="bots", client=ME, rate="1/m")
    assert statuses("/a/", 2) == [200, 429]


def test_a_rate_set_in_a_test_limits_only_requests_that_have_a_rate(serve, ratelimits):
    serve(a=ratelimit(for_bots, name="bots")(ok))
    ratelimits.set("bots", "1/m")
    assert statuses("/a/", 2) + statuses("/a/?bot", 2) == [200, 200, 200, 429]


def test_a_limit_that_is_off_does_not_call_its_rate_function(serve):
    serve(a=ratelimit(lambda request: 1 / 0, name="broken")(ok))
    Override.objects.create(limit="broken", mode="off")
    assert statuses("/a/", 1) == [200]


def test_a_visit_that_the_admin_redirects_counts_once(settings, configure, admin_client):
    settings.MIDDLEWARE = [DJANGO[1], *settings.MIDDLEWARE]
    configure(LIMITS=[{"name": "n", "rate": "4/h", "key": "global"}])
    urls = "/admin/auth/user", "/admin/auth/none"
    assert [admin_client.get(each, follow=True).status_code for each in urls] == [200, 404]
    assert used() == {("n", "global"): 2, ("n", "global + redirect"): 1}
