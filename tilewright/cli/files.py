"""The `.npy` and `.npz` files that the command line reads and writes."""

from __future__ import annotations

import io
import os
import shutil
import tokenize
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import IO

import numpy as np

from tilewright.backends.geometry import Array, numpy_dtype
from tilewright.dsl.diagnostics import TileTypeError
from tilewright.dsl.types import DType

# What NumPy and zipfile raise for a file that is damaged, encrypted, pickled or of another kind.
_UNREADABLE = (ValueError, EOFError, SyntaxError, RuntimeError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)
_DESCRIPTION_BYTES = 32  # the type comes first in a .npy header, within this many bytes of the file's start


def exists(word: str) -> bool:
    return os.path.isfile(_split(word)[0])


def _split(word: str) -> tuple[str, str | None]:
    """The path, and the array's name if the word is `FILE.npz:NAME`."""
    path, _, key = word.rpartition(":")
    if os.path.isfile(path) and not os.path.exists(word):
        return path, key
    return word, None


def read(word: str, parameter: str) -> Array:
    """The array for a parameter, row-major and in this machine's byte order however it was saved. Never unpickles."""
    path, key = _split(word)
    try:
        with open(path, "rb") as file:
            if key is None and not file.peek(2).startswith(b"PK"):
                return _read_npy(file)
            with zipfile.ZipFile(file) as archive, archive.open(_member(archive, path, key, parameter)) as member:
                return _read_npy(member)
    except _UNREADABLE as error:
        raise TileTypeError(f"{word}, for {parameter}, is not a .npy or .npz file of numbers: {error}") from None


def _member(archive: zipfile.ZipFile, path: str, key: str | None, parameter: str) -> str:
    members = {name.removesuffix(".npy"): name for name in archive.namelist() if name.endswith(".npy")}
    if key is None and len(members) == 1:
        return members.popitem()[1]
    wanted = parameter if key is None else key
    if wanted not in members:
        notes = [f"choose one with {parameter}={path}:{next(iter(members))}"] if members else []
        raise TileTypeError(f"{path} has no array {wanted}: it has {', '.join(members) or 'none'}", notes=notes)
    return members[wanted]


def _read_npy(file: IO[bytes]) -> Array:
    start = file.read(_DESCRIPTION_BYTES)
    file.seek(0)
    array: Array = np.lib.format.read_array(file, allow_pickle=False)
    # NumPy saves bf16 as two raw bytes. It records their order, but drops it when it loads them.
    if array.dtype == np.dtype("V2"):
        bits = array.view(">u2" if b"'>V2'" in start else "<u2")
        return np.asarray(bits, np.uint16, order="C").view(numpy_dtype(DType.bf16))
    return np.asarray(array, array.dtype.newbyteorder("="), order="C")


def is_archive(path: str) -> bool:
    return path.lower().endswith(".npz")


def check_writable(paths: Sequence[str]) -> None:
    """Finds what would stop `write`, before the kernel runs."""
    seen: dict[str, str] = {}
    for path in paths:
        real = os.path.realpath(path)
        if os.path.isdir(real) or not os.path.basename(path):
            raise TileTypeError(f"-o takes a file, and {path!r} is a folder")
        if not os.path.isdir(os.path.dirname(real)):
            raise TileTypeError(f"cannot write {path}: there is no folder {os.path.dirname(path)}")
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise TileTypeError(f"cannot write {path}: it is read-only")
        if real in seen and not _is_stream(path):
            raise TileTypeError(f"-o {seen[real]} and -o {path} are one file, so a result would be lost")
        seen[real] = path


def write(files: Sequence[tuple[str, Mapping[str, Array]]]) -> None:
    """Writes each path's arrays under exactly that path."""
    replace((path, _encode(path, arrays)) for path, arrays in files)


def replace(files: Iterable[tuple[str, bytes | memoryview]]) -> None:
    """No file is replaced until all are complete."""
    drafts: dict[str, str] = {}
    try:
        for path, content in files:
            if _is_stream(path):
                with open(path, "wb") as stream:
                    stream.write(content)
                continue
            real = os.path.realpath(path)  # a link keeps leading to the file
            drafts[real] = os.path.join(os.path.dirname(real), f".tilewright-{uuid.uuid4().hex}")
            try:
                with open(drafts[real], "xb") as draft:
                    draft.write(content)
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None
            if os.path.exists(real):
                shutil.copymode(real, drafts[real])
        for real, finished in drafts.items():
            os.replace(finished, real)
    finally:
        for leftover in drafts.values():
            with suppress(FileNotFoundError):
                os.remove(leftover)


def _is_stream(path: str) -> bool:
    """Whether this is a pipe or a device, such as /dev/stdout, which must not be replaced."""
    return os.path.exists(path) and not os.path.isfile(os.path.realpath(path))


def _encode(path: str, arrays: Mapping[str, Array]) -> memoryview:
    """`np.savez` would take an array called `file` or `allow_pickle` for its own parameter."""
    content = io.BytesIO()
    if is_archive(path):
        with zipfile.ZipFile(content, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    _write_npy(member, array)
    else:
        [array] = arrays.values()
        _write_npy(content, array)
    return content.getbuffer()


def _write_npy(file: IO[bytes], array: Array) -> None:
    if array.dtype.name == "bfloat16":  # which NumPy would load as raw bytes; f32 holds every such value
        array = array.astype(np.float32)
    np.lib.format.write_array(file, array, allow_pickle=False)
