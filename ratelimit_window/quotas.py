"""`usage`: how much of each quota a client has used, for showing to that client."""

import logging
from collections.abc import Collection
from typing import Any

from asgiref.sync import sync_to_async

from .core.windows import Charge, Result, Window
from .engine import limiter, process, values
from .engine.charges import once_each
from .engine.decision import remaining, whole_seconds
from .limits import registry
from .limits.definition import Definition
from .limits.keys import SUBMITTED, Key
from .request import clients, proxies, users
from .rules.rule import CompiledRule
from .rules.ruleset import RuleSet, is_lifted
from .validation import check_name, for_field, invalid, reraise

logger = logging.getLogger("ratelimit_window")


class Usage(dict[str, Any]):
    """One rate of one limit. It is a dict for JSON's sake, and its keys are attributes too."""

    name: str
    rate: str
    quota: int
    used: int | None  # these three are None while the store is down
    remaining: int | None
    resets_in: int | None

    def __getattr__(self, key: str) -> Any:
        try:
            return self[key]
        except KeyError:
            raise AttributeError(key) from None


class _Unreadable(ValueError):
    """The client does not tell which counter or which rate is its own."""


def usage(client_or_request: object, name: str | None = None) -> list[Usage]:
    """An item for each rate of each limit that is keyed by this kind of client or has counted it.

    It charges nothing. `name` picks one limit, and raises ValueError if that cannot be read.
    """
    own = process.get()
    charges, expected = _charges(client_or_request, name, own.loader.ruleset)
    results = limiter.hit(own, charges, peek=True).results
    # The fallback store has not seen the earlier hits.
    known = not own.store.outage
    # A limit is listed whole, also when only its longest period still holds a hit.
    listed = expected | {(window.name, who) for (window, who, _), verdict in results if verdict[0]}
    shown = [each for each in results if (each[0][0].name, each[0][1]) in listed]
    if name is not None:
        shown = shown or list(results)
    shown.sort(key=lambda each: each[0][0].name)
    return [_item(each, known) for each in shown]


async def ausage(client_or_request: object, name: str | None = None) -> list[Usage]:
    return await sync_to_async(usage)(client_or_request, name)


def _item(result: Result, known: bool) -> Usage:
    (window, _, _), (used, _, reset, _) = result
    figures = {"used": used, "remaining": remaining(*result), "resets_in": whole_seconds(reset)}
    return Usage(
        name=window.name,
        rate=str(window.rate),
        quota=window.quota,
        **(figures if known else dict.fromkeys(figures)),
    )


def _charges(
    client: object, name: str | None, ruleset: RuleSet
) -> tuple[list[Charge], set[tuple[str, str]]]:
    """What to read, and the (limit, client) pairs to list even if nothing has been counted."""
    request = values.as_request(client)
    limits: dict[Definition, CompiledRule | None] = dict.fromkeys(registry.every_limit())
    limits.update((rule.limit, rule) for rule in ruleset.rules.values() if rule.action == "limit")
    if name is not None:
        with reraise(ValueError), for_field("name"):
            if not limits:
                raise invalid("There is no limit called %(value)s.", name)
            check_name(name, (each.name for each in limits))
    # Outside the `try` below, since an anonymous user is the caller's mistake.
    kind = _kind_of(client) if request is None else ""
    if request is not None and (lifted := _lifted(request, ruleset)):
        limits = {each: rule for each, rule in limits.items() if not is_lifted(each.name, lifted)}

    charges: list[Charge] = []
    expected, errors, readable = set(), [], False
    for limit, rule in limits.items():
        if name not in (None, limit.name) or (rule and not _covers(rule, client, ruleset)):
            continue
        try:
            if request is None:
                meant = _is_for(limit.key, kind)
                who = _client_of_value(limit, client, meant, name is not None)
                # A value does not show whether its requests come from a rule's network or host.
                if meant and not (rule and (rule.networks or rule.asks_headers)):
                    expected.add((limit.name, who))
                windows = _windows_of_value(limit, who, client, ruleset)
            else:
                who, windows = _of_request(limit, request, name is not None, ruleset)
                if not limit.key.takes_values:
                    expected.add((limit.name, who))
        except Exception as error:  # the site's functions may be for another kind of client
            logger.debug("usage() leaves out limit %s.", limit.name, exc_info=True)
            errors.append(error)
        else:
            readable = True
            charges += [(each, who, 1) for each in windows if not each.watch]
    if name is not None and errors and not readable:
        # Of limits that share the name, a function's own error says most.
        raise min(errors, key=lambda error: isinstance(error, _Unreadable))
    return once_each(charges), expected


