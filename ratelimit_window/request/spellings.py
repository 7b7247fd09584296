"""The other URLs of a page: without its language prefix, or without its format suffix."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from django.conf import settings
from django.core.signals import setting_changed
from django.urls import (
    LocalePrefixPattern,
    NoReverseMatch,
    ResolverMatch,
    URLResolver,
    get_resolver,
    get_script_prefix,
    reverse,
)
from django.utils.functional import Promise
from django.utils.translation import override

from . import routes

# The values of `request.urlconf` whose routes read the same in every language.
untranslated: set[object] = set()
_translated: set[object] = set()


class Spelling(NamedTuple):
    path: str
    certain: bool  # the URLconf shows that it leads to the same view, with the same arguments


def resolver_for(urlconf: Any) -> URLResolver | None:
    """Also sorts the URLconf into `untranslated`, when it is first seen."""
    if not (urlconf or getattr(settings, "ROOT_URLCONF", None)):
        return None
    resolver = get_resolver(urlconf)
    if urlconf not in untranslated and urlconf not in _translated:
        lazy = routes.has_languages(resolver) and _has_lazy_route(resolver.url_patterns)
        (_translated if lazy else untranslated).add(urlconf)
    return resolver


def of_path(resolver: URLResolver | None, path: str) -> list[Spelling]:
    """The path itself, and each plainer one that a rule's author may have written for it."""
    found = [Spelling(path, True)]
    language = resolver and routes.language_in(resolver, path)
    if resolver is None or not (language or "." in path):
        return found
    match = routes.match_of(resolver, path)
    if language and (match is None or _is_localised(match)):
        for bare in dict.fromkeys(_without_language(resolver, path, match)):
            # With no view of its own, the bare path is redirected to this page.
            other = routes.match_of(resolver, bare)
            found.append(Spelling(bare, other is None or _same_page(match, other)))
    suffix = match and match.kwargs.get(format_argument())
    if suffix and path.rstrip("/").endswith(f".{suffix}"):
        stem = path.rpartition(".")[0]
        same = any(_same_page(match, routes.match_of(resolver, stem + end)) for end in ("", "/"))
        found += [Spelling(each.rpartition(".")[0], certain and same) for each, certain in found]
    return found


def format_argument() -> str:
    return str(getattr(settings, "REST_FRAMEWORK", {}).get("FORMAT_SUFFIX_KWARG", "format"))


def _without_language(
    resolver: URLResolver, path: str, match: ResolverMatch | None
) -> Iterator[str]:
    yield _without_prefix(path)
    if match and _translated:
        view = match.view_name if match.url_name else match.func
        try:
            with override(settings.LANGUAGE_CODE):
                url = reverse(view, resolver.urlconf_name, match.args, match.kwargs)  # type: ignore[arg-type]
                default = "/" + unquote(url).removeprefix(get_script_prefix())
        except NoReverseMatch:
            return
        prefixed = default.startswith(f"/{settings.LANGUAGE_CODE}/")
        yield _without_prefix(default) if prefixed else default


def _without_prefix(path: str) -> str:
    return "/" + path[1:].partition("/")[2]


def _is_localised(match: ResolverMatch) -> bool:
    """False for a route such as /my/account/, which only looks as if it were in Burmese."""
    tried: Any = match.tried
    return isinstance(tried[-1][0].pattern, LocalePrefixPattern)


def _same_page(one: ResolverMatch | None, other: ResolverMatch | None) -> bool:
    if one is None or other is None:
        return False
    ignored = {format_argument(): None}
    return (one.func, one.args, one.kwargs | ignored) == (
        other.func,
        other.args,
        other.kwargs | ignored,
    )


def _has_lazy_route(patterns: Iterable[Any]) -> bool:
    return any(
        any(isinstance(value, Promise) for value in vars(each.pattern).values())
        or _has_lazy_route(getattr(each, "url_patterns", ()))
        for each in patterns
    )


def _forget(**kwargs: Any) -> None:
    untranslated.clear()
    _translated.clear()


setting_changed.connect(_forget)
