"""Telling the site about an exceeded limit: a signal each time, a log line now and then."""

import logging
from typing import TYPE_CHECKING

from django.http import HttpRequest

from ..core import clock
from ..core.windows import Window
from ..request import clients
from ..signals import request_refused

if TYPE_CHECKING:
    from .decision import Decision

logger = logging.getLogger("ratelimit_window")

QUIET_FOR = 10_000  # milliseconds after a limit's log line
_MAX_NAMES = 4096


class Reporter:
    def __init__(self) -> None:
        self._logged: dict[str, list[int]] = {}  # when, and how many have gone unlogged since

    def log(self, window: Window, client: str) -> None:
        now, last = clock.now(), self._logged.get(window.name)
        if last and 0 <= now - last[0] < QUIET_FOR:
            last[1] += 1
            return
        if len(self._logged) >= _MAX_NAMES:
            self._logged.clear()
        self._logged[window.name] = [now, 0]
        logger.log(
            logging.WARNING if window.enforced else logging.INFO,
            "Limit %s %s %s%s",
            window.label,
            "refused" if window.enforced else "would have refused",
            clients.display(client),
            f" (and {last[1]} more since its last line)" if last and last[1] else "",
            extra={"limit": window.name, "client": client},
        )


def has_receivers() -> bool:
    return bool(request_refused.receivers)


def announce(request: HttpRequest | None, decision: "Decision") -> None:
    if request_refused.receivers:
        request_refused.send_robust(decision.name, request=request, decision=decision)
