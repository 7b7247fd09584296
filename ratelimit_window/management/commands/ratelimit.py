"""manage.py ratelimit"""

import contextlib
import json
import os
import sys
import time
from argparse import ArgumentParser
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

from django.core.exceptions import ImproperlyConfigured, ValidationError
from django.core.management import BaseCommand, CommandError
from django.db import Error as DatabaseError
from django.db import close_old_connections
from django.utils.translation import gettext, ngettext
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import Progress

from ...core import clock
from ...core.rates import parse_typed_duration
from ...engine import process
from ...engine.decision import whole_seconds
from ...operations import (
    activity,
    counters,
    explain,
    notes,
    proxy_notices,
    steering,
    traffic,
    transfer,
)
from ...operations.catalog import Catalog
from ...operations.logs.reader import BadLog
from ...operations.rows import values
from ...request.clients import printable
from ...rules.rule import moment
from ...stores.base import StoreError
from ...validation import for_field, labelled
from .. import arguments, terminal
from ..replay import Replay
from ..terminal import line

_REFRESH = 1.0  # seconds


class Command(BaseCommand):
    help = "See and steer the site's rate limits."
    requires_system_checks = []  # an unrelated error must not get in the way during an incident

    def add_arguments(self, parser: ArgumentParser) -> None:
        arguments.add_subcommands(parser)

    def handle(self, *args: Any, subcommand: str, **options: Any) -> None:
        self.as_json = options.get("json", False)
        self.console = self._console(self.stdout, options)
        self.errors = self._console(self.stderr, options)
        try:
            getattr(self, f"do_{subcommand}")(**options)
        except ValidationError as error:
            raise _failure(*labelled(error)) from None
        except transfer.BadFile as error:
            raise _failure(gettext("Nothing was changed."), *error.args) from None
        except DatabaseError as error:
            raise _failure(
                gettext("The database failed (has `migrate` run?): %s") % error
            ) from None
        except BrokenPipeError:  # piped into `head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        except (StoreError, BadLog, ImproperlyConfigured, OSError) as error:
            raise _failure(*str(error).split("\n")) from None

    def do_top(
        self, limit: str | None, blocked: bool, count: int | None, watch: bool, **options: Any
    ) -> None:
        if count is not None and count < 0:
            raise CommandError(gettext("--count cannot be negative."))
        rows = (1000 if self.as_json else 25) if count is None else count
        if options["by"]:
            if limit or blocked or watch:
                raise CommandError(gettext("--by does not go with --limit, --blocked or --watch."))
            self._top_sources(options["by"], options["minutes"] or 5, rows)
            return
        if options["minutes"]:
            raise CommandError(gettext("--minutes needs --by."))
        catalog = self._catalog_for_counters(limit)
        if watch:
            with contextlib.suppress(KeyboardInterrupt):
                self._watch(limit, blocked, rows)
            return
        top = counters.top(catalog, rows, limit, blocked=blocked)
        self._print(top.rows, lambda: terminal.counters(top, self.console.is_terminal))
        if self.as_json and (note := terminal.truncation_note(top)):
            self.errors.print(line(note))

    def _top_sources(self, by: str, minutes: int, rows: int) -> None:
        since, found = traffic.start(minutes), traffic.read(by, minutes)
        if found.problem:
            raise _failure(found.problem)
        data = [
            {
                "name": each.name,
                "requests": each.requests,
                "seconds": round(each.seconds, 6),
                "share": round(each.requests / (found.requests or 1), 4),
                "estimated": found.estimated,
                "since": since.isoformat(),
            }
            for each in found.sources[: rows or None]
        ]
        self._print(data, lambda: terminal.sources(found, by, rows, since))
        self._warn([gettext("These figures are estimates.")] * found.estimated)

    def do_show(self, client: str, **_: Any) -> None:
        catalog = self._catalog_for_counters()
        top = counters.top(catalog, client=_given(client))
        empty_in = [whole_seconds(max(counters.slots(row), default=(0, 0))[0]) for row in top.rows]
        data = [asdict(row) | {"empty_in": s} for row, s in zip(top.rows, empty_in, strict=True)]
        self._print(data, lambda: terminal.counters(top, self.console.is_terminal, empty_in))
        self._warn(notes.on_client(catalog, client))

    def do_reset(self, client: str | None, limit: str | None, **_: Any) -> None:
        if client is None and not limit:
            raise CommandError(gettext("Give a client, or --limit NAME for all of its clients."))
        catalog = self._catalog_for_counters(limit)
        count = counters.reset(catalog, limit, _given(client))
        said = ngettext("Reset %d counter.", "Reset %d counters.", count) % count
        if not count and client in catalog.limits:
            raise _failure(
                gettext("That is a limit. To reset all its clients: reset --limit %s") % client
            )
        self._print({"reset": count}, lambda: line(said))
        self._warn(notes.on_client(catalog, client) if client else ())

    def do_status(self, **_: Any) -> None:
        status, notices = process.store().status(), []
        with contextlib.suppress(StoreError):
            notices = proxy_notices.messages()
        data = asdict(status) | {"healthy": not status.problem, "notices": notices}
        self._print(
            data, lambda: Group(terminal.status(status), *(line(x, "yellow") for x in notices))
        )
        if status.problem:
            raise CommandError(gettext("The store is not healthy."))

    def do_list(self, **_: Any) -> None:
        catalog = self._catalog()
        catalog.survey()
        entries = catalog.entries()
        self._print(entries, lambda: terminal.limits(entries))
        self._warn(notes.on_outdated_overrides(catalog))

    def do_explain(self, path: str, method: str, address: str, user: str, **more: Any) -> None:
        request = explain.make_request(path, method, address, user, more["agent"], more["header"])
        found = explain.explain(self._catalog(), request)
        self._print(found, lambda: terminal.explanation(found))
        if problem := process.store().health().problem:
            self.errors.print(line(gettext("The counts may be wrong. %s") % problem))

    def do_set(
        self, name: str, client: str | None, duration: str | None, until: str | None, **options: Any
    ) -> None:
        with for_field("--for"):
            end = clock.now() + parse_typed_duration(duration) * 1000 if duration is not None else 0
        with for_field("--until"):
            end = end or moment(until)
        if until is not None and end <= clock.now():
            raise CommandError(gettext("--until must be in the future."))
        expires = steering.to_datetime(end) if end else None
        terms = {each: options[each] for each in ("rate", "mode", "reason")}
        catalog = self._catalog()
        override, replaced = steering.set_override(
            catalog, name, _given(client), expires=expires, group=_group(options["group"]), **terms
        )
        said = [f"{override}: {terminal.terms(override)}"]
        said += (gettext("This replaces: %s") % terminal.terms(each) for each in replaced)
        self._print(values(override), lambda: Group(*map(line, said)))
        self._warn([*notes.on_override(catalog, override), *notes.on_new_client(catalog, override)])

    def do_unset(self, name: str, client: str | None, group: str | None, **_: Any) -> None:
        permanent = steering.unset_override(self._catalog(), name, _given(client), _group(group))
        said = [gettext("Removed the override.")]
        said += (
            gettext("The permanent one applies again: %s") % terminal.terms(each)
            for each in permanent
        )
        self._print({"in_force": list(map(values, permanent))}, lambda: Group(*map(line, said)))

    def do_export(self, **_: Any) -> None:
        text, left_out = transfer.export()
        self.stdout.write(text)
        self._warn(left_out)

    def do_import(self, file: str, prune: bool, dry_run: bool, **_: Any) -> None:
        with _open(file) as opened:
            changes, warnings = transfer.import_file(opened, prune, dry_run)
        count = len(changes)
        said = ngettext("Made %d change.", "Made %d changes.", count)
        if dry_run:
            said = ngettext("Would make %d change.", "Would make %d changes.", count)
        self._print(changes, lambda: "\n".join([*terminal.changes(changes), said % count]))
        self._warn(warnings)

    def do_replay(self, **options: Any) -> None:
        with Progress(
            console=self.errors, transient=True, disable=not self.errors.is_terminal
        ) as bar:
            rows, draw, remarks = Replay(options).run(self._catalog, _open, bar)
        self._print(rows, lambda: draw(rows))
        for note in remarks:
            (self.errors if self.as_json else self.console).print(
                line(note, "yellow"), soft_wrap=True
            )

    def _watch(self, limit: str | None, blocked: bool, rows: int) -> None:
        interactive = self.console.is_terminal and not self.as_json
        with (
            Live(console=self.console, screen=True, auto_refresh=False)
            if interactive
            else contextlib.nullcontext() as live
        ):
            while True:
                catalog = Catalog()
                try:
                    top = counters.top(catalog, rows, limit, blocked=blocked, seconds=_REFRESH)
                    busiest, _ = activity.last_hour([limit] if limit else catalog.limits, 8)
                except StoreError:  # the status line says why
                    top, busiest = counters.Top([], 0, False), []
                picture = terminal.dashboard(process.store().health(), busiest, top, self.console)
                if catalog.problem:
                    picture = Group(line(catalog.problem, "red"), picture)
                    close_old_connections()  # the next pass connects anew
                if live:
                    live.update(picture, refresh=True)
                else:
                    self._print(top.rows, lambda: picture)  # noqa: B023 - called at once
                    self.stdout.flush()
                time.sleep(_REFRESH)

    def _catalog_for_counters(self, limit: str | None = None) -> Catalog:
        """For a subcommand that reads counters: say so first if the store is in trouble."""
        status = process.store().health()
        if status.problem:
            if not status.note:
                raise StoreError(status.problem)
            self._warn([f"{status.problem} {status.note}"])
        catalog = self._catalog()
        if limit:
            catalog.get(limit)
        return catalog

    def _catalog(self) -> Catalog:
        catalog = Catalog()
        self._warn([catalog.problem] if catalog.problem else ())
        return catalog

    def _warn(self, said: Iterable[str]) -> None:
        for each in said:
            self.errors.print(line(each, "yellow"))

    def _print(self, data: Any, draw: Callable[[], RenderableType]) -> None:
        if self.as_json:
            self.stdout.write(json.dumps(data, indent=2, default=vars))
        elif isinstance(drawn := draw(), str):  # laying out a long text would take seconds
            self.stdout.write(drawn)
        else:
            self.console.print(drawn)

    def _console(self, stream: Any, options: dict[str, Any]) -> Console:
        terminal_like = bool(options["force_color"] or stream.isatty())
        return Console(
            file=stream._out,
            force_terminal=terminal_like,
            color_system=None if options["no_color"] else "auto",
            width=None if stream.isatty() else 1000,  # piped lines are never wrapped
            markup=False,
            emoji=False,
            highlight=False,
        )


def _given(client: str | None) -> str:
    """An empty shell variable must not turn one client into everyone."""
    if client is not None and not client.strip():
        raise CommandError(gettext("The client is empty."))
    return client or ""


def _group(name: str | None) -> str:
    if name is not None and not name.strip():
        raise CommandError(gettext("The group is empty."))
    return name or ""


def _open(name: str) -> Any:
    return contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb")


def _failure(*lines: str) -> CommandError:
    return CommandError("\n".join(map(printable, lines)))
