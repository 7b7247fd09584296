"""The recipes that need real workers."""

import http.client
import re
import sys
from contextlib import closing, contextmanager

import pytest
from celery import Celery

from tests.servers.test_forks import PATIENT, CeleryWorker
from tests.servers.test_workers import Demo
from tests.support import servers
from tests.support.servers import wait_until

PROMPT, ANSWER = 3, 34  # tokens

# Each stream pauses after its first token for as long as the test needs it to stay open.
PAUSING = """
import os
unpaused = generate
def generate(prompt):
    for token in unpaused(prompt):
        yield token
        while os.path.exists(%r):
            time.sleep(0.01)
"""


class RecipeWorker(CeleryWorker):
    def command(self):
        words = ["-A", "tests.site.recipe_tasks", "worker", "-c", 4]
        return [sys.executable, "-m", "celery", *words, "--without-mingle", "--without-gossip"]


def test_sixty_celery_tasks_take_sixty_executions():
    with servers.Redis() as redis:
        broker = f"redis://127.0.0.1:{redis.port}/0"
        worker = RecipeWorker(cache=redis.cache(), RATELIMIT_WINDOW=PATIENT)
        worker.popen["env"] |= {"BROKER": broker, "CELERY_SKIP_CHECKS": "1"}
        with worker, Celery(broker=broker, set_as_current=False) as app:
            for number in range(60):
                app.send_task("tests.site.recipe_tasks.send_sms", [number])
            wait_until(lambda: redis("LLEN", "executions") >= 60, 120)
            assert redis("LRANGE", "executions", 0, -1) == [b"SUCCESS"] * 60


class Metered(Demo):
    def command(self):
        words = ["example.wsgi", "-w", 2, "--threads", 4, "-b", f"127.0.0.1:{self.port}"]
        return [sys.executable, "-m", "gunicorn", *words]

    @contextmanager
    def paused(self):
        (self.folder / "pause").touch()
        try:
            yield
        finally:
            (self.folder / "pause").unlink()

    def ask(self, key):
        """The response, with its body still to come. Closing it hangs up."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            headers = {"Authorization": f"Bearer {key}", "Connection": "close"}
            connection.request("POST", "/chat/", "one two three", headers)
            return connection.getresponse()

    def used(self, key, rate):
        page = self.get("/usage/", Cookie=f"api_key={key}").body.decode()
        return int(re.search(rf"<td>{rate}</td><td>(\d+)", page)[1])


@pytest.fixture(scope="module")
def site():
    site = Metered()
    with (site.folder / "example/llm.py").open("a") as model:
        model.write(PAUSING % str(site.folder / "pause"))
    site.manage("migrate")
    with site:
        yield site


def test_an_organisations_keys_share_its_places_and_its_settled_tokens(site):
    with site.paused():
        first, second, third = map(site.ask, ("acme-web", "acme-batch", "acme-web"))
    with first, second, third:
        assert [each.status for each in (first, second, third)] == [200, 200, 429]
        assert [len(each.read().split()) for each in (first, second)] == [ANSWER, ANSWER]
    wait_until(lambda: site.used("acme-web", "2 at once") == 0)
    assert site.used("acme-batch", "5000/month") == 2 * (PROMPT + ANSWER)


def test_a_client_that_hangs_up_pays_for_what_was_made_and_frees_its_place(site):
    with site.paused(), site.ask("globex-web") as response:
        assert response.read(2) == b"A "
    wait_until(lambda: site.used("globex-web", "2 at once") == 0)
    assert PROMPT < site.used("globex-web", "5000000/month") < PROMPT + ANSWER


def test_the_front_page_links_the_usage_page_which_needs_a_key(site):
    assert b'href="/usage/"' in site.get("/").body
    with site.ask("wrong") as response:
        assert (response.status, site.get("/usage/").status) == (401, 401)
