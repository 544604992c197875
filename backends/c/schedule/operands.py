"""Proposes which operands of products, and which sliding loads, are copied before they are used."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilewright.backends.c.analyses.access import Access
from tilewright.backends.c.analyses.products import can_broadcast, can_read_vectors, is_in_panels, operands
from tilewright.backends.c.analyses.terms import BLOCK_STEPS
from tilewright.backends.c.analyses.units import broadcast_sums
from tilewright.backends.c.analyses.windows import Window, sliding_loads
from tilewright.backends.c.analyses.words import word_axis
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.reductions import is_float_sum
from tilewright.backends.c.graph.statements import Graph, Nest
from tilewright.backends.c.graph.values import Axis, Poly, Value, likely_points, most_points, varying, walk
from tilewright.backends.c.machine import Target
from tilewright.backends.c.schedule import terms
from tilewright.backends.c.schedule.costs import NestCosts
from tilewright.backends.c.schedule.decisions import Operands, UnitUse, WindowCopy, Windows
from tilewright.backends.c.schedule.sites import axis_names, load_names, sites
from tilewright.backends.c.schedule.units import UnitChoice, best_unit
from tilewright.backends.c.schedule.value import Draft
from tilewright.backends.c.variant import SHORT
from tilewright.dsl.types import DType

FAR = 128  # elements; an estimate above this is of a size that is not known to be short
_NEAR = 64  # elements; longer steps may each land on a new page, which defeats the hardware's prefetcher
_MANY_TAPS = 16  # from here on, copying a window with its padding is cheaper than testing each tap
_PACKING_AHEAD = 8  # rows; short pieces of distant rows are more than the hardware foresees
_STREAMED_ROWS = 16  # of a wide matrix, read side by side; the hardware follows about this many streams
_ALIGNED_CHUNK = 16  # the longest block of the standard layouts, which a chunk should not cut
_THIN_SLICE = 64  # points in the inner reduced axes; with more, 16 slices would outgrow a chunk


def propose_operands(graph: Graph, draft: Draft) -> None:
    for nest, site in sites(Nest, graph).items():
        if nest.rows:
            draft.choose(site, _product_operands(nest, graph.target), is_float_sum(nest.core))
        elif nest.vector and nest.core:
            loads = padded_windows(nest)
            copies = tuple(_window_copy(Window(nest.span, load), nest.vector, graph.target) for load in loads)
            draft.choose(site, Windows(load_names(nest).of_each(loads), copies), usual=Windows((), ()))


def padded_windows(nest: Nest) -> list[Load]:
    core = nest.core
    if not core or not nest.vector or nest.rows or likely_points(core.over) < _MANY_TAPS:
        return []
    return sliding_loads(nest)


def has_few_rows(nest: Nest) -> bool:
    return likely_points(nest.rows) <= SHORT


def is_local(access: Access, axes: Iterable[Axis]) -> bool:
    """Whether some steps along these axes are short."""
    return access.memory.private or any(min(access.likely_strides(axis), default=0) <= _NEAR for axis in axes)


def _product_operands(nest: Nest, target: Target) -> Operands:
    core, vector = nest.core, nest.vector
    assert core is not None and vector is not None
    if nest.in_terms:
        return _terms_operands(nest, vector, target)
    if choice := best_unit(nest, vector, nest.rows, target):
        return _unit_operands(nest, vector, choice, target)
    operand, other = operands(nest, vector)
    depth = list(varying(core.over))
    decision = _vector_operand(nest, operand, other, depth, target)
    if not _is_broadcast_in_place(other, nest, depth):
        decision = replace(decision, broadcast_copy=_window_copy(Window(nest.span, other), None, target))
    return replace(decision, depth=axis_names(nest.all_axes).of_each(depth))


def _unit_operands(nest: Nest, vector: Axis, choice: UnitChoice, target: Target) -> Operands:
    """The same decisions, for the operands' words."""
    assert nest.core is not None
    (unit, shift), names = choice.fit, axis_names(nest.all_axes)
    operand, other = operands(nest, vector)
    assert isinstance(operand, Load) and isinstance(other, Load)
    counted = word_axis(choice.axis, unit.steps)
    for_broadcast, for_vectors = choice.fit.words(choice.axis, Poly.of(counted))
    vectors, broadcasts = for_vectors.pack(operand), for_broadcast.pack(other)
    depth = [counted if axis is choice.axis else axis for axis in varying(nest.core.over)]

    # A matrix unit reads whole rows of both operands, along one run of words.
    must_pack = unit.is_matrix and not (is_in_panels(vectors, vector) and _is_even(vectors, counted))
    decision = _vector_operand(nest, vectors, broadcasts, depth, target, must_pack)
    if unit.is_matrix:
        depth.sort(key=lambda axis: axis is counted)
    is_in_rows = isinstance(broadcasts, Load) and Access.of(broadcasts).is_contiguous(counted)
    if not _is_broadcast_in_place(broadcasts, nest, depth) or (unit.is_matrix and not is_in_rows):
        window = Window(nest.span, other, for_broadcast)
        decision = replace(decision, broadcast_copy=_window_copy(window, counted if unit.is_matrix else None, target))
    if for_vectors.lifted(operand) is None and Access.of(operand).is_contiguous(choice.axis):
        decision = replace(decision, words_copy=_window_copy(Window(nest.span, vectors), counted, target))
    if shift:
        decision = replace(decision, sums_copy=_sums_copy(broadcast_sums(nest, other), target))
    in_order = names.of_each(choice.axis if axis is counted else axis for axis in depth)
    return replace(decision, depth=in_order, unit=UnitUse(unit.name, names.of(choice.axis), shift))


