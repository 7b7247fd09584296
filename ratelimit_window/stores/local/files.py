"""Finding, creating and replacing the file that a project's processes share.

It is <root>/ratelimit-window-<project>-<user id>/counters-v1, in a folder that only its
owner can enter. Every step goes through that folder's descriptor and follows no link.
"""

import contextlib
import errno
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from django.utils.translation import gettext

from ..base import StoreOptions
from . import layout, table
from .mapping import TRY_LOCK, UNLOCK, Busy, Mapping, Retired, flock, pauses

FILE = f"counters-v{layout.VERSION}"

_FOLDER = "ratelimit-window-"
_SPARE_ROOM = 16 << 20  # left for others on a small /dev/shm
_IN_USE = 10  # seconds; a worker touches its file every second
_ABANDONED_AFTER = 3600  # seconds


def roots(options: StoreOptions) -> list[Path]:
    if options.directory:
        return [Path(options.directory)]
    # /dev/shm comes first: systemd's PrivateTmp hides a service's /tmp from manage.py.
    found = [Path("/dev/shm")] if Path("/dev/shm").is_dir() else []
    with contextlib.suppress(FileNotFoundError):
        found.append(Path(tempfile.gettempdir()))
    return found


def private_folder(options: StoreOptions) -> Path:
    """The project's folder on this host, which only this user can enter. Raises OSError."""
    name = f"{_FOLDER}{options.project}-{os.geteuid()}"
    folders = [root / name for root in roots(options)]
    folder = min(folders, key=lambda each: not os.path.lexists(each))
    folder.mkdir(mode=0o700, exist_ok=True)
    with _enter(folder, os.geteuid()):
        return folder


def share(options: StoreOptions, resize: bool) -> Mapping:
    """Open this user's file, or make it. Raises OSError with every reason if none works."""
    name = f"{_FOLDER}{options.project}-{os.geteuid()}"
    folders = [root / name for root in roots(options)]
    reasons = []
    for folder in sorted(folders, key=lambda folder: not os.path.lexists(folder / FILE)):
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            with _enter(folder, os.geteuid()) as inside:
                return _open_or_create(folder, inside, options, resize)
        except OSError as error:
            reasons.append(f"{folder}: {error.strerror}")
    raise OSError("; ".join(reasons) or "there is no temporary directory")


def find(options: StoreOptions) -> Mapping:
    """Open the running server's file, even if it is another user's. Creates nothing."""
    pattern = f"{_FOLDER}{options.project}-*"
    found: dict[int, tuple[float, Mapping]] = {}  # by owner
    reasons = []
    for folder in (folder for root in roots(options) for folder in root.glob(pattern)):
        with contextlib.suppress(ValueError):
            owner = int(folder.name.rpartition("-")[2])
            try:
                with _enter(folder, owner) as inside:
                    if mapping := _open(folder, inside):
                        found.setdefault(owner, (os.stat(FILE, dir_fd=inside).st_mtime, mapping))
            except OSError as error:
                advice = gettext("Run this as the server's user or root.")
                reasons.append(f" {folder}: {error.strerror}. {advice}")
    own = found.pop(os.geteuid(), None)
    if own and (not found or time.time() - own[0] < _IN_USE):
        return own[1]
    if len(found) > 1:  # anyone can make one, so do not guess
        message = gettext("The users %s each have counters. Run this as the server's user.")
        raise OSError(message % sorted(found))
    if found:
        return found.popitem()[1][1]
    places = ", ".join(str(root / pattern) for root in roots(options))
    message = gettext(
        "Found no counters of a running server. Looked for %s. The server makes them at its "
        "first limited request; it must run on this host, from the same project directory, "
        "with the same SECRET_KEY."
    )
    raise OSError(message % places + "".join(reasons))


