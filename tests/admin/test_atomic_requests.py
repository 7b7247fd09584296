"""SQLite fails a transaction that reads and then finds another writer, rather than let it wait."""

from tests.support.admin import APP, COUNTER, RULE
from tests.support.site import Site

SCRIPT = """
import sqlite3, threading
from django.contrib.auth.models import User
from django.db import connection
from django.test import Client

Rule.objects.create(pk=1, name="a", rate="5/m", path="/open")
client = Client(raise_request_exception=False, HTTP_HOST="127.0.0.1")
client.force_login(User.objects.create_superuser("admin"))
other = sqlite3.connect(connection.settings_dict["NAME"], check_same_thread=False)
for path, form in %r:
    client.get(path)
    other.execute("BEGIN IMMEDIATE")
    commit = threading.Timer(0.3, other.commit)
    commit.start()
    print(client.post(path, form).status_code)
    commit.join()
"""


def test_an_edit_waits_for_another_writer_on_sqlite():
    edits = [
        (f"{APP}rule/add/", RULE | {"path": "/open"}),
        (f"{APP}override/add/", {"limit": "a", "rate": "9/m"}),
        (f"{APP}live/ask/", COUNTER),
        (f"{APP}live/block/", COUNTER),
        (f"{APP}live/reset/", COUNTER),
        (f"{APP}live/unblock/", {"by": "block-192-0-2-1"}),
        (f"{APP}rule/1/delete/", {"post": "yes"}),
    ]
    site = Site(workers=1, migrate=False)
    site.settings["DATABASES"]["default"]["ATOMIC_REQUESTS"] = True
    site.write_settings()
    site.manage("migrate")
    with site:
        statuses = site.shell(SCRIPT % edits).split()
    assert statuses == ["302", "302", "200", "302", "302", "302", "302"]
