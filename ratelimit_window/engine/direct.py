"""The usual request, which meets one decorator with one rate, is served without a `Layer`.

A layer exists to give charges back. A fixed rate that counts every response gives nothing back,
unless a limit further in refuses the request. So the layer is made only if there is such a limit.
"""

from asyncio import CancelledError
from typing import Any

from ..limits.definition import Definition
from . import arrivals, headers, process, responses
from .decision import Decision
from .layer import Unopened
from .limiter import View, guard, leave


def guard_directly(view: View, limit: Definition, target: object = None) -> View:
    """`guard` for one limit. A request for which more has to be decided is passed on to that."""

    def serve(request: Any, /, *args: Any, **kwargs: Any) -> Any:
        limiter = process.ready.get(process.mark[0]) or process.get()
        if (
            request.method not in limit.direct_methods
            or limit.name in limiter.loader.ruleset.overrides
            or limiter.floods
            or hasattr(request, "_request")  # REST framework's wrapper
            or hasattr(request, "_ratelimit_layers")
        ):
            return guard(view, (limit,), (), target)(request, *args, **kwargs)

        [window] = limit.windows
        charge = window, limit.key.client(request, kwargs), limit.cost
        if limit.expected:
            arrivals.note(request, limit, [charge])
        [verdict] = limiter.store.hit([charge], False)
        request.ratelimit = decision = Decision()
        result = charge, verdict
        decision._results = [result]
        decision._ledger = ledger = limiter.new_ledger()
        if verdict[1]:
            request.limited = True
            limiter.report([result])
            response: Any = responses.refusal(request, decision)
            headers.write(request, response, result, limiter.conf.headers)
            return response

        request.limited = False
        request._ratelimit_layers = unopened = Unopened()
        unopened.layer = response = None
        unopened.limit, unopened.target = limit, target or view
        unopened.request, unopened.result = request, result
        try:
            response = view(request, *args, **kwargs)
            return response
        except CancelledError:
            if unopened.layer:
                unopened.layer.cancel()
            raise
        finally:
            if unopened.layer:
                leave(unopened.layer, response)
            else:
                request._ratelimit_layers = ()
                limiter.totals.admitted[window.name] += 1
                if ledger:  # the view has settled a cost
                    [result] = decision.results
                headers.write(request, response, result, limiter.conf.headers)

    return serve
