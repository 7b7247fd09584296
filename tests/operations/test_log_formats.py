"""The logs that servers and hosts write, and who the client of each line is."""

import json
import random

import pytest
from django.core.management import CommandError

from ratelimit_window.models import Rule
from tests.support.calls import command, data, ok, remarks
from tests.support.proxies import Caddy, Nginx, Traefik
from tests.support.site import Site

pytestmark = pytest.mark.django_db

REST = '[04/Jan/2027:10:00:00 +0000] "GET /a?color=red HTTP/1.1" 200 5 "-" "FacetBot/2.1 (x)"'
TWO = ["192.0.2.1", "198.51.100.2"]
ISO = "2027-01-04T10:00:00.123456Z"

CADDY = json.dumps(
    {
        "ts": 1799056800.25,
        "logger": "http.log.access.log0",
        "request": {
            "remote_ip": "WHO",
            "method": "GET",
            "host": "shop.example",
            "uri": "/a?color=red",
            "headers": {"User-Agent": ["FacetBot/2.1 (x)"], "Accept-Language": ["nl"]},
        },
        "status": 200,
    }
)
TRAEFIK = json.dumps(
    {
        "ClientAddr": "WHO:4711",
        "ClientHost": "WHO",
        "DownstreamStatus": 200,
        "RequestHost": "shop.example",
        "RequestMethod": "GET",
        "RequestPath": "/a?color=red",
        "StartUTC": "2027-01-04T10:00:00.123456789Z",
        "request_User-Agent": "FacetBot/2.1 (x)",
    }
)
ALB = (
    f"h2 {ISO} app/shop/0a1b WHO:4711 10.0.0.1:80 0.001 0.020 0.000 200 200 30 500 "
    '"GET https://shop.example:443/a?color=red HTTP/2.0" "FacetBot/2.1 (x)" - - arn "Root=1"'
)
CLOUDFRONT = "\t".join(
    "2027-01-04 10:00:00 AMS1 500 WHO GET d1.cloudfront.net /a 200 - FacetBot/2.1%20(x) "  # noqa: SIM905
    "color=red - Miss id shop.example https 30 0.1 203.0.113.66".split()
)
HEROKU = (
    f'{ISO} heroku[router]: at=info method=GET path="/a?color=red" host=shop.example '
    'request_id=1 fwd="203.0.113.66, WHO" dyno=web.1 connect=0ms service=9ms status=200 bytes=5'
)
WITH_HOST = {"caddy": CADDY, "traefik": TRAEFIK, "alb": ALB, "cloudfront": CLOUDFRONT}
FORMATS = WITH_HOST | {
    "nginx behind a balancer": f'10.0.0.9 - - {REST} "WHO"',
    "no ident": f"WHO - {REST}",
    "no dashes": f"WHO {REST}",
    "a user named like an address": f"WHO - 203.0.113.66 x {REST}",
    "a user named like a line": f"WHO - x| 203.0.113.66 - - {REST}",
    "a byte order mark on each line": f"\ufeffWHO - - {REST}\r",
    "header after the peer": f"10.0.0.9 (WHO) - - {REST}",
    "header before the peer": f"WHO 10.0.0.9 - - {REST}",
    "header for the peer": f"203.0.113.66, WHO - - {REST}",
    "quoted header for the peer": f'"WHO" - - {REST}',
    "a virtual host that is an address": f"203.0.113.5:443 WHO - - {REST}",
    "an upstream at the end": f'WHO - - {REST} "10.0.0.3:8000"',
    "journald": f"Jan 04 10:00:00 web gunicorn[77]: WHO - - {REST}",
    "syslog": f"<134>1 {ISO} 10.0.0.5 nginx - - - WHO - - {REST}",
    "a prefix and no ident": f"<134>1 {ISO} 10.0.0.5 nginx - - - WHO - {REST}",
    "compose": f"\x1b[36mweb-1  |\x1b[0m WHO - - {REST}",
    "kubernetes": f"[pod/web-1/app] {ISO} stdout F WHO - - {REST}",
    "grep": f"access.log.1:WHO - - {REST}",
    "tabs": f"{ISO}\tweb\tWHO - - {REST}",
    "docker": json.dumps({"log": f"WHO - - {REST}\n", "stream": "stdout"}),
    "caddy in journald": f"Jan 04 10:00:00 web caddy[7]: {CADDY}",
    "caddy in milliseconds": CADDY.replace("800.25", "800250.0"),
    "caddy in docker": json.dumps({"log": CADDY}),
    "caddy's console": "2027/01/04 10:00:00.250\tINFO\t" + CADDY.replace('"ts"', '"x"'),
    "traefik behind a balancer": TRAEFIK.replace("WHO:", "10.0.0.9:"),
    "classic balancer": ALB.removeprefix("h2 "),
    "cloudfront's fields": "#Version: 1.0\n#Fields: c-ip date time cs-method cs-uri-stem "
    "cs-uri-query cs(User-Agent)\nWHO\t2027-01-04\t10:00:00\tGET\t/a\tcolor=red\tFacetBot/2.1",
}
WITHOUT_AGENT = {
    "heroku": HEROKU,
    "heroku's error": HEROKU.replace("at=info", 'at=error code=H12 desc="Request timeout"'),
    "heroku in papertrail": HEROKU.replace(ISO, "Jan  4 10:00:00 shop"),
    "heroku with the app's lines": f"{ISO} app[web.1]: 10.1.2.3 - - {REST}\n{HEROKU}",
}


