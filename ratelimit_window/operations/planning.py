"""What a request that no one sent would be charged, by the code that plans real requests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote_to_bytes

from django.apps import apps
from django.http import HttpRequest
from django.urls import get_script_prefix

from ..conf import middleware_position
from ..core.windows import Charge, Result
from ..engine.charges import blocked, charges_before_routing, not_lifted
from ..limits.definition import Definition
from ..limits.views import limits_of
from ..request import routes
from ..rules import exemptions
from ..rules.rule import CompiledRule
from ..rules.ruleset import EVERY_LIMIT, RuleSet


@dataclass
class Plan:
    exempted: list[CompiledRule]  # they match, but the view is exempt
    lifted: dict[str, CompiledRule]  # names, each with the allow rule that lifts it
    spared: bool  # if a rule refuses the request, it goes through after all
    blocks: list[Result]
    on_view: list[Definition]
    of_rules: list[Charge] = field(default_factory=list)
    of_view: list[Charge] = field(default_factory=list)
    unknown: list[Definition] = field(default_factory=list)  # their functions failed

    @property
    def allowed_by(self) -> CompiledRule | None:
        """The rule that lifts every limit, if one does."""
        return self.lifted.get(EVERY_LIMIT)

    @property
    def blocked(self) -> bool:
        return any(charge[0].enforced for charge, _ in self.blocks)


def plan(ruleset: RuleSet, request: HttpRequest) -> Plan:
    matched = ruleset.matcher.match(request) if middleware_position() is not None else ()
    rules = exemptions.unless_exempt(request, matched)
    if exemptions.is_refresh(request):
        rules = exemptions.unless_watching(request, rules)
    lifted, blocks, limits = ruleset.rule_on(request, rules)
    match = routes.resolve(request)
    found = Plan(
        exempted=[rule for rule in matched if rule not in rules],
        lifted=lifted,
        spared=exemptions.on_admin_page(request) and exemptions.is_editor(request),
        blocks=blocked(request, blocks, ruleset),
        on_view=list(dict.fromkeys(limits_of(match.func, request.method) if match else ())),
    )

    def charges(limits: Sequence[Definition]) -> list[Charge]:
        planned = []
        for limit in limits:
            try:
                planned += charges_before_routing(request, [limit], ruleset)
            except Exception:  # a developer's function may need more than this request has
                found.unknown.append(limit)
        return planned

    if not found.blocked:
        found.of_rules, found.of_view = charges(limits), charges(not_lifted(found.on_view, lifted))
    return found


def path_info(path: str) -> str:
    """A URL's path as a WSGI server would pass it on."""
    inside = re.sub(f"^{re.escape(get_script_prefix())}", "/", path)
    return unquote_to_bytes(inside.encode(errors="replace")).decode("latin-1")


def anonymous() -> Any:
    if not apps.is_installed("django.contrib.auth"):
        return None
    from django.contrib.auth.models import AnonymousUser

    return AnonymousUser()
