"""The `url_name` condition: one name or several, with `*` for any text."""

import logging
import re
from fnmatch import fnmatchcase
from functools import lru_cache

from django.urls import URLResolver
from django.utils.translation import gettext, override
from django.utils.translation import gettext_lazy as _

from ..request import routes
from ..validation import invalid

logger = logging.getLogger("ratelimit_window")


class UrlNames:
    def __init__(self, value: object) -> None:
        given = value if isinstance(value, list | tuple) else [value]
        parts = (part.strip() for each in given for part in str(each).split(","))
        self.names = tuple(dict.fromkeys(filter(None, parts)))
        if not self.names or not all(isinstance(each, str) for each in given):
            message = _("%(value)s is not a URL name like admin:login, or a list of them.")
            raise invalid(message, value)
        self.text = ", ".join(self.names)
        self.exact = "*" not in self.text
        self._globs = [re.sub(r"[?[]", r"[\g<0>]", name) for name in self.names if "*" in name]

    def matches(self, name: str) -> bool:
        return name in self.names or bool(name and any(fnmatchcase(name, g) for g in self._globs))

    def problem(self) -> str:
        """Says which of the names no URL has; "" if all are in use."""
        known = _known(routes.root())
        unknown = [name for name in self.names if not any(map(UrlNames(name).matches, known))]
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
