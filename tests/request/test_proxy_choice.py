"""Reading addresses on every stack, and noticing a wrong TRUSTED_PROXIES."""

import pytest
from django.core.exceptions import BadRequest
from django.test import RequestFactory

from ratelimit_window import client_address, conf, ratelimit
from ratelimit_window.core.addresses import parse_networks
from ratelimit_window.engine import process
from ratelimit_window.operations import proxy_notices
from ratelimit_window.request import proxies
from tests.support.admin import APP
from tests.support.calls import ok, problems

pytestmark = pytest.mark.django_db

XFF = "HTTP_X_FORWARDED_FOR"


def request(peer, forwarded=None, **meta):
    return RequestFactory().get(
        "/", REMOTE_ADDR=peer, **meta, **{XFF: forwarded} if forwarded else {}
    )


def notices(requests):
    view = ratelimit("999/h", name="a")(ok)
    for each in requests:
        view(each)
        process.get().flush()
    return proxy_notices.messages()


@pytest.mark.parametrize(
    "text",
    [
        "::ffff:192.0.2.1",
        "::ffff:0:192.0.2.1",
        "::192.0.2.1",
        "64:ff9b::192.0.2.1",
        "64:ff9b:1::192.0.2.1",
        "64:ff9b:1:fffe::192.0.2.1",
        "64:ff9b:1:c000:2:100::",
        "64:ff9b:1:7c0:0:201::",
        "64:ff9b:1:7:c0:2:100:0",
        "2002:c000:201:5::9",
        "2001:0:4136:e378:8000:63bf:3fff:fdfe",
    ],
)
def test_ipv4_inside_ipv6_is_that_ipv4_visitor(text):
    assert proxies.client(request(text)) == client_address(request(text)) == "192.0.2.1"
    assert list(map(str, parse_networks(text))) == ["192.0.2.1/32"]


@pytest.mark.parametrize("text", ["::1", "2002:a00:1::1", "2001:db8::5efe:c000:201"])
def test_an_address_that_only_resembles_ipv4_stays_ipv6(text):
    assert client_address(request(text)) == text


def test_a_network_inside_ipv6_is_that_network_but_a_whole_prefix_is_not_everyone():
    inside = parse_networks("64:ff9b::192.0.2.0/120 2002:c000:200::/40 64:ff9b:1:c000:2::/80")
    assert set(map(str, inside)) == {"192.0.2.0/24"}
    whole = ["2002::/16", "2001::/32", "64:ff9b::/96", "64:ff9b:1::/48", "::/0"]
    assert list(map(str, parse_networks(whole))) == whole


@pytest.mark.parametrize(
    ("value", "client"),
    [
        ("2001:db8:1:1:a:b:c:d:40001", "2001:db8:1:1::/64"),
        ("2001:db8::1:a:b:c:443", "2001:db8::/64"),
        ("[2001:db8::1]:443", "2001:db8::/64"),
        ("192.0.2.1:443", "192.0.2.1"),
        ("junk", "unknown"),
    ],
)
def test_the_last_part_of_cloudfronts_header_is_a_port(configure, value, client):
    configure(TRUSTED_PROXIES=1, PROXY_HEADER="CloudFront-Viewer-Address")
    assert proxies.client(request("10.0.0.1", HTTP_CLOUDFRONT_VIEWER_ADDRESS=value)) == client


def test_a_scope_gives_the_trusted_address(configure):
    configure(TRUSTED_PROXIES=1)
    headers = [(b"x-forwarded-for", b"\xff"), (b"x-forwarded-for", b"2001:db8::7")]
    headers.append((b"x_forwarded_for", b"6.6.6.6"))
    scope = {"type": "websocket", "client": ["10.0.0.1", 5], "headers": headers}
    assert client_address(scope) == "2001:db8::7"
    assert client_address({"type": "websocket", "client": None}) == "unknown"
    with pytest.raises(TypeError, match="a request or an ASGI scope"):
        client_address("192.0.2.1")


def test_the_client_can_be_picked_without_a_request():
    assert proxies.pick("", "6.6.6.6, 192.0.2.1", conf.Conf(trusted_proxies=1)) == "192.0.2.1"


def test_a_direct_visitor_cannot_pose_as_a_replaced_peer(configure):
    configure(TRUSTED_PROXIES=["10.0.0.0/8"])
    with pytest.raises(BadRequest, match="uvicorn or daphne"):
        client_address(request("192.0.2.1", "192.0.2.1, 6.6.6.6", REMOTE_PORT=5))


