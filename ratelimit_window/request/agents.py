"""The name of the crawler or browser in a User-Agent header.

It goes by the header's shape and not by a list, because the crawler behind a flood is often new.
"""

import re
from functools import lru_cache

NONE, OTHER = "(none)", "(other)"  # no header, and one with no name in it
MAX_NAME = 40
MAX_READ = 512

_CONTACT = re.compile(r"(?:https?://|www\.|mailto:)[^\s;()]*|(?<![\w.+-])[\w.+-]+@[^\s;()]*")
_COMPATIBLE = re.compile(r"[Cc]ompatible ?[;,](?: Linux[^;()]*;| U;)?+ *+(?!MSIE|Mozilla)([^;()]*)")
_CRAWLER = re.compile(r"(?<!cu)bot(?![a-z])|spider|crawler")  # Cubot makes phones
_COMMENT = re.compile(r"\((?:[^()]|\([^()]*\))*+\)?")
_ADDED = re.compile(r"(?:Safari/[\d.]+ \(|Firefox/[\d.]+ \(|Gecko; )(?!compatible)([^;()]*)")
_PRODUCT = re.compile(r"(?<![^\s;,\[])([A-Za-z][\w.-]*)", re.ASCII)
# Words, up to a version or an identifier.
_NAME = re.compile(r"\d{0,4}[A-Za-z][\w.!-]*(?: (?![vV]?\d)\w[\w.!-]*)*", re.ASCII)
_VERSION = re.compile(r"(?:[-_][vV]?\d+)+(?:\.\d.*)?$|[vV]?\d+\.\d.*")

# What browsers say about the engine and the system, whichever browser they are.
_COMMON = frozenset(
    {"mozilla", "applewebkit", "khtml", "like", "gecko", "version", "mobile", "presto", "ubuntu"}
)
# Other browsers claim to be these too, so each counts only if none before it is there.
_CLAIMED = {"chromium": "Chromium", "chrome": "Chrome", "firefox": "Firefox", "safari": "Safari"}
_ALIASES = {
    **dict.fromkeys(("edg", "edga", "edgios", "edge"), "Edge"),
    **dict.fromkeys(("opr", "opios", "opt", "opx"), "Opera"),
    **dict.fromkeys(("fban", "fb_iab"), "Facebook app"),
    "crios": "Chrome",
    "fxios": "Firefox",
    "gsa": "Google app",
}
_EXPLORER = "Internet Explorer"
_NOT_IN_HEADER = {NONE, OTHER, _EXPLORER, *_ALIASES.values()}
# A rule for any part of this text would catch ordinary visitors, or every crawler.
_ORDINARY = (
    "mozilla/5.0 (windows nt 10.0; win64; x64; wow64) (x11; ubuntu; linux x86_64; cros aarch64) "
    "(macintosh; intel mac os x) (iphone; ipad; cpu iphone os like mac os x) (android; pixel; "
    "samsung; build; wv) applewebkit (khtml, like gecko) version chromium chrome crios firefox "
    "fxios mobile safari edge edga edgios opr samsungbrowser compatible; https www .com .html "
    "robot spider crawler"
)


def name(user_agent: str) -> str:
    """Short printable ASCII with no version, such as GPTBot, Chrome or curl."""
    return _name(user_agent[:MAX_READ])


def needle(name: str) -> str:
    """The `user_agent` condition for agents of this name, or "" if no text tells them apart."""
    return "" if len(name) < 3 or name in _NOT_IN_HEADER or name.lower() in _ORDINARY else name


@lru_cache(maxsize=1024)
def _name(text: str) -> str:
    text = text.strip(" \t\"'")
    if text in (NONE, OTHER):  # a name stands for itself, so that operators and code can pass one
        return text
    if text in ("", "-"):  # a log has a dash for a missing header
        return NONE
    # A contact address often has "bot" in it, and is the name only if nothing else is.
    bare = _CONTACT.sub(";", text) if "@" in text or "://" in text or "www." in text else text
    declared = _COMPATIBLE.search(bare)
    return (
        (declared and _first_name(declared[1]))
        or (_in_browser(bare) if bare[:7].lower() == "mozilla" else _first_name(bare))
        or _first_name(text.partition("://")[2].removeprefix("www."))
        or OTHER
    )


def _in_browser(text: str) -> str:
    """A crawler that adds itself to a browser's header, or else the most specific product."""
    lower = text.encode("ascii", "replace").decode().lower()  # of the same length
    if ("bot" in lower or "spider" in lower or "crawler" in lower) and (
        found := _CRAWLER.search(lower)
    ):
        # Where it is a word of its own, as in "Speedy Spider", the word before is the name.
        end = found.start() - (text[found.start() - 1] == " ")
        start = max(text.rfind(each, 0, end) for each in " ;,()[/") + 1
        if crawler := _first_name(text[start:]):
            return crawler
    claimed = set()
    for product in _PRODUCT.findall(_COMMENT.sub(" ", text)):
        word = product.lower()
        if word in _CLAIMED:
            claimed.add(word)
        elif word not in _COMMON:
            return _ALIASES.get(word) or _first_name(product)
    # A tool may name itself in a comment after the browser, or in the one on the engine.
    if (added := _ADDED.search(text)) and (tool := _first_name(added[1])):
        return tool
    if "msie " in lower or "trident/" in lower:
        return _EXPLORER
    return next((shown for word, shown in _CLAIMED.items() if word in claimed), "")


def _first_name(text: str) -> str:
    found = _NAME.search(text)
    return _VERSION.sub("", found[0][:MAX_NAME]).rstrip(" .-_") if found else ""
