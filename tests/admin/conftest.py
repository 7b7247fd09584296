import pytest

from ratelimit_window import ratelimit
from tests.support.calls import ok, statuses


@pytest.fixture
def blocked(serve):
    serve(a=ratelimit("1/m", name="a")(ok), k=ratelimit("1/m", name="k", key="header:K")(ok))
    statuses("/a/", 2, REMOTE_ADDR="192.0.2.1")
