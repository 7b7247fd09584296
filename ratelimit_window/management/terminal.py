"""How the command draws things. Every cell is plain text: none is read as markup."""

import json
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from django.utils.translation import gettext, ngettext
from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from ..core.rates import Rate, format_wait, parse_rates
from ..models import Override
from ..operations.activity import Activity
from ..operations.catalog import Entry, when
from ..operations.counters import Top, Usage
from ..operations.explain import Explanation
from ..operations.sources import HEADINGS, percent
from ..operations.traffic import Traffic
from ..operations.transfer import Change
from ..request.clients import printable
from ..rules.rule import moment
from ..stores.base import Status

_BAR = 12
_SPARKS = " ▁▂▃▄▅▆▇█"


def line(text: object, style: str = "") -> Text:
    return Text(printable(str(text)), style)


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[int] = ()
) -> Table:
    columns = (
        Column(heading, justify="right" if position in right else "left", overflow="fold")
        for position, heading in enumerate(headings)
    )
    drawn = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        drawn.add_row(*(cell if isinstance(cell, Text) else line(cell) for cell in row))
    return drawn


def counters(top: Top, bars: bool, empty_in: Sequence[int] = ()) -> RenderableType:
    if not top.rows:
        return line(gettext("No live counters match."))
    headings = [gettext("Limit"), gettext("Client"), gettext("Used"), gettext("Rate"), ""]
    headings += [gettext("Free in"), *[gettext("Empty in")] * bool(empty_in)]
    rows = [
        [row.limit, _who(row), row.used, row.rate, _bar(row) if bars else "", _free_in(row)]
        for row in top.rows
    ]
    for row, seconds in zip(rows, empty_in, strict=False):
        row.append(format_wait(seconds))
    drawn = table(headings, rows, right=[2])
    return Group(drawn, line(note, "dim")) if (note := truncation_note(top)) else drawn


def truncation_note(top: Top) -> str:
    parts = {"shown": len(top.rows), "total": top.total}
    if top.partial:
        return (
            gettext("A partial view: the fullest %(shown)d of the first %(total)d found.") % parts
        )
    if top.total > len(top.rows):
        return gettext("The fullest %(shown)d of %(total)d; --count 0 shows all.") % parts
    return ""


def sources(found: Traffic, by: str, count: int, since: datetime) -> RenderableType:
    start = when(moment(since))
    if not found.sources:
        return line(gettext("No requests were seen since %s.") % start)
    headings = [str(HEADINGS[by]), gettext("Requests"), gettext("Share")]
    headings += [gettext("Server time"), gettext("Share")]
    rows = (
        [
            each.name,
            f"{each.requests:,}",
            f"{percent(each.requests, found.requests):.1f}%",
            f"{each.seconds:,.2f} s",
            f"{percent(each.seconds, found.seconds):.1f}%",
        ]
        for each in found.sources[: count or None]
    )
    said = gettext(
        "All traffic since %(start)s: %(requests)s requests, %(seconds)s s of server time."
    )
    said %= {"start": start, "requests": f"{found.requests:,}", "seconds": f"{found.seconds:,.2f}"}
    return Group(table(headings, rows, right=range(1, 5)), line(said, "dim"))


def dashboard(found: Status, busiest: list[Activity], top: Top, console: Console) -> RenderableType:
    health = line(found.problem or gettext("healthy"), "red" if found.problem else "green")
    heading = Text.assemble(line(f"{time.strftime('%X')}  {found.store}: ", "bold"), health)
    totals = _activity(busiest, 60 if console.width >= 130 else 20)
    return Group(heading, Text(), totals, Text(), counters(top, console.is_terminal))


def _activity(limits: list[Activity], width: int) -> RenderableType:
    headings = [gettext("Limit"), gettext("Last hour"), gettext("Admitted"), gettext("Refused")]
    rows = ([each.limit, _sparkline(each, width), *each.totals.values()] for each in limits)
    return table([*headings, gettext("Would refuse")], rows, right=[2, 3, 4])


def status(found: Status) -> RenderableType:
    health = line(found.problem, "red") if found.problem else line(gettext("healthy"), "green")
    rows = {
        gettext("Store"): found.store,
        gettext("Location"): found.location,
        gettext("Health"): health,
        gettext("Counters"): found.counters,
        gettext("Capacity"): found.capacity,
        gettext("Dropped"): found.dropped,
        gettext("Note"): found.note or None,
    }
    drawn = table(["", ""], (row for row in rows.items() if row[1] is not None))
    drawn.show_header, drawn.box = False, None
    return drawn


def limits(entries: list[Entry]) -> RenderableType:
    def rate(entry: Entry) -> object:
        more = ngettext("%d client override", "%d client overrides", entry.client_overrides)
        notes = [entry.remark, more % entry.client_overrides if entry.client_overrides else ""]
        notes.append(entry.warning)
        said = "; ".join(filter(None, notes))
        if entry.problem:
            return line(gettext("skipped: %s") % entry.problem, "red")
        return (entry.rate or entry.action) + (f" ({said})" if said else "")

    headings = [
        gettext("Limit"),
        gettext("Rate"),
        gettext("Mode"),
        gettext("Key"),
        gettext("Defined by"),
    ]
    return table(headings, ([e.name, rate(e), e.mode, e.key, e.source] for e in entries))


