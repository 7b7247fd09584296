import contextlib
import ipaddress
import itertools
import logging
import math
import random
import time

from django.core.management import BaseCommand
from django.test import Client

from ratelimit_window.core import clock
from ratelimit_window.engine import process
from ratelimit_window.engine.metrics import OUTCOMES, hourly

from ...views import FACETS

PATHS = ["/api/items/"] * 5 + ["/search/"] * 3 + ["/products/"] * 4 + ["/ping/", "/report/"]
BROWSERS = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 "
    "(KHTML, like Gecko) Version/18.6 Mobile/15E148 Safari/604.1",
    "Mozilla/5.0 (X11; Linux x86_64; rv:143.0) Gecko/20100101 Firefox/143.0",
]
CRAWLER = "Mozilla/5.0 (compatible; FacetBot/2.1; +https://facetbot.example/bot)"
# About ten to a /24, in a range that is reserved for tests.
CRAWLER_ADDRESSES = [str(ipaddress.ip_address("198.18.0.1") + 26 * n) for n in range(5000)]
CRAWLS_PER_VISIT = 3


class Command(BaseCommand):
    help = "Play made-up visitors through the site's own views, and a crawler among them."

    def add_arguments(self, parser):
        parser.add_argument("--seconds", type=int, default=900, help="when to stop")

    def handle(self, seconds, **options):
        # The visitors run in this process and use no network; the store is the server's.
        logging.disable(logging.WARNING)
        self.client, self.chance = Client(HTTP_HOST="localhost"), random.Random(1)
        self.addresses = itertools.cycle(self.chance.sample(CRAWLER_ADDRESSES, 5000))
        with contextlib.suppress(KeyboardInterrupt):
            if not any(process.get().store.slots(*hourly("api", each)) for each in OUTCOMES):
                self.play_the_last_hour()  # on top of an earlier run's, it would be one spike
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                self.visit(scraping=True)
                self.crawl()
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
                if minute > 54:
                    self.crawl()
            process.get().flush()
        clock.now = clock.real

    def visit(self, scraping):
        roll = self.chance.random()
        agent = "python-requests/2.32.5"
        if scraping and roll < 0.45:
            path, address = "/api/items/", "203.0.113.66"
        elif scraping and roll < 0.6:
            path, address = "/search/", "2001:db8:7:1::2"
        elif roll > 0.985:
            path, address, agent = "/wp-login.php", "203.0.113.9", "curl/8.14.1"
        else:
            path = self.chance.choice(PATHS)
            visitor = min(int(self.chance.paretovariate(0.7)), 200)
            address, agent = f"198.51.100.{visitor + 10}", BROWSERS[(visitor - 1) % len(BROWSERS)]
        self.client.get(path, REMOTE_ADDR=address, HTTP_USER_AGENT=agent)

    def crawl(self):
        for address in itertools.islice(self.addresses, CRAWLS_PER_VISIT):
            filters = {name: self.chance.choice(values) for name, values in FACETS.items()}
            self.client.get("/products/", filters, REMOTE_ADDR=address, HTTP_USER_AGENT=CRAWLER)
