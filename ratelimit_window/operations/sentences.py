"""Describing a rule in plain words, with the URLs that it matches and its risks."""

import re
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.utils.text import get_text_list
from django.utils.translation import get_language, gettext, ngettext

from ..core import periods
from ..core.paths import PathPattern
from ..core.rates import Rate, format_duration, format_rates
from ..limits.definition import METHODS, Definition
from ..limits.keys import Part
from ..request import routes, spellings
from ..request.clients import printable
from ..rules.conditions import Condition, Paths
from ..rules.rule import CompiledRule
from ..rules.ruleset import EVERYONE, RuleSet
from .catalog import when

_MAX_LISTED = 3


def sentence(
    rule: CompiledRule, ruleset: RuleSet, client: str = EVERYONE, request: HttpRequest | None = None
) -> str:
    """What the rule does as overridden: for everyone, or for this client."""
    limit, parts = rule.limit, {"requests": _requests(rule)}
    rates, mode = ruleset.terms(limit, client, request)
    if rule.lifts:
        parts["limits"] = _and(sorted(rule.lifts))
        text = gettext("Exempt %(requests)s from %(limits)s, and from no other limit.") % parts
    elif rule.action == "allow":
        text = gettext("Exempt %(requests)s from every limit.") % parts
    elif rule.action == "block":
        text = gettext("Refuse %(requests)s with a 403.") % parts
    else:
        parts["rates"] = _and([_rate(rate) for rate in rates or limit.rates]) or limit.rate
        parts["key"] = _and([_key(part) for part in limit.key.parts])
        text = gettext("Limit %(requests)s to %(rates)s %(key)s.") % parts
    more = _counting(limit, rates or limit.rates) if rule.action == "limit" else []
    if rule.starts:
        more.append(gettext("Start: %s.") % when(rule.starts))
    if rule.expires:
        more.append(gettext("End: %s.") % when(rule.expires))
    if mode == "watch":
        more.append(gettext("It only watches: no response changes."))
    if mode == "off":
        more.append(gettext("It is off."))
    return " ".join([text, *more, *overridden(limit, ruleset, client, request)])


def overridden(
    limit: Definition, ruleset: RuleSet, client: str = EVERYONE, request: HttpRequest | None = None
) -> list[str]:
    """A sentence for each override in force, the one that wins last."""
    found = []
    for override in ruleset.in_force(limit.name, client, request):
        pairs = [(format_rates(override.rates), limit.rate), (override.mode, limit.mode)]
        parts = {
            "new": ", ".join(new for new, _ in pairs if new),
            "old": ", ".join(old for new, old in pairs if new),
        }
        said = gettext("An override sets %(new)s in place of %(old)s.")
        if override.expires:
            parts["time"] = when(override.expires)
            said = gettext("Until %(time)s, an override sets %(new)s in place of %(old)s.")
        found.append(said % parts)
    return found


def risks(rule: CompiledRule, mode: str = "") -> list[str]:
    """Why a person should confirm the rule before it is saved, or put in this mode."""
    if (mode or rule.limit.mode) != "enforce" or rule.inactive_reason() == "expires":
        return []
    if rule.forgeable:
        said = gettext(
            "Any client can send this agent, query or header, and so exempt itself. "
            "To prevent that, add the networks that the real client uses."
        )
        return [said]
    if rule.action == "allow":
        return [gettext("It exempts everyone that it matches, whoever they are.")] * rule.anyone
    if rule.action == "limit" and all(rate.admits(rule.limit.cost) for rate in rule.limit.rates):
        return []
    everything = rule.action == "limit" or rule.anywhere
    return [gettext("It refuses every request that it matches.")] * everything


def urls_matched(rule: CompiledRule) -> list[str] | None:
    """The site's URL patterns that the rule reaches. None if it asks for no path or name."""
    from django.contrib.admindocs.views import simplify_regex  # needs the app registry

    if not rule.path and not rule.url_name:
        return None
    found = [
        shown
        for route in routes.walk()
        if (not rule.url_names or rule.url_names.matches(route.name))
        and _covers(rule.path, shown := simplify_regex(route.pattern), route.view)
    ]
    return list(dict.fromkeys(found))


def networks_of(rule: CompiledRule) -> list[str]:
    """A single address is shown without its prefix length."""
    return [
        str(each.network_address if each.num_addresses == 1 else each) for each in rule.networks
    ]


def _covers(paths: Paths | None, route: str, view: object) -> bool:
    """An exception leaves a route out only if it takes all of the route's URLs."""
    return not paths or (
        any(_reaches(pattern, route, view) for pattern in paths.patterns)
        and not paths.excepts(route)
    )


def _reaches(pattern: PathPattern, route: str, view: object) -> bool:
    suffix = re.search(rf"(\.?<[^>]*\b{spellings.format_argument()}>)/?$", route)
    bare = route[: suffix.start()] if suffix else route
    language = f"/{get_language()}"
    resolver = routes.root()
    prefixed = resolver and routes.has_languages(resolver) and route.startswith(f"{language}/")
    shapes = [route, bare, *([bare.removeprefix(language)] if prefixed else [])]
    if not any(_fits(pattern, shape) for shape in shapes):
        return False
    if "*" in pattern.text or resolver is None:
        return True
    # An exact path must also satisfy the route's converters.
    path = pattern.text.rstrip("/")
    starts = ("", language) if prefixed else ("",)
    matches = (
        routes.match_of(resolver, start + path + end) for start in starts for end in ("", "/")
    )
    return any(match and match.func is view for match in matches)