def test_a_replaced_peer_does_not_vouch_for_another_header(configure):
    configure(TRUSTED_PROXIES=["10.0.0.0/8"], PROXY_HEADER="CF-Connecting-IP")
    meta = {"REMOTE_PORT": 0, "HTTP_CF_CONNECTING_IP": "6.6.6.6"}
    assert client_address(request("10.0.0.1", "10.0.0.1, 192.0.2.1", **meta)) == "192.0.2.1"


@pytest.mark.parametrize(
    ("trusted", "peer", "forwarded", "meta", "said"),
    [
        (0, "10.0.0.{n}", "192.0.2.{n}", {}, "share one quota"),
        (1, "10.0.0.1", "192.0.2.{n}, 10.0.0.2", {}, "raise it"),
        (["10.1.0.0/16"], "10.0.0.1", "192.0.2.{n}", {}, "add its network"),
        (1, "192.0.2.{n}", "", {}, "100% of recent requests came without X-Forwarded-For"),
        (2, "10.0.0.1", "192.0.2.{n}", {}, "fewer entries"),
        (0, "6.6.6.{n}", "6.6.6.{n}, 192.0.2.1", {"REMOTE_PORT": 0}, "replaced the peer"),
    ],
)
def test_a_wrong_choice_is_logged_once_and_shown_until_it_is_corrected(
    configure, caplog, admin_client, trusted, peer, forwarded, meta, said
):
    configure(TRUSTED_PROXIES=trusted)
    [notice] = notices(request(peer.format(n=n), forwarded.format(n=n), **meta) for n in range(25))
    assert said in notice
    assert sum(said in message for message in caplog.messages) == 1
    assert said in admin_client.get(f"{APP}live/").text
    configure(TRUSTED_PROXIES=3)
    assert proxy_notices.messages() == []


@pytest.mark.parametrize(
    ("trusted", "make"),
    [
        (0, lambda n: request(f"192.0.2.{n}", "6.6.6.6")),
        (0, lambda n: request(f"10.0.0.{n // 5}" if n % 2 else "10.0.1.1")),
        (1, lambda n: request("10.0.0.1", None if n else "192.0.2.1")),
        (1, lambda n: request("10.0.0.1", HTTP_USER_AGENT="kube-probe/1.30")),
        (1, lambda n: request("6.6.6.6", f"6.6.6.6, 192.0.2.{n}", REMOTE_PORT=0)),
        (["10.0.0.0/8"], lambda n: request(f"192.0.2.{n}", f"192.0.2.{n}", REMOTE_PORT=0)),
    ],
    ids=["forgers", "intranet", "internal calls", "health checks", "heroku", "uvicorn"],
)
def test_a_right_choice_raises_no_alarm(configure, caplog, monkeypatch, trusted, make):
    configure(TRUSTED_PROXIES=trusted)
    process.get()
    monkeypatch.setattr(conf, "testing", lambda: False)
    assert notices(map(make, range(40))) == []
    assert not caplog.messages


def test_a_peer_that_anyone_may_replace_is_reported(configure, monkeypatch):
    configure(TRUSTED_PROXIES=["10.0.0.0/8"])
    monkeypatch.setenv("FORWARDED_ALLOW_IPS", "*")
    [notice] = notices([request("6.6.6.6", "6.6.6.6", REMOTE_PORT=0)])
    assert "FORWARDED_ALLOW_IPS=*" in notice


def test_only_production_must_choose(settings, configure, monkeypatch):
    assert problems() == {}
    monkeypatch.setattr(conf, "testing", lambda: False)
    assert list(problems()) == list(problems(deploy=True)) == ["E011"]
    settings.DEBUG = True
    assert problems() == {}


@pytest.mark.parametrize(("trusted", "found"), [(0, ["W011"]), (["10.0.0.0/8"], ["W011"]), (1, [])])
def test_trusting_a_peer_that_uvicorn_replaces_is_a_warning(configure, monkeypatch, trusted, found):
    configure(TRUSTED_PROXIES=trusted)
    monkeypatch.setattr(conf, "testing", lambda: False)
    monkeypatch.setenv("FORWARDED_ALLOW_IPS", "*")
    assert list(problems()) == found


def test_a_direct_visitor_cannot_raise_a_notice(configure):
    configure(TRUSTED_PROXIES=["10.0.0.0/8"])
    with pytest.raises(BadRequest):
        notices([request("192.0.2.1", "192.0.2.1, 6.6.6.6", REMOTE_PORT=5)])
    assert notices([request("10.0.0.1", "192.0.2.2")]) == []


@pytest.mark.parametrize("first", ["192.0.2.17", "::ffff:192.0.2.17"])
def test_a_first_entry_that_only_resembles_the_peer_is_ignored(configure, first):
    configure(TRUSTED_PROXIES=["10.0.0.0/8"])
    assert client_address(request("192.0.2.1", f"{first}, 172.16.0.1")) == "192.0.2.1"
