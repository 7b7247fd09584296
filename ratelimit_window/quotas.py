"""`usage`: how much of each quota a client has used, for showing to that client."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from asgiref.sync import sync_to_async
from django.http.request import validate_host

from .core.windows import Charge, Result, Window
from .engine import process, values
from .engine.charges import counter_of, once_each
from .engine.decision import decide, remaining, whole_seconds
from .limits import registry
from .limits.definition import Definition
from .limits.keys import SUBMITTED, Key, any_value
from .request import clients, proxies, users
from .rules.rule import CompiledRule, host_of
from .rules.ruleset import RuleSet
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


class _Reading(NamedTuple):
    charges: list[Charge]
    certain: bool  # If not, only hits on a counter show that the limit counts such a client.


class _Unreadable(ValueError):
    """The client does not tell which counter or which rate is its own."""


def usage(client_or_request: object, name: str | None = None) -> list[Usage]:
    """An item for each rate of each limit that counts this client. Charges nothing."""
    own = process.get()
    readings = _readings(client_or_request, name, own.loader.ruleset)
    charges = once_each([charge for each in readings for charge in each.charges])
    results = decide(charges, own.store.hit(charges, True) if charges else ()).results
    # The fallback store has not seen the earlier hits.
    known = not own.store.outage
    certain = {counter_of(charge) for each in readings if each.certain for charge in each.charges}
    shown = [each for each in results if each[1][0] or counter_of(each[0]) in certain]
    if name is not None and not any(each.certain for each in readings):
        shown = shown or list(results)  # by naming the limit, the caller vouches for the client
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


def _readings(client: object, name: str | None, ruleset: RuleSet) -> list[_Reading]:
    request = values.as_request(client)
    limits: dict[Definition, CompiledRule | None] = dict.fromkeys(registry.every_limit())
    limits.update((rule.limit, rule) for rule in ruleset.rules.values() if rule.action == "limit")
    if name is not None:
        with reraise(ValueError), for_field("name"):
            if not limits:
                raise invalid("There is no limit called %(value)s.", name)
            check_name(name, (each.name for each in limits))
    if request is None:
        values.client_of(_ANY_KEY, client)  # an anonymous user is the caller's mistake
    elif _is_allowed(request, ruleset):
        return []

    readings, errors = [], []
    for limit, rule in limits.items():
        if name not in (None, limit.name) or (rule and not _covers(rule, client, ruleset)):
            continue
        try:
            read = _of_value if request is None else _of_request
            who, windows, certain = read(limit, client, name is not None, ruleset)
        except Exception as error:  # the site's functions may be for another kind of client
            logger.debug("usage() leaves out limit %s.", limit.name, exc_info=True)
            errors.append(error)
            continue
        if rule and request is None and (rule.networks or rule.host):
            certain = False
        readings.append(_Reading([(each, who, 1) for each in windows if not each.watch], certain))
    if name is not None and errors and not readings:
        raise errors[-1]
    return readings


def _of_request(
    limit: Definition, request: Any, named: bool, ruleset: RuleSet
) -> tuple[str, Sequence[Window], bool]:
    given = values.chosen_rates(limit, request, ruleset)
    if not (given or limit.rates) and "callable" in limit.key.kinds and not limit.key.takes_values:
        return "", (), True  # as on the request path, the key function is spared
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
    return who, values.windows(limit, who, given, request, ruleset), not limit.key.takes_values


def _of_value(
    limit: Definition, value: object, named: bool, ruleset: RuleSet
) -> tuple[str, Sequence[Window], bool]:
    key, kinds = limit.key, limit.key.kinds
    who = values.client_of(key, value)
    by_address = kinds in ({"ip"}, {"user"}) and key.may_read(value)
    if kinds == {"global"} and (named or value is None):
        who, certain = clients.GLOBAL, True
    elif key.takes_values or (kinds == {"user"} and who.startswith(clients.USER)) or by_address:
        certain = True
    elif limit.standalone or (value is not None and len(key.parts) == 1 and key.may_give(who)):
        certain = False
    else:
        raise _Unreadable(f"Limit {limit.name!r} counts by {key}. Pass the request.")
    given = values.chosen_rates(limit, value, ruleset) if limit.standalone else None
    windows = values.windows(limit, who, given, value, ruleset)
    if limit.rate_of and not (limit.standalone or windows or ruleset.is_off(limit)):
        raise _Unreadable(
            f"Limit {limit.name!r} gets its rate from {limit.rate}, which needs a request. Pass "
            "the request, or make a Limit of that name whose rate function takes this client."
        )
    return who, windows, certain


def _covers(rule: CompiledRule, client: Any, ruleset: RuleSet) -> bool:
    """Whether the rule is for this client, whatever the path or the method."""
    if rule.inactive_reason():
        return False
    if values.as_request(client) is None:
        visitor: Any = users.Visitor(client)
        return not (hasattr(client, "is_authenticated") and rule.user_mismatch(visitor))
    return (
        (not rule.networks or rule in ruleset.matcher.for_request_address(client))
        and (not rule.host or validate_host(host_of(client), [rule.host]))
        and not rule.user_mismatch(client)
    )


def _is_allowed(request: Any, ruleset: RuleSet) -> bool:
    """Does an allow rule free this visitor from the limits of every page?"""
    everywhere = [
        rule
        for rule in ruleset.rules.values()
        if rule.action == "allow"
        and not (rule.path or rule.methods or rule.url_names)
        and _covers(rule, request, ruleset)
    ]
    return bool(ruleset.rule_on(request, everywhere)[0])


_ANY_KEY = Key(any_value)
