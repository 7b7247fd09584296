"""What rates and rules would have done to the traffic in an access log."""

import gzip
import io
import json
import random
import sys

import pytest
from django.core.management import CommandError
from django.test.utils import override_script_prefix

from ratelimit_window.models import Rule
from ratelimit_window.operations.replay import sorting
from tests.support.calls import command, data, used

pytestmark = pytest.mark.django_db


def line(address, second, path="/a", status=200, hour=12, zone="+0000"):
    when = f"01/Mar/2030:{hour:02}:{second // 60:02}:{second % 60:02} {zone}"
    return f'{address} - - [{when}] "GET {path} HTTP/1.1" {status} 5\n'


# One client asks each second for five minutes; nine more ask twice each.
LINES = sorted(
    [line("192.0.2.1", second) for second in range(300)]
    + [line(f"198.51.100.{n}", second, "/b") for n in range(9) for second in (10, 20)],
    key=lambda text: text.split("[")[1],
)


EXPECTED = {"rate": "30/m", "requests": 318, "refused": 150, "clients": 10, "clients_refused": 1}


@pytest.fixture
def log(tmp_path):
    def log(content, name="access.log"):
        (tmp_path / name).write_bytes(
            content if isinstance(content, bytes) else "".join(content).encode()
        )
        return tmp_path / name

    return log


def at_thirty(*files):
    [report] = data("replay", *files, "--rate", "30/m")
    return {name: report[name] for name in EXPECTED}


def test_each_rate_is_reported_with_its_peaks_and_the_hardest_hit(log):
    thirty, sixty, both = data(
        "replay", log(LINES), *(f"--rate={r}" for r in ("30/m", "60/m", "30/m,100/h"))
    )
    assert thirty.items() >= EXPECTED.items()
    assert thirty["hardest_hit"] == [{"client": "192.0.2.1", "refused": 150, "requests": 300}]
    assert thirty["peaks"] == [
        {"period": 60, "p50": 2, "p90": 2, "p99": 60, "p99.9": 60, "max": 60}
    ]
    assert sixty["peaks"] == thirty["peaks"] == both["peaks"][:1]
    assert (sixty["refused"], both["refused"]) == (0, 200)
    assert "150 (47.2%)" in command("replay", log(LINES), "--rate", "30/m")
    assert used() == {}


def test_a_path_narrows_the_replay(log):
    assert data("replay", log(LINES), "--rate", "1/m", "--path", "/b/")[0]["refused"] == 9


def test_with_no_rate_the_sites_own_rules_are_replayed(log):
    Rule.objects.create(name="a", rate="30/m", path="/a")
    Rule.objects.create(name="errors", rate="1/m", count="errors", path="/c", mode="watch")
    Rule.objects.create(name="office", action="allow", networks="198.51.100.0/31")
    Rule.objects.create(name="closed", action="block", path="/b")
    Rule.objects.create(name="members", rate="1/m", key="user")
    more = [line("203.0.113.1", n, "/c", status) for n, status in enumerate([200, 200, 404, 200])]
    file, errors = log(LINES + more), io.StringIO()
    reports = json.loads(command("replay", file, "--json", stderr=errors))
    found = {report["rule"]: (report["requests"], report["refused"]) for report in reports}
    assert found == {"a": (300, 150), "errors": (4, 1), "closed": (14, 14)}
    assert "Skipped members: it needs the user" in errors.getvalue()


def test_static_files_meet_no_rule(log):
    Rule.objects.create(name="site", rate="2/m")
    file = log([line("192.0.2.1", 0), *[line("192.0.2.1", 1, "/static/a.css")] * 9])
    [report] = data("replay", file)
    assert (report["requests"], report["refused"]) == (1, 0)
    assert "since no rule sees them: 9" in command("replay", file)
    assert "--path would leave out: 9" in command("replay", file, "--rate", "2/m")


@override_script_prefix("/shop/")
def test_a_script_prefix_is_no_part_of_a_rules_path(log):
    Rule.objects.create(name="api", rate="0/m", path="/api/*")
    assert data("replay", log([line("192.0.2.1", 0, "/shop/api/a")]))[0]["refused"] == 1
    assert data("explain", "https://example.com/shop/api/a")["status"] == 429


def test_any_order_gzip_and_standard_input_give_the_same_report(log, monkeypatch):
    monkeypatch.setattr(sorting, "_RUN", 50)
    shuffled = random.Random(1).sample(LINES, len(LINES))
    piped = io.BufferedReader(io.BytesIO(gzip.compress("".join(shuffled[:100]).encode())))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
    zipped = log(gzip.compress("".join(shuffled[100:200]).encode()), "access.log.1")
    assert at_thirty(log(shuffled[200:]), "-", log([], "empty"), zipped) == EXPECTED


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", ' "-" "Agent \\"x\\" [y]" 0.003 up=1\r\n\r\n'),
        lambda text: text.replace(" - - ", " - ann lee "),
        lambda text: f"example.com:443 {text}",
        lambda text: text.replace("192.0.2.1 ", f"2001:db8::{sum(text.encode()):x} "),
        lambda text: text.replace("/a ", '/a?q=\\"\\x00 '),
        lambda text: (
            text.replace(":12:01:", ":06:31:").replace("+0000", "-0530")
            if ":12:01:" in text
            else text
        ),
    ],
)
def test_the_variants_that_servers_write_give_the_same_report(log, change):
    assert at_thirty(log(["\ufeff", *map(change, LINES)])) == EXPECTED


def test_unreadable_lines_are_counted_and_the_first_is_shown(log):
    file = log(
        "".join(LINES).encode() + b"\x1b[2J\xff one\n" + line("a", 0).replace("01/", "32/").encode()
    )
    assert at_thirty(file) == EXPECTED
    said = command("replay", file, "--rate", "30/m")
    assert "2 lines are unreadable" in said
    assert "access.log:319: %1B[2J" in said


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"json": 1}\n', r"Expected: 192\.0\.2\.7 - - \["),
        (b"", "Expected"),
        (gzip.compress(bytes(9999), mtime=0)[:-9], "access.log: "),
    ],
    ids=["json", "empty", "cut gzip"],
)
def test_a_file_that_is_no_log_is_rejected(log, content, message):
    with pytest.raises(CommandError, match=message):
        at_thirty(log(content))


@pytest.mark.parametrize("rate", ["0/m", "3/10s", "30/m", "2/s,20/m", "40/calendar day"])
def test_a_rate_and_a_rule_with_that_rate_give_the_same_figures(log, rate):
    chance = random.Random(1)
    file = log(
        line(f"192.0.2.{int(9 * chance.random() ** 3)}", chance.randrange(200), hour=hour)
        for hour in (4, 5, 6, 22, 23)
        for _ in range(300)
    )
    Rule.objects.create(name="same", rate=rate)
    [by_rate], [by_rule] = data("replay", file, "--rate", rate), data("replay", file)
    for name in "requests", "refused", "clients_refused", "peaks":
        assert by_rate[name] == by_rule[name]
    assert by_rate["refused"]
