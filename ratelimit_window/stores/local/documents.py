"""Documents as files beside the table. A file's modification time is when it expires."""

import contextlib
import os
import tempfile
from pathlib import Path

from ...core import clock

PREFIX = "document-"
SWEEP_EVERY = 60_000  # milliseconds


def save(folder: Path, name: str, text: str, life: int) -> None:
    replace_file(folder / f"{PREFIX}{name}", text.encode(), clock.now() + life)


def replace_file(path: Path, content: bytes, modified: int = 0) -> None:
    """A reader sees the old file or the new one, whole. `modified` is in milliseconds."""
    # With the same start to its name, one that is left by a crash is cleared away with the rest.
    descriptor, new = tempfile.mkstemp(dir=path.parent, prefix=f"{path.name}.")
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        if modified:
            os.utime(new, ns=(modified * 1_000_000,) * 2)
        os.replace(new, path)
    finally:
        Path(new).unlink(missing_ok=True)


def load(folder: Path, name: str) -> str | None:
    try:
        # The reader may be root, in the server's folder.
        descriptor = os.open(folder / f"{PREFIX}{name}", os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        return None
    with open(descriptor, "rb") as file:
        return file.read().decode(errors="replace")


def sweep(folder: Path) -> None:
    """It spares what has only just expired, since a file that is being written looks like that."""
    for path in folder.glob(f"{PREFIX}*"):
        with contextlib.suppress(FileNotFoundError):  # another worker was quicker
            if path.stat().st_mtime * 1000 < clock.now() - SWEEP_EVERY:
                path.unlink()
