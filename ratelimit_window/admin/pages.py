"""Admin pages that show no model: the list of limits, and the explanation of a request."""

from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied, ValidationError
from django.db.models import F
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext_lazy as _

from ..core.addresses import format_address
from ..limits.definition import METHODS
from ..models import Override, Rule
from ..operations import explain
from ..operations.catalog import Catalog
from ..request import proxies
from ..rules.rule import DATABASE
from ..rules.ruleset import EVERYONE

APP = "ratelimit_window"


class Page(admin.ModelAdmin):  # type: ignore[type-arg]
    permissions: tuple[str, ...]  # any one of them opens the page

    def context(self, request: HttpRequest) -> dict[str, Any]:
        raise NotImplementedError

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.changelist_view)
        return [path("", view, name=f"{APP}_{self.opts.model_name}_changelist")]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        request.current_app = self.admin_site.name
        context = {**self.admin_site.each_context(request), "title": self.opts.verbose_name_plural}
        template = f"admin/{APP}/{self.opts.model_name}.html"
        return TemplateResponse(request, template, context | self.context(request))

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return any(may(request, permission) for permission in self.permissions)

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission


def may(request: Any, permission: str) -> bool:
    return bool(request.user.has_perm(f"{APP}.{permission}"))


class LimitsPage(Page):
    permissions = ("view_rule", "change_rule", "view_override", "change_override")

    def context(self, request: HttpRequest) -> dict[str, Any]:
        catalog = Catalog()
        catalog.survey()
        rules = dict(Rule.objects.values_list("name", "pk"))
        for_everyone = Override.objects.filter(client=EVERYONE, group="").order_by(
            F("expires").asc(nulls_first=True)
        )
        overrides = {each.limit: each.pk for each in for_everyone if not each.expired}
        return {
            "rows": [
                (
                    entry,
                    entry.source == DATABASE and rules.get(entry.name),
                    overrides.get(entry.name),
                )
                for entry in catalog.entries()
            ]
        }


class ExplainForm(forms.Form):
    path = forms.CharField(label=_("Path or URL"), max_length=2000)
    method = forms.ChoiceField(label=_("Method"), choices=[(each, each) for each in METHODS])
    address = forms.CharField(label=_("Address"), max_length=80)
    user = forms.CharField(label=_("Username"), max_length=254, required=False)
    agent = forms.CharField(label=_("User agent"), max_length=2000, required=False)
    headers = forms.CharField(
        label=_("Headers"), max_length=2000, required=False, widget=forms.Textarea({"rows": 2})
    )


class ExplainPage(Page):
    permissions = ("view_rule", "change_rule")

    def context(self, request: HttpRequest) -> dict[str, Any]:
        initial = {"address": format_address(proxies.address(request))}
        form = ExplainForm(request.GET or None, initial=initial)
        if form.is_valid():
            data = form.cleaned_data
            # A bare path is taken to be on the host that the admin is on.
            url = f"//{request.get_host()}" * data["path"].startswith("/") + data["path"]
            try:
                who = data["address"], data["user"], data["agent"], data["headers"].splitlines()
                asked = explain.make_request(url, data["method"], *who)
            except ValidationError as error:
                form.add_error(None, error)
            else:
                return {"form": form, "explanation": explain.explain(Catalog(), asked)}
        return {"form": form}