def each_of(named):
    return pytest.mark.parametrize("template", named.values(), ids=named)


@pytest.fixture
def log(tmp_path):
    def log(*templates, visitors=TWO):
        lines = [each.replace("WHO", who) + "\n" for each in templates for who in visitors]
        (tmp_path / "access.log").write_text("".join(lines))
        return tmp_path / "access.log"

    return log


def sources(file, by="address", *options):
    return {row["name"]: row["requests"] for row in data("replay", file, "--by", by, *options)}


@each_of(FORMATS | WITHOUT_AGENT)
@pytest.mark.parametrize("trusted", [1, ["10.0.0.0/8"]], ids=["number", "list"])
def test_two_visitors_are_two_clients(log, configure, template, trusted):
    configure(TRUSTED_PROXIES=trusted)
    assert sources(log(template)) == dict.fromkeys(TWO, 1)
    [report] = data("replay", log(template), "--rate", "1/m", "--path", "/a")
    assert (report["clients"], report["refused"]) == (2, 0)
    # If every line names an earlier address, there may be one more proxy than the number says.
    doubted = trusted == 1 and "203.0.113.66, WHO" in template
    assert [each["max"] for each in report["peaks"]] == ([] if doubted else [1])


@each_of(FORMATS)
def test_rules_on_the_agent_and_the_query_apply(log, configure, template):
    configure(TRUSTED_PROXIES=1)
    Rule.objects.create(name="bot", user_agent="facetbot", query="color", key="agent", rate="1/m")
    Rule.objects.create(name="blue", query="color=blue", action="block")
    found = {r["rule"]: (r["requests"], r["refused"]) for r in data("replay", log(template))}
    assert found == {"bot": (2, 1), "blue": (0, 0)}


@each_of(WITH_HOST | {"heroku": HEROKU})
def test_a_rule_on_the_host_applies_and_ipv6_is_read(log, configure, template):
    configure(TRUSTED_PROXIES=1)
    Rule.objects.create(name="shop", host="shop.example", key="network", rate="1/m")
    template = template.replace('"WHO:', '"[WHO]:')
    [report] = data("replay", log(template, visitors=["2001:db8::1", "2001:db8:0:1::1"]))
    assert report["hardest_hit"] == [{"client": "2001:db8::/48", "refused": 1, "requests": 2}]


def test_all_formats_are_on_one_clock(log, configure):
    configure(TRUSTED_PROXIES=1)
    [report] = data("replay", log(*FORMATS.values()), "--rate", "1/s")
    assert report["refused"] == 2 * len(FORMATS) - 2


@pytest.mark.parametrize(
    ("trusted", "template"),
    [
        (2, f'10.0.0.9 - - {REST} "WHO"'),
        (2, f'10.0.0.9 - - {REST} "203.0.113.66, WHO"'),
        (2, f'127.0.0.1 - - {REST} "203.0.113.66, WHO, 10.0.0.9"'),
        (2, f'203.0.113.9 - - {REST} "203.0.113.66, WHO"'),
        (1, f'WHO - - {REST} "203.0.113.66"'),
        (0, f'WHO - - {REST} "203.0.113.66"'),
        (1, f' - - {REST} "WHO"'),
        (["10.0.0.0/8"], f'unix: - - {REST} "WHO"'),
        (2, f'shop.example:80 "WHO, 10.0.0.8" 10.0.0.7 - - {REST}'),
        (3, f'shop.example:80 "WHO, 10.0.0.8" 10.0.0.7 - - {REST}'),
        (["10.0.0.0/8"], f'shop.example:80 "203.0.113.66, WHO, 10.0.0.8" 10.0.0.7 - - {REST}'),
        (2, CLOUDFRONT),
    ],
)
def test_the_right_hop_is_the_client_and_a_forged_one_is_not(log, configure, trusted, template):
    configure(TRUSTED_PROXIES=trusted)
    assert sources(log(template)) == dict.fromkeys(TWO, 1)


