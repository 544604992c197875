"""Element types and layouts."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple


class DType(Enum):
    """An element type. Its `name` is its spelling in the language."""

    bool = ("b", 8)
    i8 = ("i", 8)
    u8 = ("u", 8)
    i16 = ("i", 16)
    u16 = ("u", 16)
    i32 = ("i", 32)
    u32 = ("u", 32)
    i64 = ("i", 64)
    u64 = ("u", 64)
    f16 = ("f", 16)
    bf16 = ("f", 16, "brain")
    f32 = ("f", 32)
    f64 = ("f", 64)

    def __init__(self, kind: str, bits: int, *_: str) -> None:
        self.kind = kind
        self.bits = bits
        self.size = bits // 8
        self.is_float = kind == "f"
        self.is_integer = kind in "iu"

    @property
    def compute(self) -> DType:
        """The type of a value loaded from a tensor of this type: narrow types exist only in memory."""
        if self.bits >= 32 or self is DType.bool:
            return self
        return DType.f32 if self.is_float else DType.i32

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type, or of bool."""
        if self is DType.bool:
            return 0, 1
        if self.kind == "u":
            return 0, 2**self.bits - 1
        return -(2 ** (self.bits - 1)), 2 ** (self.bits - 1) - 1

    def __str__(self) -> str:
        return self.name

    __repr__ = __str__


class Digit(NamedTuple):
    """One entry of a storage order: `coordinate // divisor % modulus` of a logical axis."""

    axis: int
    divisor: int = 1
    modulus: int | None = None  # None for the axis's outermost digit


@dataclass(frozen=True)
class Layout:
    """Named logical axes and their storage order, outermost first. Equality ignores `name`."""

    axes: tuple[str, ...]
    order: tuple[Digit, ...]
    name: str = field(default="", compare=False)

    def digits(self, axis: int) -> tuple[Digit, ...]:
        """The digits of one axis, most significant first."""
        own = (digit for digit in self.order if digit.axis == axis)
        return tuple(sorted(own, key=lambda digit: (digit.modulus is not None, -digit.divisor)))

    def blocks(self, axis: int) -> tuple[int, ...]:
        """The sizes of an axis's inner digits, most significant first: `(16,)` for `c` in nChw16c."""
        return tuple(digit.modulus for digit in self.digits(axis) if digit.modulus is not None)

    @property
    def is_blocked(self) -> bool:
        return len(self.order) > len(self.axes)
