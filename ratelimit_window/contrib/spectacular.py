"""Adds the 429 and the quota headers to the schema that drf-spectacular makes.

This is a generator because only a generator sees the view function of a URL, and so the
decorators around `as_view()`. It also leaves a site's own schema classes and hooks in place.
"""

from typing import Any

from django.http import HttpRequest
from django.urls import ResolverMatch, get_resolver
from drf_spectacular import generators
from drf_spectacular.plumbing import ResolvedComponent
from rest_framework.settings import api_settings

from .. import conf
from ..limits import views
from ..limits.definition import Definition
from ..limits.keys import SUBMITTED
from ..request import routes, spellings
from ..rules.exemptions import unless_exempt
from ..rules.rule import CompiledRule
from ..rules.ruleset import is_lifted, lifted_by, settings_rules

__all__ = ["SchemaGenerator"]

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_RETRY_AFTER = {
    "description": "The seconds to wait. It is absent if waiting would not help.",
    "schema": _NUMBER,
}
_HEADERS: dict[str | None, dict[str, tuple[dict[str, str], str]]] = {
    None: {},
    "ratelimit": {
        "RateLimit-Policy": (_TEXT, "Each policy, with its quota (q) and window in seconds (w)."),
        "RateLimit": (_TEXT, "The fullest policy, what remains (r) and seconds to its reset (t)."),
    },
    "x-ratelimit": {
        "X-RateLimit-Limit": (_NUMBER, "The quota of the fullest limit."),
        "X-RateLimit-Remaining": (_NUMBER, "How much of that quota remains."),
        "X-RateLimit-Reset": (_NUMBER, "When that quota resets, in seconds since the Unix epoch."),
    },
}
_BODIES: dict[str, dict[str, Any]] = {
    "RateLimitError": {"detail": _TEXT},
    "RateLimitProblem": {
        "type": {"type": "string", "format": "uri"},
        "title": _TEXT,
        "status": _NUMBER,
        "detail": _TEXT,
        "violated-policies": {"type": "array", "items": _TEXT},
    },
}


class SchemaGenerator(generators.SchemaGenerator):
    """For SPECTACULAR_SETTINGS["DEFAULT_GENERATOR_CLASS"]."""

    def parse(self, input_request: Any, public: bool) -> Any:
        self._rules = settings_rules()
        self._resolver = get_resolver(self.urlconf)
        self._routes = list(routes.walk(self._resolver))
        return super().parse(input_request, public)  # type: ignore[no-untyped-call]

    def create_view(self, callback: Any, method: str, request: Any = None) -> Any:
        view = super().create_view(callback, method, request)  # type: ignore[no-untyped-call]
        # Views may share one schema object, so each operation changes a copy.
        schema = object.__new__(view.schema.__class__)
        vars(schema).update(vars(view.schema))
        get_operation = schema.get_operation

        def with_limits(path: str, *args: Any, **kwargs: Any) -> Any:
            if operation := get_operation(path, *args, **kwargs):
                # An operation that `extend_schema` gives whole has not set this.
                schema.registry = self.registry
                outside, inside = self._limits(callback, path, method)
                operation = _describe(operation, schema, outside, inside)
            return operation

        schema.get_operation = with_limits
        self._set_schema_to_view(view, schema)  # type: ignore[no-untyped-call]
        return view

    def _limits(self, view: Any, path: str, method: str) -> tuple[list[Definition], ...]:
        """Those that refuse before REST framework runs, and those that refuse inside it."""
        declared = views.limits_of(view, method)
        outside = views.before_dispatch(view)
        inside = [limit for limit in declared if limit not in outside]
        lifted: set[str] = set()
        has_middleware = conf.middleware_position() is not None
        throttles = [throttle for throttle, _ in views.throttles_of(view, method)]
        if has_middleware or any(throttle.all_rules for throttle in throttles):
            rules = self._rules_on(view, path, method)
            allows = [rule for rule in rules if rule.action == "allow"]
            lifted = lifted_by(filter(_for_every_request, allows))
            for rule in rules:
                if has_middleware:  # even a rule that waits for the throttle, if the token is bad
                    outside.append(rule.limit)
                waits = rule.needs_user or any(each.needs_user for each in allows)
                if throttles and (waits or not has_middleware):
                    inside.append(rule.limit)
        return tuple(
            [each for each in part if _applies(each, method) and not is_lifted(each.name, lifted)]
            for part in (outside, inside)
        )

    def _rules_on(self, view: Any, path: str, method: str) -> list[CompiledRule]:
        """The rules that match the operation for some client, whatever its path's arguments."""
        names = [route.name for route in self._routes if route.view is view]
        paths = spellings.of_path(self._resolver, path)
        rules = [
            rule
            for rule in self._rules
            if rule.limit.mode == "enforce"
            and rule.inactive_reason() != "expires"
            and (not rule.methods or method in rule.methods)
            and rule.covers(paths)
            and (not rule.url_names or any(map(rule.url_names.matches, names)))
        ]
        request = HttpRequest()
        request.method, request.resolver_match = method, ResolverMatch(view, (), {})
        return list(unless_exempt(request, rules))


