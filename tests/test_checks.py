import pytest
from django.core import checks
from django.urls import path

from ratelimit_window import ratelimit
from tests.support.calls import ok, statuses

OURS = "ratelimit_window.middleware.RateLimitMiddleware"


def problems(deploy=False):
    found = checks.run_checks(tags=["ratelimit"], include_deployment_checks=deploy)
    return {each.id.removeprefix("ratelimit_window."): f"{each.msg} {each.hint}" for each in found}


def test_a_plain_site_has_none(each_store):
    assert problems() == {}


@pytest.mark.parametrize(
    ("values", "check", "message"),
    [
        ({"TRUSTED_PROXY": 1}, "E001", "Did you mean: TRUSTED_PROXIES?"),
        ({"store": "local"}, "E001", "Did you mean: STORE?"),
        ({"TRUSTED_PROXIES": True}, "E001", "TRUSTED_PROXIES"),
        ({"TRUSTED_PROXIES": ["10.0.0/8"]}, "E001", "not an address or a network"),
        ({"STORE": "redis"}, "E001", "auto, local, cache"),
        ({"TIMEOUT": 250}, "E001", "from 0.001 to 60"),
        ({"LIMITS": {"name": "a"}}, "E001", "a list"),
        ({"LIMITS": [{"name": "a", "rate": "5/hh"}]}, "E001", "LIMITS['a']: rate"),
        ({"LIMITS": [{"rate": "5/h"}]}, "E001", "LIMITS[0]: name"),
        ({"LIMITS": [{"name": "a", "rate": "5/h"}] * 2}, "E001", "Another limit"),
        ({"LIMITS": [{"name": "a", "action": "block", "networks": []}]}, "E001", "no network"),
        ({"STORE": "no.such.Store"}, "E002", "No module named"),
        ({"CACHE": "limits"}, "E002", "no alias"),
        ({"STORE": "cache"}, "W002", "each process"),
        ({"LOCAL_DIR": "/no/such/place"}, "W003", "not a directory"),
        ({"REFUSAL_VIEW": "no.view"}, "E003", "cannot be imported"),
        ({"LIMITS": [{"name": "a", "rate": "no.rate"}]}, "E003", "cannot be imported"),
    ],
)
def test_settings(configure, values, check, message):
    configure(**values)
    assert message in problems()[check]


@pytest.mark.parametrize(
    "backend", ["db.DatabaseCache", "filebased.FileBasedCache", "dummy.DummyCache"]
)
def test_caches_that_cannot_count(settings, configure, backend):
    settings.CACHES = {
        "default": {"BACKEND": f"django.core.cache.backends.{backend}", "LOCATION": "x"}
    }
    assert problems() == {}
    configure(STORE="cache")
    assert "no atomic incr" in problems()["E002"]


def test_the_middleware_and_its_place(settings, configure):
    others = [each for each in settings.MIDDLEWARE if each != OURS]
    settings.MIDDLEWARE = [OURS, *others]
    assert list(problems()) == ["W004"]
    configure(LIMITS=[{"name": "a", "rate": "1/m", "key": "user"}])
    assert list(problems()) == ["E006"]
    settings.MIDDLEWARE = others
    assert list(problems()) == ["E005"]


def test_limits_in_code(configure, serve):
    serve(path("a/<int:pk>/", ratelimit("1/m", key="url:id", name="a")(ok)))
    configure(LIMITS=[{"name": "a", "rate": "1/m"}])
    assert sorted(problems()) == ["E004", "W005"]


def test_a_group_that_does_not_exist(db, configure):
    configure(LIMITS=[{"name": "a", "rate": "1/m", "group": "Free"}])
    [found] = checks.run_checks(tags=["database"], databases=["default"])
    assert "no group called 'Free'" in found.msg


def test_deploying_asks_about_proxies(configure):
    assert list(problems(deploy=True)) == ["W001"]
    configure(TRUSTED_PROXIES=0)
    assert problems(deploy=True) == {}


def one_a_minute(request):
    return 1, 60


def with_group(group, request):
    return "x"


class TestComingFromDjangoRatelimit:
    @pytest.mark.parametrize(
        "rate", ["1/m", "1/60", "1/5m", (1, 60), one_a_minute, f"{__name__}.one_a_minute"]
    )
    @pytest.mark.parametrize(
        "key", ["ip", "user_or_ip", "header:x-real-ip", f"{__name__}.one_a_minute"]
    )
    def test_its_usual_call(self, serve, rate, key):
        serve(a=ratelimit(key=key, rate=rate, method="POST", block=True)(ok))
        assert statuses("/a/", 2, method="post") + statuses("/a/", 1) == [200, 429, 200]

    def test_what_differs_says_so(self, settings, serve):
        with pytest.raises(TypeError, match="called `name` here"):
            ratelimit(group="a", key="ip", rate="1/m", method=ratelimit.ALL)
        with pytest.raises(ValueError, match="drop its `group`"):
            ratelimit(key=with_group, rate="1/m")
        serve(a=ratelimit(key=f"{__name__}.with_group", rate="1/m")(ok))
        settings.RATELIMIT_USE_CACHE = "limits"
        assert "drop its `group`" in problems()["E003"]
        assert 'RATELIMIT_WINDOW["CACHE"]' in problems()["E009"]
