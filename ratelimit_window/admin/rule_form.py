"""The form of a rule."""

from functools import cached_property
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..models import Override, Rule, group_names, taken_names
from ..operations import redundancy, sentences, sources
from ..operations.catalog import Catalog
from ..rules.conditions import split
from ..rules.rule import FIELDS, LISTS, CompiledRule
from ..rules.ruleset import EVERYONE
from ..validation import labelled
from .editing import ConfirmingForm


class RuleForm(ConfirmingForm):
    class Meta:
        widgets = {
            "description": forms.Textarea({"rows": 2}),
            "networks": forms.Textarea({"rows": 3}),
            **{name: forms.Textarea({"rows": 2, "spellcheck": "false"}) for name in LISTS},
        }
        help_texts = {
            "name": _("Shown in headers and logs. A new name keeps the overrides, not the counts."),
            "mode": _("Watch counts and records what it would refuse, and changes no response."),
            "action": _("Allow wins over block, and block over limits. All matching limits apply."),
            "rate": _("For example 5/15m, 5000/month or 4 at once. Join several with commas."),
            "key": _(
                "Who counts as one client: ip, user, global, network, agent, header:NAME, "
                "cookie:NAME, get:NAME, post:NAME or url:NAME. Combine several with commas."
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
            "user_agent": _("Text that the User-Agent contains, in any letter case: GPTBot."),
            "query": _("A parameter, like color, or one with its value, like color=red."),
            "header": _("A name, like X-Debug, or a name and a pattern, like Accept: *json*."),
            "limits": _(
                "Their names, one on each line. With none, it lifts every limit and block."
            ),
            "networks": _("Addresses or networks, by line or comma: 192.0.2.0/24."),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if "group" in self.fields:  # a view-only user's form has no fields
            users: Any = self.fields["users"]
            users.choices = [("", _("Anyone")), *users.choices[1:]]
            outage: Any = self.fields["on_store_error"]
            outage.choices = [("", _("As in the settings")), *outage.choices[1:]]
            if names := group_names():
                listed = Truncator(", ".join(names)).chars(300)
                self.fields["group"].help_text = format_html(gettext("The groups are: {}"), listed)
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

    def write(self, row: Rule) -> None:
        row.save()
        if self.before and self.before["name"] != row.name:
            overrides_of([self.before["name"]]).update(limit=row.name)
            _follow_rename(self.before["name"], row.name)

    @cached_property
    def catalog(self) -> Catalog:
        return Catalog()

    def find_risks(self) -> list[str]:
        if self.before and {*self.changed_data} <= {"name", "description"}:
            return []
        rule = self._under_stored_name()
        unknown = rule.url_names.problem() if rule.url_names else ""
        enforced = self.catalog.ruleset.terms(rule.limit, EVERYONE)[1] == "enforce"
        return [
            *filter(None, [unknown]),
            *sentences.risks(rule, mode="enforce" if enforced else ""),
        ]

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The rule as typed, as stored, or as a link has filled it in."""
        if self.errors:
            return {}
        try:
            rule = self._under_stored_name()
        except ValidationError as error:
            return {"problem": " ".join(labelled(error))} if self._row is self.instance else {}
        ruleset = self.catalog.ruleset
        return {
            "sentence": sentences.sentence(rule, ruleset),
            "urls": sentences.urls_matched(rule),
            "warnings": [*self.catalog.doubts(rule), *redundancy.hiding(ruleset, rule)],
        }

    def share(self) -> str:
        """It is not in the summary, so that saving a rule does not wait for the traffic."""
        if not self.request.user.has_perm("ratelimit_window.view_counters"):
            return ""
        return sources.share_of(self._row, self._under_stored_name())

    @property
    def _row(self) -> Rule:
        row: Rule = self.instance
        if self.is_bound or row.pk:
            return row
        return Rule(**{name: self.initial[name] for name in FIELDS if name in self.initial})

    def _under_stored_name(self) -> CompiledRule:
        """Until the rule is saved, that is the name that its overrides have."""
        row = self._row
        return row.compile(name=self.before.get("name", row.name))


def _follow_rename(old: str, new: str) -> None:
    """The allow rules that lift a rule go on doing so under its new name."""
    for pk, text in Rule.objects.filter(limits__contains=old).values_list("pk", "limits"):
        names = (new if name == old else name for name in split(text, commas=True))
        Rule.objects.filter(pk=pk).update(limits="\n".join(sorted(names)))


def overrides_of(names: list[str]) -> Any:
    """Where a limit in code or settings has the same name, the overrides are that limit's."""
    return Override.objects.filter(limit__in={*names} - taken_names())