@contextlib.contextmanager
def _enter(folder: Path, owner: int) -> Iterator[int]:
    inside = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        info = os.fstat(inside)
        if owner != info.st_uid or info.st_mode & 0o077:
            raise PermissionError(errno.EACCES, "another user owns it or may enter it")
        yield inside
    finally:
        flock(inside, UNLOCK)  # closing would not unlock it, had a child been forked meanwhile
        os.close(inside)


def _open(folder: Path, inside: int) -> Mapping | None:
    """None if the file is missing or is no table."""
    flags = os.O_RDWR | os.O_NOFOLLOW
    try:
        mapped = os.open(FILE, flags, dir_fd=inside)
    except FileNotFoundError:
        return None
    try:
        header = os.pread(mapped, layout.HEADER.size, 0).ljust(layout.HEADER.size)
        magic, version, buckets, _ = layout.HEADER.unpack(header)
        expected = layout.MAGIC, layout.VERSION, layout.size_of(buckets)
        if not buckets or (magic, version, os.fstat(mapped).st_size) != expected:
            return None
        # Mapping every page now spares each new client a page fault.
        memory = mmap.mmap(mapped, 0, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0))
        return Mapping(memory, folder / FILE, os.open(FILE, flags, dir_fd=inside))
    finally:
        os.close(mapped)


def _open_or_create(folder: Path, inside: int, options: StoreOptions, resize: bool) -> Mapping:
    # One process at a time, until it leaves the folder.
    for pause in pauses(options.timeout * 3):
        if not flock(inside, TRY_LOCK):
            break
        time.sleep(pause)
    buckets = layout.buckets_for(options.counters)
    old = _open(folder, inside)
    if old and (old.table.buckets == buckets or not resize):
        return old
    try:
        _remove_abandoned(folder)
        _create(folder, inside, buckets, old, options.timeout)
    except OSError:
        if not old:
            raise
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink("new", dir_fd=inside)
    if new := _open(folder, inside):
        return new
    raise FileNotFoundError(errno.ENOENT, "the file vanished as it was made")


def _create(folder: Path, inside: int, buckets: int, old: Mapping | None, timeout: float) -> None:
    size = layout.size_of(buckets)
    if shutil.disk_usage(folder).free < size + _SPARE_ROOM:
        raise OSError(errno.ENOSPC, f"it needs {size + _SPARE_ROOM >> 20} MiB free")
    flags = os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    with open(os.open("new", flags, 0o600, dir_fd=inside), "r+b") as file:
        # Written out, not left sparse: a page that a full disk cannot supply is SIGBUS.
        file.write(layout.new_header(buckets, old.table.salt if old else None))
        while file.tell() < size:
            file.write(bytes(min(size - file.tell(), 1 << 20)))
        file.flush()
        new = table.Table(mmap.mmap(file.fileno(), 0))

    def publish() -> None:
        os.rename("new", FILE, src_dir_fd=inside, dst_dir_fd=inside)

    if not old:
        return publish()

    def succeed(outgoing: table.Table, *_: None) -> None:
        new.adopt(outgoing)
        publish()
        old.retire()

    for pause in pauses(timeout):
        try:
            return old.run(succeed)
        except Retired:
            return publish()
        except Busy:
            time.sleep(pause)


def _remove_abandoned(own: Path) -> None:
    """Free the tables of earlier deployments: long unused, and with no live counter."""
    for folder in own.parent.glob(f"{_FOLDER}*-{os.geteuid()}"):
        with contextlib.suppress(OSError), _enter(folder, os.geteuid()) as inside:
            idle = time.time() - os.stat(FILE, dir_fd=inside).st_mtime
            if folder == own or idle < _ABANDONED_AFTER or not (other := _open(folder, inside)):
                continue
            batches = (other.table.copy(at, at + 1024) for at in range(0, other.table.ways, 1024))
            if not any(layout.counters(*batch, {}, None) for batch in batches):
                os.unlink(FILE, dir_fd=inside)
                folder.rmdir()
