"""Logged requests, in the shape that rules and keys read."""

from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache

from django.core.exceptions import SuspiciousOperation
from django.http import HttpRequest, QueryDict

from ...core.paths import PathPattern
from ...request import routes, spellings


class LoggedRequest(HttpRequest):
    """One is made for each line, so it holds only what a log can give."""

    resolver_match = None
    COOKIES = {}

    def __init__(self, address: str, method: str = "GET", path: str = "/", query: str = "") -> None:
        self.method = method
        self.path = self.path_info = path
        self.META = {"REMOTE_ADDR": address, "QUERY_STRING": query}

    @cached_property
    def GET(self) -> QueryDict:  # type: ignore[override]  # noqa: N802
        try:
            return QueryDict(self.META["QUERY_STRING"])
        except SuspiciousOperation:
            return QueryDict()

    def _get_raw_host(self) -> str:
        return str(self.META.get("HTTP_HOST", ""))

    def add_headers(self, names: Iterable[str], values: Iterable[str | None]) -> None:
        for name, value in zip(names, values, strict=False):
            if value and value != "-":
                self.META[name] = value


def covered_by(pattern: PathPattern) -> Callable[[str], bool]:
    """Would a rule with this pattern match a path?"""
    resolver = routes.root()

    @lru_cache(4096)
    def covered(path: str) -> bool:
        return pattern.matches(path) or any(
            pattern.matches(each.path) for each in spellings.of_path(resolver, path)[1:]
        )

    return covered
