"""What would happen to a request, and why. It uses the real matching, and charges nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any
from urllib.parse import urlsplit

from django.contrib.auth import get_backends
from django.core.handlers.wsgi import WSGIRequest
from django.utils.translation import gettext

from ..conf import middleware_position
from ..core.addresses import format_address, parse_address
from ..core.windows import Charge, Result, with_ends
from ..engine import process, responses
from ..engine.decision import Decision, whole_seconds
from ..limits.definition import METHODS, Definition
from ..request import clients, proxies, routes, spellings
from ..request.headers import meta_key
from ..rules.rule import CompiledRule
from ..rules.ruleset import RuleSet
from ..validation import choose, for_field, invalid
from . import planning
from .catalog import Catalog
from .lookup import get_user
from .sentences import overridden, sentence


@dataclass
class Finding:
    limit: str
    source: str
    applies: bool
    why: str
    mode: str = ""
    rate: str = ""
    client: str = ""
    used: int | None = None
    full: bool = False
    retry_after: int | None = None

    @property
    def usage(self) -> str:
        return gettext("%(used)s of %(rate)s") % vars(self) if self.rate else ""

    @property
    def result(self) -> str:
        if not self.applies:
            return gettext("does not apply")
        if self.full:
            return gettext("refuses") if self.mode == "enforce" else gettext("would refuse")
        if self.rate:
            return gettext("has room")
        return gettext("exempts") if self.mode == "enforce" else gettext("would exempt")


@dataclass
class Explanation:
    outcome: str
    status: int  # 200 if the request would reach its view
    retry_after: int | None
    findings: list[Finding] = field(default_factory=list)


def make_request(
    path: str,
    method: str,
    address: str,
    username: str,
    agent: str = "",
    headers: Iterable[str] = (),
) -> WSGIRequest:
    """The path may be a whole URL, which gives the host and the query too."""
    with for_field("path"):
        try:
            url = urlsplit(path.strip())
        except ValueError:
            url = urlsplit("")
        if not url.netloc and not url.path.startswith("/"):
            raise invalid(gettext("%(value)s is neither a path like /login nor a URL."), path)
    with for_field("method"):
        method = choose(method, METHODS)
    with for_field("address"):
        if (parsed := parse_address(address)) is None:
            raise invalid(gettext("%(value)s is not an IP address."), address)
    sent = {}
    with for_field("headers"):
        for line in filter(str.strip, [*headers, f"User-Agent: {agent}" if agent else ""]):
            name, colon, value = line.partition(":")
            if not colon:
                raise invalid(gettext("%(value)s is not a header like Accept: text/html."), line)
            sent[meta_key(name.strip())] = value.strip().encode(errors="replace").decode("latin-1")
    request: Any = WSGIRequest(
        {
            "REQUEST_METHOD": method,
            "PATH_INFO": planning.path_info(url.path),
            "QUERY_STRING": url.query.encode(errors="replace").decode("latin-1"),
            "HTTP_HOST": url.netloc or "localhost",
            "REMOTE_ADDR": format_address(parsed),
            "wsgi.input": BytesIO(),
            "wsgi.url_scheme": url.scheme or "https",
            **sent,
        }
    )
    with for_field("user"):
        user = get_user(username.strip()) if username.strip() else None
    # Django's authentication takes an inactive user's session for none.
    request.user = user if user and _can_sign_in(user) else planning.anonymous()
    request.inactive_user = bool(user) and request.user is not user
    return request  # type: ignore[no-any-return]


def _can_sign_in(user: Any) -> bool:
    backends: list[Any] = get_backends()
    return any(hasattr(each, "get_user") and each.get_user(user.pk) for each in backends)


def explain(catalog: Catalog, request: WSGIRequest) -> Explanation:
    ruleset = catalog.ruleset
    plan = planning.plan(ruleset, request)
    results = [*plan.blocks, *_peek(plan.of_rules)]
    by_rules = Decision.of(results)
    pardoned = plan.spared and by_rules.refused
    decision = Decision.of([] if pardoned else [*results, *_peek(plan.of_view)])
    stops = {"editor": pardoned, "allowed": plan.allowed_by, "blocked": plan.blocked, "off": True}
    otherwise = next(reason for reason, holds in stops.items() if holds)

    findings = []
    for limit, reason in _reasons(ruleset, request, plan).items():
        rule = ruleset.rules.get(limit.name)
        client = _client(limit, request)
        overrides = overridden(limit, ruleset, client, request)
        mode = ruleset.terms(limit, client, request)[1]
        if rule:
            why = sentence(rule, ruleset, client, request)
        else:
            why = " ".join([gettext("It is on the view."), *overrides])
        allows = rule and rule.action == "allow" and not reason
        lifts = rule and rule.lifts and mode == "enforce" and not plan.allowed_by
        if applied := _applied(limit, rule, decision, why + _unsent(limit, request)):
            findings += applied
        elif allows and (rule is plan.allowed_by or lifts or mode == "watch"):
            findings.append(Finding(limit.name, limit.source, True, why, mode))
        elif not reason and mode != "off" and limit.name in plan.lifted:
            why = gettext("The allow rule %s lifts it.") % plan.lifted[limit.name].name
            findings.append(Finding(limit.name, limit.source, False, why))
        else:
            why = _why_not(reason or ("off" if mode == "off" else otherwise))
            why = " ".join([why, *(() if reason else overrides)])
            findings.append(Finding(limit.name, limit.source, False, why))
    findings.sort(key=lambda finding: (not finding.full, not finding.applies))
    if by_rules.refused and not pardoned:  # the request would never reach the view's limits
        decision = by_rules
    status, retry_after = responses.outcome(decision) if decision.refused else (200, None)
    outcome = _outcome(decision, plan.allowed_by, status)
    if pardoned:
        outcome = f"{outcome} {_why_not('editor')}"
    if getattr(request, "inactive_user", False):
        outcome += " " + gettext("The user is inactive, and so counts as an anonymous visitor.")
    return Explanation(outcome, status, retry_after, findings)


def _peek(charges: list[Charge]) -> list[Result]:
    verdicts = process.store().hit(charges, peek=True) if charges else []
    return with_ends(list(zip(charges, verdicts, strict=True)))


def _client(limit: Definition, request: WSGIRequest) -> str:
    try:
        return limit.key.client(request, None)
    except Exception:  # a developer's function may need more than this request has
        return ""


def _reasons(ruleset: RuleSet, request: WSGIRequest, plan: planning.Plan) -> dict[Definition, str]:
    """For the view's limits and each rule whose path matches: why it does not apply, or ""."""
    by_address, reasons = ruleset.matcher.for_request_address(request), {}
    paths = spellings.of_path(routes.root(), request.path_info)
    for rule in ruleset.rules.values():
        if rule.covers(paths):
            # A rule that is off is not in the matcher, which therefore cannot place the address.
            inside = rule in by_address or rule not in ruleset.matcher.rules
            failed = rule.mismatch(request, inside) or rule.user_mismatch(request)
            if not failed and middleware_position() is None:
                failed = "middleware"
            reasons[rule.limit] = failed or ("exempt" if rule in plan.exempted else "")
    for limit in plan.on_view:
        reasons[limit] = "method" if limit.methods and request.method not in limit.methods else ""
    return reasons | dict.fromkeys(plan.unknown, "function")


