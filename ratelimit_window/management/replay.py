"""The replay subcommand."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from django.core.management import CommandError
from django.utils.translation import gettext, ngettext
from rich.console import RenderableType
from rich.progress import Progress

from .. import conf
from ..core.paths import PathPattern
from ..operations.catalog import Catalog
from ..operations.logs.nginx import LogFormat
from ..operations.logs.reader import BadLog, Line, LogReader
from ..operations.logs.visitors import Visitors
from ..operations.replay.rates import parse_candidate, try_rates
from ..operations.replay.requests import covered_by
from ..operations.replay.rules import RuleReplay
from ..operations.replay.sources import Grouping
from ..validation import for_field
from . import terminal

Opener = Callable[[str], AbstractContextManager[Any]]


class Outcome(NamedTuple):
    rows: list[dict[str, Any]]
    draw: Callable[[list[dict[str, Any]]], RenderableType]
    remarks: list[str]


class Replay:
    """Checks the options before any file is read."""

    def __init__(self, options: dict[str, Any]) -> None:
        by, path, proxies = options["by"], options["path"], options["proxies"]
        with for_field("--rate"):
            self._rates = [parse_candidate(each) for each in options["rate"]]
        with for_field("--path"):
            self._path = None if path is None else PathPattern(path)
        with for_field("--by"):
            self._by = Grouping("address" if by is None else by)
        with for_field("--log-format"):
            given = None if options["log_format"] is None else LogFormat(options["log_format"])
        if proxies is not None and not 0 <= proxies <= conf.MAX_HOPS:
            raise CommandError(gettext("--proxies is a number from 0 to %d.") % conf.MAX_HOPS)
        self._files: list[str] = options["files"]
        self._most = 1000 if options["json"] else 25
        self._of_rules = by is None and not self._rates
        wanted = covered_by(self._path) if self._path else None
        self._reader = LogReader(Visitors(proxies), given, wanted, skip_static=self._of_rules)

    def run(self, catalog: Callable[[], Catalog], open_file: Opener, bar: Progress) -> Outcome:
        lines = self._lines(open_file, bar)
        draw, needs_address, remarks = terminal.trials, self._by.needs_address, []
        if self._of_rules:
            ruleset = catalog().ruleset
            if not ruleset.matcher.rules:
                raise CommandError(gettext("The site has no rules to try. Give a --rate."))
            rules = RuleReplay(ruleset)
            rows = [trial.report() for trial in rules.run(lines)]
            needs_address, remarks = rules.needs_address, list(rules.remarks())
        elif self._rates:
            rows = [trial.report() for trial in try_rates(self._by.clients(lines), self._rates)]
        else:
            rows, draw = self._by.heaviest(lines, self._most), terminal.logged_sources
        if not self._reader.lines:
            raise self._reader.nothing_readable(gettext("nothing"))
        if needs_address:
            remarks += self._on_clients(rows)
        return Outcome(rows, draw, [*remarks, *self._on_lines(rows)])

    def _lines(self, open_file: Opener, bar: Progress) -> Iterator[Line]:
        size = sum(os.path.getsize(name) for name in self._files if name != "-")
        task = bar.add_task(gettext("Reading"), total=size or None)
        for name in self._files:
            with open_file(name) as file:
                yield from self._reader.read(name, file, lambda step: bar.advance(task, step))
        bar.update(task, visible=False)
        bar.add_task(gettext("Replaying"), total=None)

    def _on_clients(self, rows: list[dict[str, Any]]) -> list[str]:
        """Also takes the peaks out of the rows, if they may be those of a proxy."""
        visitors = self._reader.visitors
        if visitors.has_none():
            raise BadLog(
                gettext(
                    "This log has no addresses, as when the server listens on a unix socket. "
                    "Use the proxy's log, or add X-Forwarded-For to this one."
                )
            )
        if not visitors.in_doubt():
            return visitors.remarks()
        for row in rows:
            if "peaks" in row:
                row["peaks"] = []
        said = gettext("Cannot tell the clients from this log, so no limit is suggested.")
        return [said, *visitors.remarks()]

    def _on_lines(self, rows: list[dict[str, Any]]) -> Iterator[str]:
        reader = self._reader
        if self._path and not any(row["requests"] for row in rows):
            yield gettext("No request matches --path. It is exact, unless it has a *.")
        if self._by.unlogged:
            yield gettext("Lines left out for lack of the user agent: %d.") % self._by.unlogged
        if reader.static and not self._path:
            said = gettext("Requests for static files, which --path would leave out: %d.")
            if reader.skip_static:
                said = gettext("Requests for static files, left out since no rule sees them: %d.")
            yield said % reader.static
        if count := reader.unreadable:
            said = ngettext("%d line is unreadable:", "%d lines are unreadable. The first:", count)
            yield said % count
            yield reader.first_unreadable
