"""Upgrades, new release folders and changing secret keys."""

import gzip
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from ratelimit_window.engine.process import open_store
from ratelimit_window.rules.snapshot import Snapshot
from ratelimit_window.stores import Window, clock
from ratelimit_window.stores.database import DatabaseStore
from ratelimit_window.stores.failover import Failover
from ratelimit_window.stores.local import LocalStore, files
from tests.support.local import HOUR, THREE, counters, passes, used
from tests.support.servers import ROOT


def plant(options, project, sample, monkeypatch):
    """The samples were written by the release that had format 1."""
    folder = Path(options.directory, f"ratelimit-window-{project}-{os.geteuid()}")
    folder.mkdir(0o700)
    file = folder / "counters-v1"
    file.write_bytes(gzip.decompress((ROOT / "tests/formats" / sample).read_bytes()))
    monkeypatch.setattr(clock, "now", lambda: 1_900_000_600_000)
    return file


def test_a_table_of_format_1_is_taken_over_once_and_removed_when_unused(options, monkeypatch):
    old = plant(options, "old", "counters-v1.gz", monkeypatch)
    options = replace(options, former_project="old")
    for store in LocalStore(options), LocalStore(options):
        assert counters(store) == [("three", HOUR, "a", 3, 3, 3_000_000)]
        assert store.slots(THREE, "a") == [(3_000_000, 1), (3_600_000, 2)]
    os.utime(old, (0, 0))
    assert (used(LocalStore(options)), old.parent.exists()) == (3, False)


def test_bans_and_full_rings_of_format_1_are_kept_but_no_empty_slot(options, monkeypatch):
    plant(options, "old", "counters-v1-bans.gz", monkeypatch)
    store = LocalStore(replace(options, former_project="old"))
    assert counters(store) == [
        ("ban", 1000, "banned", 1, 0, 3_000_000),
        ("busy", HOUR, "wrapped", 100, 59, 0),
        ("three", HOUR, "refunded", 3, 1, 0),
    ]
    assert not passes(store, "banned", Window("ban", 1, 1000, ban=HOUR))
    assert store.hit([(THREE, "refunded", 1)])[0][:3] == (2, 0, 3_120_000)


def test_a_worker_finds_the_table_of_format_1_under_its_old_name(options, monkeypatch, settings):
    settings.SECRET_KEY = "upgrade"
    settings.RATELIMIT_WINDOW = {"LOCAL_DIR": options.directory}
    plant(options, "979625095383251d", "counters-v1.gz", monkeypatch)
    assert used(open_store().primary) == 3


WORKER = """
import sys, django
django.setup()
from ratelimit_window import conf
print(conf.project())
"""


def test_the_project_is_the_same_in_a_new_release_folder_but_not_under_another_key(tmp_path):
    def project(release, key):
        (tmp_path / release).mkdir()
        (tmp_path / release / "shop_settings.py").write_text(f"SECRET_KEY = {key!r}")
        env = os.environ | {"DJANGO_SETTINGS_MODULE": "shop_settings", "PYTHONPATH": str(ROOT)}
        return subprocess.check_output(
            [sys.executable, "-c", WORKER], cwd=tmp_path / release, env=env
        )

    first, second, other = project("1", "a"), project("2", "a"), project("3", "b")
    assert first == second != other
    assert first.split(b".")[0] == other.split(b".")[0]


def test_random_secret_keys_leave_few_tables_and_the_log_names_the_cause(options, caplog):
    running = LocalStore(replace(options, project="site.running"))
    passes(running), passes(LocalStore(replace(options, project="other.site")))
    assert not caplog.messages
    for worker in range(12):
        passes(LocalStore(replace(options, project=f"site.{worker}")))
    assert len(os.listdir(options.directory)) <= 6
    assert "SECRET_KEY" in caplog.messages[0]
    running._inspect_at = 0
    assert (used(running), used(LocalStore(replace(options, project="other.site")))) == (1, 1)


def test_tables_of_earlier_deployments_go_once_they_are_empty(options, ratelimits):
    for project, period in ("empty", 1000), ("live", HOUR):
        store = LocalStore(replace(options, project=project))
        passes(store, window=Window("a", 1, period))
        os.utime(store.status().location, (0, 0))
    ratelimits.advance(5)
    passes(LocalStore(options))
    assert sorted(name.split("-")[2] for name in os.listdir(options.directory)) == ["live", "p"]


def test_a_folder_of_an_earlier_deployment_goes_with_its_copy_of_the_rules(options):
    old = replace(options, project="old")
    os.utime(LocalStore(old).status().location, (0, 0))
    Snapshot(old).save(([], []))
    passes(LocalStore(options))
    assert [name.split("-")[2] for name in os.listdir(options.directory)] == ["p"]


def test_a_running_site_that_counts_elsewhere_keeps_its_folder(options):
    site = Failover(DatabaseStore(replace(options, project="site")), "local", print)
    site.fallback.open()
    Snapshot(site.options).save(([], []))
    table = Path(site.fallback.stores[0].status().location)
    os.utime(table, (0, 0))
    site.fallback.stores[0]._inspect_at = 0
    site.primary.flush = lambda: None
    site.flush()
    passes(LocalStore(options))
    assert (table.exists(), Snapshot(site.options).load()) == (True, ([], []))


def test_the_rules_are_kept_in_the_second_place_if_the_first_is_unusable(options, monkeypatch):
    places = [Path(options.directory, name) for name in ("first", "second")]
    for place in places:
        place.mkdir()
    monkeypatch.setattr(files, "roots", lambda options: places)
    (places[0] / f"ratelimit-window-p-{os.geteuid()}").touch()
    Snapshot(options).save(([], []))
    assert Snapshot(options).load() == ([], [])


def test_announcing_an_edit_with_no_server_running_leaves_no_folder(options):
    Snapshot(replace(options, observe=True)).touch()
    assert not os.listdir(options.directory)
