"""One request's passage through one decorator, throttle or middleware, and its charges."""

from collections.abc import Collection, Sequence
from typing import Any

from django.contrib.auth.signals import user_logged_in
from django.http.response import HttpResponseBase

from ..core.windows import Charge, Refund, Result, Verdict, with_ends
from ..limits.definition import COUNTS, Definition
from ..limits.keys import UrlKwargs
from ..rules.rule import CompiledRule
from ..rules.ruleset import EVERY_LIMIT, RuleSet, is_lifted
from . import arrivals, bans, floods, headers, nesting, settling
from .charges import charges_for, not_lifted, plan_rules
from .decision import Decision, merge
from .places import Hold
from .process import Limiter

_OWN_COUNTS = (*COUNTS.values(), bans.never)


class Layer:
    """Making one plans its `charges`. The caller asks the store, then calls `record`.

    `target` is the function that the layer wraps, the class view that it is part of, or
    `nesting.ROUTED`. The limits declared there tell whether the request has reached the view.

    The caller of an `advisory` layer may ignore its refusal, as a view of REST framework may.
    If it does not, it calls `stop`.
    """

    __slots__ = (
        "advisory", "cancelled", "charges", "collected", "conditional", "hold", "http_request",
        "hung_up", "inner", "lifted", "limiter", "limits", "outer", "passed", "postponed",
        "refusal", "refused", "request", "results", "stopped", "target",
    )  # fmt: skip

    def __init__(
        self,
        limiter: Limiter,
        request: Any,
        limits: Sequence[Definition],
        rules: Sequence[CompiledRule],
        target: object,
        url_kwargs: UrlKwargs,
        advisory: bool = False,
        ruleset: RuleSet | None = None,
    ) -> None:
        self.limiter = limiter
        self.limits = limits
        self.target = target
        self.advisory = advisory
        self.request = request
        # REST framework's wrapper reads the attributes of Django's request, but sets none.
        self.http_request = request = getattr(request, "_request", request)
        # The layers that were open when this one began, and those that began while it was.
        outer = getattr(request, "_ratelimit_layers", ())
        if type(outer) is Unopened:
            outer = outer.open(limiter)
        self.outer: Sequence[Layer] = outer if type(outer) is _OpenLayers else ()
        self.inner: list[Layer] = []
        self.results: Sequence[Result] = ()
        self.postponed: Sequence[Charge] = ()  # left for a layer further in: see floods.py
        self.collected: Sequence[Layer] = ()  # outer layers whose postponed charges it makes
        self.lifted: Collection[str] = self.outer[-1].lifted if self.outer else ()  # by allow rules
        self.conditional = False  # whether a charge counts depends on the response
        self.refused = False
        self.stopped = False  # the request went no further than this layer
        self.refusal: Any = None  # the response that it stopped with
        self.hold: Hold | None = None  # the places that it took
        self.hung_up = False
        self.cancelled = False  # the client hung up before the view was reached
        self.passed = True  # until the request turns out to have been refused

        ruleset = ruleset or limiter.loader.ruleset
        charges: Sequence[Charge] = ()
        if self.lifted:
            rules = [rule for rule in rules if not is_lifted(rule.name, self.lifted)]
            limits = not_lifted(limits, self.lifted)
        if rules:
            lifted, self.results, charges = plan_rules(self.request, rules, limits, ruleset)
            if lifted:
                self.lifted = {*self.lifted, *lifted}
            for rule in rules:
                if rule.limit.expected and rule.users != "anonymous":
                    arrivals.note(request, rule.limit, charges)
        elif limits:
            charges = charges_for(self.request, limits, url_kwargs, ruleset)
        for limit in limits:
            if limit.expected:
                arrivals.note(request, limit, charges)
        for window, _, _ in charges:
            if window.counts:
                self.conditional = True
                charges = bans.with_running_counts(charges)
                break
        self.charges = charges
        if self.outer:
            nesting.share_counters(self)
        if self.outer or limiter.floods:
            floods.postpone_or_collect(self)

    def record(self, verdicts: Sequence[Verdict]) -> None:
        """Take the store's answer, join the request's open layers, and set `request.ratelimit`."""
        request, outer = self.http_request, self.outer
        if len(verdicts) == 1 and not self.results:  # zip() would take five times as long
            results = [(self.charges[0], verdicts[0])]
        else:
            results = [*self.results, *zip(self.charges, verdicts)]  # noqa: B905
        limited = timed = False
        for (window, _, _), (_, wait, _, _) in results:
            if wait and not window.watch:
                limited = True
                self.refused = self.refused or window.enforced
            timed = timed or window.timed
        if timed:
            results = with_ends(results)
            self.hold = self.limiter.places.hold(results, request)
        if limited and self.conditional:
            results = bans.without_unconfirmed(results)
        self.results = results
        if self.collected:
            floods.hand_back(self)

        for layer in outer:
            layer.inner.append(self)
            # In this order, a layer that is being cancelled in another thread either sees this
            # one or is seen by it.
            self.refused = self.refused or layer.cancelled
        if self.refused and not self.advisory:
            self.stopped, self.passed = True, False
        request._ratelimit_layers = _OpenLayers((*outer, self) if outer else (self,))

        earlier = getattr(request, "ratelimit", None)
        ledger = None
        if type(earlier) is Decision:
            ledger = earlier._ledger
            results = merge(earlier._results, results, nested=bool(outer))
            limited = limited or request.limited
        request.ratelimit = decision = Decision()
        decision._results = results
        decision._ledger = self.limiter.new_ledger() if ledger is None else ledger
        request.limited = limited

    def stop(self) -> None:
        self.stopped, self.passed = True, False

    def cancel(self) -> None:
        """The client has hung up. A sync view goes on in its thread, unless it is stopped here."""
        self.hung_up = True
        if not nesting.reached_view(self):
            self.cancelled = True
            self.cancelled = not nesting.reached_view(self)  # it may have got there meanwhile

    def settle(self, response: Any) -> Sequence[Refund]:
        """Count the request, write its headers, and say which charges to give back.

        All are given back if a refusal comes back to this layer, or if the request was refused
        or cancelled before it reached the view. `response` is None if there is none.
        """
        request, limiter = self.http_request, self.limiter
        refunds: Sequence[Refund] = ()
        if (
            self.stopped
            or self.cancelled
            or (self.inner and nesting.refused_inside(self, response))
        ):
            self.passed = False
            refunds = self.take_back(self.results)
            if refunds or self.postponed or self.inner:
                floods.note_refusal(self)
        elif self.conditional:
            refunds = self.take_back(self._not_counted(response))

        if len(self.results) == 1 and self.results[0][1][3]:  # the usual case: one charge, made
            limiter.totals.admitted[self.results[0][0][0].name] += 1
        elif self.results:
            limiter.report(self.results, self.passed)
        # A cancelled middleware stays open, to stop the layers that a thread has yet to reach.
        if not self.cancelled or self.target is not nesting.ROUTED:
            still_open = self.outer and [x for x in request._ratelimit_layers if x is not self]
            request._ratelimit_layers = still_open and _OpenLayers(still_open)
            self.inner = []  # they refer back to this layer
        if not self.outer and (style := limiter.conf.headers):
            decision = request.ratelimit
            results = decision.results if decision._ledger else decision._results
            headers.add(request, response, results, style)
        return refunds

    def keeps_places(self, response: Any) -> bool:
        """After `settle`: does the response take over the places? If not, the caller frees them."""
        if not self.hold or not self.passed or response is None:
            return False
        request = self.http_request
        served = self.target is nesting.ROUTED or getattr(request, "resolver_match", None)
        return self.hold.free_with(request, response, bool(served))

    def take_back(self, results: Sequence[Result]) -> list[Refund]:
        """Strike these charges from the request's figures. The caller tells the store."""
        refunds = []
        for charge, (_, _, _, stamp) in results:
            if stamp:
                refunds.append((charge, stamp))
        if refunds:
            # Renewal changes a place's stamp, so only its hold can free it.
            refunds = [each for each in refunds if not each[0][0].at_once]
            undone = {c: (v[0] - c[2], v[1], v[2], 0) for c, v in results if v[3]}
            self.results = [(c, undone.get(c, v)) for c, v in self.results]
            request = self.http_request
            earlier = request.ratelimit
            ledger = [] if earlier._ledger is None else earlier._ledger
            request.ratelimit = Decision.of(merge(earlier._results, [*undone.items()]), ledger)
            return settling.close(ledger, refunds)
        return refunds

    def decision(self) -> Decision:
        """Over this layer and those around it."""
        return Decision.of([each for layer in (*self.outer, self) for each in layer.results])

    def pardon(self) -> None:
        """Let a refused request through after all, free of every limit."""
        self.results, self.http_request.ratelimit = (), Decision.of(())
        self.refused = self.stopped = self.http_request.limited = False
        self.lifted, self.passed = (EVERY_LIMIT,), True

    def asks_site_code(self, response: Any) -> bool:
        """Would `settle` call a `count` function of the site's?"""
        functions = (charge[0].counts for charge, _ in self.results)
        return response is not None and any(each not in _OWN_COUNTS for each in functions)

    def _not_counted(self, response: Any) -> list[Result]:
        """The results of the limits whose `count` leaves this request out."""
        if self.outer and not isinstance(response, HttpResponseBase | None):
            # An operation of Ninja returns data. The layer around it will see the response.
            around = self.outer[-1]
            around.results, around.conditional = [*around.results, *self.results], True
            self.results = ()
        functions = {charge[0].counts for charge, verdict in self.results if verdict[3]}
        left_out = [each for each in functions if each and not self._counts(each, response)]
        return [(c, v) for c, v in self.results if c[0].counts in left_out and not c[0].at_once]

    def _counts(self, function: Any, response: Any) -> object:
        if response is not None or function is bans.never:
            return function(self.request, response)
        # With no response to judge, a request counts. But hanging up is not an error.
        return function(self.request, None) if self.hung_up and function in _OWN_COUNTS else True


