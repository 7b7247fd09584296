"""What a refused client gets, and how the site hears of it."""

import os
import shutil
import subprocess
import sys

import pytest
from django.contrib.auth.models import User
from django.http import HttpResponse
from django.utils import translation

from ratelimit_window import ratelimit
from ratelimit_window.signals import request_refused
from tests.support import servers
from tests.support.calls import command, ok, statuses
from tests.support.servers import ROOT


def own_view(request, decision):
    return HttpResponse(f"{decision.retry_after} {User.objects.count()}", status=429)


async def own_async_view(request, decision):
    return HttpResponse(f"{decision.retry_after} {await User.objects.acount()}", status=429)


@pytest.mark.usefixtures("ratelimits")
def test_a_refusal_is_a_problem_document(serve, client, view):
    serve(a=ratelimit("1/m", name="a")(view))
    response = [client.get("/a/") for _ in range(2)][1]
    assert response["Content-Type"] == "application/problem+json"
    assert response["Cache-Control"] == "no-store"
    assert response.json() == {
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too many requests",
        "status": 429,
        "detail": "Try again in 60 seconds.",
        "violated-policies": ["a"],
    }


@pytest.mark.usefixtures("ratelimits")
def test_a_site_can_replace_the_page(settings, tmp_path, serve, admin_client, view):
    (tmp_path / "ratelimit_window").mkdir()
    (tmp_path / "ratelimit_window/refused.html").write_text("{{ user }}: {{ decision.name }}")
    settings.TEMPLATES = [settings.TEMPLATES[0] | {"DIRS": [tmp_path]}]
    serve(a=ratelimit("0/m", name="a")(view))
    assert admin_client.get("/a/", HTTP_ACCEPT="text/html,*/*").content == b"admin: a"


@pytest.mark.usefixtures("ratelimits")
@pytest.mark.parametrize("name", ["own_view", "own_async_view"])
def test_a_site_can_answer_with_its_own_refusal_view(db, configure, serve, client, view, name):
    configure(REFUSAL_VIEW=f"{__name__}.{name}")
    serve(a=ratelimit("1/m")(view))
    response = [client.get("/a/") for _ in range(2)][1]
    assert (response.content, response["Retry-After"]) == (b"60 0", "60")


@pytest.mark.usefixtures("ratelimits")
def test_each_refusal_is_signalled(db, serve, view):
    heard = []

    def receiver(sender, request, decision, **kwargs):
        heard.append((sender, request.path, decision.retry_after, User.objects.count()))
        raise RuntimeError("must not reach the client")

    request_refused.connect(receiver)
    serve(a=ratelimit("1/m", name="a")(view))
    found = statuses("/a/", 3)
    request_refused.disconnect(receiver)
    assert (found, heard) == ([200, 429, 429], [("a", "/a/", 60, 0)] * 2)


@pytest.mark.usefixtures("ratelimits")
def test_a_flood_makes_few_log_lines(ratelimits, serve, caplog):
    serve(a=ratelimit("0/m", name="a", key="header:k", reveal=True)(ok))
    statuses("/a/", 50, HTTP_K="x\n\x1b[2J")
    ratelimits.advance(10)
    statuses("/a/", 1)
    assert caplog.messages == [
        "Limit a refused x%0A%1B[2J",
        "Limit a refused 127.0.0.1 (and 49 more since its last line)",
    ]


def test_a_translation_reaches_refusals_and_form_errors(settings, tmp_path, admin_client):
    servers.program("msgfmt")
    shutil.copytree(ROOT / "ratelimit_window", tmp_path, dirs_exist_ok=True)
    (tmp_path / "locale").mkdir()
    django = [sys.executable, "-I", "-m", "django"]
    subprocess.run(
        [*django, "makemessages", "-l", "de"],
        cwd=tmp_path,
        env={"PATH": os.environ["PATH"]},
        check=True,
    )
    catalogue = tmp_path / "locale/de/LC_MESSAGES/django.po"
    text = catalogue.read_text()
    for english in (
        "This request is blocked.",
        "A rule that limits needs a rate, such as 100/m.",
        "this is a test run",
    ):
        text = text.replace(f'{english}"\nmsgstr ""', f'{english}"\nmsgstr "Übersetzt"')
    catalogue.write_text(text)
    subprocess.run(["msgfmt", "-o", catalogue.with_suffix(".mo"), catalogue], check=True)
    settings.LOCALE_PATHS = [tmp_path / "locale"]
    settings.MIDDLEWARE = [
        *settings.MIDDLEWARE[:1],
        "django.middleware.locale.LocaleMiddleware",
        *settings.MIDDLEWARE[1:],
    ]
    settings.RATELIMIT_WINDOW = {"LIMITS": [{"name": "a", "action": "block", "path": "/ping"}]}
    rule = {"name": "r", "mode": "enforce", "action": "limit"}
    with translation.override("en"):
        assert admin_client.get("/ping/").json()["detail"] == "This request is blocked."
        admin_client.defaults["HTTP_ACCEPT_LANGUAGE"] = "de"
        assert admin_client.get("/ping/").json()["detail"] == "Übersetzt"
        assert "Übersetzt" in admin_client.post("/admin/ratelimit_window/rule/add/", rule).text
    with translation.override("de"):
        assert "Übersetzt" in command("status")
