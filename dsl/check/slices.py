"""`w[l]` and `x[:, a:b]`: indices that leave dimensions over, and so name a part of a tensor."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

from tilewright.dsl.check import builtins, memory, numbers, parts, sizes, views
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import Cut, Meaning, TensorRef, Undecided, Value, constant, describe
from tilewright.dsl.definitions import ConstantDef
from tilewright.dsl.diagnostics import BoundsError, Span, TileTypeError
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType

_FROM_THE_END = "a slice is never clipped, and a negative number does not count from the end: write x[:N - 1]"


def has_slice(node: Node) -> bool:
    return any(index.kind == "slice" for index in node.indices)


def is_part(ref: TensorRef, node: Node) -> bool:
    return has_slice(node) or 0 < len(memory.written_indices(node)) < len(ref.sizes)


def part(cx: Context, ref: TensorRef, node: Node) -> TensorRef:
    """What `node`, which indexes `ref`, leaves of it."""
    span, written = cx.span(node), memory.written_indices(node)
    memory.refuse_none(cx, written)
    if len(written) > len(ref.sizes):
        raise memory.wrong_count(cx, ref, node)
    views.refuse_axes(ref, span)
    cuts = [parts.all_of(size) for size in ref.sizes]
    for dim, index in enumerate(written):
        if index.kind == "slice":
            cuts[dim] = _slice(cx, ref, dim, index)
        else:
            cuts[dim] = _index(cx, ref, dim, index, node)
    if all(cut.is_whole for cut in cuts):
        return ref
    if ref.tensor.role == "table":
        bounds = [bound for cut in cuts for bound in (cut.start, cut.stop)]
        if all(bound.constant is not None for bound in bounds):
            return _smaller_table(ref, cuts)
        if isinstance(cx.frame.definition, ConstantDef):  # a bound depends on the machine
            raise Undecided
    return parts.make(cx, node.text, ref, cuts, span)


def _index(cx: Context, ref: TensorRef, dim: int, index: Node, node: Node) -> Cut:
    value, size, span = cx.value(index), ref.sizes[dim], cx.span(index)
    if value.axes and is_part(ref, node) and not has_slice(node):
        raise memory.wrong_count(cx, ref, node)
    if value.axes:
        note = "to load or store a tile, use an axis in place of each slice: c = axis(start, stop), then x[r, c]"
        raise TileTypeError(
            f"in a part of a tensor, an index is a scalar, and this is {describe(value)}", span, notes=[note]
        )
    start = _scalar(cx, value, "an index")
    stop = numbers.apply(cx, "add", [start, constant(1, DType.i64, span)], span)
    tests = [_compare(cx, "le", constant(0, DType.i64, span), start), _compare(cx, "lt", start, size)]
    message: sizes.Message = ["the index ", start, f" is outside dimension {dim} of {ref.name}, whose size is ", size]
    # In a loop that never runs, a wrong index is no error.
    sizes.require(cx, _both(cx, tests, span), span, message, hoist=not cx.regions, error=BoundsError)
    return Cut(start, stop, None)


def _slice(cx: Context, ref: TensorRef, dim: int, index: Node) -> Cut:
    size, span = ref.sizes[dim], cx.span(index)
    zero = constant(0, DType.i64, span)
    first, last = index
    start = _scalar(cx, cx.value(first), "a slice's bound") if first else zero
    stop = _scalar(cx, cx.value(last), "a slice's bound") if last else size
    if start.constant == 0 and sizes.equal(cx, stop, size, span).constant:
        return parts.all_of(size)
    tests = [_compare(cx, "le", *pair) for pair in itertools.pairwise([zero, start, stop, size])]
    if (stop.constant or 0) < 0:
        tests.append(constant(False, DType.bool, span))
    holds = _both(cx, tests, span)
    message: sizes.Message = ["the slice ", start, ":", stop]
    message = [*message, f" does not fit dimension {dim} of {ref.name}, whose size is ", size]
    hoist = cx.can_hoist(holds.formula) and not any(region.has_break for region in cx.regions)
    sizes.require(cx, holds, span, message, notes=[_FROM_THE_END], hoist=hoist, error=BoundsError)

    length = numbers.apply(cx, "sub", [stop, start], span)
    if holds.constant is False:  # under a run-time `if`, so that what follows never runs
        length = zero
    formula = cx.algebra.simplified(length.expr, cx.early)
    length = Value(formula, formula, depends=length.depends)
    hoist = hoist or cx.algebra.never_negative(formula)
    return Cut(start, stop, sizes.define_size(cx, "", length, span, f"`{index.text}`", hoist, checked=True))


def _scalar(cx: Context, value: Value, what: str) -> Value:
    return sizes.pinned(cx, numbers.integer_scalar(cx, value, what))


def _compare(cx: Context, op: str, left: Value, right: Value) -> Value:
    """`left <= right` or `left < right`. A positive gap proves neither, since the greater side may wrap around."""
    gap = cx.algebra.difference(right.expr, left.expr)
    if gap is not None and gap <= 0:
        return constant(gap == 0 and op == "le", DType.bool, left.span)
    return numbers.apply(cx, op, [left, right], left.span)


def _both(cx: Context, tests: Sequence[Value], span: Span) -> Value:
    open_tests = [test for test in tests if test.constant is None]
    if any(test.constant is False for test in tests) or not open_tests:
        return constant(all(test.constant for test in tests), DType.bool, span)
    holds = open_tests[0]
    for test in open_tests[1:]:
        holds = numbers.apply(cx, "and", [holds, test], span)
    return holds


def _smaller_table(table: TensorRef, cuts: Sequence[Cut]) -> TensorRef:
    """A table of its own, so that it can be a constant too."""
    places = [0]
    for cut, size in zip(cuts, table.sizes):
        first, count = int(cut.start.constant or 0), int(cut.size.constant or 0) if cut.size else 1
        places = [place * int(size.constant or 0) + at for place in places for at in range(first, first + count)]
    shape = [cut.size for cut in cuts if cut.size]
    # A cut outside the table can only stand under a run-time `if`, and fails before anything is read.
    values = table.tensor.values
    kept = tuple(values[place] if 0 <= place < len(values) else type(values[0])(0) for place in places)
    tensor = replace(table.tensor, shape=tuple(size.expr for size in shape), values=kept)
    smaller = TensorRef(tensor, shape, views.plain(len(shape)), 0)
    smaller.weak = table.weak
    return smaller


def assign(cx: Context, ref: TensorRef, target: Node, meaning: Meaning, source: Node, span: Span) -> None:
    """`y[l] = tensor`, and `y[l, :] = scalar`."""
    if isinstance(meaning, TensorRef):
        views.fill(cx, part(cx, ref, target), meaning, source.text, span)
        return
    value = cx.as_value(meaning, source)
    if not has_slice(target):
        raise memory.wrong_count(cx, ref, target)
    if value.axes:
        note = "to store a tile, index with its axes: y[l, start + j] = v"
        raise TileTypeError(f"a slice takes a tensor or a scalar, and this is {describe(value)}", span, notes=[note])
    filled = part(cx, ref, target)
    zero = constant(0, DType.i64, span)
    axes = [builtins.define_axis(cx, f"d{dim}", zero, size, span) for dim, size in enumerate(filled.sizes)]
    memory.Destination(cx, target, filled, axes).store(value, span)
