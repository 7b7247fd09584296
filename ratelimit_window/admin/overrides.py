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

from ..core.addresses import NetworkMap, parse_network
from ..core.errors import ParseError
from ..core.rates import parse_typed_duration
from ..limits.definition import Definition
from ..models import Override, group_names
from ..operations import instances, notes, sentences, steering
from ..operations.catalog import Catalog
from ..operations.lookup import Search, usernames
from ..request import clients
from ..rules.overrides import is_network
from ..validation import for_field
from .editing import ConfirmingForm, Editor, skipped


class OverrideForm(ConfirmingForm):
    client = forms.CharField(
        label=_("Client"),
        required=False,
        max_length=10_000,
        widget=forms.TextInput({"class": "vTextField", "autocomplete": "off"}),
        help_text=_(
            "An address, a network like 192.0.2.0/24, a username or a key's value. "
            "Of a secret value only a digest is stored."
        ),
    )
    duration = forms.CharField(
        label=_("Lasts for"),
        required=False,
        max_length=30,
        widget=forms.TextInput({"size": 10, "autocomplete": "off"}),
        help_text=_("From now, like 30m, 2h or 7d. Or give the time at which it expires."),
    )

    class Meta:
        widgets = {"reason": forms.Textarea({"rows": 2})}
        help_texts = {
            "rate": _(
                "It replaces all of the limit's rates, so repeat those that you want to keep. "
                "Counts are kept where the period is the same. Empty keeps the limit's own."
            ),
            "mode": _("Empty keeps the limit's own."),
            "expires": _("Until then it takes precedence over the client's permanent override."),
        }

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.catalog = Catalog()
        self._stored = self.instance.limit, self.instance.client
        self._passed_on = self.initial.get("client", "")
        self._shown = _editable(
            self._passed_on, self.catalog.limits.get(self.initial.get("limit", ""))
        )
        if "limit" in self.fields:
            self.initial["client"] = self._shown
            groups = dict.fromkeys(filter(None, [*group_names(), self.instance.group]))
            self.fields["group"] = forms.ChoiceField(
                label=_("Group"),
                required=False,
                choices=[("", "---------"), *((name, name) for name in groups)],
                help_text=_("In place of a client. With neither, the override is for everyone."),
            )
            self.catalog.survey()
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
        if not self.errors:
            data["client"] = self._client(data["limit"], data["client"])
            if data["duration"]:
                with for_field("duration"):
                    if data["expires"] and "expires" in self.changed_data:
                        raise ValidationError(gettext("Give a duration or a time, not both."))
                    data["expires"] = steering.after(parse_typed_duration(data["duration"]))
        return data

    def _client(self, limit: str, typed: str) -> str:
        """The stored form. A client that was shown and left as it is has one already."""
        if typed == self._shown:
            typed = self._passed_on
        if (limit, typed) == self._stored:
            return typed
        if typed == self.request.GET.get("client") and clients.is_client(typed):
            return typed
        if self._passed_on and clients.is_client(typed):
            typed = clients.display(typed)  # a stored form that was edited
        return steering.target(self.catalog, limit, typed)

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

    def write(self, row: Override) -> None:
        row.conflicts().delete()  # validation has made sure that they have expired
        super().write(row)

    def find_risks(self) -> list[str]:
        override = self.instance.compile()
        if not override.in_force():
            return []
        changed = {"limit", "rate"} & {*self.changed_data}
        if changed and (below_cost := list(notes.on_cost(self.catalog, self.instance))):
            return below_cost
        if override.key:
            return []
        rule = self.catalog.ruleset.rules.get(self.instance.limit)
        if rule and override.mode == "enforce" and not override.rates:
            return sentences.risks(rule, "enforce")
        if override.mode in ("", "enforce") and any(not rate.quota for rate in override.rates):
            return [gettext("It refuses every request that it matches.")]
        return []


class OverrideAdmin(Editor):
    form = OverrideForm
    list_display = ("limit", "who", "terms", "expires", "reason")
    list_filter = ("mode",)
    search_fields = ("limit", "group", "reason")
    search_help_text = _("A limit, a group, a reason, an address, a username or a digest.")

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        duration = ["duration"] if not obj or self.has_change_permission(request, obj) else []
        return (
            (None, {"fields": ("limit", "client", "group")}),
            (_("Instead"), {"fields": ("rate", "mode")}),
            (_("Why, and for how long"), {"fields": ("reason", *duration, "expires")}),
        )

    def save_model(self, request: HttpRequest, obj: Override, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        for note in notes.on_override(form.catalog, obj):
            messages.warning(request, note)

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        found, duplicates = super().get_search_results(request, queryset, search_term)
        if search_term.strip():
            search = Search(search_term)
            stored = list(queryset.values_list("client", flat=True))
            search.learn(stored)
            around = _networks_around(search_term.strip(), stored)
            found |= queryset.filter(client__in=[*search.clients, *around])
        return found, duplicates

    @admin.display(description=_("for"), ordering="client")
    def who(self, override: Override) -> str:
        if override.group:
            gone = override.group not in group_names()
            return gettext("%s, which no longer exists") % override.whom if gone else override.whom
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


def _editable(client: str, limit: Definition | None) -> str:
    """The client as an operator would type it, with usernames in place of primary keys."""
    names = usernames([client])
    if not names:
        return client
    # Under any other key, a bare name would be read as a value.
    label = "" if limit and "user" in limit.key.kinds else clients.USER
    parts = client.split(clients.SEPARATOR)
    return " + ".join(label + names[p] if p in names else clients.display(p) for p in parts)


def _networks_around(text: str, stored: list[str]) -> list[str]:
    """The stored networks that hold this address, and the text itself if it is a network."""
    networks = []
    for each in filter(is_network, stored):
        with contextlib.suppress(ParseError):  # a row that is skipped
            networks.append((parse_network(each), each))
    return [*NetworkMap(networks).get(clients.address_in(text)), *filter(is_network, [text])]
