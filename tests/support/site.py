"""tests/site under gunicorn or uvicorn."""

import http.client
import json
import os
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .servers import ROOT, Server, wait_until


class Site(Server):
    def __init__(
        self,
        *options,
        server="gunicorn",
        cache=None,
        workers=4,
        migrate=True,
        app="servers",
        **settings,
    ):
        super().__init__()
        self.server, self.options, self.workers, self.app = server, options, workers, app
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self.folder / "db")}
        own = {"LOCAL_DIR": str(self.folder), "TRUSTED_PROXIES": 1}
        own |= settings.pop("RATELIMIT_WINDOW", {})
        self.settings = {"DATABASES": {"default": database}, "RATELIMIT_WINDOW": own, **settings}
        if cache:
            self.settings["CACHES"] = {"default": cache}
        self.write_settings()
        environment = {
            "DJANGO_SETTINGS_MODULE": "tests.site.settings",
            "SITE_SETTINGS": str(self.folder / "settings.json"),
            "PYTHONPATH": str(ROOT),
            "HOME": str(self.folder),
        }
        self.popen = {"env": os.environ | environment}
        if migrate:
            self.manage("migrate")

    def write_settings(self):
        (self.folder / "settings.json").write_text(json.dumps(self.settings))

    def command(self):
        if self.server == "uvicorn":
            words = ["tests.site.servers:asgi", "--port", self.port, "--no-access-log"]
            words += ["--no-proxy-headers", "--lifespan", "off"]
        else:
            words = [f"tests.site.{self.app}:wsgi", "-b", f"127.0.0.1:{self.port}"]
        return [sys.executable, "-m", self.server, *words, "--workers", self.workers, *self.options]

    def manage(self, *words, check=True):
        command = [sys.executable, "-m", "django", *map(str, words)]
        done = subprocess.run(command, **self.popen, capture_output=True, text=True, check=False)
        assert done.returncode == 0 or not check, done.stderr
        return done

    def shell(self, code):
        return self.manage(
            "shell", "-v0", "-c", f"from ratelimit_window.models import *\n{code}"
        ).stdout

    def ratelimit(self, *words):
        return json.loads(self.manage("ratelimit", *words, "--json").stdout)

    def get(self, path, client="192.0.2.1", **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", path, headers={"X-Forwarded-For": client, **headers})
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()

    def race(self, path, count, client="192.0.2.1"):
        """How many of each status."""
        with ThreadPoolExecutor(16) as pool:
            return Counter(pool.map(lambda _: self.get(path, client).status, range(count)))

    def until_every_worker(self, condition, path="/open/", seconds=15):
        """The seconds until each worker has given a response that meets the condition."""
        seen = set()

        def all_seen():
            with ThreadPoolExecutor(8) as pool:
                responses = pool.map(lambda _: self.get(path), range(16))
            seen.update(each.headers["Worker"] for each in responses if condition(each))
            return len(seen) >= self.workers

        return wait_until(all_seen, seconds, every=0)

    def warm(self):
        self.until_every_worker(lambda response: response.status == 200, seconds=60)
        return self

    def worker_ids(self):
        children = Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children")
        return [int(pid) for pid in children.read_text().split()]


def status_is(status):
    return lambda response: response.status == status
