import os
import shutil
import tempfile

import pytest

from ratelimit_window.stores import StoreOptions
from ratelimit_window.stores.local import locks


@pytest.fixture
def options():
    folder = tempfile.mkdtemp()
    os.chmod(folder, 0o1777)  # like /tmp
    yield StoreOptions(project="p", directory=folder, counters=1000, timeout=1)
    shutil.rmtree(folder)


@pytest.fixture(params=["mutex", "flock"])
def each_lock(request, monkeypatch):
    monkeypatch.setattr(locks, "HAS_MUTEX", locks.HAS_MUTEX and request.param == "mutex")
