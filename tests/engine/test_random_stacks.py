"""Random stacks of rules, decorators, class views and throttles, held to a model."""

import asyncio
import random
from collections import Counter
from functools import wraps

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.test import AsyncClient, Client
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import never_cache
from ninja import NinjaAPI
from rest_framework.views import APIView

from ratelimit_window import ratelimit
from ratelimit_window.contrib import drf, ninja
from tests.support.calls import used

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits", "each_store")]


class Stack:
    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        self.quotas, self.runs = {}, 0
        self.kind = chance.choice(["function", "class", "drf", "ninja"])
        self.awaited = self.kind != "drf" and chance.random() < 0.6
        self.rules = self.limits(dict)
        self.patterns = getattr(self, f"make_{self.kind}")()

    def limits(self, make):
        made = []
        for _ in range(self.chance.choice([0, 1, 1, 2])):
            name, key = f"l{len(self.quotas)}", self.chance.choice(["ip", "ip", "global", "user"])
            self.quotas[name] = self.chance.randint(2, 9), key
            made.append(make(rate=f"{self.quotas[name][0]}/h", key=key, name=name))
        return made

    def decorate(self, view, spacer=never_cache):
        for limit in self.limits(ratelimit):
            view = limit(self.chance.choice([view, spacer(view)]))
        return view

    def work(self, request):
        self.runs += 1
        if request.GET["then"] == "raise":
            raise PermissionDenied
        if request.GET["then"] == "hang up" and self.awaited:
            raise asyncio.CancelledError
        return HttpResponse()

    def door(self, view):
        """Where a client may hang up with limits both behind and ahead of it."""

        @wraps(view)
        async def passing(request):
            if request.GET["then"] == "hang up early":
                raise asyncio.CancelledError
            return await view(request)

        return passing if self.awaited else never_cache(view)

    def handler(self):
        async def aget(_, request):
            return self.work(request)

        return aget if self.awaited else lambda _, request: self.work(request)

    def function(self):
        async def aview(request):
            return self.work(request)

        return aview if self.awaited else lambda request: self.work(request)

    def make_function(self):
        name = f"l{len(self.quotas)}"
        self.quotas[name] = 6, "ip"
        innermost = self.door(ratelimit("6/h", name=name)(self.function()))
        return [path("a/", self.decorate(innermost))]

    def make_class(self, base=View, **attributes):
        get = self.decorate(self.handler(), method_decorator(never_cache))
        page = type("Page", (base,), {"get": get, **attributes})
        for limit in self.limits(ratelimit):
            self.chance.choice([limit, method_decorator(limit, "get")])(page)
        return [path("a/", self.decorate(page.as_view()))]

    def make_drf(self):
        return self.make_class(APIView, throttle_classes=self.limits(drf.Throttle))

    def make_ninja(self):
        api = NinjaAPI(urls_namespace=f"api{id(self)}{self.chance.random()}")
        view = self.decorate(self.function(), lambda view: view)
        api.get("/a/", throttle=self.limits(ninja.Throttle))(view)
        return [path("", api.urls)]


@pytest.mark.parametrize("seed", range(40))
def test_no_view_runs_over_a_limit_and_a_refused_request_uses_no_quota(configure, serve, seed):
    stack = Stack(seed)
    configure(LIMITS=stack.rules, TRUSTED_PROXIES=1)
    serve(*stack.patterns)
    use_asgi = stack.awaited or stack.chance.random() < 0.3
    client = (AsyncClient if use_asgi else Client)(raise_request_exception=False)
    model = Counter()
    for _ in range(25):
        address = stack.chance.choice(["192.0.2.1", "192.0.2.1", "192.0.2.2"])
        then = stack.chance.choice(["answer"] * 4 + ["raise", "hang up", "hang up early"])
        counters = {
            (n, key if key == "global" else address): q for n, (q, key) in stack.quotas.items()
        }
        has_room = all(model[counter] < quota for counter, quota in counters.items())
        left_early = then == "hang up early" and stack.awaited and stack.kind == "function"
        model.update(list(counters) if has_room and not left_early else [])

        before, get = stack.runs, async_to_sync(client.get) if use_asgi else client.get
        try:
            status = get("/a/", {"then": then}, headers={"X-Forwarded-For": address}).status_code
        except asyncio.CancelledError:
            status = None
        assert stack.runs - before == (has_room and not left_early)
        assert (status == 429) == (not has_room) or left_early
    assert used() == model
