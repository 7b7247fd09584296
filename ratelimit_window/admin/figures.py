"""The part of the live page that refreshes: charts, blocks and top clients."""

from hashlib import blake2b
from typing import Any

from django.http import HttpRequest

from ..core import clock
from ..core.addresses import format_address
from ..core.rates import format_wait
from ..engine import process
from ..engine.decision import whole_seconds
from ..models import Override, Rule
from ..operations import (
    activity,
    blocks,
    counters,
    history,
    instances,
    lookup,
    notes,
    proxy_notices,
)
from ..operations.blocks import Block
from ..operations.catalog import Catalog, when
from ..request import proxies
from ..stores.base import StoreError
from . import drawings, searches

_CLIENTS, _LIMITS, _BLOCKS = 20, 12, 10
_SCAN_SECONDS = 0.75


def context(request: HttpRequest) -> dict[str, Any]:
    limiter = process.get()
    catalog, search = Catalog(), searches.typed(request)
    limit = request.GET.get("limit") or None
    found: dict[str, Any] = {
        "search": search,
        "limit": limit,
        "status": limiter.store.status(),
        "address": format_address(proxies.address(request)),
        "ignores_proxy": limiter.conf.trusted_proxies is None
        and limiter.conf.proxy_header in request.META,
        "notes": list(notes.on_client(catalog, search)) if search else [],
        "failure": "",
    }
    try:
        top = top_clients(catalog, search, limit)
        refused = activity.refusals([(row.limit, row.client_id) for row in top.rows])
        found["clients"] = [
            _client(catalog, row, search) | {"refused": number}
            for row, number in zip(top.rows, refused, strict=True)
        ]
        found |= {"top": top, **_charts(catalog, limit), "proxy_notices": proxy_notices.messages()}
    except StoreError as error:
        found["failure"] = str(error)
    return found | _blocks(catalog, limit, search, "all_blocks" in request.GET)


def top_clients(catalog: Catalog, search: str, limit: str | None = None) -> counters.Top:
    return counters.top(catalog, _CLIENTS, limit, search, seconds=_SCAN_SECONDS)


def names(some_clients: list[str], search: str = "") -> dict[str, str]:
    """What an operator calls each client."""
    users, shown = lookup.usernames(some_clients), instances.names_of(some_clients)
    return {
        client: lookup.as_typed(instances.display(client, shown), search)
        + (f" ({users[client]})" if client in users else "")
        for client in some_clients
    }


def _charts(catalog: Catalog, limit: str | None) -> dict[str, Any]:
    listed = {name for name, rule in catalog.ruleset.rules.items() if blocks.is_listed(rule)}
    # A watched block refuses nobody, so only its chart can show what it would do.
    hidden = {name for name in listed if catalog.entry(catalog.limits[name]).mode != "watch"}
    chosen = [limit] if limit in catalog.limits else catalog.limits.keys() - hidden
    busiest, active = activity.last_hour(chosen, _LIMITS)
    gaps = activity.gaps()
    return {
        "limits": [
            (each, catalog.entry(catalog.limits[each.limit]), drawings.chart(each, gaps))
            for each in busiest
        ],
        "more_limits": active - len(busiest),
        "gaps": bool(gaps),
    }


def _client(catalog: Catalog, row: counters.Usage, search: str) -> dict[str, Any]:
    slots, block = counters.slots(row), blocks.on(catalog, row.limit, row.client_id)
    empties = slots and not row.window.at_once  # no one knows when a place will be freed
    return {
        "id": _id(row.limit, row.period, row.client_id),
        "usage": row,
        "name": lookup.as_typed(row.client, search),
        "block": block and _terms(block),
        "percent": min(row.used * 100 // (row.quota or 1), 100),
        "ring": drawings.ring(slots, row.window.length),
        "free_in": format_wait(row.retry_after) if row.retry_after else "",
        "empty_in": format_wait(whole_seconds(slots[-1][0])) if empties else "",
    }


def _blocks(catalog: Catalog, limit: str | None, search: str, every: bool) -> dict[str, Any]:
    found = [x for x in blocks.in_force(catalog) if x.site_wide or limit in (None, x.name)]
    if search and found:
        wanted = lookup.Search(search)
        wanted.learn(each.client for each in found)
        covering = blocks.on(catalog, "", search)
        found = [
            each
            for each in found
            if wanted.matches(each.client) or (covering and covering.name == each.name)
        ]
    shown = found if every else found[:_BLOCKS]
    if not shown:
        return {}
    rows, called = blocks.rows(shown), names([each.client for each in shown], search)
    refused = activity.refusals([(x.name, "" if x.site_wide else x.client) for x in shown])
    return {
        "blocks": [
            {
                "id": _id(block.name, block.client),
                "who": called[block.client],
                "row": rows.get(block),
                "author": _author(rows.get(block)),
                "refused": number,
                **_terms(block),
            }
            for block, number in zip(shown, refused, strict=True)
        ],
        "block_count": len(found),
    }


def _terms(block: Block) -> dict[str, Any]:
    left = whole_seconds(max(block.expires - clock.now(), 1))
    return {
        **block._asdict(),
        "until": when(block.expires) if block.expires else "",
        "left": format_wait(left) if block.expires else "",
        "can_lift": blocks.can_lift(block),
    }


def _author(row: Rule | Override | None) -> str:
    """Who last changed the row, according to its history."""
    for entry in history.of(row)[-1:] if row else ():
        user = entry.user
        return str(user["get_username"] if isinstance(user, dict) else user.get_username())
    return ""


def _id(*parts: object) -> str:
    return "rl-" + blake2b(repr(parts).encode(), digest_size=8).hexdigest()
