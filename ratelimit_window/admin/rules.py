"""The list and form of rules."""

from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.core.exceptions import ValidationError
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from ..conf import middleware_position
from ..models import Override, Rule, group_names
from ..operations import sentences
from ..rules.ruleset import settings_rules
from ..validation import labelled
from .editing import ConfirmingForm, Editor, describe_change, skipped


class RuleForm(ConfirmingForm):
    class Meta:
        widgets = {
            "description": forms.Textarea({"rows": 2}),
            "networks": forms.Textarea({"rows": 3}),
        }
        help_texts = {
            "name": _("Shown in headers and logs. A new name keeps the overrides, not the counts."),
            "mode": _("Watch counts and records what it would refuse, and changes no response."),
            "action": _("Allow wins over block, and block over limits. All matching limits apply."),
            "rate": _("For example 100/m, 5/15m or 100 per hour. Join several with commas."),
            "key": _(
                "Who counts as one client: ip, user, global, header:NAME, cookie:NAME, "
                "get:NAME, post:NAME or url:NAME. Combine several with commas."
            ),
            "cost": _("How much of the quota one request uses."),
            "ban": _("How long a client that goes over stays refused, like 15m."),
            "path": _("Exact, or with * for any text: /api/*. A trailing slash does not matter."),
            "url_name": _(
                "As in the URLconf, with its namespace: admin:login. Join several with commas; "
                "* stands for any text."
            ),
            "method": _("For example POST, PUT. GET includes HEAD."),
            "host": _("api.example.com, or .example.com for a domain and all below it."),
            "networks": _("Addresses or networks, by line or comma: 192.0.2.0/24."),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "group" in self.fields:  # a view-only user's form has no fields
            names = dict.fromkeys(["", *group_names(), self.instance.group])
            choices = [(name, name or _("Any or none")) for name in names]
            users: Any = self.fields["users"]
            users.choices = [("", _("Anyone")), *users.choices[1:]]
            outage: Any = self.fields["on_store_error"]
            outage.choices = [("", _("As in the settings")), *outage.choices[1:]]
            self.fields["group"] = forms.ChoiceField(
                label=_("Group"), choices=choices, required=False
            )
            # An allow or block rule has no use for these.
            for name in "key", "cost", "count":
                self.fields[name].required = False

    def clean(self) -> dict[str, Any]:
        super().clean()
        for name in "key", "cost", "count":
            if self.cleaned_data.get(name, 0) in ("", None):
                self.cleaned_data[name] = getattr(Rule(), name)
        return self.cleaned_data

    def _post_clean(self) -> None:
        if not self.errors:  # otherwise the model reports the same field again
            super()._post_clean()  # type: ignore[misc]

    def find_risks(self) -> list[str]:
        rule = self.instance.compile()
        unknown = rule.url_names.problem() if rule.url_names else ""
        return [unknown] * bool(unknown) + sentences.risks(rule, self.request)

    @property
    def summary(self) -> dict[str, Any]:
        """The rule as typed, or as stored."""
        if self.errors or not (self.is_bound or self.instance.pk):
            return {}
        try:
            rule = self.instance.compile()
        except ValidationError as error:
            return {"problem": " ".join(labelled(error))}
        return {"sentence": sentences.sentence(rule), "urls": sentences.urls_matched(rule)}


class RuleAdmin(Editor):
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
            return skipped(error)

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
