"""The columns of the machine table."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.dsl.types import DType

_NARROWEST_LANE_BYTES = 4  # narrow types and masks are widened to this while computing
WORD_BYTES = 4


class Feature(NamedTuple):
    """An extension of the instruction set, under each of its names."""

    linux: str  # in /proc/cpuinfo, and so in messages
    numpy: tuple[str, ...]  # in `cpu_features`, which is mostly NumPy's table; the first name that it knows decides
    macro: str  # that the C compiler defines when it may use the feature
    flag: str | None  # that allows it; None if the architecture always has it
    cpuid: tuple[int, int, int, int] | None = None  # on x86: the leaf, the subleaf, the register (EAX is 0) and the bit
    hwcap: tuple[int, int] | None = None  # on Arm under Linux: the argument of `getauxval`, and the bit


class DotUnit(NamedTuple):
    """An instruction that multiplies narrow numbers. Each 32-bit lane, a word, holds several steps of the sum."""

    op: str  # its template in emit/vectors/units.h, which has a portable form too
    broadcast: DType  # the elements of the operand that is broadcast
    vector: DType  # and of the one that is read in vectors
    speed: float  # its multiply-adds in the time of one in f32
    swapped: bool = False  # `op` takes the vector operand first
    broadcast_range: tuple[int, int] | None = None  # if it is exact only for part of the type
    vector_range: tuple[int, int] | None = None
    tile_rows: int | None = None  # if the target's register tile would leave it too few registers
    flushes: bool = False  # it takes subnormal numbers for zero
    is_matrix: bool = False  # it multiplies whole tiles of 16 rows, in registers of its own

    @property
    def steps(self) -> int:
        return WORD_BYTES // self.vector.size

    @property
    def in_terms(self) -> bool:
        """Whether it takes f32 numbers, and splits each into three bf16 terms."""
        return self.vector is DType.f32

    @property
    def name(self) -> str:
        return f"{self.op} {self.broadcast} by {self.vector}"


class Target(NamedTuple):
    name: str
    vector_bytes: int
    registers: int
    l2_bytes: int
    tile_rows: int  # of the sums that a `dot` keeps in registers
    tile_vectors: int
    dot_units: tuple[DotUnit, ...] = ()  # best first; a `dot` that fits none goes through plain vector arithmetic
    terms_unit: DotUnit | None = None  # for large f32 products
    features: tuple[Feature, ...] = ()  # what the CPU must have
    tuning_flags: tuple[str, ...] = ()  # for the C compiler; they change only the speed

    @property
    def flags(self) -> tuple[str, ...]:
        """All that the C compiler is told about this target."""
        return (*(feature.flag for feature in self.features if feature.flag), *self.tuning_flags)

    def lanes(self, dtype: DType) -> int:
        """How many values of this type one vector holds while computing."""
        return self.vector_bytes // max(_NARROWEST_LANE_BYTES, dtype.size)

    def dot_unit(self, name: str) -> DotUnit:
        return next(unit for unit in self.dot_units if unit.name == name)

    def panel_width(self, dtype: DType) -> int:
        """The width, in elements, of the panels into which a `dot` packs its operand: one row of the register tile."""
        return self.tile_vectors * self.lanes(dtype)

    def portable(self) -> Target:
        """The same row in plain C: slow, but it lets any machine test this vector width."""
        return self._replace(name=f"portable{self.vector_bytes}", features=(), tuning_flags=())
