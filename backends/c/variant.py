"""What the C of a kernel may assume about its arguments. All else is passed at run time, so that few calls build.

While a call is recorded, sizes and strides here may be symbols: see `backends/symbols.py`. So they are compared and
never hashed, and only one that becomes a constant of the variant goes through `int`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from tilewright.backends.c.machine.target import WORD_BYTES
from tilewright.backends.geometry import Dim, Geometry, Strand, digit_counts, extent
from tilewright.dsl import ir
from tilewright.dsl.types import DType

TINY = 4  # extents up to this are constants: channels of an image, coordinates of a point
MOST_TAPS = 7  # and up to this, those of axes that slide a window, since 7 by 7 is the largest common filter
SHORT = 15  # extents up to this are known to be short, which steers the choice of a vector axis
MIDDLE = 63  # and up to this, to be a few vectors at most
LONG = 16383  # beyond this, one axis alone has work for several threads
SMALL_SPAN = 1 << 29  # elements; a few coordinates or offsets below this add up to an i32
SMALL_SCALAR_BITS = 22  # the product of such a number and a size cannot wrap
_SMALL_CALL = 2048  # elements; a call with no larger tensor is quick anyway, so it assumes nothing of its sizes
_UNIT_TYPES = (DType.u8, DType.i8, DType.i16, DType.bf16)

Extent = int | Literal["short", "middle", "long", "huge"]


class Stride(NamedTuple):
    """A digit's stride: a constant, the span of another digit of the tensor, or a number given at run time."""

    kind: Literal["constant", "after", "given"]
    number: int  # the constant, the other digit's position, or its rank from the smallest stride


class StrandForm(NamedTuple):
    extent: int  # a position in `Variant.extents`
    strides: tuple[Stride, ...]
    blocks: tuple[int, ...]
    word: int = 1  # the extent, and each given stride of the tensor, is a multiple of this many elements


class Variant(NamedTuple):
    """The run-time `geometry` holds each extent that is not a constant, then each given stride, in order."""

    extents: tuple[Extent, ...]
    tensors: tuple[tuple[tuple[StrandForm, ...], ...], ...]
    sizes: tuple[tuple[ir.Var, Extent], ...]  # of those that the prologue finds
    small_scalars: tuple[ir.Var, ...] = ()  # the i64 parameters that have at most SMALL_SCALAR_BITS
    fits_i32: bool = False  # no size, and no distance within a tensor, is above SMALL_SPAN


def classify(
    kernel: ir.Kernel,
    geometries: Sequence[Geometry],
    sizes: Mapping[ir.Var, ir.Number],
    exact: bool = False,
    any_sizes: bool = False,
) -> tuple[Variant, list[int]]:
    """The variant that serves a call, and the call's run-time geometry.

    An `exact` one serves no other sizes, and one for `any_sizes` assumes only how the tensors are laid out.
    """
    is_small = any_sizes or (not exact and all(math.prod(map(extent, one)) < _SMALL_CALL for one in geometries))
    groups = _merged_groups(kernel, geometries)
    positions: dict[object, int] = {}  # in `extents`; the tensors of a group share theirs
    extents: list[int] = []
    given_strides: list[int] = []
    tensors = []
    for t, geometry in enumerate(geometries):
        keyed_dims = [groups.get((t, d), ((t, d), dim)) for d, dim in enumerate(geometry)]
        stride_forms, given = _stride_forms([strand for _, dim in keyed_dims for strand in dim], is_small, any_sizes)
        given_strides += given
        remaining = iter(stride_forms)
        dims = []
        for key, dim in keyed_dims:
            strands = []
            for s, strand in enumerate(dim):
                if (key, s) not in positions:
                    positions[key, s] = len(extents)
                    extents.append(strand.extent)
                strides = tuple(next(remaining) for _ in strand.strides)
                is_operand = not is_small and strides[-1] == Stride("constant", 1) and _has_dot(kernel)
                word = _word(kernel, kernel.tensors[t].dtype, [strand.extent, *given]) if is_operand else 1
                strands.append(StrandForm(positions[key, s], strides, strand.blocks, word))
            dims.append(tuple(strands))
        tensors.append(tuple(dims))

    def size_class(size: ir.Number, exact_up_to: int) -> Extent:
        return _size_class(size, SMALL_SPAN if exact else exact_up_to, is_small)

    classes = tuple(size_class(n, TINY) for n in extents)
    found = tuple((var, size_class(sizes.get(var, 0), exact_up_to)) for var, exact_up_to in _sizes(kernel))
    integers = (var for var in kernel.scalars if var.dtype is DType.i64)
    small_scalars = tuple(var for var in integers if abs(sizes.get(var, math.inf)) < 2**SMALL_SCALAR_BITS)
    spans = [*(sizes.get(var, math.inf) for var, _ in found), *extents, *map(_span, geometries)]
    fits_i32 = all(span <= SMALL_SPAN for span in spans)
    given_extents = [n for n, kind in zip(extents, classes) if isinstance(kind, str)]
    return Variant(classes, tuple(tensors), found, small_scalars, fits_i32), given_extents + given_strides


