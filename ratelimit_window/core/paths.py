"""Path patterns, exact or with `*`. A trailing slash is ignored."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Generic, TypeVar
from urllib.parse import unquote

from .errors import ParseError, gettext_noop

T = TypeVar("T")

MAX_PATTERN = 500

_NOT_A_PATTERN = re.compile(r"[\^\\\[<{?|\x00-\x1f]|\(\.|\$$")


def stars_only(pattern: str) -> str:
    """The pattern for fnmatch in which `*` is the only wildcard."""
    return re.sub(r"[?[]", r"[\g<0>]", pattern)


class PathPattern:
    def __init__(self, text: object) -> None:
        if not isinstance(text, str) or not text.strip().startswith(("/", "*")):
            message = gettext_noop("%(value)s must start with a slash, like /login or /api/*.")
            raise ParseError(message, text)
        self.text = text.strip()
        if len(self.text) > MAX_PATTERN:
            message = gettext_noop("A path has at most %(most)d characters.")
            raise ParseError(message, most=MAX_PATTERN)
        if _NOT_A_PATTERN.search(self.text):
            raise ParseError(
                gettext_noop(
                    "%(value)s is not a plain path. Put * for any text; regular expressions, "
                    "<converters> and query strings do not work here."
                ),
                text,
            )
        plain = unquote(self.text).rstrip("/")
        # An escape such as %3F decodes to a character that fnmatch would take for a wildcard.
        self._glob = stars_only(plain)
        # Any path that matches has each of these between two slashes.
        self.segments = [part for part in plain.split("/") if part and "*" not in part]

    def matches(self, path: str) -> bool:
        path = path.rstrip("/")
        return fnmatchcase(path, self._glob) or fnmatchcase(path + "/", self._glob)


class PathMap(Generic[T]):
    """Which values have a pattern that matches a path, without trying every pattern."""

    def __init__(self, items: Iterable[tuple[PathPattern, T]]) -> None:
        items = list(items)
        uses = Counter(segment for pattern, _ in items for segment in pattern.segments)
        # Each pattern is indexed by its rarest segment; "" is a segment of every path.
        self._index: dict[str, list[tuple[PathPattern, T]]] = defaultdict(list)
        for item in items:
            self._index[min(item[0].segments, key=uses.__getitem__, default="")].append(item)
        self.segments = frozenset(self._index)  # a path that has none of these matches nothing

    def get(self, path: str) -> list[T]:
        return [
            value
            for segment in self.segments.intersection(("/" + path).split("/"))
            for pattern, value in self._index[segment]
            if pattern.matches(path)
        ]
