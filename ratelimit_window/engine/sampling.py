"""Which requests go into the traffic summary, and what is noted of them.

While a worker is quiet it notes every request. Under load it notes one in so many, at random,
with that number as its weight. For the others the middleware only counts `skip` down.
"""

import math
import random
import threading
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import Any

from django.core.exceptions import BadRequest
from django.http import HttpRequest

from ..core import clock
from ..core.addresses import address_client, network_of
from ..core.summary import Summary
from ..request import agents, proxies, routes
from ..rules.exemptions import is_refresh
from .metrics import MINUTE, MINUTES

NO_VIEW = "(no view)"

BURST = 1000  # requests in a row that are all noted
PER_SECOND = 20  # samples after that, until the weight is at its highest
# A source with 1 % of a million requests then has 400 samples, so a standard error of 5 %.
MAX_WEIGHT = 25

_PLANNED = 16
_MAX_WAITING = 1024


class Sampler:
    def __init__(self, on: bool) -> None:
        self.skip = 0.0 if on else math.inf  # requests until the next sample
        self.chance = random.Random()
        self._weight = 1
        self._planned: list[tuple[float, int]] = []  # the skip and weight of later samples
        self._credit, self._credited = float(BURST), clock.now()
        # (minute, agent, address, view, weight, seconds)
        self._waiting: deque[tuple[int, str, bytes | None, str, int, float]] = deque()
        self._minutes: dict[int, Summary] = defaultdict(Summary)
        self._folding = threading.Lock()

    def serve(self, respond: Callable[[Any], Any], request: HttpRequest) -> Any:
        weight, started, response = self._draw(), perf_counter(), None
        try:
            response = respond(request)
            return response
        finally:
            self._note(request, response, weight, perf_counter() - started)

    async def aserve(self, respond: Callable[[Any], Awaitable[Any]], request: HttpRequest) -> Any:
        weight, started, response = self._draw(), perf_counter(), None
        try:
            response = await respond(request)
            return response
        finally:  # a client that hangs up has used the server too
            self._note(request, response, weight, perf_counter() - started)

    def take(self) -> dict[int, Summary]:
        """What has been noted since the last call, by minute since the epoch."""
        with self._folding:
            if self._weight > 1:  # so that the first request after a flood does not count as many
                self._plan()
            self._fold()
            taken, self._minutes = self._minutes, defaultdict(Summary)
        return taken

    def _draw(self) -> int:
        """Choose the next sample, and return the weight of this one."""
        weight = self._weight
        try:
            self.skip, self._weight = self._planned.pop()
        except IndexError:
            self._plan()
        return weight

    def _plan(self) -> None:
        """Choose the next sample; under full load several, which is quicker than one at a time.

        Threads that race here may disturb the credit, which only sets how many samples there are.
        """
        now = clock.now()
        earned = max(now - self._credited, 0) * PER_SECOND / 1000
        credit = min(self._credit + earned, BURST)
        weight = min(max(1 - int(credit), 1), MAX_WEIGHT)
        count = _PLANNED if weight == MAX_WEIGHT else 1
        self._credit, self._credited = max(credit - count, -MAX_WEIGHT - _PLANNED), now
        (self.skip, self._weight), *self._planned = [
            (self._gap(weight), weight) for _ in range(count)
        ]

    def _gap(self, weight: int) -> float:
        """How many requests to skip, as if a die with that many sides were thrown for each."""
        return math.log(1 - self.chance.random()) // math.log(1 - 1 / weight) if weight > 1 else 0.0

    def _note(self, request: HttpRequest, response: Any, weight: int, seconds: float) -> None:
        if is_refresh(request) and getattr(response, "status_code", 0) == 200:
            return
        agent = (request.META.get("HTTP_USER_AGENT") or "")[: agents.MAX_READ]
        self._waiting.append(
            (clock.now() // MINUTE, agent, _address(request), _view(request), weight, seconds)
        )
        # A test run has no thread to do this, and a server's may be waiting for the store.
        if len(self._waiting) >= _MAX_WAITING:
            with self._folding:
                self._fold()

    def _fold(self) -> None:
        for _ in range(len(self._waiting)):
            minute, agent, address, view, weight, seconds = self._waiting.popleft()
            names = agents.name(agent), network_of(address), address_client(address), view
            self._minutes[minute].add(names, weight, round(weight * seconds * 1e6))
        for minute in sorted(self._minutes)[: -MINUTES - 1]:
            del self._minutes[minute]


def _address(request: HttpRequest) -> bytes | None:
    try:
        return proxies.address(request)
    except BadRequest:  # only a limit that needs the address refuses the request for that
        return None


def _view(request: HttpRequest) -> str:
    """Django has not resolved a request that was refused."""
    try:
        match = routes.resolve(request)
    except Exception:  # a path converter's, which must not replace the response
        return NO_VIEW
    return match.view_name if match else NO_VIEW
