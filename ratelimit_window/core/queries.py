"""Finding a parameter in a query string as it was sent.

Parsing the string would take a step in Python for each field and each escape, which a client can
multiply, and Django gives up after 1,000 fields. So the pattern allows for every spelling instead.
"""

import re
from collections.abc import Iterable
from functools import cached_property
from urllib.parse import unquote_plus

_ESCAPE = "%[0-9A-Fa-f]{2}"
_FIELD = "&(?=[^&])"


class Parameters:
    """Each is `name` or `name=value`, written as in a URL, with `*` for any text."""

    def __init__(self, parameters: Iterable[str]) -> None:
        by_name: dict[str, list[str]] = {}  # patterns, by the pattern of the name
        for name, equals, value in (each.partition("=") for each in parameters):
            pattern = f"=?+{_glob(value, '&')}" if equals else ""
            by_name.setdefault(_glob(name, "&="), []).append(pattern)
        self._fields = [(name, "|".join(values)) for name, values in by_name.items()]
        either = "|".join(f"{name}(?:{values})" for name, values in self._fields)
        self._search = re.compile(f"{_FIELD}(?:{either})").search

    def found_in(self, query: str) -> bool:
        return self._search("&" + query) is not None

    def surely_in(self, query: str) -> bool:
        """Is one of them there, and not also with a value that is not listed?"""
        query = "&" + query
        return bool(self._search(query)) and any(
            listed.search(query) and not other.search(query) for listed, other in self._by_name
        )

    @cached_property
    def _by_name(self) -> list[tuple[re.Pattern[str], re.Pattern[str]]]:
        return [
            (re.compile(f"{_FIELD}{name}(?:{values})"), re.compile(f"{_FIELD}{name}(?!{values})"))
            for name, values in self._fields
        ]


def _glob(text: str, ends: str) -> str:
    """As in fnmatch, the text between two stars is matched once, so nothing backtracks."""
    parts = ["".join(_spellings(c, ends) for c in unquote_plus(part)) for part in text.split("*")]
    anything = f"(?>{_ESCAPE}|[^{ends}])*?"
    parts[-1] += f"(?![^{ends}])"
    return parts[0] + "".join(f"(?>{anything}{part})" for part in parts[1:])


def _spellings(character: str, ends: str) -> str:
    if not character.isascii():  # WSGI gives the bytes as Latin-1, and ASGI gives the character
        data = character.encode(errors="replace")
        return f"(?:{character}|{''.join(f'(?:{chr(b)}|%(?i:{b:02x}))' for b in data)})"
    special = {" ": "[ +]", "%": f"(?!{_ESCAPE})%"} | dict.fromkeys(ends + "+", "(?!)")
    return f"(?:{special.get(character, re.escape(character))}|%(?i:{ord(character):02x}))"
