"""The type of a vector, and the types that go with it."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.dsl.types import DType

SEGMENT_BYTES = 16  # the narrowest register; shuffles are cheapest when no lane leaves its segment of a wider one


class Vec(NamedTuple):
    """`lanes` elements, on a CPU whose registers have `register` bytes. One lane is a plain C scalar."""

    dtype: DType
    lanes: int
    register: int

    @property
    def value(self) -> Vec:
        """What holds it in registers. A bool is a mask, in narrower lanes if it would not otherwise fit in one."""
        if self.dtype is DType.bool:
            lane_bytes = min(4, max(1, self.register // self.lanes))
            return self.of(DType[f"i{8 * lane_bytes}"])
        return self.promoted if self.dtype.is_float else self

    @property
    def promoted(self) -> Vec:
        """The type in which the language computes with it."""
        return self.of(self.dtype.compute)

    @property
    def is_wide(self) -> bool:
        """Whether it takes several registers. It is then a struct of halves, since gcc scalarises such vectors."""
        return self.value.size > self.register

    @property
    def half(self) -> Vec:
        return self.by(self.lanes // 2)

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
        return self._replace(dtype=dtype)

    def by(self, lanes: int) -> Vec:
        return self._replace(lanes=lanes)

    def viewed_as(self, dtype: DType) -> Vec:
        """The same bytes in other lanes."""
        return self.of(dtype).by(self.value.size // dtype.size)

    def twin(self, kind: str) -> Vec:
        """The `i`, `u` or `f` type that is as wide as the value. No float is narrower than f32."""
        bits = self.value.dtype.bits
        return self.of(DType[f"{kind}{max(bits, 32) if kind == 'f' else bits}"])

    def __str__(self) -> str:
        return f"{self.dtype}x{self.lanes}" if self.lanes > 1 else str(self.dtype)
