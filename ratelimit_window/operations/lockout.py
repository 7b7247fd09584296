"""Whether a change would shut its editor out of the admin, found by planning their requests.

The change is made in a transaction that is rolled back. The admin's pages are then planned under
the rules as they were and as they would be, by the code that plans real requests.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from io import BytesIO
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.contrib.admin.sites import all_sites
from django.core.exceptions import ValidationError
from django.core.handlers.wsgi import WSGIRequest
from django.db import router, transaction
from django.http import HttpRequest
from django.urls import NoReverseMatch, reverse
from django.utils.text import get_text_list
from django.utils.translation import gettext

from ..auth import accounts
from ..core import clock
from ..core.windows import Charge
from ..limits import logins
from ..models import Rule
from ..rules import tables
from ..rules.rule import moment
from ..rules.ruleset import Row, RuleSet, is_lifted
from . import planning
from .catalog import when

_MAX_MOMENTS = 4
_MAX_LISTED = 3


class _Visit(NamedTuple):
    page: str
    signed_in: bool
    request: HttpRequest


def risks(editor: HttpRequest, change: Callable[[], object]) -> list[str]:
    """A sentence for each way in which `change` would close or limit the editor's admin pages.

    `change` writes rules or overrides. It must have no effect outside the database.
    """
    alias = router.db_for_write(Rule)
    with transaction.atomic(alias):
        before = tables.read()
        change()
        after = tables.read()
        transaction.set_rollback(True, alias)
    if before == after:
        return []
    visits = list(_visits(editor))
    found: dict[str, str] = {}
    for time in [0, *_moments(before, after)]:
        for said in _losses(visits, _at(before, time), _at(after, time)):
            later = gettext("From %(time)s: %(risk)s") % {"time": when(time), "risk": said}
            found.setdefault(said, later if time else said)
    return list(found.values())


def _losses(visits: list[_Visit], before: RuleSet, after: RuleSet) -> Iterator[str]:
    # For each loss, the pages that it concerns, and whether signed in, out or both.
    losses: dict[tuple[str, str], dict[str, set[bool]]] = defaultdict(lambda: defaultdict(set))
    for page, signed_in, request in visits:
        had, has = _obstacles(before, request), _obstacles(after, request)
        if any(map(_closes, had)):
            continue
        for charge in list(filter(_closes, has)) or has:
            if not any(_as_strict(old, charge) for old in had):
                window = charge[0]
                rate = "" if _closes(charge) else str(window.rate)
                losses[window.name, rate][page].add(signed_in)
    for (name, rate), pages in losses.items():
        said = gettext("%(name)s would block you from %(pages)s.")
        if rate:
            said = gettext("%(name)s would limit you to %(rate)s on %(pages)s.")
        yield said % {"name": name, "rate": rate, "pages": _listed(pages)}


def _obstacles(ruleset: RuleSet, request: HttpRequest) -> list[Charge]:
    plan = planning.plan(ruleset, request)
    charges = [] if plan.spared else [*(charge for charge, _ in plan.blocks), *plan.of_rules]
    charges += (*plan.of_view, *_closed_by_guard(ruleset, request, plan))
    return [charge for charge in charges if charge[0].enforced]


def _closed_by_guard(ruleset: RuleSet, request: HttpRequest, plan: planning.Plan) -> list[Charge]:
    """The login guard counts only wrong passwords, so it matters only where it admits no one."""
    if request.method != "POST" or not logins.listed():
        return []
    charges = accounts.charges_for(request, [request.POST["username"]], ruleset)
    return [each for each in charges if _closes(each) and not is_lifted(each[0].name, plan.lifted)]


def _closes(charge: Charge) -> bool:
    window, _, cost = charge
    return window.quota < max(cost, 1)


def _as_strict(old: Charge, new: Charge) -> bool:
    """Would the new limit admit all that the old one does?"""
    (had, old_client, old_cost), (has, new_client, new_cost) = old, new
    most = had.rate.most_under(has.rate, max(old_cost, 1))
    return (
        old_client == new_client
        and most * max(new_cost, 1) <= has.quota
        and has.ban <= had.ban
        and had.counts in (None, has.counts)
    )


def _listed(pages: dict[str, set[bool]]) -> str:
    states = {
        (False,): gettext("%s when signed out"),
        (True,): gettext("%s when signed in"),
        (False, True): "%s",
    }
    names = [states[tuple(sorted(seen))] % page for page, seen in pages.items()]
    if len(names) > _MAX_LISTED + 1:
        names[_MAX_LISTED:] = [gettext("%d more pages of the admin") % len(names[_MAX_LISTED:])]
    return str(get_text_list(list(names), gettext("and")))


def _visits(editor: Any) -> Iterator[_Visit]:
    site = editor.resolver_match.namespace

    def url(name: str) -> str:
        return reverse(f"admin:{name}", current_app=site)

    login = gettext("the admin's login page (%s)") % url("login")
    index = gettext("the admin's index (%s)") % url("index")
    yield _Visit(login, False, _request(editor, url("login"), False, "POST"))
    for signed_in in False, True:
        yield _Visit(login, signed_in, _request(editor, url("login"), signed_in))
        yield _Visit(index, signed_in, _request(editor, url("index"), signed_in))
    for each in all_sites:
        for model, page in each._registry.items() if each.name == site else ():
            try:
                path = url(f"{model._meta.app_label}_{model._meta.model_name}_changelist")
            except NoReverseMatch:  # a ModelAdmin may have URLs of its own
                continue
            if page.has_view_or_change_permission(editor):
                yield _Visit(path, True, _request(editor, path, True))


def _request(editor: Any, path: str, signed_in: bool, method: str = "GET") -> HttpRequest:
    """A request from the editor's browser, through the same proxies."""
    body = urlencode({"username": editor.user.get_username()}).encode() * (method == "POST")
    request: Any = WSGIRequest(
        {name: value for name, value in editor.META.items() if isinstance(value, str | int)}
        | {
            "REQUEST_METHOD": method,
            "PATH_INFO": planning.path_info(path),
            "QUERY_STRING": "",
            "CONTENT_TYPE": "application/x-www-form-urlencoded",
            "CONTENT_LENGTH": str(len(body)),
            "wsgi.input": BytesIO(body),
        }
    )
    request.user = editor.user if signed_in else planning.anonymous()
    if hasattr(editor, "urlconf"):
        request.urlconf = editor.urlconf
    return request  # type: ignore[no-any-return]


def _moments(before: tables.Rows, after: tables.Rows) -> list[int]:
    """The coming times at which a changed row starts or expires."""
    old, new = ({tuple(row.items()) for rows in each for row in rows} for each in (before, after))
    times = {_time(dict(row), field) for row in old ^ new for field in ("starts", "expires")}
    return sorted(time for time in times if time > clock.now())[:_MAX_MOMENTS]


def _at(rows: tables.Rows, time: int) -> RuleSet:
    """The rules that would be in force at that time, or now if it is 0."""
    if not time:
        return RuleSet(*rows)
    rules, overrides = (
        [row for row in each if not 0 < _time(row, "expires") <= time] for each in rows
    )
    started = [{**row, "starts": None} for row in rules if _time(row, "starts") <= time]
    return RuleSet(started, overrides)


def _time(row: Row, field: str) -> int:
    try:
        return moment(row.get(field))
    except ValidationError:  # such a row is skipped
        return 0
