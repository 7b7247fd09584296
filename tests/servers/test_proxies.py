"""The stacks of docs/proxies.md, with a forged header."""

import re

import pytest

from tests.support.proxies import Caddy, Nginx, Served, Traefik
from tests.support.servers import ROOT, wait_until
from tests.support.site import Site

WSGI, ASGI = "tests.site.servers:wsgi", "tests.site.servers:asgi"
GUNICORN = f"gunicorn -b 127.0.0.1:{{port}} {WSGI}"
UWSGI = f"uwsgi --socket 127.0.0.1:{{port}} --module {WSGI} --need-app --enable-threads"
WAITRESS = f"waitress --listen=127.0.0.1:{{port}} {WSGI}"
TRUSTING_WAITRESS = WAITRESS.replace(
    " ", " --trusted-proxy=127.0.0.1 --trusted-proxy-headers=x-forwarded-for ", 1
)
UVICORN = f"uvicorn --port {{port}} --lifespan off --forwarded-allow-ips * {ASGI}"
DAPHNE = f"daphne -b 127.0.0.1 -p {{port}} --proxy-headers {ASGI}"
THREE_OF_SIX = [200] * 3 + [429] * 3


def proxy_pass(port):
    [location] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/proxies.md").read_text(), re.S)
    return Nginx(location.replace("8000", str(port)))


def uwsgi_pass(port):
    return Nginx(f"location / {{ include /etc/nginx/uwsgi_params; uwsgi_pass 127.0.0.1:{port}; }}")


def forge(proxy, port=""):
    return [proxy.visit("/three/", f"192.0.2.{n}{port}") for n in range(6)]


def notices(site):
    return site.shell("from ratelimit_window.operations.proxy_notices import *; print(messages())")


@pytest.mark.parametrize(
    ("front", "server", "trusted"),
    [
        (proxy_pass, GUNICORN, 1),
        (uwsgi_pass, UWSGI, 0),
        (Caddy, GUNICORN, 1),
        (Traefik, GUNICORN, 1),
        (proxy_pass, TRUSTING_WAITRESS, 1),
        (proxy_pass, UVICORN, 1),
        (proxy_pass, DAPHNE, 1),
    ],
    ids=["proxy_pass", "uwsgi_pass", "caddy", "traefik", "waitress", "uvicorn", "daphne"],
)
def test_with_the_documented_setting_forging_gains_nothing_and_visitors_count_apart(
    front, server, trusted
):
    with Served(server, trusted) as site, front(site.port) as proxy:
        assert forge(proxy) == THREE_OF_SIX
        assert proxy.visit("/three/", source="127.0.0.3") == 200
        assert "TRUSTED_PROXIES" not in site.log()


@pytest.mark.parametrize("server", [UVICORN, DAPHNE], ids=["uvicorn", "daphne"])
def test_a_list_admits_three_of_six_though_the_server_replaces_the_peer(server):
    with Served(server, ["127.0.0.1"]) as site, proxy_pass(site.port) as proxy:
        assert forge(proxy) == THREE_OF_SIX
        assert set(forge(proxy, ":80")) == {400 if server == UVICORN else 429}
        assert proxy.visit("/three/", source="127.0.0.3") == 200
        wait_until(lambda: "FORWARDED_ALLOW_IPS=*" in site.log())


@pytest.mark.parametrize(
    ("front", "server", "trusted", "said"),
    [
        (uwsgi_pass, UWSGI, 1, "uwsgi_pass, set TRUSTED_PROXIES to 0"),
        (proxy_pass, WAITRESS, 1, "waitress removes it"),
        (proxy_pass, GUNICORN, 0, "visitors share one quota"),
    ],
    ids=["uwsgi_pass", "waitress", "proxy_pass"],
)
def test_a_wrong_setting_is_reported_in_the_log_and_to_other_processes(
    front, server, trusted, said
):
    with Served(server, trusted) as site, front(site.port) as proxy:
        forge(proxy)
        wait_until(lambda: proxy.visit("/roomy/") and said in site.log())
        wait_until(lambda: said in notices(site))


def test_migrate_stops_until_production_chooses_its_proxies():
    site = Site(migrate=False, RATELIMIT_WINDOW={"TRUSTED_PROXIES": None})
    try:
        done = site.manage("migrate", check=False)
    finally:
        site.__exit__()
    assert done.returncode == 1
    assert "E011" in done.stderr
    assert 'RATELIMIT_WINDOW = {"TRUSTED_PROXIES": 0}' in done.stderr
