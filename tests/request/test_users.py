"""Telling whether reading the user would take a query."""

import pytest
from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject

from ratelimit_window.request import users


@pytest.mark.parametrize("kind", [SimpleLazyObject, type("LazyUser", (SimpleLazyObject,), {})])
def test_a_lazy_user_needs_a_query_until_it_is_loaded(kind):
    request = HttpRequest()
    request.user = kind(lambda: "ann")
    assert users.needs_query(request)
    str(request.user)
    assert not users.needs_query(request)
