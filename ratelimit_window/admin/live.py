"""The live page, and what an operator can do to a client from it."""

import contextlib
from hashlib import blake2b
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.contrib import messages
from django.contrib.admin.models import CHANGE, LogEntry
from django.core.exceptions import BadRequest, PermissionDenied, ValidationError
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_POST

from ..conf import middleware_position
from ..core.addresses import format_address
from ..core.rates import MAX_SECONDS, format_wait
from ..engine import process
from ..engine.decision import whole_seconds
from ..limits.definition import MAX_NAME
from ..operations import activity, counters, lookup, notes, proxy_notices, steering
from ..operations.catalog import Catalog
from ..request import clients, proxies
from ..stores.base import StoreError
from . import drawings
from .pages import APP, Page, may

_CLIENTS, _LIMITS = 20, 12
_SCAN_SECONDS = 0.75
_BLOCKS = {900: _("15 minutes"), 3600: _("1 hour"), 86_400: _("1 day"), 604_800: _("1 week")}


class _Target(forms.Form):
    limit = forms.CharField(max_length=MAX_NAME)
    client = forms.CharField(max_length=clients.MAX_BYTES)
    period = forms.IntegerField(min_value=1, max_value=MAX_SECONDS)
    seconds = forms.IntegerField(min_value=1, max_value=MAX_SECONDS, required=False)


class LivePage(Page):
    permissions = ("view_counters",)

    def get_urls(self) -> list[URLPattern]:
        guard = self.admin_site.admin_view
        return [
            *super().get_urls(),
            path("figures/", guard(self.figures), name=f"{APP}_live_figures"),
            path("search/", guard(require_POST(self.search)), name=f"{APP}_live_search"),
            path("reset/", guard(require_POST(self.reset)), name=f"{APP}_live_reset"),
            path("block/", guard(require_POST(self.block)), name=f"{APP}_live_block"),
        ]

    def figures(self, request: HttpRequest) -> HttpResponse:
        """The part of the page that refreshes."""
        if not self.has_view_permission(request):
            raise PermissionDenied
        request.current_app = self.admin_site.name
        return TemplateResponse(request, f"admin/{APP}/figures.html", self.context(request))

    def context(self, request: HttpRequest) -> dict[str, Any]:
        limiter = process.ready.get(process.mark[0]) or process.get()
        catalog, search = Catalog(), request.GET.get("q", "").strip()
        limit = request.GET.get("limit") or None
        context: dict[str, Any] = {
            "search": search,
            "limit": limit,
            "status": limiter.store.status(),
            "address": format_address(proxies.address(request)),
            "ignores_proxy": limiter.conf.trusted_proxies is None
            and limiter.conf.proxy_header in request.META,
            "blocks": _BLOCKS,
            "notes": list(notes.on_client(catalog, search)) if search else [],
            "failure": "",
        }
        try:
            top = counters.top(catalog, _CLIENTS, limit, search, seconds=_SCAN_SECONDS)
            chosen = [limit] if limit in catalog.limits else catalog.limits
            busiest, active = activity.last_hour(chosen, _LIMITS)
            context |= {"top": top, "clients": [_client(row) for row in top.rows]}
            context["limits"] = [
                (each, catalog.entry(catalog.limits[each.limit]), drawings.chart(each))
                for each in busiest
            ]
            context["more_limits"] = active - len(busiest)
            context["proxy_notices"] = proxy_notices.messages()
        except StoreError as error:
            context["failure"] = str(error)
        return context

    def search(self, request: HttpRequest) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        text, rows = request.POST.get("q", ""), []
        with contextlib.suppress(StoreError):
            rows = counters.top(
                Catalog(), _CLIENTS, client=text.strip(), seconds=_SCAN_SECONDS
            ).rows
        return self._back(request, q=lookup.redact(text, (row.client_id for row in rows)))

    def reset(self, request: HttpRequest) -> HttpResponse:
        target = _target(request, "reset_counters")
        try:
            counters.reset_exactly(Catalog(), target["limit"], target["client"], target["period"])
        except StoreError as error:
            messages.error(request, str(error))
        else:
            said = gettext("Reset %(who)s on %(limit)s.") % target
            LogEntry.objects.create(
                user_id=request.user.pk,  # type: ignore[misc]
                object_repr=said[:200],
                action_flag=CHANGE,
                change_message=said,
            )
            messages.success(request, said)
        return self._back(request)

    def block(self, request: HttpRequest) -> HttpResponse:
        target = _target(request, "block_clients")
        client, seconds = target["client"], target["seconds"] or 3600
        target["time"] = _BLOCKS.get(seconds) or format_wait(seconds)
        reason = gettext("Blocked from the live page by %s.") % request.user.get_username()
        # The operator's own address is never blocked site-wide, because it may be the proxy's.
        is_address = clients.address_in(client) and client != proxies.client(request)
        catalog = Catalog()
        row: Any
        try:
            if is_address and middleware_position() is not None:
                row = steering.block_address(client, seconds, reason)
                said = gettext("Blocked %(who)s from the site for %(time)s.") % target
            else:
                row = steering.block_client(catalog, target["limit"], client, seconds, reason)
                said = gettext("Blocked %(who)s on %(limit)s for %(time)s.") % target
        except ValidationError as error:
            messages.error(request, " ".join(error.messages))
        else:
            self.log_change(request, row, said)
            messages.success(request, said)
            for note in notes.on_block(catalog, client):
                messages.warning(request, note)
        return self._back(request)

    def _back(self, request: HttpRequest, **changed: str) -> HttpResponse:
        page = reverse(f"admin:{APP}_live_changelist", current_app=self.admin_site.name)
        return HttpResponseRedirect(f"{page}?{urlencode(request.GET.dict() | changed)}".rstrip("?"))


def _target(request: HttpRequest, permission: str) -> dict[str, Any]:
    if not may(request, permission):
        raise PermissionDenied
    form = _Target(request.POST)
    if not form.is_valid() or not clients.is_client(form.cleaned_data["client"]):
        raise BadRequest("The form does not name a counter.")
    return form.cleaned_data | {"who": clients.display(form.cleaned_data["client"])}


def _client(row: counters.Usage) -> dict[str, Any]:
    slots = counters.slots(row)
    identity = f"{row.limit} {row.period} {row.client_id}".encode()
    return {
        "id": "rl-" + blake2b(identity, digest_size=8).hexdigest(),
        "usage": row,
        "percent": min(row.used * 100 // (row.quota or 1), 100),
        "ring": drawings.ring(slots, row.period * 1000),
        "free_in": format_wait(row.retry_after) if row.retry_after else "",
        "empty_in": format_wait(whole_seconds(slots[-1][0])) if slots else "",
    }