def _unsent(limit: Definition, request: WSGIRequest) -> str:
    """A remark if the key's value is missing, so that the request counts by its address."""
    parts = (part for part in limit.key.parts if part.kind in ("post", "header", "cookie"))
    if all(part.read(request, None) != proxies.client(request) for part in parts):
        return ""
    said = gettext(
        "Its key (%s) is not part of this request; `show` or a search finds a value's count."
    )
    return " " + said % limit.key


def _applied(
    limit: Definition, rule: CompiledRule | None, decision: Decision, why: str
) -> list[Finding]:
    counts = not rule or rule.action == "limit"
    return [
        Finding(
            limit.name,
            limit.source,
            applies=True,
            why=why,
            mode="enforce" if window.enforced else "watch",
            rate=str(window.rate) if counts else "",
            client=clients.display(client),
            used=used if counts else None,
            full=bool(wait),
            retry_after=whole_seconds(wait) if wait > 0 else None,
        )
        for (window, client, _), (used, wait, _, _) in decision.results
        if window.name == limit.name
    ]


def _why_not(reason: str) -> str:
    return {
        "starts": gettext("It has not started."),
        "expires": gettext("It has expired."),
        "method": gettext("It is for other methods."),
        "networks": gettext("The address is not in its networks."),
        "host": gettext("It is for another host."),
        "url_name": gettext("It is for another URL name."),
        "user_agent": gettext("It is for other agents."),
        "query": gettext("It is for other query parameters."),
        "header": gettext("It is for other headers."),
        "users": gettext("It is for other visitors."),
        "group": gettext("The user is not in its group, or is in one that it excepts."),
        "middleware": gettext("The middleware is not installed."),
        "exempt": gettext("The view is exempt."),
        "function": gettext("Its function needs a real request, so it is left out here."),
        "editor": gettext("No rule refuses this page to staff who may change rules."),
        "allowed": gettext("An allow rule wins."),
        "blocked": gettext("A block rule wins."),
        "off": gettext("It is off, or has no rate for this request."),
    }[reason]


def _outcome(decision: Decision, allowed_by: CompiledRule | None, status: int) -> str:
    if allowed_by:
        return gettext("Admitted: %s exempts it from every limit.") % allowed_by.name
    if not decision.refused:
        return gettext("Admitted.")
    parts = {"status": status, "name": decision.name}
    refused = gettext("Refused with %(status)d by %(name)s.") % parts
    return f"{refused} {responses.wording(status, decision.retry_after)[1]}"
