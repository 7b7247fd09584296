"""Streams that write down when they begin and end, behind places that lapse in a few seconds."""

import asyncio
import os
import time
from pathlib import Path

from django.conf import settings
from django.http import StreamingHttpResponse
from django.urls import path

from ratelimit_window import ratelimit
from ratelimit_window.core import clock

from .urls import urlpatterns as others

FOLDER = Path(settings.RATELIMIT_WINDOW["LOCAL_DIR"])

# The test moves every worker's clock by the size of this file, in seconds.
clock.now = lambda: clock.real() + 1000 * (FOLDER / "clock").stat().st_size


def note(line):
    with (FOLDER / "events").open("a") as events:
        events.write(f"{line}\n")


def limited(view):
    tokens = ratelimit("1000000/month", name="tokens", cost=50)
    return ratelimit("3 at once", name="places")(tokens(view))


@limited
def chat(request):
    def parts():
        note("begin 0")
        sent = 0
        try:
            while sent < int(request.GET["parts"]):
                yield f"{os.getpid()}\n"
                sent += 1
                time.sleep(0.01)
        finally:
            request.ratelimit.settle(sent * 20, name="tokens")
            note(f"end {sent * 20}")

    return StreamingHttpResponse(parts())


@limited
async def achat(request):
    async def parts():
        note("begin 0")
        sent = 0
        try:
            while sent < int(request.GET["parts"]):
                yield f"{os.getpid()}\n"
                sent += 1
                await asyncio.sleep(0.01)
        finally:
            await request.ratelimit.asettle(sent * 20, name="tokens")
            note(f"end {sent * 20}")

    return StreamingHttpResponse(parts())


urlpatterns = [path("gunicorn/", chat), path("uvicorn/", achat), *others]
