"""A URLconf that is still being imported when the next requests arrive."""

import time

from django.http import HttpResponse
from django.urls import path
from django.views import View

from ratelimit_window import ratelimit


class Limited(View):
    @ratelimit("100/m")
    def get(self, request):
        return HttpResponse()


view = ratelimit("100/h")(Limited.as_view())
time.sleep(1)
urlpatterns = [path("", view)]
