from itertools import product

from django.http import JsonResponse
from django.shortcuts import render

from ratelimit_window import Limit, ratelimit

from .models import ApiKey

FACETS = {
    "color": ["red", "green", "blue", "black", "white", "grey", "brown", "pink"],
    "size": ["xs", "s", "m", "l", "xl"],
    "fabric": ["cotton", "wool", "linen", "silk", "denim"],
    "kind": ["shirt", "coat", "hat", "scarf", "dress"],
}
PRODUCTS = [dict(zip(FACETS, values, strict=True)) for values in product(*FACETS.values())]

sms = Limit("3/h", name="sms", reveal=True)


def home(request):
    return render(request, "home.html", {"keys": ApiKey.objects.select_related("organisation")})


@ratelimit("5/10s", name="ping")
def ping(request):
    return JsonResponse({"remaining": request.ratelimit.remaining})


@ratelimit("10/m, 100/h", name="report", key="user", cost=2)
async def report(request):
    return JsonResponse({"rows": 42})


def search(request):
    """Limited only by rules from the admin."""
    return JsonResponse({"results": []})


def products(request):
    """A faceted search with no limit. Each filter makes a new URL for a crawler to follow."""
    filters = {name: request.GET[name] for name in FACETS if name in request.GET}
    found = [each for each in PRODUCTS if filters.items() <= each.items()]
    return JsonResponse({"count": len(found), "products": found[:20]})


def items(request):
    """Limited by LIMITS in the settings."""
    return JsonResponse({"items": []})


def send_code(request):
    decision = sms.hit(request.GET.get("phone", "555-0100"))
    answer = {"sent": bool(decision), "remaining": decision.remaining, "wait": decision.retry_after}
    return JsonResponse(answer)
