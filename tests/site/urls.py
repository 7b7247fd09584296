import os

from asgiref.sync import iscoroutinefunction
from django.contrib import admin
from django.contrib.staticfiles.views import serve
from django.http import HttpResponse
from django.urls import path
from django.utils.decorators import sync_and_async_middleware

from ratelimit_window import ratelimit


@sync_and_async_middleware
def stamp(get_response):
    """Says which worker answered, and sets a strict Content-Security-Policy."""

    def mark(response):
        response["Worker"] = os.getpid()
        response["Content-Security-Policy"] = "default-src 'self'"
        return response

    async def amarking(request):
        return mark(await get_response(request))

    return amarking if iscoroutinefunction(get_response) else lambda r: mark(get_response(r))


def ok(request):
    return HttpResponse("ok")


async def aok(request):
    return HttpResponse("ok")


urlpatterns = [
    path("open/", ok),
    path("async-open/", aok),
    path("hundred/", ratelimit("100/h", name="hundred")(ok)),
    path("async-hundred/", ratelimit("100/h", name="async-hundred")(aok)),
    path("three/", ratelimit("3/h", name="three")(ok)),
    path("roomy/", ratelimit("1000000000/h", name="roomy")(ok)),
    path("async-roomy/", ratelimit("1000000000/h", name="async-roomy")(aok)),
    path("async-user/", ratelimit("2/h", name="async-user", key="user")(aok)),
    path("named/", ratelimit("2/h", name="named", key="header:X-Name", reveal=True)(ok)),
    path("admin/", admin.site.urls),
    path("static/<path:path>", serve, {"insecure": True}),
    path("favicon.ico", ok),
]
