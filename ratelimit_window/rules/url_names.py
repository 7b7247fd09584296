"""The `url_name` condition: one name or several, with `*` for any text."""

import logging
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase
from functools import lru_cache

from django.urls import URLResolver
from django.utils.translation import gettext, override

from ..core.paths import stars_only
from ..request import routes
from .conditions import Condition

logger = logging.getLogger("ratelimit_window")


class UrlNames(Condition[str]):
    commas = True

    def __init__(self, given: object) -> None:
        super().__init__(given)
        self.exact = bool(self.wanted) and not any("*" in name for name in self.wanted)

    def test(self, values: tuple[str, ...]) -> Callable[[str], bool]:
        globs = [stars_only(name) for name in values if "*" in name]
        return lambda name: (
            name in values or bool(name and any(fnmatchcase(name, g) for g in globs))
        )

    def written(self, entries: Collection[tuple[str, bool]]) -> str:
        return super().written(entries).replace("\n", ", ")  # as earlier releases read them

    def problem(self) -> str:
        """Says which of the names no URL has; "" if all are in use."""
        known = _known(routes.root())
        unknown = [name for name in self.values if not any(map(self.test((name,)), known))]
        return gettext("No URL is named %s.") % ", ".join(unknown) if unknown else ""


@lru_cache(maxsize=1024)
def log_problem(rule: str, text: str) -> None:
    """Cached, so that a worker says it once."""
    with override(None):
        if problem := UrlNames(text).problem():
            logger.warning("Rule %s: %s", rule, problem, extra={"limit": rule})


@lru_cache(maxsize=1)
def _known(resolver: URLResolver | None) -> frozenset[str]:
    return frozenset(route.name for route in routes.walk(resolver))