def _fits(pattern: PathPattern, route: str) -> bool:
    """Try the route with each converter filled from the rule's own path."""
    wanted = pattern.text.split("/")
    segments = route.split("/")
    for position, segment in enumerate(segments[: len(wanted)]):
        shape = ".+".join(map(re.escape, re.split("<[^>]*>", segment)[:4]))
        filler = wanted[position].replace("*", "1")
        if "<" in segment and re.fullmatch(shape, filler):
            takes_the_rest = "<path:" in segment and position == len(segments) - 1
            segments[position] = "/".join(wanted[position:]) if takes_the_rest else filler
    return pattern.matches("/".join(segments))


def _requests(rule: CompiledRule) -> str:
    methods = _and([method for method in METHODS if method in (rule.methods or ())])
    words = [gettext("%s requests") % methods if methods else gettext("all requests")]
    words += _values(rule.path, gettext("to %s"), gettext("not to %s"))
    words += _values(
        rule.url_names, gettext("to the URL named %s"), gettext("not to the URL named %s")
    )
    words += _values(rule.host, gettext("on %s"), gettext("not on %s"))
    words += _values(
        rule.query, gettext("with %s in the query"), gettext("without %s in the query")
    )
    words += _values(rule.header, gettext("with the header %s"), gettext("without the header %s"))
    words += _values(
        rule.agents, gettext("whose agent contains %s"), gettext("whose agent does not contain %s")
    )
    if len(rule.networks) > _MAX_LISTED:
        words.append(gettext("from %d networks") % len(rule.networks))
    elif rule.networks:
        words.append(gettext("from %s") % _and(networks_of(rule)))
    if rule.users and not (rule.group and rule.group.wanted):
        anonymous = rule.users == "anonymous"
        words.append(
            gettext("by anonymous visitors") if anonymous else gettext("by signed-in users")
        )
    words += _values(rule.group, gettext("by members of %s"), gettext("not by members of %s"))
    return " ".join(words)


def _values(condition: Condition[Any] | None, wanted: str, excepted: str) -> list[str]:
    if not condition:
        return []
    words = [wanted % _or(condition.wanted)] if condition.wanted else []
    if condition.excepted:
        said = excepted % _or(condition.excepted)
        words.append(gettext("(but %s)") % said if words else said)
    return words


def _or(values: tuple[str, ...]) -> str:
    shown = [printable(value) for value in values]
    if len(shown) > _MAX_LISTED + 1:
        shown[_MAX_LISTED:] = [gettext("%d others") % len(shown[_MAX_LISTED:])]
    return str(get_text_list(list(shown), gettext("or")))


def _counting(limit: Definition, rates: tuple[Rate, ...]) -> list[str]:
    said = []
    if limit.cost > 1:
        said.append(gettext("Each request counts as %d.") % limit.cost)
    if limit.count == "errors":
        said.append(gettext("Only errors count."))
    if limit.count == "failed_logins":
        said.append(gettext("Only requests that sign no one in count."))
    sliding = [_rate(rate) for rate in rates if rate.slides]
    if limit.ban and len(sliding) == len(rates):
        said.append(gettext("A client that goes over stays refused for %s.") % _span(limit.ban))
    elif limit.ban and sliding:
        parts = {"rates": get_text_list(sliding), "ban": _span(limit.ban)}
        said.append(gettext("A client that goes over %(rates)s stays refused for %(ban)s.") % parts)
    if any(rate.calendar for rate in rates):
        zone = settings.TIME_ZONE
        said.append(gettext("A calendar period starts at midnight, %s time.") % zone)
    if limit.on_store_error == "allow":
        said.append(gettext("While the store is down, they all pass."))
    if limit.on_store_error == "deny":
        said.append(gettext("While the store is down, they all get a 503."))
    return said


def _rate(rate: Rate) -> str:
    if rate.at_once:
        return gettext("%d at once") % rate.quota
    period = {
        periods.DAY: gettext("calendar day"),
        periods.WEEK: gettext("calendar week"),
        periods.MONTH: gettext("calendar month"),
    }.get(rate.period) or _span(int(rate.seconds)).removeprefix("1 ")
    parts = {"quota": rate.quota, "period": period}
    return gettext("%(quota)d per %(period)s") % parts


def _span(seconds: int) -> str:
    short = format_duration(seconds)
    number = int(short[:-1])
    return {
        "s": ngettext("%d second", "%d seconds", number),
        "m": ngettext("%d minute", "%d minutes", number),
        "h": ngettext("%d hour", "%d hours", number),
        "d": ngettext("%d day", "%d days", number),
        "w": ngettext("%d week", "%d weeks", number),
    }[short[-1]] % number


def _key(part: Part) -> str:
    return {
        "ip": gettext("for each address"),
        "user": gettext("for each user"),
        "network": gettext("for each network")
        + ("" if part.text == "network" else f" (/{', /'.join(map(str, part.sizes))})"),
        "agent": gettext("for each agent"),
        "global": gettext("for everyone together"),
    }.get(part.kind) or gettext("for each value of %s") % part.text


def _and(items: list[str]) -> str:
    return str(get_text_list(items, gettext("and")))
