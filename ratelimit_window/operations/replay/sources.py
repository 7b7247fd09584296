"""Sorting logged requests by address, network, agent or view."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from django.utils.translation import gettext

from ...core.addresses import text_client
from ...limits.keys import Key
from ...request import clients, routes
from ...validation import invalid
from ..logs.fields import AGENT
from ..logs.reader import BadLog, Line
from ..traffic import NO_VIEW
from .requests import LoggedRequest


class Grouping:
    """The value of --by: "view", or a key that reads only the address and the agent."""

    def __init__(self, text: str) -> None:
        self._key = None
        self.unlogged = 0  # lines without the agent, where that is needed
        name = text.strip().lower()
        if name != "view":
            parts = [each.strip().replace("address", "ip") for each in name.split(",")]
            if any(each.partition(":")[0] not in ("ip", "network", "agent") for each in parts):
                message = gettext("%(value)s is not one of address, network, agent and view.")
                raise invalid(message, text)
            self._key = Key(parts)
        self._kinds = self._key.kinds if self._key else frozenset()
        self.needs_address = bool(self._kinds - {"agent"})

    def clients(self, lines: Iterable[Line]) -> Iterator[tuple[int, str]]:
        """The second and the client of each line."""
        if not self._key:
            return ((line[0], _view(line[3])) for line in lines)
        if "agent" in self._kinds:
            return self._with_agents(lines)
        if self._kinds == {"ip"}:  # only an IPv6 address differs from its client
            return (
                (line[0], text_client(who) if ":" in (who := line[1]) else who) for line in lines
            )
        find = lru_cache(maxsize=65_536)(self._client)
        return ((line[0], find(line[1])) for line in lines)

    def heaviest(self, lines: Iterable[Line], most: int) -> list[dict[str, Any]]:
        counts = Counter(client for _, client in self.clients(lines))
        total = counts.total()
        return [
            {"name": _name(client), "requests": count, "share": round(count / total, 4)}
            for client, count in counts.most_common(most)
        ]

    def _with_agents(self, lines: Iterable[Line]) -> Iterator[tuple[int, str]]:
        logged, cached = False, lru_cache(maxsize=65_536)(self._client)
        for second, address, _, _, _, _, headers in lines:
            if (agent := headers(AGENT)) is None:
                self.unlogged += 1
            else:
                logged = True
                # Long agents must not fill the cache.
                find = cached if len(agent) < 500 else self._client
                yield second, find(address if self.needs_address else "", agent)
        if self.unlogged and not logged:
            raise BadLog(gettext("This log has no user agents, so it cannot be read by agent."))

    def _client(self, address: str, agent: str = "") -> str:
        assert self._key
        request = LoggedRequest(address)
        request.add_headers([AGENT], [agent])
        return self._key.client(request, None)


def _name(client: str) -> str:
    return clients.display(client.removeprefix(clients.AGENT))


def _view(path: str) -> str:
    match = routes.resolve(LoggedRequest("", path=path))
    return match.view_name if match else NO_VIEW
