"""The lists and forms of rules and overrides."""

import json
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from ..checks import middleware_position
from ..models import Override, Rule
from ..operations import instances, notes, sentences, transfer
from ..operations.lookup import Search, usernames
from ..rules.ruleset import settings_rules
from ..validation import labelled
from .forms import OverrideForm, RuleForm


class _Editor(admin.ModelAdmin):  # type: ignore[type-arg]
    change_form_template = "admin/ratelimit_window/edit.html"

    class Media:
        css = {"all": ["ratelimit_window/admin.css"]}

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, *args, **kwargs)  # a new class each time
        form.request, form.site_name = request, self.admin_site.name
        return form

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        form.before = transfer.values(self.model.objects.get(pk=obj.pk)) if change else {}
        super().save_model(request, obj, form, change)

    def construct_change_message(
        self, request: HttpRequest, form: Any, *args: Any, **kwargs: Any
    ) -> Any:
        return describe_change(form.before, transfer.values(form.instance))


def describe_change(before: dict[str, Any], after: dict[str, Any]) -> str:
    """The old and new values, for the admin's history."""

    def shown(value: object) -> str:
        return (
            gettext("empty")
            if value is None
            else Truncator(json.dumps(value, ensure_ascii=False)).chars(2000)
        )

    changes = transfer.difference(before, after).items()
    if not before:
        return gettext("Added: %s") % "; ".join(
            f"{name} {shown(new)}" for name, (_, new) in changes
        )
    said = "; ".join(f"{name}: {shown(old)} → {shown(new)}" for name, (old, new) in changes)
    return said or gettext("No fields changed.")


def _skipped(error: ValidationError) -> str:
    said = gettext("Invalid, so it is skipped. %s") % " ".join(labelled(error))
    return format_html('<strong class="rl-bad">{}</strong>', said)


class RuleAdmin(_Editor):
    form = RuleForm
    list_display = ("name", "mode", "summary")
    list_filter = ("mode", "action")
    search_fields = ("name", "description", "path", "networks")
    actions = ("enforce", "watch", "turn_off")
    fieldsets = (
        (None, {"fields": ("name", "description", "action", "mode")}),
        (
            _("Which requests"),
            {
                "fields": ("path", "url_name", "method", "host", "networks", "users", "group"),
                "description": _(
                    "All that you fill in must hold. With none, every request matches."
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
        (_("When"), {"fields": ("starts", "expires")}),
    )

    @admin.display(description=_("what it does"))
    def summary(self, rule: Rule) -> str:
        try:
            return sentences.sentence(rule.compile([each.name for each in settings_rules()]))
        except ValidationError as error:
            return _skipped(error)

    def save_model(self, request: HttpRequest, obj: Rule, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        if change and "name" in form.changed_data:
            Override.objects.filter(limit=form.before["name"]).update(limit=obj.name)
        messages.info(request, form.summary["sentence"])
        if form.summary["urls"] == []:
            messages.warning(request, gettext("It matches none of the site's URLs."))
        if middleware_position() is None:
            messages.warning(
                request, gettext("RateLimitMiddleware is not installed, so no rule applies.")
            )

    @admin.action(description=_("Enforce selected rules"), permissions=["change"])
    def enforce(self, request: HttpRequest, rules: Any) -> HttpResponse | None:
        risky = {}
        for rule in () if request.POST.get("_confirm") else rules:
            try:
                compiled = rule.compile()
            except ValidationError:  # it stays skipped, whatever its mode
                continue
            if risks := sentences.risks(compiled, request, "enforce"):
                risky[rule.name] = risks
        if not risky:
            self._set_mode(request, rules, "enforce")
            return None
        context = {
            **self.admin_site.each_context(request),
            "title": gettext("Enforce these rules?"),
            "opts": self.opts,
            "risky": risky,
            "selected": rules.values_list("pk", flat=True),
            "checkbox": ACTION_CHECKBOX_NAME,
        }
        return TemplateResponse(request, "admin/ratelimit_window/enforce.html", context)

    @admin.action(description=_("Only watch with selected rules"), permissions=["change"])
    def watch(self, request: HttpRequest, rules: Any) -> None:
        self._set_mode(request, rules, "watch")

    @admin.action(description=_("Turn off selected rules"), permissions=["change"])
    def turn_off(self, request: HttpRequest, rules: Any) -> None:
        self._set_mode(request, rules, "off")

    def _set_mode(self, request: HttpRequest, rules: Any, mode: str) -> None:
        changing = list(rules.exclude(mode=mode))
        rules.update(mode=mode)
        for rule in changing:
            self.log_change(request, rule, describe_change({"mode": rule.mode}, {"mode": mode}))
        said = ngettext("Changed %d rule.", "Changed %d rules.", len(changing))
        messages.success(request, said % len(changing))


class OverrideAdmin(_Editor):
    form = OverrideForm
    list_display = ("limit", "who", "terms", "expires", "reason")
    list_filter = ("mode",)
    search_fields = ("limit", "reason")
    search_help_text = _("A limit, a reason, an address, a username or a digest.")
    fieldsets = (
        (None, {"fields": ("limit", "client")}),
        (_("Instead"), {"fields": ("rate", "mode")}),
        (_("Why, and for how long"), {"fields": ("reason", "expires")}),
    )

    def save_model(self, request: HttpRequest, obj: Override, form: Any, change: bool) -> None:
        obj.conflicts().delete()  # the form has made sure that they have expired
        super().save_model(request, obj, form, change)
        for note in notes.on_override(form.catalog, obj):
            messages.warning(request, note)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        found, duplicates = super().get_search_results(request, queryset, search_term)
        if search_term.strip():
            search = Search(search_term)
            search.learn(queryset.values_list("client", flat=True))
            found |= queryset.filter(client__in=search.clients)
        return found, duplicates

    @admin.display(description=_("client"), ordering="client")
    def who(self, override: Override) -> str:
        names = ", ".join(usernames([override.client]).values())
        shown = instances.display(
            override.client, instances.names_of([override.client])
        ) or gettext("everyone")
        return f"{shown} ({names})" if names else shown

    @admin.display(description=_("instead"))
    def terms(self, override: Override) -> str:
        try:
            expired = "" if override.compile().in_force() else gettext("expired")
        except ValidationError as error:
            return _skipped(error)
        return ", ".join(filter(None, (override.rate, override.mode, expired)))
