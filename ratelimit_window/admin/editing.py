"""What the forms of rules and overrides share: previews, confirmation and history."""

import json
from hashlib import blake2b
from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.text import Truncator
from django.utils.translation import gettext

from ..operations import transfer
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


class Editor(admin.ModelAdmin):  # type: ignore[type-arg]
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


def skipped(error: ValidationError) -> str:
    said = gettext("Invalid, so it is skipped. %s") % " ".join(labelled(error))
    return format_html('<strong class="rl-bad">{}</strong>', said)
