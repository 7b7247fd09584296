"""Any other format, described as nginx's log_format describes it."""

import re
from collections.abc import Callable

from django.utils.translation import gettext

from ...validation import invalid
from .fields import (
    LOCAL_TIME,
    QUOTED,
    Entry,
    epoch,
    iso_time,
    local_time,
    split_request,
    unescape,
)

_STRING = re.compile(r"""'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)"|([^\s;]+)""")
_DIRECTIVE = re.compile(r"log_format\s+\S+\s+(?:escape=\w+\s+)?")
_TIMES: dict[str, Callable[[str], int]] = {
    "time_local": local_time,
    "time_iso8601": iso_time,
    "msec": epoch,
}
_LIST = r"[^\s,]*?(?:(?:, ?| : )[^\s,]*?)*?"
_SHAPES = {
    "time_local": LOCAL_TIME,
    "request": r"\S++ \S++ HTTP/[\d.]+|\S*?",
    "status": r"\d\d\d|-",
    "http_x_forwarded_for": _LIST,
    "proxy_add_x_forwarded_for": _LIST,
}
_ALIASES = {
    "host": "http_host",
    "query_string": "args",
    "document_uri": "uri",
}
_PREFIX = r"(?:.{0,300}?\s)??"  # a collector's


class LogFormat:
    def __init__(self, text: str) -> None:
        first, *rest = re.split(r"\$(\{\w+\}|\w+)", _template(text))
        self._names: dict[str, None] = {}
        pattern = _PREFIX + re.escape(first)
        for variable, after in zip(rest[::2], rest[1::2], strict=True):
            pattern += self._field(variable.strip("{}").lower(), after)
        self._match = re.compile(pattern).match
        self._time = next((name for name in _TIMES if name in self._names), "")
        if not self._time:
            raise invalid(gettext("The format needs $time_local, $time_iso8601 or $msec."))
        if not self._names.keys() & {"request", "request_uri", "uri"}:
            raise invalid(gettext("The format needs $request, $request_uri or $uri."))

    def __call__(self, line: str) -> Entry | None:
        if not (found := self._match(line)):
            return None
        values = found.groupdict()
        if "request" in values:
            method, target = split_request(values["request"])
        else:
            target = values.get("request_uri") or values.get("uri", "")
            if "request_uri" not in values and values.get("args", "-") not in ("", "-"):
                target += "?" + values["args"]
            method, target = split_request(f"{values.get('request_method', 'GET')} {target}")
        peer = values.get("remote_addr", "")
        if chain := values.get("proxy_add_x_forwarded_for"):
            values["http_x_forwarded_for"], _, peer = chain.rpartition(",")

        def headers(name: str) -> str | None:
            value = values.get(name.lower())
            return value and unescape(value)

        second = _TIMES[self._time](values[self._time])
        return second, peer.strip(), method, target, values.get("status", "-"), headers

    def _field(self, name: str, after: str) -> str:
        """A variable and the text after it. Atomic, so that no line makes the match slow."""
        name = _ALIASES.get(name, name)
        if after.startswith('"'):
            shape = QUOTED
        elif name in _SHAPES:
            shape = _SHAPES[name]
        elif name.startswith("upstream_"):
            shape = _LIST
        else:
            spaced = name == "remote_user" or (name.startswith("http_") and name != "http_host")
            shape = ".*?" if spaced else r"\S*?"
        if not after and name not in ("time_local", "status"):
            # Nothing ends the value but its own shape, as at the end of a line or in $uri$is_args.
            shape = {"uri": r'[^\s?"]*', "is_args": r"\??"}.get(name, shape.replace("*?", "*"))
        group = "?:" if name in self._names or not name.isidentifier() else f"?P<{name}>"
        self._names[name] = None
        return f"(?>({group}{shape}){re.escape(after)})"


def _template(text: str) -> str:
    """The format alone, also from a whole directive or its quoted strings."""
    text = text.strip()
    if directive := _DIRECTIVE.match(text):
        text = text[directive.end() :]
    if directive or text.startswith("'"):
        text = "".join(map("".join, _STRING.findall(text)))
    return re.sub(r"""\\(["'\\t])""", lambda found: found[1].replace("t", "\t"), text)