def test_the_sites_own_proxy_header_is_used(log, configure):
    configure(TRUSTED_PROXIES=1, PROXY_HEADER="CF-Connecting-IP")
    sent = CADDY.replace("WHO", "203.0.113.9").replace('"nl"', '"WHO"')
    assert list(sources(log(sent.replace("Accept-Language", "Cf-Connecting-Ip")))) == TWO


@pytest.mark.parametrize(
    ("given", "template", "cause"),
    [
        ({}, f'10.0.0.9 - - {REST} "WHO"', "such as 10.0.0.9"),
        ({"TRUSTED_PROXIES": 0}, f'10.0.0.9 - - {REST} "WHO"', "check TRUSTED_PROXIES"),
        ({"TRUSTED_PROXIES": 1}, f"10.0.0.9 - - {REST}", "log X-Forwarded-For"),
        ({"TRUSTED_PROXIES": 1}, f'10.0.0.9 - - {REST} "WHO, 10.0.0.8"', "such as 10.0.0.8"),
        ({"TRUSTED_PROXIES": 1}, f"localhost - - {REST}", "such as 127.0.0.1"),
        ({"TRUSTED_PROXIES": 1}, f'203.0.113.9 - - {REST} "WHO"', "another address"),
        ({"TRUSTED_PROXIES": 2}, f'127.0.0.1 - - {REST} "WHO, 203.0.113.9"', "another address"),
        ({"TRUSTED_PROXIES": 2}, f"WHO - - {REST}", "without X-Forwarded-For"),
        ({"TRUSTED_PROXIES": ["203.0.113.0/24"]}, f"203.0.113.9 - - {REST}", "without X-Forw"),
        ({"TRUSTED_PROXIES": 1, "PROXY_HEADER": "X-Real-IP"}, ALB, "without X-Real-Ip"),
    ],
)
def test_no_limit_is_suggested_from_a_proxys_address(log, configure, given, template, cause):
    configure(**given)
    assert data("replay", log(template), "--rate", "1/m")[0]["peaks"] == []
    said = command("replay", log(template), "--rate", "1/m")
    assert "Cannot tell the client" in said
    assert cause in said
    assert "peak rates" not in said
    assert "peak rates" in command("replay", log(template), "--rate", "1/m", "--proxies", "0")


def test_many_private_addresses_may_be_routers_unless_there_is_no_proxy(log, configure):
    file = log(f"WHO - - {REST}", visitors=[f"10.0.0.{n}" for n in range(50)])
    configure(TRUSTED_PROXIES=1)
    assert data("replay", file, "--rate", "1/m")[0]["peaks"] == []
    configure(TRUSTED_PROXIES=0)
    assert data("replay", file, "--rate", "1/m")[0]["peaks"][0]["max"] == 1


def test_going_one_hop_further_is_said_and_is_doubted_in_a_proxys_log(log, configure):
    configure(TRUSTED_PROXIES=1)
    inside = f'10.0.0.9 - - {REST} "WHO"'
    assert "was believed" in remarks("replay", log(inside), "--rate", "1/m", "--json")
    file = log(inside, *[f'WHO - - {REST} "-"'] * 9)
    assert data("replay", file, "--rate", "1/m")[0]["peaks"] == []
    assert sources(file, "address", "--proxies", "0")["10.0.0.9"] == 2


@pytest.mark.parametrize("trusted", [1, ["10.0.0.0/8"]])
def test_a_visitor_logged_by_name_cannot_forge_an_address(log, configure, trusted):
    configure(TRUSTED_PROXIES=trusted)
    assert sources(log(f'dsl.example.net - - {REST} "WHO"')) == {"dsl.example.net": 2}


