"""What would happen to a request, and why. It uses the real matching, and charges nothing."""

import re
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

from django.apps import apps
from django.core.handlers.wsgi import WSGIRequest
from django.urls import get_script_prefix
from django.utils.translation import gettext

from ..conf import middleware_position
from ..core.addresses import format_address, parse_address
from ..core.rates import Rate
from ..core.windows import Result
from ..engine import process, responses
from ..engine.charges import blocked, charges_before_routing
from ..engine.decision import Decision, whole_seconds
from ..limits.definition import METHODS, Definition
from ..limits.views import limits_of
from ..request import clients, routes, spellings
from ..rules.exemptions import unless_exempt
from ..rules.rule import CompiledRule
from ..validation import choose, for_field, invalid
from .catalog import Catalog
from .lookup import get_user
from .sentences import sentence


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
        return gettext("has room") if self.rate else gettext("exempts")


@dataclass
class Explanation:
    outcome: str
    status: int  # 200 if the request would reach its view
    retry_after: int | None
    findings: list[Finding] = field(default_factory=list)


def make_request(path: str, method: str, address: str, username: str) -> WSGIRequest:
    """The path may be a whole URL, which gives the host too."""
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
    inside = re.sub(f"^{re.escape(get_script_prefix())}", "/", url.path)
    request: Any = WSGIRequest(
        {
            "REQUEST_METHOD": method,
            "PATH_INFO": unquote_to_bytes(inside.encode(errors="replace")).decode("latin-1"),
            "QUERY_STRING": url.query.encode(errors="replace").decode("latin-1"),
            "HTTP_HOST": url.netloc or "localhost",
            "REMOTE_ADDR": format_address(parsed),
            "wsgi.input": BytesIO(),
            "wsgi.url_scheme": url.scheme or "https",
        }
    )
    with for_field("user"):
        if username.strip():
            request.user = get_user(username.strip())
        elif apps.is_installed("django.contrib.auth"):
            from django.contrib.auth.models import AnonymousUser

            request.user = AnonymousUser()
    return request  # type: ignore[no-any-return]


def explain(catalog: Catalog, request: WSGIRequest) -> Explanation:
    ruleset = catalog.ruleset
    matched = ruleset.matcher.match(request) if middleware_position() is not None else ()
    rules = unless_exempt(request, matched)
    allowed_by, blocks, limits = ruleset.rule_on(request, rules)
    results: list[Result] = blocked(request, blocks)
    match = routes.resolve(request)
    on_view = dict.fromkeys(limits_of(match.func, request.method) if match else ())

    # For each rule whose path matches, note the reason, if any, why it does not apply.
    by_address, reasons = ruleset.matcher.for_request_address(request), {}
    paths = spellings.of_path(routes.root(), request.path_info)
    for rule in ruleset.rules.values():
        if any(map(rule.covers, paths)):
            failed = rule.mismatch(request, rule in by_address) or rule.user_mismatch(request)
            if not failed and middleware_position() is None:
                failed = "middleware"
            reasons[rule.limit] = failed or (
                "exempt" if rule in matched and rule not in rules else ""
            )
    for limit in on_view:
        reasons[limit] = "method" if limit.methods and request.method not in limit.methods else ""

    stopped = Decision.of(results).refused
    for limit in () if stopped or allowed_by else (*limits, *on_view):
        try:
            charges = charges_before_routing(request, [limit], ruleset)
        except Exception:  # a developer's function may need more than this fake request has
            reasons[limit] = "function"
            continue
        if charges:
            results += zip(charges, process.store().hit(charges, peek=True), strict=True)
    decision = Decision.of(results)

    findings = []
    for limit, reason in reasons.items():
        its_rule = ruleset.rules.get(limit.name)
        if allowed_by and limit is allowed_by.limit:
            findings.append(Finding(limit.name, limit.source, True, _because(its_rule), "enforce"))
        elif applied := _applied(limit, its_rule, decision):
            findings += applied
        else:
            why = _why_not(reason or ("allowed" if allowed_by else "blocked" if stopped else "off"))
            findings.append(Finding(limit.name, limit.source, False, why))
    findings.sort(key=lambda finding: (not finding.full, not finding.applies))
    status, retry_after = responses.outcome(decision) if decision.refused else (200, None)
    return Explanation(_outcome(decision, allowed_by, status), status, retry_after, findings)


def _applied(limit: Definition, rule: CompiledRule | None, decision: Decision) -> list[Finding]:
    counts = not rule or rule.action == "limit"
    why = _because(rule)
    if limit.key.kinds & {"post", "header", "cookie"}:
        unseen = gettext(
            "Its key (%s) is not part of this request; `show` or a search finds a value's count."
        )
        why = f"{why} {unseen % limit.key}"
    return [
        Finding(
            limit.name,
            limit.source,
            applies=True,
            why=why,
            mode="enforce" if window.enforced else "watch",
            rate=str(Rate(window.quota, window.period // 1000)) if counts else "",
            client=clients.display(client),
            used=used if counts else None,
            full=bool(wait),
            retry_after=whole_seconds(wait) if wait > 0 else None,
        )
        for (window, client, _), (used, wait, _, _) in decision.results
        if window.name == limit.name
    ]


def _because(rule: CompiledRule | None) -> str:
    return sentence(rule) if rule else gettext("It is on the view.")


def _why_not(reason: str) -> str:
    return {
        "starts": gettext("It has not started."),
        "expires": gettext("It has expired."),
        "method": gettext("It is for other methods."),
        "networks": gettext("The address is not in its networks."),
        "host": gettext("It is for another host."),
        "url_name": gettext("It is for another URL name."),
        "users": gettext("It is for other visitors."),
        "group": gettext("The user is not in its group."),
        "middleware": gettext("The middleware is not installed."),
        "exempt": gettext("The view is exempt."),
        "function": gettext("Its function needs a real request, so it is left out here."),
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
