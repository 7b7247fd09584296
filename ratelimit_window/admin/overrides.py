"""The list and form of overrides."""

import contextlib
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..models import Override
from ..operations import instances, notes, sentences, steering
from ..operations.catalog import Catalog
from ..operations.lookup import Search, usernames
from ..request import clients
from .editing import ConfirmingForm, Editor, skipped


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


class OverrideAdmin(Editor):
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
            return skipped(error)
        return ", ".join(filter(None, (override.rate, override.mode, expired)))
