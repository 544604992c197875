"""What the C of a kernel may assume about its arguments. All else is passed at run time, so that few calls build."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from tilewright.backends.c.passes.survey import expressions
from tilewright.backends.geometry import Dim, Geometry, Strand
from tilewright.dsl import ir
from tilewright.dsl.ir import statements
from tilewright.dsl.types import DType

TINY = 4  # extents up to this are constants
MOST_TAPS = 7  # and up to this, those of axes that slide a window
SHORT = 15  # extents up to this are known to be short, which steers the choice of a vector axis
MODEST_BITS = 22
_SMALL_CALL = 2048  # elements; a call with no larger tensor is quick anyway, so it assumes nothing of its sizes

Extent = int | Literal["short", "long"]


class Stride(NamedTuple):
    """A digit's stride: a constant, the span of another digit of the tensor, or a number given at run time."""

    kind: Literal["constant", "after", "given"]
    number: int  # the constant, the other digit's position, or its rank from the smallest stride


class StrandForm(NamedTuple):
    extent: int  # a position in `Variant.extents`
    strides: tuple[Stride, ...]
    blocks: tuple[int, ...]


class Variant(NamedTuple):
    """The run-time `geometry` holds each extent that is not a constant, then each given stride, in order."""

    extents: tuple[Extent, ...]
    tensors: tuple[tuple[tuple[StrandForm, ...], ...], ...]
    sizes: tuple[tuple[ir.Var, Extent], ...]  # of those that the prologue finds
    modest: tuple[ir.Var, ...] = ()  # the i64 parameters that have at most MODEST_BITS, so that indices cannot wrap
    narrow: bool = False  # whether all of `sizes` are known to fit in i32


def classify(
    kernel: ir.Kernel, geometries: Sequence[Geometry], sizes: Mapping[ir.Var, ir.Number]
) -> tuple[Variant, list[int]]:
    """The variant that serves a call, and the call's run-time geometry."""
    small = all(math.prod(s.extent for dim in geometry for s in dim) < _SMALL_CALL for geometry in geometries)
    groups = _groups(kernel, geometries)
    positions: dict[object, int] = {}
    extents: list[int] = []
    given: list[int] = []
    tensors = []
    for t, geometry in enumerate(geometries):
        dims = [groups[t, d][1] if (t, d) in groups else dim for d, dim in enumerate(geometry)]
        strides = iter(_strides([strand for dim in dims for strand in dim], small, given))
        forms = []
        for d, dim in enumerate(dims):
            strands = []
            for s, strand in enumerate(dim):
                key = (groups[t, d][0], s) if (t, d) in groups else (t, d)
                if key not in positions:
                    positions[key] = len(extents)
                    extents.append(strand.extent)
                strands.append(StrandForm(positions[key], tuple(next(strides) for _ in strand.strides), strand.blocks))
            forms.append(tuple(strands))
        tensors.append(tuple(forms))

    def kind_of(n: int, exact: int = TINY) -> Extent:
        return "long" if small or not 0 < n <= SHORT else n if n <= exact else "short"

    classes = tuple(map(kind_of, extents))
    found = tuple((var, kind_of(int(sizes.get(var, 0)), exact)) for var, exact in _sizes(kernel))
    geometry_values = [n for n, kind in zip(extents, classes) if isinstance(kind, str)] + given
    modest = tuple(v for v in kernel.scalars if v.dtype is DType.i64 and abs(sizes.get(v, math.inf)) < 2**MODEST_BITS)
    narrow = all(sizes.get(var, math.inf) < 2**31 for var, _ in found)
    return Variant(classes, tuple(tensors), found, modest, narrow), geometry_values


@lru_cache(maxsize=512)
def _sizes(kernel: ir.Kernel) -> list[tuple[ir.Var, int]]:
    """Each size that the prologue finds, and up to what value it is a constant."""
    body = list(statements(kernel.body))
    loads = (e for s in body for e in expressions(s) if isinstance(e, ir.Load))
    sliding = {axis for load in loads for index in load.indices if len(index.axes) > 1 for axis in index.axes}
    stops = (s.stop for s in body if isinstance(s, ir.DefineAxis) and s.axis in sliding)
    taps = {stop.var for stop in stops if isinstance(stop, ir.Read)}
    found = [(s.var, getattr(s.value, "var", None)) for s in kernel.prologue if isinstance(s, ir.Size)]
    return [(var, MOST_TAPS if var in taps or source in taps else TINY) for var, source in found]


def _groups(kernel: ir.Kernel, geometries: Sequence[Geometry]) -> dict[tuple[int, int], tuple[object, Dim]]:
    """Each `*B` dimension, with the strands that all tensors of its group can merge merged."""
    members: dict[object, list[tuple[int, int]]] = {}
    for t, geometry in enumerate(geometries):
        for d, dim in enumerate(geometry):
            if len(dim) != 1:
                size = kernel.tensors[t].shape[d]
                key = (size.var if isinstance(size, ir.Read) else size, tuple(strand.extent for strand in dim))
                members.setdefault(key, []).append((t, d))
    result: dict[tuple[int, int], tuple[object, Dim]] = {}
    for group, places in members.items():
        merged: list[tuple[Strand, ...]] = []
        for column in zip(*(geometries[t][d] for t, d in places)):
            if column[0].extent == 1:
                continue
            if merged and all(_follows(outer, inner) for outer, inner in zip(merged[-1], column)):
                column = tuple(Strand(o.extent * i.extent, i.strides) for o, i in zip(merged.pop(), column))
            merged.append(column)
        for i, place in enumerate(places):
            result[place] = group, tuple(column[i] for column in merged) or (Strand(1, (1,)),)
    return result


def _follows(outer: Strand, inner: Strand) -> bool:
    return not outer.blocks and not inner.blocks and outer.strides[0] == inner.strides[0] * inner.extent


def _strides(strands: Sequence[Strand], small: bool, given: list[int]) -> list[Stride]:
    """Describes the strides of one tensor's digits, and appends those left for run time to `given`."""
    counts = [n for s in strands for n in (-(-s.extent // math.prod(s.blocks)), *s.blocks)]
    strides = [stride for strand in strands for stride in strand.strides]
    unused = [not small and strand.extent == 1 for strand in strands for _ in strand.strides]
    for i in reversed(range(len(counts))):  # the stride of a single element is arbitrary: make it the usual one
        if counts[i] == 1 or 0 in counts:
            strides[i] = strides[i + 1] * counts[i + 1] if i + 1 < len(counts) else 1
    result = [Stride("constant", 0)] * len(counts)
    used = [i for i in range(len(counts)) if not unused[i] and (strides[i] or 0 in counts)]
    used.sort(key=lambda i: (abs(strides[i]) if 0 not in counts else 0, counts[i] > 1 and 0 not in counts, -i))
    for rank, i in enumerate(used):
        inner = used[rank - 1]
        if rank and strides[i] == strides[inner] * counts[inner]:
            result[i] = Stride("after", inner)
        elif not rank and (strides[i] == 1 or (not small and -1 <= strides[i] <= TINY)):
            result[i] = Stride("constant", strides[i])
        else:
            result[i] = Stride("given", rank)
    given += [stride for stride, form in zip(strides, result) if form.kind == "given"]
    return result
