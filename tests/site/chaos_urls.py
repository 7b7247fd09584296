import time

from django.urls import path

from ratelimit_window import ratelimit
from tests.site import urls


def busy(request):
    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        sum(range(10_000))
    return urls.ok(request)


urlpatterns = [
    path("twenty/", ratelimit("20/20s", name="twenty")(urls.ok)),
    path("busy/", ratelimit("1000000/h", name="busy")(busy)),
    *urls.urlpatterns,
]
