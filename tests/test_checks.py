"""Django's system checks."""

import pytest
from django.core import checks
from django.urls import path

from ratelimit_window import ratelimit
from tests.support.calls import ok, problems

OURS = "ratelimit_window.middleware.RateLimitMiddleware"


def test_a_plain_site_has_no_problems(each_store):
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
def test_a_bad_setting_is_reported_with_what_to_do(configure, values, check, message):
    configure(**values)
    assert message in problems()[check]


def test_missing_or_misplaced_middleware_is_reported(settings, configure):
    others = [each for each in settings.MIDDLEWARE if each != OURS]
    settings.MIDDLEWARE = [OURS, *others]
    assert list(problems()) == ["W004"]
    configure(LIMITS=[{"name": "a", "rate": "1/m", "key": "user"}])
    assert list(problems()) == ["E006"]
    settings.MIDDLEWARE = others
    assert list(problems()) == ["E005"]


def test_a_clashing_name_and_an_unknown_url_argument_are_reported(configure, serve):
    serve(path("a/<int:pk>/", ratelimit("1/m", key="url:id", name="a")(ok)))
    configure(LIMITS=[{"name": "a", "rate": "1/m"}])
    assert sorted(problems()) == ["E004", "W005"]


def test_a_group_that_does_not_exist_is_reported(db, configure):
    configure(LIMITS=[{"name": "a", "rate": "1/m", "group": "Free"}])
    [found] = checks.run_checks(tags=["database"], databases=["default"])
    assert "no group called 'Free'" in found.msg


def test_deploying_asks_about_proxies(settings, configure):
    settings.DEBUG = True
    assert problems() == {}
    assert list(problems(deploy=True)) == ["W001"]
    configure(TRUSTED_PROXIES=0)
    assert problems(deploy=True) == {}
