import contextlib
import logging
import math
import random
import time

from django.core.management import BaseCommand
from django.test import Client

from ratelimit_window.core import clock
from ratelimit_window.engine import process
from ratelimit_window.engine.metrics import OUTCOMES, hourly

PATHS = ["/api/items/"] * 5 + ["/search/"] * 3 + ["/ping/", "/report/"]


class Command(BaseCommand):
    help = "Play made-up visitors through the site's own views, so that the live page moves."

    def add_arguments(self, parser):
        parser.add_argument("--seconds", type=int, default=900, help="when to stop")

    def handle(self, seconds, **options):
        # The visitors run in this process and use no network; the store is the server's.
        logging.disable(logging.WARNING)
        self.client, self.chance = Client(HTTP_HOST="localhost"), random.Random(1)
        with contextlib.suppress(KeyboardInterrupt):
            if not any(process.get().store.slots(*hourly("api", each)) for each in OUTCOMES):
                self.play_the_last_hour()  # on top of an earlier run's, it would be one spike
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                self.visit(scraping=True)
                time.sleep(0.2)

    def play_the_last_hour(self):
        """So that the charts are not empty. A real site has no reason to touch the clock."""
        start = clock.now() - 3_600_000
        for minute in range(60):
            scraping = minute in range(22, 29) or minute > 54
            visits = 300 if scraping else int(70 + 35 * math.sin(minute / 7))
            for visit in range(visits):
                moment = start + minute * 60_000 + visit * 60_000 // visits
                clock.now = lambda moment=moment: moment
                self.visit(scraping)
            process.get().flush()
        clock.now = clock.real

    def visit(self, scraping):
        roll = self.chance.random()
        if scraping and roll < 0.45:
            path, address = "/api/items/", "203.0.113.66"
        elif scraping and roll < 0.6:
            path, address = "/search/", "2001:db8:7:1::2"
        elif roll > 0.985:
            path, address = "/wp-login.php", "203.0.113.9"
        else:
            path = self.chance.choice(PATHS)
            address = f"198.51.100.{min(int(self.chance.paretovariate(0.7)), 200) + 10}"
        self.client.get(path, REMOTE_ADDR=address)