def _for_every_request(rule: CompiledRule) -> bool:
    """Whether a rule that matches an operation does so for everyone, at any time."""
    return not any(
        (rule.asks_user, rule.networks, rule.asks_headers, rule.query, rule.starts, rule.expires)
    )


def _applies(limit: Definition, method: str) -> bool:
    has_rate = bool(limit.rates or limit.rate_of)
    return has_rate and limit.mode == "enforce" and (not limit.methods or method in limit.methods)


def _describe(
    operation: dict[str, Any], schema: Any, outside: list[Definition], inside: list[Definition]
) -> dict[str, Any]:
    """Changes nothing in place, since `extend_schema` may give one dict to many operations."""
    limits, responses = [*outside, *inside], dict(operation.get("responses", {}))
    if not limits:
        return operation
    if any(limit.block for limit in limits):
        refusal = responses.get("429") or responses.pop(429, None)
        refusal = refusal or _refusal(schema, outside, inside)
        responses["429"] = _with_headers(refusal, {"Retry-After": _RETRY_AFTER})
    if any(limit.key.kinds.isdisjoint(SUBMITTED) for limit in limits):
        headers = {
            name: {"description": description, "schema": kind}
            for name, (kind, description) in _HEADERS[conf.get().headers].items()
        }
        responses = {status: _with_headers(each, headers) for status, each in responses.items()}
    return {**operation, "responses": responses}


def _with_headers(response: dict[str, Any], headers: dict[str, Any]) -> dict[str, Any]:
    if "$ref" in response or not headers:
        return response
    return {**response, "headers": headers | response.get("headers", {})}


def _refusal(schema: Any, outside: list[Definition], inside: list[Definition]) -> dict[str, Any]:
    """A body that the site's own code makes is left out, because its shape is not known."""
    content = {}
    usual_handler = api_settings.EXCEPTION_HANDLER.__module__ == "rest_framework.views"
    if usual_handler and any(limit.block for limit in inside):
        body = _body(schema, "RateLimitError")
        content = dict.fromkeys(schema.map_renderers("media_type"), body)
    if not conf.get().refusal_view and any(limit.block for limit in outside):
        content["application/problem+json"] = _body(schema, "RateLimitProblem")
    return {"description": "Too many requests.", **({"content": content} if content else {})}


def _body(schema: Any, name: str) -> dict[str, Any]:
    shape = {"type": "object", "properties": _BODIES[name], "required": list(_BODIES[name])}
    component = ResolvedComponent(name, ResolvedComponent.SCHEMA, shape, name)  # type: ignore[no-untyped-call]
    schema.registry.register_on_missing(component)
    return {"schema": component.ref}
