"""The live page, and what an operator can do to a client from it."""

import contextlib
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.middleware.csrf import CsrfViewMiddleware
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.csrf import csrf_exempt, csrf_protect
from django.views.decorators.debug import sensitive_post_parameters

from ..conf import middleware_position
from ..core.rates import MAX_SECONDS, format_wait
from ..limits.definition import MAX_NAME
from ..models import Override, Rule
from ..operations import blocks, counters, history, lockout, lookup, notes, steering
from ..operations.catalog import Catalog
from ..operations.rows import values
from ..request import clients, proxies
from ..stores.base import StoreError
from . import figures, searches
from .pages import APP, Page, may
from .saving import in_turn, not_atomic

View = Callable[[HttpRequest], HttpResponse]

_DURATIONS = {900: _("15 minutes"), 3600: _("1 hour"), 86_400: _("1 day"), 604_800: _("1 week")}


class _Target(forms.Form):
    limit = forms.CharField(max_length=MAX_NAME)
    client = forms.CharField(max_length=clients.MAX_BYTES)
    period = forms.FloatField(min_value=1, max_value=MAX_SECONDS)
    seconds = forms.IntegerField(min_value=1, max_value=MAX_SECONDS, required=False)


class LivePage(Page):
    permissions = ("view_counters",)

    def get_urls(self) -> list[URLPattern]:
        views = {
            "figures": self.figures,
            "search": self._action(self.search, "view_counters"),
            "reset": self._action(self.reset, "reset_counters"),
            "ask": self._action(self.ask, "block_clients"),
            "block": self._action(self.block, "block_clients"),
            "unblock": self._action(self.unblock, "block_clients"),
        }
        guard = self.admin_site.admin_view
        own = [path(f"{n}/", guard(view), name=f"{APP}_live_{n}") for n, view in views.items()]
        return [*super().get_urls(), *not_atomic(own)]

    def context(self, request: HttpRequest) -> dict[str, Any]:
        return figures.context(request)

    def figures(self, request: HttpRequest) -> HttpResponse:
        """The part of the page that refreshes."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        request.current_app = self.admin_site.name
        return TemplateResponse(request, f"admin/{APP}/figures.html", self.context(request))

    def search(self, request: HttpRequest) -> HttpResponse:
        text, found = request.POST.get("q", "").strip()[: searches.MAX_LENGTH], []
        with contextlib.suppress(StoreError):
            found = [row.client_id for row in figures.top_clients(Catalog(), text).rows]
        public = lookup.redact(text, found)
        response = self._back(request, q=public)
        searches.remember(request, response, text, public)
        return response

    def reset(self, request: HttpRequest) -> HttpResponse:
        target, level = _target(request), messages.SUCCESS
        said = gettext("Reset %(who)s on %(limit)s.")
        try:
            counters.reset_exactly(Catalog(), target["limit"], target["client"], target["period"])
        except StoreError as error:
            said = gettext("Tried to reset %(who)s on %(limit)s. %(problem)s")
            target["problem"], level = error, messages.ERROR
        logged = said % (target | {"who": clients.display(target["client"])})
        LogEntry.objects.create(
            user_id=request.user.pk,  # type: ignore[misc]
            object_repr=logged[:200],
            action_flag=CHANGE,
            change_message=logged,
        )
        messages.add_message(request, level, said % target)
        return self._back(request)

    @in_turn()
    def ask(self, request: HttpRequest) -> HttpResponse:
        """Name the client and say what a block would do, before anything is changed."""
        target = _target(request)
        try:
            risks = lockout.risks(request, lambda: _block(request, target, max(_DURATIONS)))
        except ValidationError as error:
            messages.error(request, " ".join(error.messages))
            return self._back(request)
        request.current_app = self.admin_site.name
        context = self.admin_site.each_context(request) | {
            "title": gettext("Block a client"),
            "durations": _DURATIONS,
            "warnings": [*risks, *notes.on_block(Catalog(), target["client"])],
        }
        return TemplateResponse(request, f"admin/{APP}/block.html", context | target)

    @in_turn()
    def block(self, request: HttpRequest) -> HttpResponse:
        target = _target(request)
        seconds = target["seconds"] or 3600
        target["time"] = _DURATIONS.get(seconds) or format_wait(seconds)
        try:
            row = _block(request, target, seconds)
        except ValidationError as error:
            messages.error(request, " ".join(error.messages))
        else:
            history.record(request.user, row, {}, values(row))
            said = gettext("Blocked %(who)s on %(limit)s for %(time)s.")
            if target["site_wide"]:
                said = gettext("Blocked %(who)s from the site for %(time)s.")
            messages.success(request, said % target)
            for note in notes.on_block(Catalog(), target["client"]):
                messages.warning(request, note)
        return self._back(request)

    @in_turn()
    def unblock(self, request: HttpRequest) -> HttpResponse:
        name, client = request.POST.get("by"), request.POST.get("blocked")
        found = [
            each
            for each in blocks.in_force(Catalog())
            if each.name == name and (each.site_wide or each.client == client)
        ]
        if not all(map(blocks.can_lift, found)):
            raise PermissionDenied
        for block, row in blocks.rows(found).items():
            history.record(request.user, row, values(row), {})
            blocks.lift(row)
            who = figures.names([block.client], searches.typed(request))[block.client]
            messages.success(request, gettext("Unblocked %s.") % who)
            for note in notes.on_client(Catalog(), block.client):
                messages.warning(request, note)
        if not found:
            messages.info(request, gettext("That block has ended already."))
        return self._back(request)

    def _action(self, view: View, permission: str) -> View:
        """Signing in loses a form's data and outdates its CSRF token. Neither is a dead end."""

        @csrf_exempt  # it makes the same check itself, to answer a failure with the page
        @sensitive_post_parameters("q")
        def act(request: HttpRequest) -> HttpResponse:
            if not may(request, permission):
                raise PermissionDenied
            csrf = CsrfViewMiddleware(view)
            if request.method == "POST" and not csrf.process_view(request, view, (), {}):
                return csrf_protect(view)(request)
            said = gettext("Nothing was done, because the page was out of date. Please try again.")
            messages.warning(request, said)
            return self._back(request)

        return act

    def _back(self, request: HttpRequest, **changed: str) -> HttpResponse:
        page = reverse(f"admin:{APP}_live_changelist", current_app=self.admin_site.name)
        return HttpResponseRedirect(f"{page}?{urlencode(request.GET.dict() | changed)}".rstrip("?"))


def _target(request: HttpRequest) -> dict[str, Any]:
    form = _Target(request.POST)
    if not form.is_valid() or not clients.is_client(client := form.cleaned_data["client"]):
        raise BadRequest("The form does not name a counter.")
    # The operator's own address is never blocked site-wide, because it may be the proxy's.
    is_address = clients.address_in(client) and client != proxies.client(request)
    return form.cleaned_data | {
        "who": figures.names([client], searches.typed(request))[client],
        "site_wide": bool(is_address) and middleware_position() is not None,
    }


def _block(request: HttpRequest, target: dict[str, Any], seconds: int) -> Rule | Override:
    reason = gettext("Blocked from the live page by %s.") % request.user.get_username()
    if target["site_wide"]:
        return steering.block_address(target["client"], seconds, reason)
    return steering.block_client(Catalog(), target["limit"], target["client"], seconds, reason)
