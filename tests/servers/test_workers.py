"""Real HTTP, real workers, and manage.py in another process."""

import re
import shutil
import signal
import sys

import pytest

from tests.support import servers
from tests.support.servers import ROOT, wait_until
from tests.support.site import Site, status_is

# Long enough that a busy test machine is not taken for an outage.
PATIENT = {"TIMEOUT": 5}


@pytest.fixture(params=["local", "redis"])
def cache(request):
    if request.param == "local":
        yield None
    else:
        with servers.Redis() as redis:
            yield redis.cache()


class Demo(Site):
    def __init__(self, **environment):
        super().__init__(migrate=False)
        ignored = shutil.ignore_patterns("*.sqlite3")
        shutil.copytree(ROOT / "example_project", self.folder, ignore=ignored, dirs_exist_ok=True)
        with (self.folder / "example/settings.py").open("a") as settings:
            settings.write("RATELIMIT_WINDOW['LOCAL_DIR'] = BASE_DIR\n")
        environment |= {
            "DJANGO_SETTINGS_MODULE": "example.settings",
            "PYTHONPATH": f"{self.folder}:{ROOT}",
        }
        self.popen["env"] |= environment

    def command(self):
        return [sys.executable, "manage.py", "demo", "--port", self.port]


def test_four_workers_of_four_threads_share_one_quota_and_follow_changes(cache):
    with Site("--threads", 4, cache=cache, RATELIMIT_WINDOW=PATIENT) as site:
        assert site.warm().race("/hundred/", 1000) == {200: 100, 429: 900}
        assert site.race("/async-hundred/", 150) == {200: 100, 429: 50}
        [row] = site.ratelimit("top", "--limit", "hundred")
        assert (row["client"], row["used"], row["quota"]) == ("192.0.2.1", 100, 100)
        totals = "from ratelimit_window.operations.activity import *; print(this_week(['hundred']))"
        wait_until(lambda: "'admitted': 100, 'refused': 900" in site.shell(totals))

        site.ratelimit("reset", "192.0.2.1")
        site.until_every_worker(status_is(200), "/roomy/")
        wait_until(lambda: site.get("/hundred/").status == 200)

        # Each wait is shorter than the time after which workers read the tables anyway.
        site.shell("Rule.objects.create(name='shut', action='block', path='/open')")
        site.until_every_worker(status_is(403), seconds=10)
        site.ratelimit("set", "shut", "--mode", "off")
        site.until_every_worker(status_is(200), seconds=10)
        assert "Traceback" not in site.log()


def test_memcached_never_admits_more_than_the_quota():
    with (
        servers.Memcached() as memcached,
        Site("--threads", 4, cache=memcached.cache(), RATELIMIT_WINDOW=PATIENT) as site,
    ):
        counts = site.warm().race("/hundred/", 1000)
        assert 90 <= counts[200] <= 100
        assert counts[429] == 1000 - counts[200]
        assert site.ratelimit("top")[0]["used"] == counts[200]


def test_uvicorn_limits_exactly_from_a_cold_start(cache):
    site = Site(server="uvicorn", workers=2, cache=cache, RATELIMIT_WINDOW=PATIENT)
    session = site.shell(
        "from django.contrib.auth.models import *; from django.test import Client\n"
        "user = User.objects.create(username='ann'); user.groups.create(name='pro')\n"
        "Rule.objects.create(name='pro', rate='1/h', group='pro', key='user', path='/async-user')\n"
        "client = Client(); client.force_login(user); print(client.cookies['sessionid'].value)"
    )
    with site:
        cookie = f"sessionid={session.strip()}"
        assert [site.get("/async-user/", Cookie=cookie).status for _ in range(2)] == [200, 429]
        for path in "/async-hundred/", "/hundred/":
            assert site.race(path, 300) == {200: 100, 429: 200}
        assert [row["used"] for row in site.ratelimit("show", "ann")] == [1, 1]
        assert "Traceback" not in site.log()


@pytest.mark.parametrize(
    "options", [("--preload",), ("-k", "gevent"), ("--preload", "-k", "gevent")]
)
def test_preloaded_and_gevent_workers_keep_counts_across_a_graceful_reload(cache, options):
    with Site(*options, cache=cache, app="preloaded", RATELIMIT_WINDOW=PATIENT) as site:
        assert site.race("/hundred/", 60) == {200: 60}
        old = set(site.worker_ids())
        site.process.send_signal(signal.SIGHUP)
        wait_until(lambda: old.isdisjoint(site.worker_ids()), 60)
        assert site.race("/hundred/", 200) == {200: 40, 429: 160}
        site.shell("Rule.objects.create(name='shut', action='block')")
        wait_until(lambda: site.get("/open/").status == 403, 10)


def test_requests_that_arrive_while_the_urlconf_loads_are_served():
    with Site("--threads", 4, workers=1, ROOT_URLCONF="tests.site.slow_urls") as site:
        assert site.race("/", 16) == {200: 16}


def test_the_demo_starts_limits_and_passes_its_checks(cache):
    with Demo(**{"REDIS_URL": cache["LOCATION"]} if cache else {}) as demo:
        assert "Login     admin / " in demo.log()
        assert b"Click until you are refused" in demo.get("/").body
        assert demo.race("/api/items/", 120) == {200: 100, 429: 20}
        assert {demo.get(path).status for path in ("/ping/", "/report/", "/sms/", "/login/")} == {
            200
        }
        assert demo.ratelimit("status")["store"] == ("redis" if cache else "local")
        wait_until(lambda: len(demo.ratelimit("top")) > 10)
        demo.manage("check", "--fail-level", "WARNING")


def test_the_demo_links_all_that_it_offers_and_keeps_edits_when_restarted():
    with Demo() as demo:
        home = demo.get("/").body.decode()
        links = re.findall(r'href="(/[^"]*)"', home)
        assert {demo.get(link).status for link in links} == {200, 302, 401, 403}
        assert all(each in home for each in ("/ping/", "/report/", "/sms/", "/login/", "/explain/"))
        demo.shell("Rule.objects.filter(name='search').update(rate='7/m')")
        demo.kill()
        demo.start()
        assert {each["name"]: each["rate"] for each in demo.ratelimit("list")}["search"] == "7/m"
