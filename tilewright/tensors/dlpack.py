"""Arrays over DLPack tensors, `bfloat16` ones included, which NumPy alone refuses."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from tilewright.backends.geometry import Array, numpy_dtype
from tilewright.dsl.types import DType

_INTEGER, _BRAIN_FLOAT = 0, 4  # DLDataTypeCode
_POINTER = ctypes.sizeof(ctypes.c_void_p)
# Where the DLTensor starts in each kind of capsule. Its data pointer, device and rank come before its type.
_STARTS = {b"dltensor": 0, b"dltensor_versioned": 8 + 2 * _POINTER + 8}
_TYPE_OFFSET = _POINTER + 12

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_address_of = ctypes.PYFUNCTYPE(ctypes.c_size_t, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Relabelled:
    """Passes on another object's capsule, in which bfloat16 elements are called int16."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.is_bfloat16 = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        name = _name_of(capsule) if type(capsule).__name__ == "PyCapsule" else None
        if name in _STARTS:
            kind = (ctypes.c_uint8 * 2).from_address(_address_of(capsule, name) + _STARTS[name] + _TYPE_OFFSET)
            if tuple(kind) == (_BRAIN_FLOAT, 16):
                kind[0], self.is_bfloat16 = _INTEGER, True
        return capsule


def as_array(value: Any) -> Array:
    source = _Relabelled(value)
    array: Array = np.from_dlpack(source)
    return array.view(numpy_dtype(DType.bf16)) if source.is_bfloat16 else array
