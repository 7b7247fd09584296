"""Finding, creating and replacing the file that a project's processes share.

It is <root>/ratelimit-window-<project>-<user id>/counters-v2, in a folder that only its
owner can enter. Every step goes through that folder's descriptor and follows no link.
"""

import contextlib
import errno
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from django.utils.translation import gettext

from ..base import StoreError, StoreOptions
from . import documents, format1, layout
from .locks import TRY_LOCK, UNLOCK, flock, wait_for_flock
from .mapping import Mapping, extend

FILE = f"counters-v{layout.VERSION}"

logger = logging.getLogger("ratelimit_window")

_FOLDER = "ratelimit-window-"
_IN_USE = 10  # seconds; a worker touches its file every second
_ABANDONED_AFTER = 3600  # seconds
_OTHER_KEYS = 3  # unused tables that are kept of the same settings under other secret keys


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
    reasons = []
    for folder in sorted(_folders(options, options.project), key=lambda f: not os.path.lexists(f)):
        try:
            if not options.observe:
                folder.mkdir(mode=0o700, exist_ok=True)
            with _enter(folder, os.geteuid()):
                return folder
        except OSError as error:
            reasons.append(f"{folder}: {error.strerror}")
    raise OSError("; ".join(reasons) or "there is no temporary directory")


def share(options: StoreOptions, lost: Mapping | None = None) -> tuple[Mapping, bool]:
    """This user's table, and whether it had to be made. A new one is a copy of `lost`, if given.

    Raises OSError with every reason if no folder works.
    """

    def drawbacks(folder: Path) -> tuple[bool, bool]:
        small = True  # as Docker's /dev/shm is
        with contextlib.suppress(OSError):
            small = (
                shutil.disk_usage(folder.parent).total < options.counters * layout.TYPICAL_RECORD
            )
        return not os.path.lexists(folder / FILE), small

    reasons = []
    for folder in sorted(_folders(options, options.project), key=drawbacks):
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            with _enter(folder, os.geteuid()) as inside:
                # Another worker may be taking over a table of format 1, which takes a while.
                wait_for_flock(inside, TRY_LOCK, max(options.timeout, 3))
                if found := _open(options, folder, inside):
                    _remove_format1(options)
                    return found, False
                if not lost:
                    _remove_unused(options, folder)
                _create(options, folder, inside, lost)
                if found := _open(options, folder, inside):
                    return found, True
                raise FileNotFoundError(errno.ENOENT, "the file vanished as it was made")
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
                    if mapping := _open(options, folder, inside):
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
        "first limited request; it must run on this host, with the same settings module "
        "and SECRET_KEY."
    )
    raise OSError(message % places + "".join(reasons))


def _folders(options: StoreOptions, project: str) -> list[Path]:
    return [root / f"{_FOLDER}{project}-{os.geteuid()}" for root in roots(options)]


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


def _open(options: StoreOptions, folder: Path, inside: int, name: str = FILE) -> Mapping | None:
    """None if the file is missing or is no table."""
    try:
        descriptor = os.open(name, os.O_RDWR | os.O_NOFOLLOW, dir_fd=inside)
    except FileNotFoundError:
        return None
    size = layout.size_in(os.pread(descriptor, 64, 0))
    if layout.FIRST_SIZE <= size <= os.fstat(descriptor).st_size:
        return Mapping(options, folder / name, descriptor)
    os.close(descriptor)
    return None


def _create(options: StoreOptions, folder: Path, inside: int, lost: Mapping | None) -> None:
    size = lost.table.size if lost else layout.FIRST_SIZE
    flags = os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    try:
        with open(os.open("new", flags, 0o600, dir_fd=inside), "r+b") as file:
            file.write(lost.table.words if lost else layout.new_header())
            file.flush()
            if not extend(file.fileno(), size):
                raise OSError(errno.ENOSPC, "there is too little room")
        # A damaged table is still in place, and has had the counters of format 1 already.
        first = not lost and not os.path.lexists(folder / FILE)
        if first and (new := _open(options, folder, inside, "new")):
            for counter in _of_format1(options):
                new.table.merge(counter)
                new.refresh()
        os.rename("new", FILE, src_dir_fd=inside, dst_dir_fd=inside)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink("new", dir_fd=inside)


def _of_format1(options: StoreOptions) -> Iterator[layout.Saved]:
    """The old file stays, for the old workers of a rolling restart."""
    for folder in _folders(options, options.former_project):
        with contextlib.suppress(OSError), _enter(folder, os.geteuid()) as inside:
            yield from format1.saved(format1.read(inside, options.timeout))


def _remove_format1(options: StoreOptions) -> None:
    """Free the table that was taken over, once its workers are gone."""
    for folder in _folders(options, options.former_project):
        with contextlib.suppress(OSError), _enter(folder, os.geteuid()) as inside:
            if time.time() - os.stat(format1.FILE, dir_fd=inside).st_mtime > _ABANDONED_AFTER:
                os.unlink(format1.FILE, dir_fd=inside)
                folder.rmdir()


def _remove_unused(options: StoreOptions, own: Path) -> None:
    """Free the tables that earlier deployments, and workers with other secret keys, have left."""
    same_settings = f"{_FOLDER}{options.project.partition('.')[0]}."
    other_keys = []
    for folder in set(own.parent.glob(f"{_FOLDER}*-{os.geteuid()}")) - {own}:
        with contextlib.suppress(OSError, StoreError), _enter(folder, os.geteuid()) as inside:
            for name in {FILE, format1.FILE} & set(os.listdir(inside)):
                used_at = os.stat(name, dir_fd=inside).st_mtime
                if time.time() - used_at > _ABANDONED_AFTER and _is_empty(
                    options, folder, inside, name
                ):
                    beside = "rules-", documents.PREFIX
                    for each in name, *(n for n in os.listdir(inside) if n.startswith(beside)):
                        os.unlink(each, dir_fd=inside)
                    folder.rmdir()
                elif folder.name.startswith(same_settings):
                    other_keys.append((used_at, folder))
    if other_keys:
        logger.warning(
            "The local store found counters of the same settings under another SECRET_KEY, and "
            "starts from zero. If the key is random for each worker, each counts on its own: "
            "set a fixed SECRET_KEY."
        )
    unused = [folder for _, folder in sorted(other_keys) if not _is_open(folder)]
    for folder in unused[:-_OTHER_KEYS]:
        shutil.rmtree(folder, ignore_errors=True)


def _is_empty(options: StoreOptions, folder: Path, inside: int, name: str) -> bool:
    if name == format1.FILE:
        return not any(format1.saved(format1.read(inside, options.timeout)))
    other = _open(options, folder, inside)
    return not (other and any(other.saved()))


def _is_open(folder: Path) -> bool:
    """Only a mutex's users hold a flock. Any others put their table back when they miss it."""
    with contextlib.suppress(OSError), (folder / FILE).open("rb") as file:
        return bool(flock(file.fileno(), TRY_LOCK))
    return False
