"""Every example in the README and docs/ runs, and every link leads somewhere."""

import gzip
import json
import re
import shlex
import sys
import types
import unittest

import pytest
from asgiref.sync import async_to_sync
from channels.auth import AuthMiddlewareStack
from channels.testing import WebsocketCommunicator
from django.contrib.auth.models import Group, User
from django.core import checks
from django.test import RequestFactory, override_settings
from django.urls import path
from django.utils.text import slugify

from ratelimit_window import conf
from ratelimit_window.contrib.drf import RuleThrottle
from ratelimit_window.operations.logs.reader import EXAMPLE
from ratelimit_window.signals import request_refused
from tests.support.calls import command, statuses
from tests.support.drf import api
from tests.support.proxies import Nginx
from tests.support.servers import ROOT
from tests.support.site import Site

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
METERING = (ROOT / "example_project/example/metering.py").read_text()
API = {"LIMITS": [{"name": "api", "path": "/api/*", "rate": "100/m", "key": "user"}]}
API["LIMITS"].append({"name": "site", "rate": "300/m"})  # as in the README


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    chosen = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", chosen, ids=[page.name for page in chosen])


@pytest.fixture
def run(db, monkeypatch):
    """Runs a page's Python as one module. Gives that, and the settings of each block."""

    def run(page):
        module, found = types.ModuleType("example"), []
        monkeypatch.setitem(sys.modules, "example", module)
        module.INSTALLED_APPS, module.MIDDLEWARE = [], []
        for block in blocks(page, "python"):
            if block == METERING:  # it runs in the example site, which has its own tests
                continue
            if ", with allauth\n" in block:  # it runs in tests/auth/packages
                continue
            exec(compile(block, str(page), "exec"), vars(module))
            names = "RATELIMIT_WINDOW", "CACHES", "REST_FRAMEWORK"
            found.append({name: vars(module).pop(name) for name in names if name in vars(module)})
        request_refused.disconnect(getattr(module, "note_refusal", print))
        return module, found

    return run


@pages_with("python")
def test_python_runs_and_its_settings_pass_the_checks(run, settings, page):
    module, found = run(page)
    if hasattr(module, "AUTHENTICATION_BACKENDS"):
        settings.AUTHENTICATION_BACKENDS = module.AUTHENTICATION_BACKENDS
    for values in found:
        with override_settings(**values):
            assert checks.run_checks(tags=["ratelimit"]) == []


@pages_with("console")
def test_every_command_runs_and_prints_something(db, settings, tmp_path, monkeypatch, page):
    settings.RATELIMIT_WINDOW = API
    settings.AUTHENTICATION_BACKENDS = [conf.GUARD, *settings.AUTHENTICATION_BACKENDS]
    User.objects.create(username="ann")
    Group.objects.bulk_create([Group(name="pro"), Group(name="enterprise")])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "access.log").write_text(EXAMPLE)
    (tmp_path / "access.log.2.gz").write_bytes(gzip.compress(EXAMPLE.encode()))
    for line in "".join(blocks(page, "console")).splitlines():
        words, _, output = line.removeprefix("$ python manage.py ratelimit ").partition(" > ")
        said = command(*shlex.split(words))
        assert said
        (tmp_path / (output or "out")).write_text(said)


def test_the_example_rule_file_imports(db, tmp_path):
    (tmp_path / "rules.json").write_text(blocks(ROOT / "docs/rules.md", "json")[0])
    assert "Made 2 changes" in command("import", tmp_path / "rules.json")


def test_the_settings_page_has_the_real_defaults_and_every_check(run, settings):
    page = ROOT / "docs/settings.md"
    settings.RATELIMIT_WINDOW = given = run(page)[1][-1]["RATELIMIT_WINDOW"]
    assert vars(conf.get()) == vars(conf.Conf(limits=[]))
    assert len(given) == len(vars(conf.get()))
    source = "".join(file.read_text() for file in (ROOT / "ratelimit_window").rglob("*.py"))
    assert set(re.findall(r"window\.([EW]\d{3})", source)) == set(
        re.findall(r"[EW]\d{3}", page.read_text())
    )


