"""Searching an agent and a query string gives what the plain, slow way gives."""

from fnmatch import fnmatchcase
from urllib.parse import quote

from django.http import QueryDict
from hypothesis import given, settings
from hypothesis import strategies as st

from ratelimit_window.core.queries import Parameters
from ratelimit_window.rules.conditions import Agents


@settings(max_examples=400)
@given(
    st.lists(st.text("abAé🕷", min_size=1, max_size=5), min_size=1),
    st.lists(st.sampled_from("abBÉc🕷\0\udc80"), max_size=12).map("".join),
)
def test_a_text_is_found_exactly_when_it_contains_a_value(values, text):
    expected = any(value.casefold() in text.casefold() for value in values)
    assert Agents(values).matches(text) == expected


PIECES = ["a", "%61", "2", "é", "%C3%a9", "+", "%20", "%2B", "%", "%25", "=", "%3D", "&", "%26"]


@settings(max_examples=300)
@given(
    st.lists(st.sampled_from(PIECES), max_size=8).map("".join),
    st.text("a2é +%=&*", min_size=1, max_size=2) | st.just("*"),
    st.none() | st.text("a2é +%=&*", max_size=2),
)
def test_a_parameter_is_found_exactly_when_django_would_read_it(query, name, value):
    written = "=".join(quote(part, safe="*") for part in (name, value) if part is not None)
    expected = any(
        fnmatchcase(key, name) and (value is None or fnmatchcase(each, value))
        for key, values in QueryDict(query).lists()
        for each in values
    )
    sent = [v for key, values in QueryDict(query).lists() if fnmatchcase(key, name) for v in values]
    surely = expected and all(value is None or fnmatchcase(each, value) for each in sent)
    assert Parameters([written]).surely_in(query) == surely
    as_wsgi_has_it = query.encode().decode("latin-1")
    assert [Parameters([written]).found_in(q) for q in (query, as_wsgi_has_it)] == [expected] * 2
