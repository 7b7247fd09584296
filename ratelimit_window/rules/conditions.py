"""The conditions that take several values, of which those that begin with `!` are exceptions."""

import fnmatch
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Generic, TypeVar

from ahocorasick import Automaton  # type: ignore[import-not-found]
from django.core.exceptions import ValidationError
from django.http.request import validate_host
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from ..core.paths import PathPattern, stars_only
from ..core.queries import Parameters
from ..request.headers import meta_key, text_of
from ..validation import invalid

S = TypeVar("S")

MAX_VALUE = 500
MAX_TEXT = 50_000

# Taken as "no condition", an empty list would block or exempt everyone.
NO_VALUE = _("This has no value. Add one, or leave it out.")

_HOST = re.compile(r"\.?[a-z0-9_-]+(\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\]")
_SCHEME = re.compile(r"[^*]*|\*|[\w-]+ \*")
# What a stored rule may ask of each. `*name=*` would spell out base64 from its padding.
_CREDENTIALS = {
    "HTTP_COOKIE": re.compile(r"[^*]*|\*|\*[\w.-]+=\*"),
    "HTTP_AUTHORIZATION": _SCHEME,
    "HTTP_PROXY_AUTHORIZATION": _SCHEME,
}
# A pattern, a list, quoted text, a line of robots.txt, or what stands for a missing name.
_NO_PART_OF_AN_AGENT = re.compile(r"""[*|]|^[\^"']|^[^(]*,|^user-agent ?:|^\((none|other)\)$""")


def split(given: object, commas: bool = False) -> list[str]:
    """The values in a list, or in text with one on each line."""
    texts: Collection[Any] = given if isinstance(given, list | tuple | set | frozenset) else [given]
    if not all(isinstance(text, str) for text in texts):
        raise invalid(_("%(value)s is neither text nor a list of texts."), given)
    if sum(map(len, texts)) > MAX_TEXT:
        raise invalid(_("This has more than %(most)d characters."), most=MAX_TEXT)
    parts = re.split(r"[\r\n,]" if commas else r"[\r\n]", "\n".join(texts).replace("\ufeff", ""))
    if values := list(dict.fromkeys(filter(None, map(str.strip, parts)))):
        return values
    raise ValidationError(NO_VALUE)


def literal(value: str) -> str:
    """How to write a value that itself begins with `!`, so that it is no exception."""
    return "\\" + value if value.lstrip("\\").startswith("!") else value


class Condition(Generic[S]):
    """Holds if a value matches and no exception does. Exceptions alone mean everything else."""

    commas = False  # whether a comma separates values, as a line break does

    def __init__(self, given: object) -> None:
        entries = dict.fromkeys(map(self._entry, split(given, self.commas)))
        self.wanted = tuple(value for value, excepted in entries if not excepted)
        self.excepted = tuple(value for value, excepted in entries if excepted)
        self.values = (*self.wanted, *self.excepted)
        self.text = self.written(entries)
        self.wants = self.test(self.wanted) if self.wanted else lambda _: True
        self.excepts = self.test(self.excepted) if self.excepted else lambda _: False

    def matches(self, subject: S) -> bool:
        return self.wants(subject) and not (self.excepted and self.excepts(subject))

    def clean(self, value: str) -> str:
        """Validate one value, and give it its usual spelling."""
        return value

    def test(self, values: tuple[str, ...]) -> Callable[[S], bool]:
        """A function that says whether any of the values matches."""
        raise NotImplementedError

    def written(self, entries: Collection[tuple[str, bool]]) -> str:
        return "\n".join("!" + value if excepted else literal(value) for value, excepted in entries)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    def _entry(self, line: str) -> tuple[str, bool]:
        value = line[1:].strip() if line.lstrip("\\").startswith("!") else line
        if not value:
            raise ValidationError(_("An exception needs a value after the !."))
        value = self.clean(value)
        if len(value) > MAX_VALUE:
            raise invalid(_("%(value)s has more than %(most)d characters."), value, most=MAX_VALUE)
        return value, line.startswith("!")


