"""The columns of the machine table."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.dsl.types import DType

_NARROWEST_LANE_BYTES = 4  # narrow types and masks are widened to this while computing


class Feature(NamedTuple):
    """An extension of the instruction set, under each of its names."""

    linux: str  # in /proc/cpuinfo, and so in messages
    numpy: tuple[str, ...]  # in NumPy's table of what the process can run; the first that NumPy knows decides
    macro: str  # that the C compiler defines when it may use the feature
    flag: str | None  # that allows it; None if the architecture always has it
    cpu_supports: str | None  # for `__builtin_cpu_supports`; None if some compiler lacks a name for it


class DotUnit(NamedTuple):
    """A way to multiply and add, and the tile of sums that a `dot` keeps in registers when it goes that way."""

    operands: tuple[DType, ...]  # the element types that it takes
    tile_rows: int
    tile_vectors: int


class Target(NamedTuple):
    name: str
    vector_bytes: int
    registers: int
    l2_bytes: int
    dot_units: tuple[DotUnit, ...]  # best first; the last is plain vector arithmetic, which takes every type
    features: tuple[Feature, ...] = ()  # what the CPU must have
    tuning_flags: tuple[str, ...] = ()  # for the C compiler; they change only the speed

    @property
    def flags(self) -> tuple[str, ...]:
        """All that the C compiler is told about this target."""
        return (*(feature.flag for feature in self.features if feature.flag), *self.tuning_flags)

    @property
    def tile_rows(self) -> int:
        return self.dot_units[-1].tile_rows

    @property
    def tile_vectors(self) -> int:
        return self.dot_units[-1].tile_vectors

    def lanes(self, dtype: DType) -> int:
        """How many values of this type one vector holds while computing."""
        return self.vector_bytes // max(_NARROWEST_LANE_BYTES, dtype.size)

    def dot_unit(self, dtype: DType) -> DotUnit:
        return next(unit for unit in self.dot_units if dtype in unit.operands)

    def panel_width(self, dtype: DType) -> int:
        """The width, in elements, of the panels into which a `dot` packs its operand: one row of the register tile."""
        return self.dot_unit(dtype).tile_vectors * self.lanes(dtype)

    def portable(self) -> Target:
        """The same row in plain C: slow, but it lets any machine test this vector width."""
        return self._replace(name=f"portable{self.vector_bytes}", features=(), tuning_flags=())
