"""Finding the rules that match a request, without trying them all."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from django.http import HttpRequest
from django.urls import URLResolver

from ..core.addresses import NetworkMap
from ..core.paths import PathMap
from ..request import proxies, routes, spellings
from . import url_names
from .rule import CompiledRule, host_of, url_name_of


class Matcher:
    """Each rule is indexed by one of its conditions, so a request is tested against few."""

    def __init__(self, rules: Iterable[CompiledRule]) -> None:
        self.rules = list(rules)
        self._paths = PathMap(
            (each, rule) for rule in self.rules if rule.path for each in rule.path.patterns
        )
        self._networks = NetworkMap((each, rule) for rule in self.rules for each in rule.networks)
        self._has_networks = bool(self._networks)
        self._url_names: dict[str, list[CompiledRule]] = defaultdict(list)
        self._hosts: dict[str, list[CompiledRule]] = defaultdict(list)
        self._rest: list[CompiledRule] = []
        for rule in self.rules:
            if rule.path or rule.networks:
                continue
            if rule.url_names and rule.url_names.exact:
                for name in rule.url_names.wanted:
                    self._url_names[name].append(rule)
            elif rule.host and rule.host.wanted and all(h[0] != "." for h in rule.host.wanted):
                for host in rule.host.wanted:
                    self._hosts[host].append(rule)
            else:
                self._rest.append(rule)
        self._only_paths = not (self._has_networks or self._url_names or self._hosts)
        self._has_paths = any(rule.path for rule in self.rules)
        self._all_have_paths = all(rule.path for rule in self.rules)
        self._unchecked = [rule for rule in self.rules if rule.url_names]
        self._cached_by_path = lru_cache(maxsize=1024)(self._by_path)

    def match(self, request: HttpRequest) -> Sequence[CompiledRule]:
        """The rules whose conditions hold, except those on the user."""
        path, urlconf = request.path_info, getattr(request, "urlconf", None)
        if self._all_have_paths and (urlconf in spellings.untranslated or not self.rules):
            # Dropping a language prefix adds no segment, and dropping a format suffix only one.
            parts = path.split("/")
            if "." in path:
                parts.append(path.rpartition(".")[0].rpartition("/")[2])
            if self._paths.segments.isdisjoint(parts):
                return ()
        if self._unchecked and not urlconf:
            self._check_url_names()
        found, complete = (
            self._cached_by_path if len(path) <= routes.MAX_CACHED_PATH else self._by_path
        )(spellings.resolver_for(urlconf) if self._has_paths else None, path)
        if complete:
            return found
        by_address = self.for_request_address(request)
        found = found + [rule for rule in by_address if not rule.path]
        if self._url_names:
            found += self._url_names.get(url_name_of(request), ())
        if self._hosts:
            found += self._hosts.get(host_of(request), ())
        return [rule for rule in found if not rule.mismatch(request, rule in by_address)]

    def for_request_address(self, request: HttpRequest) -> frozenset[CompiledRule]:
        return self.for_address(proxies.address(request) if self._has_networks else None)

    def for_address(self, address: bytes | None) -> frozenset[CompiledRule]:
        """The rules that have a network with the address in it."""
        return self._networks.get(address)

    def _check_url_names(self) -> None:
        """In a request, because the thread that loads rules must not import the URLconf."""
        rules, self._unchecked = self._unchecked, []
        for rule in rules:
            url_names.log_problem(rule.name, rule.url_name)

    def _by_path(self, resolver: URLResolver | None, path: str) -> tuple[list[CompiledRule], bool]:
        paths = spellings.of_path(resolver, path)
        found = self._paths.get(path)
        for other in paths[1:]:
            found += self._paths.get(other.path)
        if found:  # several of a rule's patterns may match, and so may an exception
            found = [
                rule
                for rule in dict.fromkeys(found)
                if (len(paths) == 1 and rule.path and not rule.path.excepted) or rule.covers(paths)
            ]
        found += self._rest
        return found, self._only_paths and (not found or all(rule.only_path for rule in found))