def _of_request(
    limit: Definition, request: Any, named: bool, ruleset: RuleSet
) -> tuple[str, tuple[Window, ...]]:
    if named and limit.key.takes_values:
        raise _Unreadable(
            f"Limit {limit.name!r} has no key, so a request does not say whose usage is meant. "
            'Pass the client that hit() is given, or give the Limit a key, such as key="ip".'
        )
    given = values.chosen_rates(limit, request, ruleset)
    if not (given or limit.rates) and "callable" in limit.key.kinds and not limit.key.takes_values:
        return "", ()  # as on the request path, the key function is spared
    for part in limit.key.parts:
        # Anyone can submit another person's name, so such a limit has to be asked for.
        if (part.kind in SUBMITTED and not named) or (
            part.kind in (*SUBMITTED, "url") and part.read(request, None) == proxies.client(request)
        ):
            raise _Unreadable(
                f"Limit {limit.name!r} counts by {part.text}, which this request does not have. "
                "Pass the value instead of the request."
            )
    who = limit.key.client(request, None)
    return who, values.windows(limit, who, given, request, ruleset)


def _kind_of(value: object) -> str:
    """The kind of key that is meant for it. A function is for the clients that have no key."""
    client = values.client_of(_USER_KEY, value)
    if client == clients.GLOBAL:
        return "global"
    if client.startswith(clients.USER):
        return "user"
    return "ip" if clients.of_address(client) else "callable"


def _is_for(key: Key, kind: str) -> bool:
    """Is the key meant for this kind of client?"""
    if key.takes_values or len(key.parts) > 1:
        return False
    return key.kinds <= {"ip", "user", "network"} if kind == "ip" else kind in key.kinds


def _client_of_value(limit: Definition, value: object, meant: bool, named: bool) -> str:
    key = limit.key
    who = values.client_of(key, value)
    if named and key.kinds == {"global"}:
        return clients.GLOBAL
    if (
        key.takes_values
        or meant
        or (who != clients.GLOBAL and key.may_read(value) and key.may_give(who))
        or (limit.standalone and not named)  # `hit` takes any value, so it may have counted this
    ):
        return who
    raise _Unreadable(
        f"Limit {limit.name!r} counts by {key}, and this client is not of that kind. "
        "Pass the request."
    )


def _windows_of_value(
    limit: Definition, who: str, value: object, ruleset: RuleSet
) -> tuple[Window, ...]:
    if limit.standalone or not limit.rate_of:
        given = values.chosen_rates(limit, value, ruleset)
        return values.windows(limit, who, given, value, ruleset)
    # A view's rate function cannot be asked, but an override or the mode may make that needless.
    visitor = users.Visitor(value) if hasattr(value, "is_authenticated") else None
    rates, mode = ruleset.terms(limit, who, visitor)
    if mode == "enforce" and not rates:
        raise _Unreadable(
            f"Limit {limit.name!r} gets its rate from {limit.rate}, which needs a request. Pass "
            "the request, or keep a Limit of the same name whose rate function takes this client: "
            f"limit = Limit(rate_of_client, name={limit.name!r})."
        )
    return values.windows(limit, who, None, value, ruleset)


def _covers(rule: CompiledRule, client: Any, ruleset: RuleSet) -> bool:
    """Whether the rule is for this client, whatever the path or the method."""
    if rule.inactive_reason():
        return False
    if values.as_request(client) is None:
        visitor: Any = users.Visitor(client)
        return not (hasattr(client, "is_authenticated") and rule.user_mismatch(visitor))
    return (
        (not rule.networks or rule in ruleset.matcher.for_request_address(client))
        and not rule.header_mismatch(client)
        and not rule.user_mismatch(client)
    )


def _lifted(request: Any, ruleset: RuleSet) -> Collection[str]:
    """The limits from which allow rules free this visitor on every page."""
    everywhere = [
        rule
        for rule in ruleset.rules.values()
        if rule.action == "allow" and not rule.asks_page and _covers(rule, request, ruleset)
    ]
    return ruleset.rule_on(request, everywhere)[0]


_USER_KEY = Key("user")  # it tells users and addresses from other values