@lru_cache(maxsize=512)
def _has_dot(kernel: ir.Kernel) -> bool:
    nodes = ir.walk(kernel.body)
    return any(isinstance(node, ir.Dot) or (isinstance(node, ir.Reduce) and node.op == "sum") for node in nodes)


def _word(kernel: ir.Kernel, dtype: DType, counts: Sequence[int]) -> int:
    """How many narrow elements fill the 32 bits that a dot unit takes at once, if all of `counts` are whole words."""
    if dtype is DType.f32 and any(tensor.dtype is DType.bf16 for tensor in kernel.tensors):
        dtype = DType.bf16  # it may meet their pairs
    elements = WORD_BYTES // dtype.size if dtype in _UNIT_TYPES else 1
    return elements if elements > 1 and all(count % elements == 0 for count in counts) else 1


def _span(geometry: Geometry) -> int:
    """A bound on the distance between any two elements."""
    strands = [strand for dim in geometry for strand in dim]
    return sum(
        abs(s) * n for strand in strands for s, n in zip(strand.strides, digit_counts(strand.extent, strand.blocks))
    )


def _size_class(size: ir.Number, exact_up_to: int, is_small_call: bool) -> Extent:
    if is_small_call or size <= 0:
        return "long"
    if size <= exact_up_to:
        return int(size)
    if size <= SHORT:
        return "short"
    if size <= MIDDLE:
        return "middle"
    return "long" if size <= LONG else "huge"


@lru_cache(maxsize=512)
def _sizes(kernel: ir.Kernel) -> list[tuple[ir.Var, int]]:
    """Each size that the prologue finds, and up to what value it is a constant."""
    nodes = list(ir.walk(kernel.body))
    indices = (index for node in nodes if isinstance(node, ir.Load) for index in node.indices)
    sliding = {axis for index in indices if len(index.axes) > 1 for axis in index.axes}
    taps = _stops(nodes, sliding)
    reduced = _stops(nodes, {axis for node in nodes if isinstance(node, ir.Reduce | ir.Dot) for axis in node.over})
    tensors = [*kernel.tensors, *(node.tensor for node in nodes if isinstance(node, ir.View))]
    dimensions = {size.var for tensor in tensors for size in tensor.shape if isinstance(size, ir.Read)}
    found = []
    for statement in kernel.prologue:
        if not isinstance(statement, ir.Size):
            continue
        var, value = statement.var, statement.value
        if _is_rounded_up(value) and var not in dimensions and var not in taps & reduced:
            found.append((var, 0))  # a count of tiles, which would give large calls more variants than their tensors do
        elif var in taps or (isinstance(value, ir.Read) and value.var in taps):
            found.append((var, MOST_TAPS))
        else:
            found.append((var, TINY))
    return found


