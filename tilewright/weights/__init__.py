"""Weights on disk. `docs/shipping.md` states the format, whose version 1 every release must read."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from typing import Any

from tilewright.dsl.diagnostics import TileError, TileTypeError
from tilewright.weights import container, kinds, parts

__all__ = ["load_weights", "save_weights"]

FORMAT = 1
_FORMAT, _WEIGHTS, _CHECKSUM = "tilewright_format", "tilewright_weights", "tilewright_crc32"
# What a description that is not as `save_weights` writes it can make its reader raise.
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, TileError)


def save_weights(path: str | os.PathLike[str], weights: Mapping[str, Any]) -> None:
    """Writes arrays, Tensors, and prepacked and quantised weights to one safetensors file, each under its name.

    The file appears whole or not at all, and weights that are mapped from an earlier one stay valid.
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(weights, Mapping):
        raise TileTypeError("save_weights takes a path, and then a dict of weights by name")
    described: dict[str, Any] = {}
    stored: dict[str, container.Item] = {}
    for name, weight in weights.items():
        if not isinstance(name, str) or name == container.METADATA or name.encode(errors="replace").decode() != name:
            raise TileTypeError(f"a weight cannot be called {name!r:.80}: its name must be a string")
        kind, options, values = kinds.take_apart(weight, name)
        described[name] = {"kind": kind, "options": options, "parts": {}}
        for part, value in values.items():
            key = name if part == kinds.MAIN else f"{name}:{part}"
            if key in stored:
                raise TileTypeError(f"two weights would both be stored as {key!r}: rename one")
            stored[key] = parts.item(value, name)
            described[name]["parts"][part] = {"key": key, **parts.describe(value)}

    def metadata(checksums: Mapping[str, str]) -> dict[str, str]:
        for weight in described.values():
            for part in weight["parts"].values():
                part["crc32"] = checksums[part["key"]]
        text = json.dumps(described)
        return {_FORMAT: str(FORMAT), _WEIGHTS: text, _CHECKSUM: _checksum(text)}

    container.write(path, stored, metadata)


def load_weights(path: str | os.PathLike[str], *, verify: bool = True) -> dict[str, Any]:
    """What `save_weights` wrote, mapped from the file and read-only. What was packed for another CPU is repacked.

    A damaged file is a TileError. With `verify=False` the elements are not checked, nor read until they are used.
    """
    try:
        metadata, arrays = container.read(path)
    except _MALFORMED as error:
        raise TileError(f"{os.fspath(path)} is damaged, or is no safetensors file: {_reason(error)}") from None
    _check_format(os.fspath(path), metadata)
    try:
        if metadata[_CHECKSUM] != _checksum(metadata[_WEIGHTS]):
            raise ValueError("the description of its weights does not match its checksum")
        return {name: _weight(one, arrays, verify) for name, one in json.loads(metadata[_WEIGHTS]).items()}
    except _MALFORMED as error:
        raise TileError(f"{os.fspath(path)} is damaged: {_reason(error)}") from None


def _check_format(path: str, metadata: Mapping[str, Any]) -> None:
    if _FORMAT not in metadata:
        raise TileError(
            f"{path} does not say its format: tw.save_weights did not write it, or it is damaged",
            notes=["the safetensors package reads an ordinary checkpoint"],
        )
    if metadata[_FORMAT] != str(FORMAT):
        raise TileError(
            f"{path} has weights in format {metadata[_FORMAT]!s:.20}, and this Tilewright reads up to format {FORMAT}",
            notes=["upgrade Tilewright, unless the file is damaged"],
        )


def _weight(description: Any, arrays: Mapping[str, Any], verify: bool) -> Any:
    values = {}
    for name, part in description["parts"].items():
        array = arrays[part["key"]]
        if verify and container.checksum(array) != part["crc32"]:
            raise ValueError(f"the elements of {part['key']!r} do not match their checksum")
        values[name] = parts.restore(part, array)
    return kinds.put_together(description["kind"], description["options"], values)


def _checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def _reason(error: Exception) -> str:
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    return error.message if isinstance(error, TileError) else str(error)
