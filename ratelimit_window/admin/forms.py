"""The admin's forms. They ask for confirmation before a risky change."""

import contextlib
from hashlib import blake2b
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..limits.definition import METHODS
from ..models import Rule, group_names
from ..operations import sentences, steering
from ..operations.catalog import Catalog
from ..request import clients
from ..validation import labelled


class ConfirmingForm(forms.ModelForm):  # type: ignore[type-arg]
    """Not valid while it is being previewed, or has risks that no one has confirmed."""

    request: HttpRequest
    site_name: str
    risks: list[str] = []

    def find_risks(self) -> list[str]:
        raise NotImplementedError

    def is_valid(self) -> bool:
        if not super().is_valid():
            return False
        self.risks = self.find_risks()
        confirmed = not self.risks or self.data.get("_confirm") == self.confirmation
        return confirmed and "_preview" not in self.data

    @property
    def confirmation(self) -> str:
        """A digest of the values, so that a confirmation covers exactly what was shown."""
        return blake2b(ascii(self.cleaned_data).encode(), digest_size=8).hexdigest()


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


class OverrideForm(ConfirmingForm):
    client = forms.CharField(
        label=_("Client"),
        required=False,
        max_length=10_000,
        widget=forms.TextInput({"class": "vTextField", "autocomplete": "off"}),
        help_text=_(
            "An address, a username or a key's value; empty for everyone. "
            "Of a secret value only a digest is stored."
        ),
    )

    class Meta:
        widgets = {"reason": forms.Textarea({"rows": 2})}
        help_texts = {
            "rate": _("Empty keeps the limit's own. Counts are kept where the period is the same."),
            "mode": _("Empty keeps the limit's own."),
            "expires": _("Until then it takes precedence over the client's permanent override."),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.catalog = Catalog()
        self._stored = self.instance.limit, self.instance.client
        if "limit" in self.fields:
            self.catalog.discover_all()
            asked = self.data.get("limit") or self.initial.get("limit")
            if asked and not self.instance.pk:
                with contextlib.suppress(ValidationError):
                    self.catalog.get(asked)
            names = sorted({"", *self.catalog.limits, self.instance.limit}, key=str.lower)
            choices = [(name, name or "---------") for name in names]
            self.fields["limit"] = forms.ChoiceField(label=_("Limit"), choices=choices)

    def clean(self) -> dict[str, Any]:
        super().clean()
        data = self.cleaned_data
        if self.errors or (data["limit"], data["client"]) == self._stored:
            return data
        # A client that the live page passed on is in its stored form already.
        if not (
            data["client"] == self.request.GET.get("client") and clients.is_client(data["client"])
        ):
            if self.initial.get("client") and clients.is_client(data["client"]):
                data["client"] = clients.display(data["client"])  # a stored form that was edited
            data["client"] = steering.target(self.catalog, data["limit"], data["client"])
        return data

    def _post_clean(self) -> None:
        if self.errors:
            return
        super()._post_clean()  # type: ignore[misc]
        try:
            steering.check_fits(self.catalog, self.instance)
        except ValidationError as error:
            self.add_error(None, error)
        if "expires" in self.changed_data and self.instance.expired:
            self.add_error("expires", gettext("This time has passed."))
        for conflict in self.instance.conflicts():
            if not conflict.expired:
                page = reverse(
                    "admin:ratelimit_window_override_change",
                    args=[conflict.pk],
                    current_app=self.site_name,
                )
                said = gettext("Such an override already exists."), page, gettext("Edit that one.")
                self.add_error(None, format_html('{} <a href="{}">{}</a>', *said))

    def find_risks(self) -> list[str]:
        override = self.instance.compile()
        if self.instance.client or not override.in_force():
            return []
        rule = self.catalog.ruleset.rules.get(self.instance.limit)
        if rule and override.mode == "enforce" and not override.rates:
            return sentences.risks(rule, self.request, "enforce")
        if override.mode in ("", "enforce") and any(not rate.quota for rate in override.rates):
            return [gettext("It refuses every request that it matches.")]
        return []


class ExplainForm(forms.Form):
    path = forms.CharField(label=_("Path or URL"), max_length=2000)
    method = forms.ChoiceField(label=_("Method"), choices=[(each, each) for each in METHODS])
    address = forms.CharField(label=_("Address"), max_length=80)
    user = forms.CharField(label=_("Username"), max_length=254, required=False)
