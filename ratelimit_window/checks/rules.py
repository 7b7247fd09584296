"""System checks for limits that could never apply as they are written."""

from collections.abc import Iterator

from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.core.checks import Warning as Caution

from ..limits import views
from ..limits.definition import Definition
from ..limits.registry import limits_in_code
from ..request import routes
from ..rules.ruleset import settings_rules

# Any other middleware may set request.user.
_SIGN_NO_ONE_IN = (
    "django.middleware.",
    "django.contrib.sessions.",
    "django.contrib.messages.",
    "django.contrib.sites.",
    "django.contrib.flatpages.",
    "django.contrib.redirects.",
    "ratelimit_window.",
    "corsheaders.",
    "whitenoise.",
)


def check(every: list[routes.Route]) -> Iterator[CheckMessage]:
    rules = settings_rules()
    for rule in rules:
        if rule.url_names and (problem := rule.url_names.problem()):
            yield Caution(
                f"LIMITS[{rule.name!r}]: {problem}",
                hint="Write the name as reverse() takes it, with its namespace: admin:login.",
                id="ratelimit_window.W015",
            )
        if rule.agents and (problem := rule.agents.problem()):
            yield Caution(f"LIMITS[{rule.name!r}]: {problem}", id="ratelimit_window.W018")
        if rule.forgeable and rule.limit.mode == "enforce":
            yield Caution(
                f"LIMITS[{rule.name!r}] exempts requests by an agent, a query or a header, "
                "which any client can send.",
                hint='Add "networks" or "group", or name the limits that it lifts in "limits" '
                "and silence this check.",
                id="ratelimit_window.W017",
            )
        if rule.lifts:
            known = {*limits_in_code(), *(each.name for each in rules if each.action != "allow")}
            for name in sorted(rule.lifts - known):
                yield Error(
                    f"LIMITS[{rule.name!r}] lifts {name!r}, but no limit in code or in LIMITS "
                    "has that name.",
                    hint="`manage.py ratelimit list` shows the names. To lift a stored rule, "
                    "store the allow rule too.",
                    id="ratelimit_window.E012",
                )
    if all(entry.startswith(_SIGN_NO_ONE_IN) for entry in settings.MIDDLEWARE):
        for name in dict.fromkeys(_needing_users(every)):
            yield Caution(
                f"Limit {name!r} depends on the user, but nothing signs anyone in, so every "
                "visitor is anonymous to it.",
                hint="Add django.contrib.auth.middleware.AuthenticationMiddleware to MIDDLEWARE, "
                'or use the key "ip".',
                id="ratelimit_window.W016",
            )


def _needing_users(every: list[routes.Route]) -> Iterator[str]:
    """The limits that need a user, and that no API framework could give one."""
    plain = [route for route in every if not _authenticates(route)]
    for route in plain:
        yield from (each.name for each in views.limits_of(route.view) if _expects_user(each))
    if len(plain) == len(every):
        for rule in settings_rules():
            if (rule.asks_user or _expects_user(rule.limit)) and rule.users != "anonymous":
                yield rule.name


def _expects_user(limit: Definition) -> bool:
    return any(part.kind == "user" for _, part in limit.expected)


def _authenticates(route: routes.Route) -> bool:
    owner = routes.class_of(route.view)
    return hasattr(owner, "authentication_classes") or bool(routes.operations_of(route.view))
