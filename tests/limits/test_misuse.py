"""The decorator on what is no view: it works, or the import or a check says what to write."""

import subprocess
import sys

import pytest
from django.contrib.auth.decorators import login_required
from django.http import HttpResponse
from django.views import View

from ratelimit_window import ratelimit
from tests.support.calls import aok, ok, problems, statuses


@pytest.mark.parametrize("place", ["function", "wrapped", "method"])
def test_a_check_asks_for_missing_parentheses(serve, place):
    def get(request):
        return HttpResponse()

    bare = ratelimit(get)
    views = {"function": bare, "wrapped": login_required(bare)}
    serve(a=views.get(place) or type("Page", (View,), {"get": bare}).as_view())
    assert '@ratelimit("10/m")' in problems()["E010"]


@pytest.mark.parametrize("view", [aok, lambda request, pk: None, lambda self, request: None])
def test_the_import_asks_for_missing_parentheses_where_it_can_tell(view):
    with pytest.raises(ValueError, match="needs parentheses"):
        ratelimit(view)


class Consumer:
    async def dispatch(self, message): ...

    async def connect(self): ...


@pytest.mark.parametrize("target", [lambda: None, Consumer, Consumer.connect])
def test_what_can_never_get_a_request_is_refused_at_import(target):
    with pytest.raises(TypeError, match=r"use ratelimit_window\.Limit"):
        ratelimit("1/m")(target)


def test_a_function_that_takes_no_request_is_reported():
    @ratelimit("1/m")
    def send_sms(phone): ...

    assert "send_sms(phone) needs a request" in problems()["W009"]
    with pytest.raises(TypeError, match=r"use ratelimit_window\.Limit"):
        send_sms("+1 555 0100")


def test_parameters_may_have_any_names(serve):
    class Page(View):
        @ratelimit("1/m")
        def get(s, rq):  # noqa: N805
            return HttpResponse()

    serve(a=Page.as_view(), b=ratelimit("1/m")(lambda rq: ok(rq)))
    assert (statuses("/a/", 2), statuses("/b/", 2), problems()) == ([200, 429], [200, 429], {})


def test_checks_pass_beside_the_build_tool_called_ninja():
    script = (
        "import sys, types; sys.modules['ninja'] = types.ModuleType('ninja')\n"
        "from django.core.management import execute_from_command_line as run\n"
        "run(['', 'check', '--settings', 'tests.settings'])"
    )
    script = (
        "from django.conf import settings; settings.DEBUG = True\n"
        "settings.AUTHENTICATION_BACKENDS = ['ratelimit_window.auth.LoginGuard', "
        f"'django.contrib.auth.backends.ModelBackend']\n{script}"
    )
    assert b"no issues" in subprocess.check_output([sys.executable, "-c", script])


def test_a_command_knows_a_limit_that_the_urlconf_defines(tmp_path):
    (tmp_path / "sms_urls.py").write_text(
        "from ratelimit_window import Limit\nsms = Limit('3/h', name='sms')\nurlpatterns = []"
    )
    script = (
        f"import sys, django; sys.path.append({str(tmp_path)!r})\n"
        "from django.conf import settings; settings.ROOT_URLCONF = 'sms_urls'; django.setup()\n"
        "from ratelimit_window.limits.registry import limits_in_code; print(*limits_in_code())"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"sms"]