class Paths(Condition[str]):
    def __init__(self, given: object) -> None:
        super().__init__(given)
        self.patterns = [PathPattern(value) for value in self.wanted or ["*"]]

    def clean(self, value: str) -> str:
        return PathPattern(value).text

    def test(self, values: tuple[str, ...]) -> Callable[[str], bool]:
        patterns = [PathPattern(value) for value in values]
        return lambda path: any(pattern.matches(path) for pattern in patterns)

    def refuse_lists(self) -> None:
        """A path may hold a comma or a space, so `/a, /b` would be one path that nobody visits."""
        for value in self.values:
            if re.search(r",\s|[,\s]!?/|\s!?\*", value):
                message = _(
                    "%(value)s looks like several paths. Give each its own line or list item. "
                    "Within one path, write a comma as %%2C and a space as %%20."
                )
                raise invalid(message, value)


class Hosts(Condition[str]):
    commas = True

    def clean(self, value: str) -> str:
        host = re.sub(r":\d+$", "", value.lower()).rstrip(".").removeprefix("*")
        if not _HOST.fullmatch(host):
            message = _(
                "%(value)s is not a host. Write it like api.example.com, "
                "or .example.com for a domain and all below it."
            )
            raise invalid(message, value)
        return host

    def test(self, values: tuple[str, ...]) -> Callable[[str], bool]:
        return lambda host: validate_host(host, values)


class Groups(Condition[frozenset[str]]):
    def test(self, values: tuple[str, ...]) -> Callable[[frozenset[str]], bool]:
        return lambda groups: not groups.isdisjoint(values)

    def renamed(self, old: str, new: str) -> str:
        entries = map(self._entry, self.text.split("\n"))
        return self.written([(new if name == old else name, flag) for name, flag in entries])


class Agents(Condition[str]):
    def test(self, values: tuple[str, ...]) -> Callable[[str], bool]:
        automaton = Automaton()  # one pass over the header, however many values there are
        for value in values:
            automaton.add_word(value.casefold(), True)
        automaton.make_automaton()
        return lambda agent: any(automaton.iter(agent.casefold()))

    def problem(self) -> str:
        """Says if a value looks like a pattern or a list, which it is not; otherwise ""."""
        for value in self.values:
            if _NO_PART_OF_AN_AGENT.search(value.lower().replace("khtml, like", "")):
                said = gettext(
                    "The agent must contain %s exactly as it stands. Write plain text, with "
                    "no * or |, and give each agent its own line or list item."
                )
                return said % repr(value)
        return ""


class Queries(Condition[str]):
    """A view may read any value of a repeated parameter, so it exempts only if all match."""

    def __init__(self, given: object, allows: bool = False) -> None:
        super().__init__(given)
        if allows and self.wanted:
            self.wants = Parameters(self.wanted).surely_in
        if not allows and self.excepted:
            self.excepts = Parameters(self.excepted).surely_in

    def clean(self, value: str) -> str:
        parameter = value.removeprefix("?")
        name, equals, wanted = (part.strip() for part in parameter.partition("="))
        if not name or re.search(r"[\s,?]|^!|!$", name) or re.search(r"&|,\s", parameter):
            message = _("%(value)s is not one parameter, like color or color=dark+red.")
            raise invalid(message, value)
        return name + equals + wanted

    def test(self, values: tuple[str, ...]) -> Callable[[str], bool]:
        return Parameters(values).found_in


class Headers(Condition[Mapping[str, Any]]):
    """Matches `request.META`. A header that is empty counts as missing."""

    def clean(self, value: str) -> str:
        name, _colon, pattern = (part.strip() for part in value.partition(":"))
        meta_key(name)
        return f"{name}: {pattern}" if pattern else name

    def test(self, values: tuple[str, ...]) -> Callable[[Mapping[str, Any]], bool]:
        globs: dict[str, list[str]] = {}
        for key, pattern in map(_header, values):
            plain = stars_only(pattern.casefold() or "*")
            globs.setdefault(key, []).append(fnmatch.translate(plain))
        tests = [(key, re.compile("|".join(each)).match) for key, each in globs.items()]
        return lambda meta: any(
            meta.get(key) and match(text_of(meta, key).casefold()) for key, match in tests
        )

    def refuse_guessing(self) -> None:
        """By watching what `Cookie: *sessionid=a*` counts, an editor could spell out a session."""
        for value in self.values:
            key, pattern = _header(value)
            if key in _CREDENTIALS and not _CREDENTIALS[key].fullmatch(pattern):
                message = _(
                    "%(value)s matches part of a credential, which only code may do. Ask for its "
                    "kind, like Authorization: Bearer * or Cookie: *sessionid=*."
                )
                raise invalid(message, value)


def _header(value: str) -> tuple[str, str]:
    name, _colon, pattern = value.partition(": ")
    return meta_key(name), pattern
