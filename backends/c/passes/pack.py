"""Turns dots into products, and copies operands into panels and padded windows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.backends.c.analyses.access import accesses
from tilewright.backends.c.analyses.lanes import register_lanes, within_blocks
from tilewright.backends.c.analyses.products import operands, reuse_keys
from tilewright.backends.c.analyses.streams import rows_ahead
from tilewright.backends.c.analyses.units import broadcast_sums
from tilewright.backends.c.analyses.windows import Window, operand_name
from tilewright.backends.c.analyses.words import Words, word_axis
from tilewright.backends.c.graph import algebra
from tilewright.backends.c.graph.addresses import arrange, arrange_buffer, plain_layout, whole
from tilewright.backends.c.graph.algebra import apply, constant, substitution
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.prove import multiple
from tilewright.backends.c.graph.statements import Allocate, Block, Chunks, Graph, Loop, Nest, Product, Staged, Write
from tilewright.backends.c.graph.traversal import replace_each, with_loops
from tilewright.backends.c.graph.values import Axis, Poly, Symbol, Value, merged
from tilewright.backends.c.schedule.decisions import Operands, WindowCopy, Windows
from tilewright.backends.c.schedule.sites import axis_names, decided, load_names
from tilewright.backends.c.schedule.value import Schedule
from tilewright.dsl.types import Digit, Layout


def pack(graph: Graph, schedule: Schedule) -> None:
    around = dict(with_loops(graph.body))
    replacements: dict[Nest, Block] = {}
    for nest, windows in decided(Nest, Windows, graph, schedule).items():
        replacements[nest] = _with_windows(nest, windows, graph)
    for nest, decision in decided(Nest, Operands, graph, schedule).items():
        product = _product(nest, decision, around[nest], graph)
        replacements[nest] = [*_undo_shift(nest, decision, graph), product]
    replace_each(Nest, graph.body, lambda nest: replacements.get(nest, [nest]))


def _with_windows(nest: Nest, windows: Windows, graph: Graph) -> Block:
    before: Block = []
    moved: dict[Value, Value] = {}
    for load, decision in zip(load_names(nest).find_each(windows.loads), windows.copies):
        staged, moved[load] = _copy(Window(nest.span, load), decision, graph)
        before += [Allocate(nest.span, staged.buffer), *staged.steps]
    nest.rewrite(substitution(moved))
    return [*before, nest]


def _copy(window: Window, decision: WindowCopy, graph: Graph) -> tuple[Staged, Load]:
    """The copy, and the load that reads it in place of the original."""
    copy, axes = window.copy, window.axes
    names = axis_names(axes)
    contiguous = names.find_optional(decision.contiguous)
    copy.vector, copy.lanes = names.find_optional(decision.vector), decision.lanes
    graph.vector_elements = max(graph.vector_elements, copy.lanes)  # its last vector must stay inside a row
    if copy.vector and len(axes) > 1:
        copy.prefetches = rows_ahead(window.source, copy.vector, axes[-2], decision.prefetch_rows)
    order = sorted(range(len(axes)), key=lambda i: axes[i] is contiguous)
    arrange(window.buffer, plain_layout(order), graph.vector_elements)
    return Staged(window.buffer, [copy], None), algebra.load(window.buffer, tuple(map(window.index, axes)))


def _product(nest: Nest, decision: Operands, loops: Sequence[Loop], graph: Graph) -> Product:
    assert nest.vector is not None
    names = axis_names(nest.all_axes)
    depth = list(names.find_each(decision.depth))
    operand, other = operands(nest, nest.vector)
    name, unit = operand_name(operand), None
    if decision.unit:
        unit, in_words = graph.target.dot_unit(decision.unit.name), names.find(decision.unit.axis)
        position = depth.index(in_words)
        depth[position] = word_axis(in_words, unit.steps)
    chunks = None
    if decision.chunk_points is not None:
        chunks = Chunks(depth[0], _piece(depth[0], decision.granule), decision.chunk_points, decision.granule)
        operand, other = map(substitution({chunks.whole: chunks.piece}), (operand, other))
        depth[0] = chunks.piece
    for_broadcast = None
    if unit and decision.unit:
        assert isinstance(operand, Load)
        for_broadcast, for_vectors = Words.of_both(unit, in_words, Poly.of(depth[position]), decision.unit.shift)
        operand = for_vectors.pack(operand)

    staged, vectors = [], operand
    if decision.packed:
        staged.append(_panels(nest, name, operand, tuple(depth), decision, loops, graph))
        vectors = whole(staged[-1].buffer)
    if decision.broadcast_copy:
        copy, other = _copy(Window(nest.span, other, for_broadcast), decision.broadcast_copy, graph)
        staged.append(copy)
    elif for_broadcast:
        assert isinstance(other, Load)
        other = for_broadcast.pack(other)
    assert isinstance(vectors, Load) and isinstance(other, Load)
    product = Product(nest, tuple(depth), other, vectors, staged)
    product.chunks, product.unit = chunks, graph.target.terms_unit if nest.in_terms else unit
    if decision.lookahead and isinstance(operand, Load):
        product.fetched = operand
    return product


def _undo_shift(nest: Nest, decision: Operands, graph: Graph) -> Block:
    """Takes from each result what the shift of the vector operand has added to it."""
    core = nest.core
    if decision.unit is None or decision.sums_copy is None:
        return []
    assert core is not None and nest.vector is not None
    sums = broadcast_sums(nest, operands(nest, nest.vector)[1])
    buffer, names = sums.writes[0].root, axis_names(sums.all_axes, sums.axes)
    assert buffer is not None
    sums.vector, sums.lanes = names.find_optional(decision.sums_copy.vector), decision.sums_copy.lanes
    graph.vector_elements = max(graph.vector_elements, sums.lanes)
    arrange_buffer(buffer, names.find_optional(decision.sums_copy.contiguous), graph.vector_elements)
    excess = apply("mul", whole(buffer), constant(decision.unit.shift, core.dtype))
    nest.rewrite(substitution({core: apply("sub", core, excess)}))
    return [Allocate(nest.span, buffer), sums]


def _piece(axis: Axis, granule: int) -> Axis:
    start = Symbol(f"{axis.name}_from", low=axis.start, high=axis.stop)
    start.multiple = math.gcd(multiple(axis.start), granule)
    stop = Symbol(f"{axis.name}_to", low=Poly.of(start), high=axis.stop)
    start.is_size = stop.is_size = axis.bounded
    piece = Axis(axis.name, Poly.of(start), Poly.of(stop), axis.hint, axis.most)
    piece.picked = True
    return piece


def _panels(
    nest: Nest,
    name: str,
    operand: Value,
    depth: tuple[Axis, ...],
    decision: Operands,
    loops: Sequence[Loop],
    graph: Graph,
) -> Staged:
    """Each panel holds a few vectors for every point of the reduced axes, in the order that the microkernel reads."""
    vector = nest.vector
    assert vector is not None
    outer = [axis for axis in operand.axes if axis is not vector and axis not in depth]
    axes = (*outer, *depth, vector)
    *digits, columns = map(Digit, range(len(axes)))
    which_panel, within_panel = columns._replace(divisor=decision.panel), columns._replace(modulus=decision.panel)
    order = (*digits[: len(outer)], which_panel, *digits[len(outer) :], within_panel)
    buffer = Memory.over(f"{name}_packed", operand.dtype, axes)
    arrange(buffer, Layout(tuple(axis.name for axis in axes), order))
    keys = reuse_keys(operand, axes, loops) if decision.kept else None
    before: Block = []
    if decision.words_copy:
        first, operand = _copy(Window(nest.span, operand), decision.words_copy, graph)
        before = [Allocate(nest.span, first.buffer), *first.steps]
    copy = Nest(nest.span, merged(axes), [Write.into(buffer, operand)])
    copy.vector = vector
    copy.lanes = within_blocks(register_lanes(copy, vector, graph.target), vector, accesses(copy))
    copy.prefetches = rows_ahead(operand, vector, depth[-1], decision.prefetch_rows)
    return Staged(buffer, [*before, copy], keys)
