"""This host's copy of the last good rules, for a worker that starts without its database.

The time of the file also tells this host's workers of an edit when the store cannot.
"""

import contextlib
import json
import logging
import os
import time
from datetime import datetime
from hashlib import blake2b
from pathlib import Path
from typing import Any

from ..stores.base import StoreOptions
from ..stores.local.documents import replace_file
from ..stores.local.files import private_folder
from . import earlier, tables
from .overrides import OVERRIDE_FIELDS
from .rule import FIELDS
from .tables import Fields, Rows

logger = logging.getLogger("ratelimit_window")

VERSION = 1

# The fields of a rule and of an override in each release, the newest first.
_LAYOUTS: list[tuple[Fields, Fields]] = [
    (FIELDS, OVERRIDE_FIELDS),
    (earlier.RULE_FIELDS, OVERRIDE_FIELDS),
    (earlier.RULE_FIELDS, earlier.OVERRIDE_FIELDS),
]


class Snapshot:
    def __init__(self, options: StoreOptions) -> None:
        self._options = options
        self._failing = False

    def load(self) -> Rows | None:
        """Until this release has kept a copy, the one that the earlier release kept will do."""
        of_rules, of_overrides = zip(*_LAYOUTS, strict=True)
        for layout in _LAYOUTS:
            with contextlib.suppress(OSError, ValueError, TypeError):  # missing or damaged
                content = self._path(layout).read_bytes()
                rules, overrides = json.loads(content, object_hook=_with_times)
                if all(tuple(row) in of_rules for row in rules) and all(
                    tuple(row) in of_overrides for row in overrides
                ):
                    if layout[0] != FIELDS:
                        rules = list(map(earlier.upgraded, rules))
                    return rules, overrides
        return None

    def save(self, rows: Rows) -> None:
        content = json.dumps(rows, default=str).encode()
        try:
            path = self._path()
            if not path.exists() or path.read_bytes() != content:
                replace_file(path, content)
        except OSError as error:
            if not self._failing:
                logger.warning("No copy of the rules can be kept for new workers: %s", error)
            self._failing = True
        else:
            self._failing = False

    def touch(self) -> None:
        with contextlib.suppress(OSError):
            os.utime(self._path(), ns=(time.time_ns(),) * 2)

    def touched_at(self) -> int:
        try:
            return self._path().stat().st_mtime_ns
        except OSError:
            return 0

    def _path(self, layout: tuple[Fields, Fields] = _LAYOUTS[0]) -> Path:
        """Another database, or a release with other fields, has a file of its own."""
        if not hasattr(os, "geteuid"):
            raise OSError("this platform has no private folder")
        source = repr((tables.location(), *layout)).encode()
        name = f"rules-v{VERSION}-{blake2b(source, digest_size=6).hexdigest()}.json"
        return private_folder(self._options) / name


def _with_times(row: dict[str, Any]) -> dict[str, Any]:
    """Equal to the database's row, so that the rules need not be compiled twice."""
    for field in "starts", "expires":
        if row.get(field):
            row[field] = datetime.fromisoformat(row[field])
    return row
