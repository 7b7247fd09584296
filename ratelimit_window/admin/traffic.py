"""The Traffic page: the heaviest sources of requests, each with a way to limit it."""

from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from ..operations import sources, traffic
from .pages import Page

_ROWS = 50
_PERIODS = {5: _("Last 5 minutes"), 60: _("Last hour")}


class TrafficPage(Page):
    permissions = ("view_counters",)

    def context(self, request: HttpRequest) -> dict[str, Any]:
        by = request.GET.get("by", "")
        by = by if by in traffic.DIMENSIONS else "agent"
        minutes = 60 if request.GET.get("minutes") == "60" else 5
        found = traffic.read(by, minutes)
        listed = found.sources[:_ROWS]
        drafts = sources.draft_rules(by, [source.name for source in listed])
        return {
            "by": by,
            "minutes": minutes,
            "dimensions": sources.HEADINGS,
            "heading": sources.HEADINGS[by],
            "periods": _PERIODS,
            "traffic": found,
            "start": traffic.start(minutes),
            "rows": [_row(found, each, drafts.get(each.name)) for each in listed],
            "others": max(found.requests - sum(source.requests for source in listed), 0),
        }


def _row(
    found: traffic.Traffic, source: traffic.Source, draft: sources.Draft | None
) -> dict[str, Any]:
    return {
        "source": source,
        "share": sources.percent(source.requests, found.requests),
        "time_share": sources.percent(source.seconds, found.seconds),
        "stored": draft and draft.stored,
        "query": draft and urlencode(draft.fields),
    }