def _terms_operands(nest: Nest, vector: Axis, target: Target) -> Operands:
    """Splitting into terms is a copy already, so an operand is read in place wherever it can be."""
    assert nest.core is not None
    operand, other = operands(nest, vector)
    depth, panel = varying(nest.core.over), target.panel_width(DType.f32)
    in_place = can_read_vectors(operand, vector, depth, panel) and _is_even(operand, depth[0])
    in_place = in_place and isinstance(operand, Load) and operand.memory.dtype is DType.f32
    is_in_rows = can_broadcast(other, nest.rows, depth) and _is_even(other, depth[0])
    is_in_rows = is_in_rows and isinstance(other, Load) and Access.of(other).is_contiguous(depth[0])
    return Operands(
        depth=axis_names(nest.all_axes).of_each(depth),
        chunk_points=None if most_points(depth) <= terms.CHUNK else terms.CHUNK,
        granule=BLOCK_STEPS,
        panel=panel,
        packed=not in_place,
        kept=not in_place,
        prefetch_rows=0 if in_place else _PACKING_AHEAD,
        lookahead=False,
        broadcast_copy=None if is_in_rows else _window_copy(Window(nest.span, other), depth[0], target),
    )


def _is_even(operand: Value, axis: Axis) -> bool:
    return isinstance(operand, Load) and not Access.of(operand).is_uneven(axis)


def _vector_operand(
    nest: Nest, operand: Value, other: Value, depth: list[Axis], target: Target, must_pack: bool = False
) -> Operands:
    """Sorts `depth` too."""
    core, vector = nest.core, nest.vector
    assert core is not None and vector is not None
    panel = target.panel_width(core.dtype)
    in_place = can_read_vectors(operand, vector, depth, panel) and _is_good_in_place(operand, vector, nest)
    in_place = in_place and not must_pack
    leader = operand if in_place else other  # a packed operand can take any order
    if loads := [Access.of(load) for load in walk([leader]) if isinstance(load, Load) and load.axes == leader.axes]:
        depth.sort(key=lambda axis: -min(loads[0].likely_strides(axis), default=0))

    points = target.l2_bytes // 4 // (panel * core.dtype.size)  # a panel gets a quarter of L2
    is_streamed = _is_streamed(operand, nest, depth)
    if is_streamed:  # its rows may all fall in one set of the cache, so only a single pass can read them in place
        in_place = in_place and likely_points(nest.rows) <= target.tile_rows
        points = _STREAMED_ROWS if in_place else 2 * _STREAMED_ROWS
    return Operands(
        depth=(),
        chunk_points=None if most_points(depth) <= points else points,
        granule=_ALIGNED_CHUNK if likely_points(depth[1:]) <= _THIN_SLICE else 1,
        panel=panel,
        packed=not in_place,
        kept=not in_place and not is_streamed,
        prefetch_rows=0 if in_place else _PACKING_AHEAD,
        lookahead=in_place or is_streamed,
        broadcast_copy=None,
    )


def _is_broadcast_in_place(other: Value, nest: Nest, depth: Sequence[Axis]) -> bool:
    is_near = isinstance(other, Load) and (is_local(Access.of(other), depth) or has_few_rows(nest))
    return is_near and can_broadcast(other, nest.rows, depth)


def _sums_copy(sums: Nest, target: Target) -> WindowCopy:
    buffer, contiguous = sums.writes[0].root, sums.axes[-1]
    assert buffer is not None
    best, names = NestCosts(sums, target).best({buffer: contiguous}), axis_names(sums.all_axes, sums.axes)
    return WindowCopy(names.of(contiguous), names.of_optional(best.vector), best.lanes, 0)


def _is_good_in_place(operand: Value, vector: Axis, nest: Nest) -> bool:
    assert isinstance(operand, Load)
    if has_few_rows(nest):
        return True  # a copy would not be used often enough
    if operand.memory.dtype is not operand.dtype:
        return False  # each row would widen it again
    overlaps = any(vector in index.axes and len(index.axes) > 1 for index in operand.indices)
    return overlaps or operand.memory.private or is_in_panels(operand, vector)


def _is_streamed(operand: Value, nest: Nest, depth: Sequence[Axis]) -> bool:
    """Whether a few rows meet a matrix so wide that reading it in order matters more than the arithmetic."""
    assert nest.vector is not None
    if not isinstance(operand, Load) or operand.memory.private or operand.fallback or len(depth) > 1:
        return False
    access = Access.of(operand)
    is_matrix = access.is_contiguous(nest.vector) and not access.is_uneven(depth[0])
    return is_matrix and access.likely_stride(depth[0]) > FAR and has_few_rows(nest)


def _window_copy(window: Window, reader: Axis | None, target: Target) -> WindowCopy:
    """`reader` is the vector axis of the nest that reads the copy, if it reads vectors."""
    costs, axes, buffer = NestCosts(window.copy, target), window.axes, window.buffer
    wanted = [axis for axis in axes if reader in window.index(axis).axes]
    contiguous = min(wanted or axes[::-1], key=lambda axis: costs.best({buffer: axis}).cycles, default=None)
    best = costs.best({buffer: contiguous} if contiguous else {})
    is_row_by_row = not window.boxes and len(axes) > 1 and best.vector is axes[-1]
    names = axis_names(axes)
    ahead = _PACKING_AHEAD if is_row_by_row else 0
    return WindowCopy(names.of_optional(contiguous), names.of_optional(best.vector), best.lanes, ahead)
