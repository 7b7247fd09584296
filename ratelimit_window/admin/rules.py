"""The list of rules, and what saving, deleting and the bulk actions do."""

import contextlib
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.views.main import ChangeList
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils.html import format_html, format_html_join
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from ..conf import middleware_position
from ..core.addresses import parse_networks
from ..models import Mode, Rule
from ..operations import history, lockout, sentences
from ..operations.catalog import Catalog
from ..rules.ruleset import EVERYONE
from .editing import Editor, skipped
from .rule_form import RuleForm, overrides_of


class RuleList(ChangeList):
    def get_results(self, request: HttpRequest) -> None:
        """A column is given only its row, so each row carries what is in force."""
        super().get_results(request)
        catalog = Catalog()
        for row in self.result_list:
            row.catalog = catalog


class RuleAdmin(Editor):
    form = RuleForm
    list_display = ("name", "mode_in_force", "summary")
    list_filter = ("mode", "action")
    radio_fields = {"mode": admin.HORIZONTAL}
    search_fields = ("name", "description", "path", "user_agent", "networks")
    search_help_text = _(
        "A name, a description, a path, an agent, or an address in a rule's networks."
    )
    actions = (*Editor.actions, "enforce", "watch", "turn_off")
    fieldsets = (
        (None, {"fields": ("name", "description", "action", "mode")}),
        (
            _("Which requests"),
            {
                "fields": (
                    "path",
                    "url_name",
                    "method",
                    "host",
                    "user_agent",
                    "query",
                    "header",
                    "networks",
                    "users",
                    "group",
                ),
                "description": _(
                    "All that you fill in must hold. With none, every request matches. "
                    "In the larger boxes, put one value on each line: any of them may match. "
                    "Except in networks, a line that begins with ! is an exception."
                ),
            },
        ),
        (
            _("How many"),
            {
                "fields": ("rate", "key", "cost", "count", "ban", "on_store_error"),
                "description": _("Only for a rule whose action is limit."),
            },
        ),
        (
            _("What it lifts"),
            {"fields": ("limits",), "description": _("Only for a rule whose action is allow.")},
        ),
        (_("When"), {"fields": ("starts", "expires")}),
    )

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return RuleList

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        found, duplicates = super().get_search_results(request, queryset, search_term)
        if wanted := _networks(search_term):
            holding = [
                pk
                for pk, networks in queryset.exclude(networks="").values_list("pk", "networks")
                if any(
                    a.version == b.version and a.overlaps(b)
                    for a in _networks(networks)
                    for b in wanted
                )
            ]
            found |= queryset.filter(pk__in=holding)
        return found, duplicates

    @admin.display(description=_("mode"), ordering="mode")
    def mode_in_force(self, row: Any) -> str:
        ruleset = row.catalog.ruleset
        rule = None if row.name in ruleset.skipped_rules else ruleset.rules.get(row.name)
        mode = ruleset.terms(rule.limit, EVERYONE)[1] if rule else row.mode
        if mode == row.mode:
            return str(row.get_mode_display())
        return gettext("%s, by an override") % Mode(mode).label

    @admin.display(description=_("what it does"))
    def summary(self, row: Any) -> str:
        ruleset = row.catalog.ruleset
        if error := ruleset.skipped_rules.get(row.name):
            return skipped(error)
        if not (rule := ruleset.rules.get(row.name)):  # it was deleted a moment ago
            return ""
        doubts = ((each,) for each in row.catalog.doubts(rule))
        return format_html(
            "{}{}",
            sentences.sentence(rule, ruleset),
            format_html_join("", ' <strong class="rl-bad">{}</strong>', doubts),
        )

    def save_model(self, request: HttpRequest, obj: Rule, form: Any, change: bool) -> None:
        summary = form.summary  # before a new name moves the overrides
        super().save_model(request, obj, form, change)
        messages.info(request, summary["sentence"])
        for warning in summary["warnings"]:
            messages.warning(request, warning)
        if summary["urls"] == []:
            messages.warning(request, gettext("It matches none of the site's URLs."))
        if middleware_position() is None:
            messages.warning(
                request, gettext("RateLimitMiddleware is not installed, so no rule applies.")
            )

    def dependents(self, rows: Any) -> list[Any]:
        return list(overrides_of([rule.name for rule in rows]))

    @admin.action(description=_("Enforce selected rules"), permissions=["change"])
    def enforce(self, request: HttpRequest, rules: Any) -> Any:
        return self._set_mode(request, rules, "enforce", gettext("Enforce these rules?"))

    @admin.action(description=_("Only watch with selected rules"), permissions=["change"])
    def watch(self, request: HttpRequest, rules: Any) -> Any:
        return self._set_mode(request, rules, "watch", gettext("Only watch with these rules?"))

    @admin.action(description=_("Turn off selected rules"), permissions=["change"])
    def turn_off(self, request: HttpRequest, rules: Any) -> Any:
        return self._set_mode(request, rules, "off", gettext("Turn off these rules?"))

    def _set_mode(self, request: HttpRequest, rules: Any, mode: str, question: str) -> Any:
        names, changing = [rule.name for rule in rules], list(rules.exclude(mode=mode))
        risks = lockout.risks(request, lambda: rules.update(mode=mode))
        for row in changing:
            with contextlib.suppress(ValidationError):  # it stays skipped, whatever its mode
                risks += (f"{row}: {risk}" for risk in sentences.risks(row.compile(), mode=mode))
        if asking := self.ask(request, question, risks):
            return asking
        rules.update(mode=mode)
        for row in changing:
            history.record(request.user, row, {"mode": row.mode}, {"mode": mode})
        said = ngettext("Changed %d rule.", "Changed %d rules.", len(changing))
        messages.success(request, said % len(changing))
        ruleset = Catalog().ruleset
        for rule in filter(None, map(ruleset.rules.get, names)):
            if ruleset.terms(rule.limit, EVERYONE)[1] != rule.limit.mode:
                messages.warning(request, f"{rule.name}: {sentences.sentence(rule, ruleset)}")
        return None


def _networks(text: str) -> list[Any]:
    try:
        return parse_networks(text)
    except ValueError:
        return []
