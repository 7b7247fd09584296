"""Overrides for a group or a network."""

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.contrib.auth.models import AnonymousUser, Group, User
from django.core.exceptions import ValidationError
from django.core.management import CommandError
from django.db.models import Prefetch, prefetch_related_objects
from django.test import AsyncClient, RequestFactory

from ratelimit_window import Limit, ratelimit
from ratelimit_window.contrib.drf import RuleThrottle, Throttle
from ratelimit_window.models import Override, Rule
from ratelimit_window.operations import history
from ratelimit_window.operations.steering import after
from ratelimit_window.records import CommandEntry
from ratelimit_window.rules.overrides import Overrides
from ratelimit_window.rules.ruleset import RuleSet
from tests.contrib.test_ninja import mount  # noqa: F401
from tests.support.calls import aok, command, ok, remarks, statuses
from tests.support.drf import admitted, api

pytestmark = [pytest.mark.django_db, pytest.mark.usefixtures("ratelimits")]


def member(name, *groups):
    user = User.objects.create(username=name)
    user.groups.set(Group.objects.get_or_create(name=each)[0] for each in groups)
    return user


def override(rate="", **fields):
    return Override.objects.create(limit="a", rate=rate, **fields)


def request_of(user, address="127.0.0.1"):
    request = RequestFactory().get("/", REMOTE_ADDR=address)
    request.user = user
    return request


def test_the_most_specific_wins():
    limit, ann = Limit("1/m", name="a", key="user"), member("ann", "pro")
    narrowing = [
        ([], 90),
        (["--group", "pro"], 80),
        (["--client", "192.0.0.0/16"], 70),
        (["--client", "192.0.2.0/24"], 60),
        (["--client", "ann"], 50),
    ]
    for whom, quota in narrowing[::-1]:
        command("set", "a", "--rate", f"{quota}/m", *whom)
    for whom, quota in narrowing[::-1]:
        assert limit.hit(request_of(ann, "192.0.2.7")).quota == quota
        command("unset", "a", *whom)
    assert limit.hit(request_of(ann, "192.0.2.7")).quota == 1


@pytest.mark.parametrize(
    ("one", "other", "quota"),
    [
        ({"rate": "5/m"}, {"rate": "50/m"}, 50),
        ({"rate": "10/s"}, {"rate": "1000/d"}, 10),
        ({"rate": "1/s"}, {"rate": "60/m"}, 60),
        ({"rate": "99/s, 100/d"}, {"rate": "200/d"}, 200),
        ({"rate": "50/m"}, {"mode": "off"}, None),
        ({"rate": "5/m"}, {"rate": "50/m", "mode": "enforce"}, 50),
    ],
)
@pytest.mark.parametrize("groups", ["xy", "yx"])
def test_the_most_generous_group_wins(one, other, quota, groups):
    override(group=groups[0], **one), override(group=groups[1], **other)
    assert Limit("1/m", name="a").hit(member("ann", "x", "y")).quota == quota


@pytest.mark.parametrize("where", ["decorator", "rule"])
def test_a_group_gets_more_than_other_users(serve, view, get, where):
    serve(a=ratelimit("1/m", name="a", key="user")(view) if where == "decorator" else view)
    if where == "rule":
        Rule.objects.create(name="a", rate="1/m", key="user")
    override("3/m", group="pro")
    for user, quota in (None, 1), (member("bob"), 1), (member("ann", "pro"), 3):
        assert [get("/a/", user) for _ in range(4)].count(200) == quota


def test_a_group_can_be_spared_a_block(serve, view, get):
    serve(a=view)
    Rule.objects.create(name="a", action="block")
    override(mode="off", group="staff")
    assert (get("/a/", member("bob")), get("/a/", member("ann", "staff"))) == (403, 200)


@pytest.mark.parametrize("given", [lambda user: user, request_of], ids=["user", "request"])
def test_a_limit_in_code_follows_the_group_also_when_awaited(given):
    limit, ann = Limit("1/m", name="a", key="user"), member("ann", "pro")
    override("2/h", group="pro")
    assert async_to_sync(limit.ahit)(given(ann)).remaining == 1
    assert limit.hit(given(ann))
    assert not async_to_sync(limit.apeek)(given(ann))
    limit.reset(given(ann))
    assert limit.peek(given(ann))


@pytest.mark.parametrize("key", ["user", "ip"])
@pytest.mark.parametrize("where", ["rule", "throttle"])
def test_a_token_user_of_rest_framework_gets_the_plan(serve, key, where):
    serve(a=api(RuleThrottle if where == "rule" else Throttle("1/m", name="a", key=key)))
    if where == "rule":
        Rule.objects.create(name="a", rate="1/m", key=key)
    member("free"), member("pro", "pro"), override("4/h", group="pro")
    assert (admitted("free"), admitted("pro")) == (1, 4)


@pytest.mark.parametrize("key", ["user", "ip"])
def test_a_token_user_of_ninja_gets_the_plan(mount, key):  # noqa: F811
    from ratelimit_window.contrib import ninja

    mount(throttle=ninja.RuleThrottle())
    Rule.objects.create(name="a", rate="1/m", key=key)
    override("4/h", group="pro")
    assert (admitted("free"), admitted("pro")) == (1, 4)


def test_only_a_live_group_override_costs_a_query(django_assert_num_queries, ratelimits):
    limit, ann = Limit("9/m", name="a", key="user"), member("ann", "pro")
    override("8/m", client="192.0.2.0/24"), override("7/m", group="pro", expires=after(60))
    Override.objects.create(limit="other", rate="1/m", group="pro")
    limit.peek()
    with django_assert_num_queries(1):
        assert limit.hit(ann).quota == 7
    ratelimits.advance(61)
    with django_assert_num_queries(0):
        assert limit.hit(ann).quota == limit.hit(request_of(ann)).quota == 9