def terms(override: Override) -> str:
    said = ", ".join(filter(None, (override.rate, override.mode)))
    return (
        f"{said} {gettext('until %s') % when(moment(override.expires))}"
        if override.expires
        else said
    )


def explanation(found: Explanation) -> RenderableType:
    headings = [
        gettext("Limit"),
        gettext("Result"),
        gettext("Client"),
        gettext("Used"),
        gettext("Why"),
    ]
    rows = [[each.limit, each.result, each.client, each.usage, each.why] for each in found.findings]
    outcome = line(found.outcome, "green" if found.status == 200 else "red")
    return Group(outcome, Text(), table(headings, rows)) if rows else outcome


def changes(found: list[Change]) -> Iterable[str]:
    for change in found:
        sign = {"added": "+", "changed": "~", "deleted": "-"}[change.action]
        yield printable(f"{sign} {change.kind} {change.name}")
        for name, (old, new) in change.fields.items():
            before = f"{json.dumps(old)} -> " if change.action == "changed" else ""
            yield f"    {name}: {before}{json.dumps(new)}"


def trials(reports: list[dict[str, Any]]) -> RenderableType:
    def name(report: dict[str, Any]) -> str:
        return f"{report['rule']} ({report['rate']})" if report["rule"] else str(report["rate"])

    def share(part: int, whole: int) -> str:
        return f"{part:,} ({part / (whole or 1):.1%})"

    headings = [gettext("Candidate"), gettext("Requests"), gettext("Refused"), gettext("Clients")]
    summary = table(
        [*headings, gettext("Clients refused")],
        (
            [
                name(r),
                f"{r['requests']:,}",
                share(r["refused"], r["requests"]),
                f"{r['clients']:,}",
                share(r["clients_refused"], r["clients"]),
            ]
            for r in reports
        ),
        right=[1, 2, 3, 4],
    )
    hardest = [
        [name(r), hit["client"], hit["refused"], hit["requests"]]
        for r in reports
        for hit in r["hardest_hit"]
    ]
    peaks = {
        (r["rule"], peak["period"]): [
            r["rule"] or gettext("all"),
            *(_rate(peak[each], peak["period"]) for each in ("p50", "p90", "p99", "p99.9", "max")),
        ]
        for r in reports
        for peak in r["peaks"]
    }
    parts: list[RenderableType] = [summary]
    if hardest:
        headings = [
            gettext("Candidate"),
            gettext("Client"),
            gettext("Refused"),
            gettext("Requests"),
        ]
        parts += (
            Text(),
            line(gettext("Hit hardest"), "bold"),
            table(headings, hardest, right=[2, 3]),
        )
    if not peaks:
        return Group(*parts)
    title = gettext("Clients' peak rates: the smallest limit that spares this share of them")
    shares = [gettext("Requests"), "50 %", "90 %", "99 %", "99.9 %", "100 %"]
    return Group(
        *parts, Text(), line(title, "bold"), table(shares, peaks.values(), right=range(1, 6))
    )


def logged_sources(reports: list[dict[str, Any]]) -> RenderableType:
    return table(
        [gettext("Source"), gettext("Requests"), gettext("Share")],
        ([row["name"], f"{row['requests']:,}", f"{row['share']:.1%}"] for row in reports),
        right=[1, 2],
    )


def _who(row: Usage) -> str:
    return f"{row.client} ({row.user})" if row.user else row.client


def _free_in(row: Usage) -> Text:
    if not row.blocked:
        return line("-", "dim")
    wait = gettext("never") if row.retry_after is None else format_wait(row.retry_after)
    return line(wait, "red") if row.mode == "enforce" else line(f"{wait} ({row.mode})", "yellow")


def _bar(row: Usage) -> Text:
    filled = min(-(-row.used * _BAR // (row.quota or 1)), _BAR)
    return Text.assemble(
        ("━" * filled, "red" if row.blocked else "green"), ("─" * (_BAR - filled), "dim")
    )


def _sparkline(limit: Activity, width: int) -> Text:
    step = -(-len(limit.minutes["admitted"]) // width)
    admitted, refused, watched = (
        [sum(counts[at : at + step]) for at in range(0, len(counts), step)]
        for counts in limit.minutes.values()
    )
    heights = list(map(sum, zip(admitted, refused, watched, strict=True)))
    drawn, most = Text(no_wrap=True), max(*heights, 1)
    for height, bad, nearly in zip(heights, refused, watched, strict=True):
        drawn.append(
            _SPARKS[-(-height * 8 // most)], "red" if bad else "yellow" if nearly else "green"
        )
    return drawn


def _rate(quota: int, period: int | str) -> Rate:
    return parse_rates((quota, period))[0]
