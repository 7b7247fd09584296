"""LoginGuard under real workers, and on the example site."""

import http.client
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.cookies import SimpleCookie
from urllib.parse import urlencode

import pytest

from tests.auth.packages.ways import basic_header
from tests.servers.test_workers import PATIENT, Demo
from tests.support.site import Site

CREATE = """
from django.contrib.auth.models import User
for name in "kim", "ann":
    User.objects.create_superuser(name, password="right")
"""
SETUPS = {
    "gunicorn-local": ("gunicorn", None),
    "gunicorn-redis": ("gunicorn", "redis_server"),
    "gunicorn-memcached": ("gunicorn", "memcached_server"),
    "uvicorn-local": ("uvicorn", None),
}


@pytest.fixture(scope="module", params=SETUPS)
def site(request):
    server, store = SETUPS[request.param]
    site = Site(
        *["--threads", 8] * (server == "gunicorn"),
        server=server,
        cache=store and request.getfixturevalue(store).cache(),
        ROOT_URLCONF="tests.site.login_urls",
        PASSWORD_HASHERS=["tests.site.login_urls.SlowHasher"],
        AUTHENTICATION_BACKENDS=[
            "ratelimit_window.auth.LoginGuard",
            "django.contrib.auth.backends.ModelBackend",
        ],
        RATELIMIT_WINDOW=PATIENT,
    )
    site.shell(CREATE)
    with site:
        yield site.warm()


def at_once(count, send):
    with ThreadPoolExecutor(count) as pool:
        return Counter(pool.map(lambda number: send(number).status, range(count)))


def test_a_hundred_parallel_guesses_on_four_workers_check_five_passwords(site):
    def guess(n):
        return site.get("/me/", f"192.0.2.{n}", Authorization=basic_header("kim", f"guess{n}"))

    assert at_once(100, guess) == {401: 5, 429: 95}
    assert site.log().count("Checked guess") == 5


def test_twenty_parallel_requests_with_the_right_password_all_pass(site):
    header = basic_header("ann", "right")
    assert at_once(20, lambda _: site.get("/me/", Authorization=header)) == {200: 20}


class Browser:
    def __init__(self, site):
        self.port, self.cookies = site.port, SimpleCookie()

    def send(self, method, path, body=None):
        headers = {
            "Accept": "text/html",
            "Content-Type": "application/x-www-form-urlencoded",
            "Cookie": "; ".join(f"{k}={v.coded_value}" for k, v in self.cookies.items()),
        }
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            for line in response.headers.get_all("Set-Cookie", []):
                self.cookies.load(line)
            return response.status, response.read().decode()

    def submit(self, path, **fields):
        token = re.search(r'csrfmiddlewaretoken" value="(\w+)', self.send("GET", "/login/")[1])[1]
        return self.send("POST", path, urlencode({"csrfmiddlewaretoken": token, **fields}))


def test_the_example_site_refuses_a_stranger_and_lets_the_owner_in():
    with Demo() as demo:
        demo.shell(CREATE)
        owner, stranger = Browser(demo), Browser(demo)
        assert owner.submit("/login/", username="kim", password="right")[0] == 302
        assert owner.submit("/logout/")[0] == 302
        paths = ["/login/", "/admin/login/"] * 3
        answers = [stranger.submit(path, username="kim", password="wrong") for path in paths]
        assert [status for status, _ in answers] == [200] * 5 + [429]
        assert "Try again in" in answers[-1][1]
        assert owner.submit("/login/", username="kim", password="right")[0] == 302
