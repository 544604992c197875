"""Safetensors files: a header's length, the header in JSON, and the arrays' bytes, with no gaps.

The package of that name copies what it reads into NumPy, and aligns arrays only to their elements.
"""

from __future__ import annotations

import json
import math
import mmap
import os
import shutil
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tilewright.backends.geometry import Array, numpy_dtype
from tilewright.dsl.types import DType
from tilewright.tensors import operands
from tilewright.tensors.pool import ALIGNMENT

METADATA = "__metadata__"
_LENGTH_BYTES = 8
_MOST_HEADER_BYTES = 100_000_000  # the format's own limit
_TYPES = {dtype.name.upper(): dtype for dtype in DType}


class Item(NamedTuple):
    """An array that is made only when its turn comes, so that copies never pile up."""

    dtype: DType
    shape: tuple[int, ...]
    make: Callable[[], Array]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.size


def write(
    path: str | os.PathLike[str], items: Mapping[str, Item], metadata: Callable[[Mapping[str, str]], dict[str, str]]
) -> None:
    """`metadata` is given each item's checksum, on which its length must not depend."""
    # Those whose sizes would leave the next one unaligned go last.
    keys = sorted(items, key=lambda key: -math.gcd(items[key].size, ALIGNMENT))
    checksums = dict.fromkeys(keys, "0" * 8)

    def header() -> bytes:
        entries: dict[str, Any] = {METADATA: metadata(checksums)}
        end = 0
        for key in keys:
            dtype, shape, _ = items[key]
            start, end = end, end + items[key].size
            entries[key] = {"dtype": dtype.name.upper(), "shape": shape, "data_offsets": (start, end)}
        text = json.dumps(entries).encode()
        text += b" " * (-(_LENGTH_BYTES + len(text)) % ALIGNMENT)
        return len(text).to_bytes(_LENGTH_BYTES, "little") + text

    final = Path(os.path.realpath(path))
    if final.exists() and not final.is_file():
        raise OSError(f"{os.fspath(path)} is a folder, a pipe or a device, and weights need a file")
    temporary = final.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            if final.exists():
                shutil.copymode(final, temporary)
            file.seek(len(header()))
            for key in keys:
                array = np.asarray(items[key].make(), _little_endian(items[key].dtype), order="C")
                checksums[key] = checksum(array)
                file.write(_bytes_of(array))
            file.seek(0)
            file.write(header())
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(final)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None  # and not the temporary name
    finally:
        temporary.unlink(missing_ok=True)


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, Array]]:
    """The metadata, and each array as a read-only view of the file. A malformed file raises one of Python's errors."""
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
        start = _LENGTH_BYTES + length
        if start > size or length > _MOST_HEADER_BYTES:
            raise ValueError(f"its header does not fit in its {size:,} bytes")
        entries = dict(json.loads(file.read(length).decode()))
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    metadata = dict(entries.pop(METADATA, None) or {})
    wanted = start + max((entry["data_offsets"][1] for entry in entries.values()), default=0)
    if wanted != size:
        raise ValueError(f"it should have {wanted:,} bytes, and has {size:,}")
    arrays, end = {}, 0
    for key, entry in sorted(entries.items(), key=lambda pair: pair[1]["data_offsets"]):
        if entry["dtype"] not in _TYPES:
            raise ValueError(f"{key!r} has elements of type {entry['dtype']}, which kernels cannot use")
        arrays[key] = np.ndarray(entry["shape"], _little_endian(_TYPES[entry["dtype"]]), memory, start + end)
        if entry["data_offsets"] != [end, end + arrays[key].nbytes]:
            raise ValueError(f"the place of {key!r} does not fit its shape")
        end += arrays[key].nbytes
    return metadata, arrays


def checksum(array: Array) -> str:
    """The CRC-32 of a text such as `F32 2 3`, and then of the bytes."""
    words = [operands.element_type(array.dtype, "the array").name.upper(), *map(str, array.shape)]
    return f"{zlib.crc32(_bytes_of(array), zlib.crc32(' '.join(words).encode())):08x}"


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _little_endian(dtype: DType) -> np.dtype[Any]:
    native = numpy_dtype(dtype)
    return native if np.little_endian else native.newbyteorder("<")
