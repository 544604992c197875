"""Parts of tensors: where one lies, which layout it has, and whether two of them overlap."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dsl import ir
from tilewright.dsl.check import numbers
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import Cut, LayoutValue, Part, TensorRef, Value, constant
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import DType, Layout


def all_of(size: Value) -> Cut:
    return Cut(constant(0, DType.i64, size.span), size, size, is_whole=True)


def make(cx: Context, name: str, source: TensorRef, cuts: Sequence[Cut], span: Span) -> TensorRef:
    """The part of `source` that these cuts leave. They are known to lie inside it."""
    part = _of_base(cx, source.part, cuts, span) if source.part else Part(source, tuple(cuts))
    shape = [cut.size for cut in part.cuts if cut.size]
    layout = _layout(part)
    tensor = ir.Tensor(name, source.dtype, tuple(size.expr for size in shape), "view", layout and layout.layout)
    groups = tuple((1, 1 if cut.size else 0) for cut in part.cuts)
    base = numbers.table_as(cx, part.base.tensor, source.dtype, span) if source.weak else part.base.tensor
    cx.emit(ir.View(span, tensor, base, groups, False, tuple(cut.start.expr for cut in part.cuts)))
    ref = TensorRef(tensor, shape, layout, source.level)
    ref.role, ref.root, ref.part, ref.within = source.role, source.root, part, (*source.within, part)
    ref.weak = source.weak
    return ref


def typed(cx: Context, ref: TensorRef, dtype: DType, span: Span) -> TensorRef:
    """A table of literals, or a part of one, with its elements in this type."""
    if ref.part:
        return make(cx, ref.name, typed(cx, ref.part.base, dtype, span), ref.part.cuts, span)
    return TensorRef(numbers.table_as(cx, ref.tensor, dtype, span), ref.sizes, ref.layout, 0)


def resized(cx: Context, ref: TensorRef, first: int, equals: Sequence[Value], span: Span) -> TensorRef:
    """The same part with other names for its sizes from `first` on, so that a backend sees that they are equal."""
    assert ref.part
    cuts = [cut for cut in ref.part.cuts if cut.size]
    if all(cut.is_whole for cut in cuts[first : first + len(equals)]):
        return ref
    shape = [*ref.sizes[:first], *equals, *ref.sizes[first + len(equals) :]]
    return make(cx, ref.name, ref, [all_of(size) for size in shape], span)


def _of_base(cx: Context, outer: Part, cuts: Sequence[Cut], span: Span) -> Part:
    """A part of a part, as a part of the first one's base."""
    remaining = iter(cuts)
    combined = []
    for first in outer.cuts:
        second = next(remaining) if first.size else None
        if second is None:
            combined.append(first)
            continue
        start, stop = (numbers.apply(cx, "add", [first.start, bound], span) for bound in (second.start, second.stop))
        combined.append(Cut(start, stop, second.size, first.is_whole and second.is_whole))
    return Part(outer.base, tuple(combined))


def _layout(part: Part) -> LayoutValue | None:
    """The base's, without the axes that an index has picked."""
    whole = part.base.layout
    kept = [axis for axis, cut in enumerate(part.cuts) if cut.size]
    if whole is None or len(kept) == len(part.cuts):
        return whole
    axes = tuple(whole.axes[axis] for axis in kept)
    if whole.layout is None:
        return whole._replace(axes=axes)
    order = tuple(digit._replace(axis=kept.index(digit.axis)) for digit in whole.layout.order if digit.axis in kept)
    return LayoutValue(Layout(axes, order), axes, whole.declared)


def regrouped(part: Part, shape: Sequence[Value], groups: ir.Groups) -> tuple[list[Value], ir.Groups, list[Cut]] | None:
    """A view of a part as the same part of a view of its base: that view's shape and groups, and then the cuts.

    The view then has strides of its own, as one of a whole tensor has. None if it would regroup a cut dimension.
    """
    old, new = list(zip(part.cuts, part.base.sizes)), list(shape)
    base_shape: list[Value] = []
    base_groups: list[tuple[int, int]] = []
    cuts: list[Cut] = []

    def pass_on(size_in_view: Value | None) -> None:
        cut, size = old.pop(0)
        base_shape.append(size)
        base_groups.append((1, 1))
        cuts.append(cut._replace(size=size_in_view))

    for taken, made in groups:
        while old and not old[0][0].size:
            pass_on(None)
        if (taken, made) == (1, 1):
            pass_on(new.pop(0))
            continue
        if not all(cut.is_whole for cut, _ in old[:taken]):
            return None
        base_shape += new[:made]
        base_groups.append((taken, made))
        cuts += map(all_of, new[:made])
        del old[:taken], new[:made]
    while old:
        pass_on(None)
    return base_shape, tuple(base_groups), cuts


def apart(cx: Context, one: TensorRef, other: TensorRef, span: Span) -> Value:
    """The test that two tensors of one root have no element in common."""
    # Each pair (a, b) settles it if a <= b: one of the two is empty, or ends before the other starts.
    pairs = [(cut.stop, cut.start) for part in one.within + other.within for cut in part.cuts if not cut.is_whole]
    for mine in one.within:
        for theirs in (part for part in other.within if part.base.tensor is mine.base.tensor):
            for a, b in zip(mine.cuts, theirs.cuts):
                if not (a.is_whole or b.is_whole):
                    pairs += [(a.stop, b.start), (b.stop, a.start)]
    test = constant(False, DType.bool, span)
    for stop, start in pairs:
        gap = cx.algebra.difference(start.expr, stop.expr)
        if gap is None:
            ordered = numbers.apply(cx, "le", [stop, start], span)
            test = ordered if test.constant is not None else numbers.apply(cx, "or", [test, ordered], span)
        elif gap >= 0:
            return constant(True, DType.bool, span)
    return test