class _OpenLayers(tuple[Layer, ...]):
    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, ()  # a pickled or deep-copied request is inside none of them


class Unopened:
    """What the layer of a request that is served directly would hold: see direct.py."""

    __slots__ = "layer", "limit", "request", "result", "target"
    __reduce__ = _OpenLayers.__reduce__
    layer: Layer | None
    limit: Definition
    request: Any
    result: Result
    target: object

    def __len__(self) -> int:
        return 1  # it takes the place of a tuple of one layer

    def open(self, limiter: Limiter) -> _OpenLayers:
        """Make the layer after all, since one further in has begun."""
        layer = Layer(limiter, None, (), (), self.target, None)
        layer.request = layer.http_request = self.request
        layer.limits, layer.results = (self.limit,), [self.result]
        self.layer = self.layer or layer  # another thread or a copy of the request may be first
        return _OpenLayers((self.layer,))


def open_layers(request: Any) -> Sequence[Layer]:
    layers = getattr(request, "_ratelimit_layers", ())
    return layers if type(layers) is _OpenLayers else ()


def _note_login(request: Any = None, **kwargs: Any) -> None:
    request = getattr(request, "_request", request)
    if getattr(request, "_ratelimit_layers", None):
        request._ratelimit_signed_in = True


user_logged_in.connect(_note_login)