def test_doubt_is_judged_on_the_requests_that_are_replayed(log):
    inside, outside = f"10.0.0.9 - - {REST}".replace("/a?", "/b?"), f"WHO - - {REST}"
    options = "--rate", "1/m", "--path"
    assert data("replay", log(inside, outside, outside), *options, "/b")[0]["peaks"] == []
    assert data("replay", log(inside, inside, outside), *options, "/a")[0]["peaks"]


def test_a_line_that_is_too_long_is_one_unreadable_line(log):
    long = f"WHO - - {REST}".replace("(x)", "x" * 200_000 + f" 203.0.113.66 - - {REST}")
    file = log(long, f"WHO - - {REST}")
    assert sources(file) == dict.fromkeys(TWO, 1)
    assert "2 lines are unreadable" in command("replay", file, "--by", "address")


def test_a_log_saved_as_utf16_is_read(log):
    file = log(f"WHO - - {REST}")
    file.write_text(file.read_text(), "utf-16", newline="\r\n")
    assert sources(file) == dict.fromkeys(TWO, 1)


def test_a_header_that_was_not_believed_is_mentioned_and_proxies_overrules(log, configure):
    configure(TRUSTED_PROXIES=1)
    file = log(f'203.0.113.9 - - {REST} "WHO"')
    assert "--proxies" in remarks("replay", file, "--rate", "1/m", "--json")
    assert list(sources(file, "address", "--proxies", "1")) == TWO


@pytest.mark.parametrize("head", ["", "-", "unix:", "Jan 04 10:00:00 10.0.0.5 gunicorn[77]: "])
def test_a_log_with_no_addresses_is_an_error_except_by_agent(log, head):
    file = log(f"{head} - - {REST}")
    with pytest.raises(CommandError, match="no addresses"):
        command("replay", file, "--rate", "1/m")
    assert sources(file, "agent") == {"FacetBot": 2}


def test_by_counts_for_each_network_agent_or_view(log, serve):
    serve(a=ok)
    file = log(f"WHO - - {REST}".replace("/a?", "/a/?"), visitors=[*TWO, "192.0.2.9"])
    assert sources(file, "network") == {"192.0.2.0/24": 2, "198.51.100.0/24": 1}
    assert sources(file, "network:16") == {"192.0.0.0/16": 2, "198.51.0.0/16": 1}
    assert list(sources(file, "view").values()) == [3]
    assert "(no view)" not in sources(file, "view")
    refused = [
        data("replay", file, "--rate", "1/m", "--by", by)[0]["refused"]
        for by in ("address", "network", "agent", "view")
    ]
    assert refused == [0, 1, 2, 2]


def test_an_agent_stays_text_in_the_terminal(log):
    file = log(f"WHO - - {REST}".replace("FacetBot", r"\x1B[2J[red]\x22Bot"))
    assert "\x1b" not in command("replay", file, "--by", "agent")


def test_a_rule_is_skipped_on_the_lines_that_lack_what_it_needs(log):
    Rule.objects.create(name="others", user_agent="!Googlebot", action="block")
    Rule.objects.create(name="dutch", header="Accept-Language: nl*", action="block")
    Rule.objects.create(name="all", rate="9/m")
    assert [(r["rule"], r["requests"]) for r in data("replay", log(HEROKU))] == [("all", 2)]
    assert "Skipped others: it needs the user agent" in command("replay", log(HEROKU))
    with pytest.raises(CommandError, match="no user agents"):
        sources(log(HEROKU), "agent")
    mixed = log(CADDY, ALB)
    found = {r["rule"]: r["refused"] for r in data("replay", mixed)}
    assert found == {"others": 4, "dutch": 2, "all": 0}
    assert "the header Accept-Language, where dutch was skipped: 2" in command("replay", mixed)


def test_an_allow_rule_lifts_only_the_limits_that_it_names(log):
    Rule.objects.create(name="pages", rate="0/m")
    Rule.objects.create(name="colors", rate="1/m", key="get:color")
    Rule.objects.create(name="spare", action="allow", networks="\n".join(TWO), limits="pages")
    file = log(f"WHO - - {REST}", f"WHO - - {REST}".replace("red", "blue"))
    found = {r["rule"]: (r["requests"], r["refused"]) for r in data("replay", file)}
    assert found == {"pages": (0, 0), "colors": (4, 2)}


