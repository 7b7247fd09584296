"""`top --by`: the heaviest sources of all traffic."""

import pytest
from django.core.management import CommandError

from ratelimit_window.operations import traffic
from ratelimit_window.operations.catalog import when
from ratelimit_window.rules.rule import moment
from tests.support.calls import command, data, ok, remarks, statuses

pytestmark = pytest.mark.django_db


@pytest.fixture
def flood(serve):
    serve(shop=ok)
    statuses("/shop/", 3, REMOTE_ADDR="192.0.2.1", HTTP_USER_AGENT="FacetBot/2.1")
    statuses("/missing/", 1, REMOTE_ADDR="198.51.100.1", HTTP_USER_AGENT="curl/8.1")


@pytest.mark.parametrize(
    ("by", "name"),
    [
        ("agent", "FacetBot"),
        ("network", "192.0.2.0/24"),
        ("address", "192.0.2.1"),
        ("view", "shop"),
    ],
)
def test_the_heaviest_source_comes_first(flood, by, name):
    first, _ = data("top", "--by", by)
    assert first.pop("seconds") > 0
    assert first.pop("since") == traffic.start(5).isoformat()
    assert first == {"name": name, "requests": 3, "share": 0.75, "estimated": False}
    assert command("top", "--by", by).splitlines()[2].split()[:3] == [name, "3", "75.0%"]


def test_count_and_minutes_choose_the_rows(ratelimits, flood):
    assert len(data("top", "--by", "agent", "-n", 1)) == 1
    ratelimits.advance(600)
    assert "No requests were seen" in command("top", "--by", "agent")
    assert len(data("top", "--by", "agent", "--minutes", 60, "-n", 0)) == 2


def test_estimates_are_marked(serve):
    serve(a=ok)
    statuses("/a/", 1600)
    assert data("top", "--by", "view")[0]["estimated"]
    assert "estimates" in remarks("top", "--by", "view")


def test_an_agent_cannot_steer_the_terminal():
    statuses("/missing/", 1, HTTP_USER_AGENT="Bot\x1b[2J\x9b31m[red]")
    said = command("top", "--by", "agent")
    assert ("Bot" in said, "\x1b" in said, "\x9b" in said) == (True, False, False)


def test_with_the_summary_off_the_command_fails_and_says_so(configure):
    configure(TRAFFIC=False)
    with pytest.raises(CommandError, match="turned off"):
        command("top", "--by", "agent", "--json")


@pytest.mark.parametrize(
    "words", ["--by agent --blocked", "--by view --watch", "--by view --limit a", "--minutes 60"]
)
def test_options_that_would_be_ignored_are_refused(words):
    with pytest.raises(CommandError, match="--by"):
        command("top", *words.split())


def test_the_table_says_when_its_figures_began(flood):
    start = when(moment(traffic.start(60)))
    assert f"All traffic since {start}: 4 " in command("top", "--by", "view", "--minutes", 60)