def test_a_network_covers_an_address_given_in_code():
    limit = Limit("1/m", name="a", key="ip")
    override("2/m", client="192.0.2.0/24"), override("3/m", client="2001:db8::/32")
    addresses = "192.0.2.9", "::ffff:192.0.2.9", "2001:db8:1::1", "192.0.3.0"
    assert [limit.hit(each).quota for each in addresses] == [2, 2, 3, 1]


def test_of_thousands_of_networks_only_the_right_one_is_looked_at(monkeypatch):
    row = {"limit": "a", "mode": "", "expires": None}
    networks = (f"10.{n // 256}.{n % 256}.0/24" for n in range(5000))
    ruleset = RuleSet([], [row | {"client": each, "rate": "5/m"} for each in networks])
    asked = []
    monkeypatch.setattr(
        Overrides, "get", lambda self, key, default: asked.append(key) or dict.get(self, key, ())
    )
    assert [each.client for each in ruleset.in_force("a", "10.3.4.5")] == ["10.3.4.0/24"]
    assert len(asked) == 3


def test_overrides_follow_a_renamed_group():
    limit, ann = Limit("1/m", name="a"), member("ann", "pro")
    override("5/m", group="pro"), override("2/m", group="gold")
    group = Group.objects.get()
    group.name = "gold"
    group.save()
    assert (limit.hit(ann).quota, Override.objects.get().group) == (5, "gold")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--group", "nobody"], "no group called"),
        (["--group", " "], "group is empty"),
        (["--group", "pro", "--client", "192.0.2.1"], "not allowed with"),
        (["--client", "127.9.1.0/2"], "64.0.0.0/2"),
        (["--client", "192.0.2.0/33"], "not an address or a network"),
    ],
)
def test_a_wrong_group_or_network_is_refused(traffic, words, said):
    with pytest.raises(CommandError, match=said):
        command("set", "a", "--rate", "5/m", *words)
    assert not Override.objects.exists()


def test_an_override_is_not_for_both_a_client_and_a_group():
    with pytest.raises(ValidationError, match="not both"):
        Override(limit="a", rate="1/m", client="192.0.2.1", group="pro").full_clean()


def test_setting_a_group_leaves_everyones_override_and_warns_of_shared_counters(serve):
    serve(a=ratelimit("9/m", name="a", cost=3)(ok))
    member("ann", "pro")
    assert "costs 3" in remarks("set", "a", "--rate", "2/m")
    assert "share counters" in remarks("set", "a", "--rate", "30/m", "--group", "pro")
    command("unset", "a", "--group", "pro")
    assert statuses("/a/", 1) == [429]


def test_changes_by_command_are_in_the_history(traffic, tmp_path):
    command("set", "a", "--rate", "5/m")
    (tmp_path / "file").write_text(command("export"))
    command("set", "a", "--rate", "6/m")
    command("import", tmp_path / "file", "--dry-run")
    command("import", tmp_path / "file")
    said = [entry.get_change_message() for entry in history.of(Override.objects.get())]
    assert said[1:] == ['rate: "5/m" → "6/m"', 'rate: "6/m" → "5/m"']
    command("unset", "a")
    command("import", tmp_path / "file")
    added, deleted = CommandEntry.objects.order_by("-pk")[:2]
    assert deleted.change_message == 'Deleted: limit "a"; rate "5/m"'
    assert added.change_message == 'Added: limit "a"; rate "5/m"'
    assert deleted.object_id.isdigit()
    assert history.of(Override.objects.get())[-1] == added


@pytest.mark.parametrize(
    ("groups", "hops"), [(None, 1), (Group.objects.all(), 0), (Group.objects.only("pk"), 1)]
)
def test_an_awaited_hit_uses_a_thread_only_to_query_groups(monkeypatch, groups, hops):
    limit, ann, called = Limit("1/m", name="a", key="user"), member("ann", "pro"), []
    override("5/m", group="pro")
    if groups is not None:
        prefetch_related_objects([ann], Prefetch("groups", groups))
    monkeypatch.setattr(
        "ratelimit_window.limit.sync_to_async", lambda f: called.append(f) or sync_to_async(f)
    )
    assert async_to_sync(limit.ahit)("192.0.2.1").quota == 1
    assert async_to_sync(limit.ahit)(ann).quota == 5
    assert len(called) == hops


@pytest.mark.parametrize(
    ("visitor", "quota", "hops"), [("anonymous", 1, 0), ("prefetched", 5, 0), ("plain", 5, 1)]
)
def test_an_async_view_uses_a_thread_only_to_query_groups(monkeypatch, rf, visitor, quota, hops):
    request, called = rf.get("/"), []
    request.user = AnonymousUser() if visitor == "anonymous" else member("ann", "pro")
    override("5/m", group="pro")
    if visitor == "prefetched":
        prefetch_related_objects([request.user], "groups")
    monkeypatch.setattr(
        "ratelimit_window.engine.limiter.sync_to_async",
        lambda f: called.append(f) or sync_to_async(f),
    )
    async_to_sync(ratelimit("1/m", name="a")(aok))(request)
    assert (request.ratelimit.quota, len(called)) == (quota, hops)


def test_watching_a_group_under_asgi_does_not_vary_by_cookie(configure, serve):
    configure(LIMITS=[{"name": "a", "rate": "1/m", "group": "pro", "mode": "watch"}])
    serve(a=aok)
    response = async_to_sync(AsyncClient().get)("/a/")
    assert (response.status_code, response.get("Vary")) == (200, None)
