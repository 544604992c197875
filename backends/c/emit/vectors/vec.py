"""The type of a vector, and the types that go with it."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.dsl.types import DType

SEGMENT_BYTES = 16  # the narrowest register; shuffles are cheapest when no lane leaves its segment of a wider one


class Vec(NamedTuple):
    """`lanes` elements of a type that may be narrow. One lane is a plain C scalar."""

    dtype: DType
    lanes: int

    @property
    def value(self) -> Vec:
        """What holds it in a register."""
        return self.of(DType.i32 if self.dtype is DType.bool else self.dtype.compute)

    @property
    def raw(self) -> Vec:
        """What holds it in memory."""
        if self.dtype is DType.bool or (self.dtype.is_float and self.dtype.bits < 32):
            return self.of(DType[f"u{self.dtype.bits}"])
        return self

    @property
    def size(self) -> int:
        """Its bytes in memory."""
        return self.dtype.size * self.lanes

    def of(self, dtype: DType) -> Vec:
        return Vec(dtype, self.lanes)

    def by(self, lanes: int) -> Vec:
        return Vec(self.dtype, lanes)

    def twin(self, kind: str) -> Vec:
        """The `i`, `u` or `f` type that is as wide as the value."""
        return self.of(DType[f"{kind}{self.value.dtype.bits}"])

    def __str__(self) -> str:
        return f"{self.dtype}x{self.lanes}" if self.lanes > 1 else str(self.dtype)
