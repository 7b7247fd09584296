"""What a view finds in `request.ratelimit` and `request.limited`, and what that costs."""

import pickle
import sys
from pathlib import Path

import pytest
from django.http import HttpRequest, HttpResponse
from django.test import RequestFactory

import ratelimit_window
from ratelimit_window import Limit, ratelimit
from tests.support.calls import ok


@pytest.mark.parametrize("name", ["name", "remaining", "retry_after", "refused", "anything"])
def test_a_decision_is_read_only(name):
    with pytest.raises(AttributeError):
        setattr(Limit("1/h", name="a").hit(), name, 1)


@pytest.mark.parametrize("middleware", [True, False])
def test_limited_stays_true_after_a_later_limit_with_room(settings, serve, client, middleware):
    settings.MIDDLEWARE = settings.MIDDLEWARE if middleware else []
    first = ratelimit("0/h", name="first", block=False)(ok)
    second = ratelimit("9/h", name="second", block=False)(ok)

    def page(request):
        first(request), second(request)
        return HttpResponse(f"{request.limited} {bool(request.ratelimit)}")

    serve(a=page)
    assert client.get("/a/").text == "True False"


def test_a_request_object_used_again_forgets_an_earlier_refusal():
    request = RequestFactory().get("/")
    ratelimit("0/h", name="closed")(ok)(request)
    response = ratelimit("9/h", name="open")(ok)(request)
    assert (response["RateLimit"], request.ratelimit.remaining) == ('"open";r=8;t=3600', 8)


def test_an_admitted_request_makes_at_most_ten_calls_in_the_package():
    view, calls = ratelimit("99/h")(lambda request: HttpResponse()), []
    package = str(Path(ratelimit_window.__file__).parent)

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            calls.append(frame.f_code.co_name)

    for profile in None, None, note:
        calls.clear()
        sys.setprofile(profile)
        view(RequestFactory().get("/"))
        sys.setprofile(None)
    assert 0 < len(calls) <= 10, calls


def test_a_request_can_be_pickled_inside_a_limited_view():
    view = ratelimit("9/h")(lambda request: pickle.loads(pickle.dumps(request)))
    assert view(HttpRequest()).ratelimit.remaining == 8
