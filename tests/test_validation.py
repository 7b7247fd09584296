"""Which exception a mistake raises, and in which language."""

import subprocess
import sys

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.views import View

from ratelimit_window import Limit, conf, ratelimit
from ratelimit_window.limits.callables import NEEDS_PARENTHESES
from ratelimit_window.rules.ruleset import RuleSet


async def async_view(request):
    pass


def detail_view(request, pk):
    pass


@pytest.mark.parametrize("view", [async_view, detail_view, View])
def test_a_bare_decorator_is_told_to_add_parentheses(view):
    with pytest.raises(ValueError, match=r"^rate: ") as raised:
        ratelimit(view)
    assert str(raised.value).endswith(NEEDS_PARENTHESES)


def test_another_mistake_beside_a_rate_function_gets_no_such_hint():
    with pytest.raises(ValueError, match=r"^key: .* ORM\.$"):
        ratelimit(lambda request: "1/m", key=async_view)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("ratelimit('often')", "rate: 'often' is not a rate"),
        ("ratelimit('1/m', key='usr')", "key: 'usr' is not a key"),
        ("Limit('1/m', name='a b')", "name: 'a b' is not a name"),
    ],
)
def test_a_mistake_is_a_value_error_before_django_is_set_up(call, message):
    code = f"from ratelimit_window import *; {call}"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert ran.stderr.splitlines()[-1].startswith(f"ValueError: {message}")


def test_the_test_helper_names_the_wrong_argument(ratelimits):
    limit = Limit("1/m", name="known")
    with pytest.raises(ValueError, match=r"^name: 'knwon' is unknown"):
        ratelimits.set("knwon", "1/m")
    with pytest.raises(ValueError, match=r"^rate: 'often' is not a rate"):
        ratelimits.set(limit.name, "often")


def test_only_operators_get_translated_messages(monkeypatch, settings):
    monkeypatch.setattr("django.utils.translation._trans.gettext", str.swapcase, raising=False)
    ruleset = RuleSet([{"name": "r"}])
    assert ruleset.skipped_rules["r"].messages[0].startswith("a RULE THAT LIMITS")
    assert ruleset.problems[0].startswith("Rule 'r' is skipped: rate: A rule that limits")
    settings.RATELIMIT_WINDOW = {"HEADERS": "all"}
    with pytest.raises(ImproperlyConfigured, match="HEADERS: 'all' is not one of"):
        conf.get()
