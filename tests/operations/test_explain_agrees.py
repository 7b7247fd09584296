"""Under random rules and overrides, Explain foretells real responses."""

import random

import pytest
from django.contrib.auth.models import Group, User
from django.test import Client

from ratelimit_window import ratelimit
from ratelimit_window.models import Override, Rule
from ratelimit_window.operations import explain, steering
from ratelimit_window.operations.catalog import Catalog
from tests.support.calls import ok

ADDRESSES = ["192.0.2.1", "192.0.2.200", "2001:db8::1"]
NETWORKS = ["192.0.2.0/24", "192.0.2.0/25", "2001:db8::/32"]
PATHS = ["/ping/", "/coded/", "/coded/", "/missing/", "/admin/jsi18n/"]
RATES = ["0/h", "1/h", "2/h", "2/h, 3/d", "9/h"]
MODES = ["enforce", "enforce", "watch", "off"]


def store_rules(pick, clients):
    for number in range(5):
        action = pick(["limit"] * 4 + ["block", "allow"])
        Rule.objects.create(
            name=f"r{number}",
            action=action,
            mode=pick(MODES),
            rate=pick(RATES) if action == "limit" else "",
            key=pick(["ip", "user", "global", "ip, user"]),
            path=pick(["", "", "/ping", "/coded", "/admin/*"]),
            method=pick(["", "", "GET", "POST"]),
            networks=pick(["", "", "", *NETWORKS]),
            expires=pick([None] * 5 + [steering.after(-60)]),
            **pick([{}, {}, {"users": "anonymous"}, {"users": "signed_in"}, {"group": "pro"}]),
        )
    names = ["coded", *Rule.objects.values_list("name", flat=True)]
    for _ in range(8):
        Override.objects.create(
            limit=pick(names),
            expires=pick([None, steering.after(-60), steering.after(9000)]),
            **pick([{"rate": pick(RATES)}, {"mode": pick(MODES)}]),
            **pick([{}, {"group": pick(["pro", "team"])}, {"client": pick(clients)}]),
        )


@pytest.mark.django_db
@pytest.mark.parametrize("seed", range(25))
def test_explain_foretells_the_real_response(seed, serve):
    pick = random.Random(seed).choice
    serve(coded=ratelimit("2/h", name="coded", key="user")(ok))
    pro, team = (Group.objects.create(name=name) for name in ("pro", "team"))
    browsers, clients = {"": Client()}, [*ADDRESSES[:2], *NETWORKS]
    for name, groups, fields in (
        ("plain", [], {}),
        ("both", [pro, team], {}),
        ("inactive", [pro], {"is_active": False}),
        ("editor", [team], {"is_staff": True, "is_superuser": True}),
    ):
        user = User.objects.create(username=name, **fields)
        user.groups.set(groups)
        browsers[name] = Client()
        browsers[name].force_login(user)
        clients.append(f"user:{user.pk}")
    store_rules(pick, clients)
    catalog = Catalog()

    for _ in range(40):
        asked = pick(PATHS), pick(["GET", "POST"]), pick(ADDRESSES), pick(list(browsers))
        path, method, address, name = asked
        foretold = explain.explain(catalog, explain.make_request(*asked))
        response = browsers[name].generic(method, path, REMOTE_ADDR=address)
        refused = response.status_code in (403, 429)
        assert foretold.status == (response.status_code if refused else 200), asked
        if refused:
            assert f"by {response.wsgi_request.ratelimit.name}." in foretold.outcome, asked