def _stops(nodes: Sequence[object], axes: set[ir.Axis]) -> set[ir.Var]:
    stops = (node.stop for node in nodes if isinstance(node, ir.DefineAxis) and node.axis in axes)
    return {stop.var for stop in stops if isinstance(stop, ir.Read)}


def _is_rounded_up(value: ir.Expr) -> bool:
    """In either form of `cdiv`. A plain quotient may be the `M` of a dimension `M * C`, which is worth a variant."""
    ops = {part.op for part in ir.expressions(value) if isinstance(part, ir.Apply)}
    return "floordiv" in ops and ("neg" in ops or "mod" in ops)


def _merged_groups(kernel: ir.Kernel, geometries: Sequence[Geometry]) -> dict[tuple[int, int], tuple[object, Dim]]:
    """By tensor and dimension, each `*B` group and its strands. Those that all of its tensors can merge are merged."""
    shapes: list[list[int]] = []
    members: dict[object, list[tuple[int, int]]] = {}
    for t, geometry in enumerate(geometries):
        for d, dim in enumerate(geometry):
            if len(dim) != 1:
                size = kernel.tensors[t].shape[d]
                shapes.append([strand.extent for strand in dim])
                group = (size.var if isinstance(size, ir.Read) else size, shapes.index(shapes[-1]))
                members.setdefault(group, []).append((t, d))
    result: dict[tuple[int, int], tuple[object, Dim]] = {}
    for key, places in members.items():
        columns: list[tuple[Strand, ...]] = []  # a strand of each tensor
        for column in zip(*(geometries[t][d] for t, d in places)):
            if column[0].extent == 1:
                continue
            if columns and all(_follows(outer, inner) for outer, inner in zip(columns[-1], column)):
                column = tuple(Strand(o.extent * i.extent, i.strides) for o, i in zip(columns.pop(), column))
            columns.append(column)
        for i, place in enumerate(places):
            result[place] = key, tuple(column[i] for column in columns) or (Strand(1, (1,)),)
    return result


def _follows(outer: Strand, inner: Strand) -> bool:
    return not outer.blocks and not inner.blocks and outer.strides[0] == inner.strides[0] * inner.extent


def _stride_forms(strands: Sequence[Strand], is_small_call: bool, any_sizes: bool) -> tuple[list[Stride], list[int]]:
    """Describes the stride of each digit of one tensor, and gives those that are left for run time."""
    counts = [count for strand in strands for count in digit_counts(strand.extent, strand.blocks)]
    strides = [stride for strand in strands for stride in strand.strides]
    is_empty = 0 in counts

    # A stride that is never stepped along is arbitrary. Making it the usual one keeps the variants few.
    # But that of a single block says where more blocks would go.
    is_kept = [any_sizes and bool(strand.blocks) for strand in strands for _ in strand.strides]
    span = 1
    for i in reversed(range(len(counts))):
        if (counts[i] == 1 and not is_kept[i]) or is_empty:
            strides[i] = span
        span = strides[i] * counts[i]

    # An extent that the variant fixes at 1 needs no stride, and nor does a broadcast.
    is_single = [not is_small_call and strand.extent == 1 for strand in strands for _ in strand.strides]
    digits = [i for i in reversed(range(len(counts))) if not is_single[i] and (strides[i] or is_empty)]
    if not is_empty:
        digits.sort(key=lambda i: (abs(strides[i]), counts[i] > 1))

    forms = [Stride("constant", 0)] * len(counts)
    for rank, i in enumerate(digits):  # from the innermost
        forms[i] = Stride("given", rank)
        if rank > 0:
            inner = digits[rank - 1]
            if strides[i] == strides[inner] * counts[inner]:
                forms[i] = Stride("after", inner)
        elif strides[i] == 1 or (not is_small_call and -1 <= strides[i] <= TINY):
            forms[i] = Stride("constant", int(strides[i]))
    return forms, [stride for stride, form in zip(strides, forms) if form.kind == "given"]