@pytest.mark.parametrize("name", ["testing", "stores"])
def test_the_example_tests_pass(run, settings, client, ratelimits, name):
    settings.RATELIMIT_WINDOW = {"LIMITS": [{"name": "api", "path": "/api/*", "rate": "100/m"}]}
    module, _ = run(ROOT / f"docs/{name}.md")
    result, loader = unittest.TestResult(), unittest.TestLoader()
    for kind in vars(module).values():
        if isinstance(kind, type) and kind.__module__ == "example":
            for test in loader.loadTestsFromTestCase(kind):
                test.client = client
                test.run(result)  # not through Django's set-up, which would close the database
    assert (result.errors, result.failures, result.testsRun > 1) == ([], [], True)
    if name == "testing":
        module.test_with_pytest(client, ratelimits)


def test_the_login_guard_limits_by_name_and_by_address(run, settings, client):
    settings.AUTHENTICATION_BACKENDS = run(ROOT / "docs/logins.md")[0].AUTHENTICATION_BACKENDS

    def guess(name, address):
        form = {"username": name, "password": "wrong"}
        return client.post("/admin/login/", form, REMOTE_ADDR=address).status_code

    assert [guess("ann", f"192.0.2.{n}") for n in range(6)] == [200] * 5 + [429]
    assert [guess(f"user{n}", "192.0.2.99") for n in range(21)] == [200] * 20 + [429]


def test_the_readme_limits_the_site_and_settles_a_cost(run, settings, serve, client, ratelimits):
    module, found = run(ROOT / "README.md")
    settings.RATELIMIT_WINDOW = found[0]["RATELIMIT_WINDOW"]
    serve(summarise=module.summarise)
    answer = client.post("/summarise/", {"text": "one two three"}).json()
    assert [row["used"] for row in answer["usage"] if row["quota"] > 2] == [3, 3]
    assert statuses("/summarise/", 300) == [200] * 299 + [429]