@pytest.mark.parametrize(
    ("given", "template"),
    [
        (
            "$time_iso8601|$remote_addr|$request_method|$uri$is_args$args|$http_user_agent",
            "2027-01-04T11:00:00+01:00|WHO|GET|/a?color=red|FacetBot/2.1 (x)",
        ),
        (
            "log_format main '$remote_addr $http_x_forwarded_for $upstream_addr [$time_local] '\n"
            "    '$request ${status} \"$http_user_agent\"';",
            "web nginx[7]: 10.0.0.9 203.0.113.66, WHO 10.0.0.1:80, 10.0.0.2:80 "
            '[04/Jan/2027:10:00:00 +0000] GET /a?color=red HTTP/1.1 200 "FacetBot/2.1"',
        ),
        (
            'log_format j escape=json \'{"t":$msec,"ua":"$http_user_agent","u":"$request_uri",\' '
            '\'"ip":"$proxy_add_x_forwarded_for"}\';',
            r'{"t":1799056800.5,"ua":"FacetBot/2.1 \"x\"","u":"/a?color=red","ip":"WHO, 10.0.0.9"}',
        ),
        (
            r"$msec\t$request_uri\t$http_user_agent\t$remote_addr",
            "1799056800.5\t/a?color=red\tFacetBot/2.1 (x)\tWHO",
        ),
    ],
)
def test_an_nginx_log_format_reads_anything_else(log, configure, given, template):
    configure(TRUSTED_PROXIES=1)
    Rule.objects.create(name="bot", path="/a", user_agent="facetbot", query="color=red", rate="0/m")
    [report] = data("replay", log(template), "--log-format", given)
    assert [hit["client"] for hit in report["hardest_hit"]] == TWO


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--log-format", "combined"], r"--log-format.*\$time_local"),
        (["--log-format", "$msec $remote_addr"], r"needs \$request"),
        (["--log-format", "$msec;$request"], "No line fits"),
        (["--by", "user"], "--by.*address, network, agent and view"),
        (["--by", "network:99"], "--by.*prefix length"),
        (["--proxies", "-1"], "from 0 to 20"),
    ],
)
def test_a_bad_option_is_named(log, options, message):
    with pytest.raises(CommandError, match=message):
        command("replay", log(f"WHO - - {REST}"), "--rate", "1/m", *options)


def test_damaged_lines_never_stop_a_replay(log, configure):
    configure(TRUSTED_PROXIES=2)
    Rule.objects.create(name="all", rate="1/m", key="agent,ip", host="!x.example", query="!q")
    chance, lines = random.Random(1), ['{"a":' * 9000, '{"request":{"headers":3}}', "[" * 70_000]
    for line in [*FORMATS.values()] * 100 + [HEROKU] * 100:
        at = chance.randrange(len(line))
        piece = chance.choice(['"', "\\", " ", ",", "\0", "é", "9" * 30, "", "\t", "\\ud800", "%"])
        lines.append(line[:at] + piece + line[at + chance.randrange(4) :])
    assert data("replay", log(*lines))[0]["refused"] > 100
    for by in "address", "agent", "view":
        assert "unreadable" in command("replay", log(*lines), "--by", by)


class LoggingCaddy(Caddy):
    def __init__(self, upstream):
        super().__init__(upstream)
        file = self.folder / "Caddyfile"
        file.write_text(file.read_text().replace("bind", "log {\noutput file access.log\n}\nbind"))


class LoggingTraefik(Traefik):
    def command(self):
        return [*super().command(), "--accesslog.filepath=access.log", "--accesslog.format=json"]


def logging_nginx(upstream):
    return Nginx(f"location / {{ proxy_pass http://127.0.0.1:{upstream}; }}")


@pytest.mark.parametrize("kind", [LoggingCaddy, LoggingTraefik, logging_nginx])
def test_the_log_of_a_real_proxy_gives_its_visitors(tmp_path, kind):
    visitors = ["127.0.0.3", "127.0.0.4"]
    with Site(workers=1, migrate=False) as site, kind(site.port) as proxy:
        for source in visitors:
            proxy.visit("/three/?q=1", "203.0.113.66", source)
        for _ in range(5):  # a line is written after its response
            proxy.visit("/open/")
        (tmp_path / "copy.log").write_bytes((proxy.folder / "access.log").read_bytes())
    found = sources(tmp_path / "copy.log", "address", "--path", "/three/")
    assert found == dict.fromkeys(visitors, 1)
