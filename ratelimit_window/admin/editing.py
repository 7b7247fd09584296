"""What the pages of rules and overrides share: confirmation, conflicts and history."""

import copy
import secrets
from contextlib import nullcontext
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin
from django.contrib.admin import actions
from django.contrib.admin.utils import unquote
from django.contrib.admin.views.main import PAGE_VAR
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..operations import history, lockout
from ..operations.rows import values
from ..validation import labelled
from .saving import digest, in_turn, not_atomic, once


class ConfirmingForm(forms.ModelForm):  # type: ignore[type-arg]
    """Not valid while it is stale, is being previewed, or has risks that no one has confirmed."""

    request: HttpRequest
    site_name: str
    risks: list[str] = []

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.before = values(self.instance) if self.instance.pk else {}
        # The page sends both back: what the row was when it was opened, and which page it is.
        self.version = self.data.get("_version") or digest(self.before)
        self.token = secrets.token_hex(8)

    def find_risks(self) -> list[str]:
        """What needs confirming, apart from a lock-out."""
        return []

    def write(self, row: Any) -> None:
        """Store the row, with all that follows from it. It is also tried on a copy, and undone."""
        row.save()

    def full_clean(self) -> None:
        super().full_clean()
        if self.is_bound and self.version != digest(self.before) and self.has_changed():
            self.add_error(None, self._conflict())

    def is_valid(self) -> bool:
        if not super().is_valid():
            return False
        self.risks = [
            *lockout.risks(self.request, lambda: self.write(copy.deepcopy(self.instance))),
            *self.find_risks(),
        ]
        confirmed = not self.risks or self.data.get("_confirm") == self.confirmation
        return confirmed and "_preview" not in self.data

    @property
    def confirmation(self) -> str:
        """A digest of what was typed, so that a confirmation covers exactly what was shown."""
        return digest([field.data or "" for field in self])

    def _conflict(self) -> str:
        said = gettext(
            "Someone else changed this after you opened it. Nothing was saved, because that "
            "would undo their change."
        )
        if entries := history.of(self.instance) if self.instance.pk else []:
            message = entries[-1].get_change_message()
            said += " " + gettext("The last entry in its history: %s.") % message.rstrip(".")
        again = gettext("Open it again.")
        return format_html('{} <a href="{}">{}</a>', said, self.request.get_full_path(), again)


class Editor(admin.ModelAdmin):  # type: ignore[type-arg]
    change_form_template = "admin/ratelimit_window/edit.html"
    actions: Any = ("delete_selected",)

    class Media:
        css = {"all": ["ratelimit_window/admin.css"]}

    def get_urls(self) -> list[URLPattern]:
        return not_atomic(super().get_urls())

    def get_form(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        form: Any = super().get_form(request, *args, **kwargs)  # a new class each time
        form.request, form.site_name = request, self.admin_site.name
        return form

    def get_changeform_initial_data(self, request: HttpRequest) -> dict[str, Any]:
        """Django's widget for a date and time fails on text from the query string."""
        given = super().get_changeform_initial_data(request)
        return {name: value for name, value in given.items() if name not in ("starts", "expires")}

    def get_queryset(self, request: HttpRequest) -> Any:
        rows = super().get_queryset(request)
        # A command does not take turns with the admin, but it waits for a locked row.
        editing = request.method == "POST" and "_version" in request.POST
        return rows.select_for_update() if editing else rows

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        with in_turn() if request.method == "POST" else nullcontext():
            return once(request, partial(super().changeform_view, request, *args, **kwargs))

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        with in_turn() if request.method == "POST" else nullcontext():
            return super().changelist_view(request, extra_context)

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        form.write(obj)

    def construct_change_message(
        self, request: HttpRequest, form: Any, *args: Any, **kwargs: Any
    ) -> Any:
        return history.describe(form.instance, form.before, values(form.instance))

    def history_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        response: Any = super().history_view(request, object_id, extra_context)
        if context := getattr(response, "context_data", None):
            pages = self.get_paginator(request, history.of(context["object"]), 100)  # type: ignore[arg-type]
            context["action_list"] = page = pages.get_page(request.GET.get(PAGE_VAR))
            context["page_range"] = pages.get_elided_page_range(page.number)
            context["pagination_required"] = pages.num_pages > 1
        return response

    def dependents(self, rows: Any) -> list[Any]:
        """The other rows that are deleted with these."""
        return []

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        listed, counts, *others = super().get_deleted_objects(objs, request)
        for row in self.dependents(objs):
            kind = row._meta.verbose_name_plural
            listed, counts = [*listed, _named(row)], {**counts, kind: counts.get(kind, 0) + 1}
        return listed, counts, *others

    def delete_model(self, request: HttpRequest, obj: Any) -> None:
        self.delete_queryset(request, self.model.objects.filter(pk=obj.pk))

    def delete_queryset(self, request: HttpRequest, queryset: Any) -> None:
        for row in self.dependents(queryset):
            history.record(request.user, row, values(row), {})
        self._delete(queryset)

    def _delete(self, rows: Any) -> None:
        for row in self.dependents(rows):
            row.delete()
        rows.delete()

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> Any:
        with in_turn():  # even to show the page, the deletion is tried
            row = self.get_object(request, unquote(object_id))
            if row and self.has_delete_permission(request, row):  # noqa: SIM102
                if question := self._ask_to_delete(request, self.model.objects.filter(pk=row.pk)):
                    return question
            return super().delete_view(request, object_id, extra_context)

    @admin.action(description=_("Delete selected %(verbose_name_plural)s"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, rows: Any) -> Any:
        return self._ask_to_delete(request, rows) or actions.delete_selected(self, request, rows)

    def ask(self, request: HttpRequest, title: str, risks: list[str], **more: Any) -> Any:
        """A page that sends the request again, confirmed. None if there is nothing to ask."""
        if not risks or request.POST.get("_confirm"):
            return None
        request.current_app = self.admin_site.name
        sent = [(name, value) for name, given in request.POST.lists() for value in given]
        context = {
            **self.admin_site.each_context(request),
            "title": title,
            "opts": self.opts,
            "risks": risks,
            "sent": [each for each in sent if each[0] not in ("csrfmiddlewaretoken", "_confirm")],
            **more,
        }
        return TemplateResponse(request, "admin/ratelimit_window/confirm.html", context)

    def _ask_to_delete(self, request: HttpRequest, rows: Any) -> Any:
        risks = lockout.risks(request, lambda: self._delete(rows.all()))
        going = [_named(row) for row in (*rows, *self.dependents(rows))] if risks else []
        return self.ask(request, gettext("Delete, and risk being shut out?"), risks, going=going)


def _named(row: Any) -> str:
    return f"{str(row._meta.verbose_name).capitalize()}: {row}"


def skipped(error: ValidationError) -> str:
    said = gettext("Invalid, so it is skipped. %s") % " ".join(labelled(error))
    return format_html('<strong class="rl-bad">{}</strong>', said)
