"""The cache on disk: private to its user, bounded in size, and never needed for a right answer.

An entry is one file that appears atomically and ends in a checksum of its name and contents, so readers and writers
need no lock, and a damaged entry is simply a miss. No function here fails because the folder is unusable.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
import time
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, TypeAlias

from tilewright.dsl.diagnostics import TileTypeError

DEFAULT_MEGABYTES = 256
_CHECKSUM_BYTES = 32
_HOUR = 3600
_NAME_DIGITS = 32
# The folder may be one that the user keeps other things in.
_OUR_FILES = rf"tw-[0-9a-f]{{{_NAME_DIGITS}}}\.[a-z]+(\.[0-9a-f]+\.tmp)?"

_SUBJECT_DIGITS = 24  # the rest of a name tell its makers apart

# All that an entry depends on; or a pair of what it is and who made it, where any maker's might do.
Key: TypeAlias = str | tuple[str, str]


class CacheInfo(NamedTuple):
    path: str
    entries: int
    size: int  # in bytes, as is `limit`
    limit: int

    def __str__(self) -> str:
        return f"{self.path}: {self.entries} entries, {self.size / 2**20:.1f} MB of at most {self.limit / 2**20:g} MB"


def read(key: Key, suffix: str = ".bin") -> bytes | None:
    """What was written under `key`, if it is still there and whole."""
    path = _path(key, suffix)
    return _read_checked(path) if path else None


def find(key: Key, suffix: str) -> str | None:
    """The file of a whole entry. It holds the data and then the checksum, which a library's loader ignores."""
    path = _path(key, suffix)
    return path if path and _read_checked(path) is not None else None


def from_any_maker(subject: str, suffix: str) -> Iterator[tuple[str, bytes]]:
    """The file and the data of each whole entry whose key is `subject` and a maker, the latest used first."""
    start = f"tw-{_digest(subject)[:_SUBJECT_DIGITS]}"
    files = [file for file in _files(private_folder(), start) if file[0].endswith(suffix)]
    for path, _ in sorted(files, key=lambda file: -file[1].st_mtime_ns):
        if (data := _read_checked(path)) is not None:
            yield path, data


def write(key: Key, data: bytes, suffix: str = ".bin") -> str | None:
    """Stores `data` under `key`, which must cover all that it depends on. Returns its file, or None on failure."""
    path = _path(key, suffix)
    return path if path and _replace(path, data + _checksum(path, data)) else None


def write_log(text: str) -> str | None:
    """Keeps text for a person to read. Returns its file, or None on failure."""
    path = _path(text, ".log")
    return path if path and _replace(path, text.encode(errors="replace")) else None


def info() -> CacheInfo:
    """Where the cache is and how full."""
    folder = private_folder()
    files = _files(folder)
    return CacheInfo(folder or _chosen_folder(), len(files), sum(status.st_size for _, status in files), _limit())


def clear() -> int:
    """Removes every entry, and returns how many. Running processes keep what they have loaded."""
    return sum(_remove(path) for path, _ in _files(private_folder()))


def private_folder() -> str | None:
    """We run what is in the cache, so nobody else may write there. In a shared folder each user gets their own."""
    with suppress(OSError):
        chosen = _chosen_folder()
        os.makedirs(chosen, mode=0o700, exist_ok=True)
        if _is_private(os.stat(chosen)):
            return chosen
        own = os.path.join(chosen, f"tilewright-{os.geteuid()}")
        with suppress(FileExistsError):
            os.mkdir(own, mode=0o700)
        if _make_private(own):
            return own
        warnings.warn(
            f"Tilewright is building without its cache, because it cannot keep other users from writing to {own}. "
            "Set TILEWRIGHT_CACHE_DIR to a folder of your own",
            RuntimeWarning,
            stacklevel=1,  # from this one line, so that it shows once
        )
    return None


def create_private_file(path: str, contents: bytes) -> None:
    """Raises OSError if the name is taken, even by a link."""
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(contents)


def _chosen_folder() -> str:
    folder = os.environ.get("TILEWRIGHT_CACHE_DIR")
    if not folder:
        import platformdirs

        folder = platformdirs.user_cache_dir("tilewright")
    return os.path.abspath(os.path.expanduser(folder))


def _make_private(folder: str) -> bool:
    """Undoes a `chmod -R g+w`. The entries that it opened to others stay misses until they are written again."""
    try:
        handle = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError:
        return False
    try:
        status = os.fstat(handle)
        if status.st_uid == os.geteuid() and not _is_private(status):
            with suppress(OSError):  # some disks keep no modes
                os.fchmod(handle, 0o700)
        return _is_private(os.fstat(handle))
    finally:
        os.close(handle)


def _is_private(status: os.stat_result) -> bool:
    if not hasattr(os, "geteuid"):
        return True  # Windows has no owners and modes of this kind, and keeps each user's cache folder private
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _limit() -> int:
    text = os.environ.get("TILEWRIGHT_CACHE_MB", "").strip() or str(DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise TileTypeError(f"TILEWRIGHT_CACHE_MB must be a whole number of megabytes, and is {text!r}")
    return int(text) << 20


def _path(key: Key, suffix: str) -> str | None:
    folder = private_folder()
    subject, maker = (key, "") if isinstance(key, str) else key
    digits = _digest(subject)[:_SUBJECT_DIGITS] + _digest(maker)
    return os.path.join(folder, f"tw-{digits[:_NAME_DIGITS]}{suffix}") if folder else None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()


def _checksum(path: str, data: bytes) -> bytes:
    return hashlib.sha256(os.path.basename(path).encode() + data).digest()


def _read_checked(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            status = os.fstat(file.fileno())
            contents = file.read()
    except OSError:
        return None
    data = contents[:-_CHECKSUM_BYTES]
    if not _is_private(status) or contents[-_CHECKSUM_BYTES:] != _checksum(path, data):
        return None
    if time.time() - status.st_mtime > _HOUR:
        with suppress(OSError):
            os.utime(path)  # eviction goes by this time
    return data


def _replace(path: str, contents: bytes) -> bool:
    limit = _limit()
    temporary = f"{path}.{os.urandom(8).hex()}.tmp"
    try:
        create_private_file(temporary, contents)
        os.replace(temporary, path)
    except OSError:
        _remove(temporary)
        return False
    _evict(os.path.dirname(path), limit, keep=path)
    return True


def _evict(folder: str, limit: int, keep: str) -> None:
    """Removes what killed writers left, and the entries longest unused until the rest fit."""
    files = sorted(_files(folder), key=lambda file: file[1].st_mtime_ns)
    size = sum(status.st_size for _, status in files)
    for path, status in files:
        is_abandoned = time.time() - status.st_mtime > _HOUR
        unwanted = is_abandoned if path.endswith(".tmp") else size > limit
        if unwanted and path != keep:
            _remove(path)
            size -= status.st_size


def _files(folder: str | None, start: str = "") -> list[tuple[str, os.stat_result]]:
    files = []
    if folder:
        is_ours = re.compile(_OUR_FILES).fullmatch
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith(start) and is_ours(entry.name):
                    with suppress(OSError):  # another process may be evicting too
                        files.append((entry.path, entry.stat(follow_symlinks=False)))
    return files


def _remove(path: str) -> bool:
    try:
        os.remove(path)
    except OSError:
        return False
    return True