class TestRecipes:
    @pytest.fixture
    def recipes(self, run):
        return run(ROOT / "docs/recipes.md")

    def test_the_code_recipe_counts_a_users_wrong_codes_over_all_sessions(
        self, recipes, serve, client
    ):
        serve(confirm=recipes[0].confirm_code)
        user = User.objects.create(username="ann")

        def enter(code):
            client.logout()
            client.force_login(user)
            session = client.session
            session["code"] = "123456"
            session.save()
            return client.post("/confirm/", {"code": code}).status_code

        assert [enter("123456") for _ in range(6)] == [200] * 6
        assert [enter("000000") for _ in range(5)] + [enter("123456")] == [400] * 5 + [429]

    def test_the_password_reset_and_export_recipes_refuse_past_their_quota(
        self, recipes, serve, client
    ):
        serve(path("done/", recipes[0].export, name="password_reset_done"), reset=recipes[0].reset)
        assert statuses("/reset/", 4, method="post", data={"email": "a@example.com"}) == [
            302,
            302,
            302,
            429,
        ]
        assert statuses("/done/?rows=20000", 3) == [200, 200, 429]

    def test_the_plans_recipe_gives_each_group_its_quota(self, recipes, settings, serve, client):
        settings.RATELIMIT_WINDOW = recipes[1][0]["RATELIMIT_WINDOW"]
        serve(api=api(RuleThrottle))
        plans = [Group.objects.create(name=name) for name in ("pro", "enterprise")]
        for name, count in ("free", 0), ("pro", 1), ("both", 2), ("ann", 1):
            User.objects.create(username=name).groups.set(plans[:count])
        for line in blocks(ROOT / "docs/recipes.md", "console")[-1].splitlines():
            command(*shlex.split(line)[4:])
        for name, quota in ("free", 100), ("pro", 10_000), ("both", 500_000), ("ann", 5000):
            assert f"q={quota};w=86400" in client.get("/api/", HTTP_TOKEN=name)["RateLimit-Policy"]
        assert "RateLimit-Policy" not in client.get("/api/", REMOTE_ADDR="192.0.2.9")

    @pytest.mark.filterwarnings("ignore:Task name")  # other tests run the same page
    def test_the_celery_recipe_retries_a_task_that_would_wait_too_long(self, recipes, ratelimits):
        from celery.exceptions import Retry

        ratelimits.set("sms-provider", "10/h")
        assert [recipes[0].send_sms("555") for _ in range(10)] == ["sent to 555"] * 10
        with pytest.raises(Retry):
            recipes[0].send_sms("555")

    @pytest.fixture
    def socket(self, recipes, ratelimits):
        async def connect(address="192.0.2.1"):
            socket = WebsocketCommunicator(AuthMiddlewareStack(recipes[0].Chat.as_asgi()), "/")
            socket.scope["client"] = address, 1
            accepted, _ = await socket.connect(30)
            if not accepted:
                await socket.disconnect(timeout=30)
            return socket if accepted else None

        return connect

    def test_the_channels_recipe_frees_a_place_after_a_disconnect_or_an_error(self, socket):
        async def visit():
            first, second, third, fourth = [await socket() for _ in range(4)]
            other = await socket("192.0.2.2")
            assert (bool(third), fourth, bool(other)) == (True, None, True)
            await first.disconnect(timeout=30)
            await second.send_to("not JSON")
            with pytest.raises(json.JSONDecodeError):
                await second.wait(30)
            later = [await socket() for _ in range(3)]
            assert list(map(bool, later)) == [True, True, False]
            for each in third, other, *later[:2]:
                await each.disconnect(timeout=30)

        async_to_sync(visit)()

    def test_the_channels_recipe_counts_messages_over_all_of_a_clients_sockets(self, socket):
        async def visit():
            pair, answers = [await socket(), await socket()], []
            for number in range(21):
                await pair[number % 2].send_json_to(number)
                answers.append(await pair[number % 2].receive_json_from(30))
            for each in pair:
                await each.disconnect(timeout=30)
            return answers

        *echoes, refusal = async_to_sync(visit)()
        assert echoes == [{"echo": number} for number in range(20)]
        assert (refusal["error"], refusal["retry_after"] in (10, 11)) == ("rate_limited", True)

    def test_the_graphql_recipe_charges_each_alias_and_answers_the_rest(
        self, recipes, serve, client, ratelimits
    ):
        serve(graphql=recipes[0].graphql_view)

        def ask():
            query = '{ a: search(text: "a") b: search(text: "b") c: search(text: "c") }'
            return client.post("/graphql/", {"query": query}, "application/json").json()

        answer = ask()
        [error] = answer["errors"]
        assert answer["data"] == {"a": ["a"], "b": ["b"], "c": None}
        assert (error["path"], error["extensions"]["code"]) == (["c"], "RATE_LIMITED")
        ratelimits.advance(error["extensions"]["retryAfter"])
        assert ask()["data"]["b"] == ["b"]


def test_the_metering_recipe_is_the_example_sites_code_in_under_40_lines():
    assert any(METERING in blocks(page, "python") for page in PAGES)
    assert len(METERING.splitlines()) < 40


def test_the_metrics_example_serves_the_stores_health(run):
    module, _ = run(ROOT / "docs/admin.md")
    assert b"ratelimit_window_store_up 1.0" in module.metrics(RequestFactory().get("/")).content


def test_behind_nginx_a_forged_header_gains_nothing_and_its_log_replays():
    with Site(workers=2) as site:
        location = blocks(ROOT / "docs/proxies.md", "nginx")[0].replace("8000", str(site.port))
        with Nginx(location) as nginx:
            assert [nginx.get("/three/", f"192.0.2.{n}").status for n in range(4)] == [
                200,
                200,
                200,
                429,
            ]
            assert [row["client"] for row in site.ratelimit("top")] == ["127.0.0.1"]
            [report] = site.ratelimit("replay", nginx.folder / "access.log", "--rate", "3/h")
    assert (report["requests"], report["refused"]) == (4, 1)


@pytest.mark.parametrize("page", PAGES, ids=[page.name for page in PAGES])
def test_every_link_leads_to_a_file_and_heading_that_exist(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", page.read_text()):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            assert anchor in map(
                slugify, re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            ), link
