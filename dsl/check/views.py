"""Whole tensors: allocation, copies, views, and the layouts that they need."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dsl import ir, layouts, limits
from tilewright.dsl.check import memory, parts, precision, sizes
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import LayoutValue, TensorRef, Value, count
from tilewright.dsl.diagnostics import LayoutError, RaceError, ShapeError, Span, TileTypeError
from tilewright.dsl.ir import Groups
from tilewright.dsl.types import Digit, DType, Layout


def plain(rank: int) -> LayoutValue:
    layout = layouts.row_major(rank)
    return LayoutValue(layout, layout.axes)


def allocate(
    cx: Context, name: str, dtype: DType, shape: Sequence[Value], layout: LayoutValue | None, span: Span
) -> TensorRef:
    check_rank(name, len(shape), layout, span)
    dimensions = tuple(size.axis or size.expr for size in shape)
    tensor = ir.Tensor(name, dtype, dimensions, "scratch", layout.layout if layout else None)
    cx.emit(ir.Alloc(span, tensor))
    return TensorRef(tensor, shape, layout or plain(len(shape)), cx.level)


def spread(value: LayoutValue, group: int, rank: int, name: str, span: Span) -> LayoutValue:
    """A layout with its axis `group` replaced by `rank` axes, stored in one run."""
    if rank == 1:
        return value
    axes = layouts.row_major(len(value.axes) + rank - 1).axes
    if not value.layout:
        return LayoutValue(None, axes, value.declared)
    if value.layout.blocks(group):
        raise LayoutError(f"{name} is stored in blocks along a `*` group, so that must be one axis", span)
    order: list[Digit] = []
    for digit in value.layout.order:
        if digit.axis == group:
            order += [Digit(group + n) for n in range(rank)]
        elif digit.axis > group:
            order.append(digit._replace(axis=digit.axis + rank - 1))
        else:
            order.append(digit)
    return LayoutValue(Layout(axes, tuple(order)), axes, value.declared)


def check_rank(name: str, rank: int, layout: LayoutValue | None, span: Span) -> None:
    if rank > limits.RANK:
        raise ShapeError(f"{name} has more dimensions than the limit of {limits.RANK}", span)
    if layout and len(layout.axes) != rank:
        title = layouts.layout_name(layout.layout) if layout.layout else "the layout"
        message = f"{name} has {count(rank, 'dimension')}, and {title} has {count(len(layout.axes), 'axis', 'axes')}"
        raise LayoutError(f"{message} ({', '.join(layout.axes)})", span)


def refuse_axes(ref: TensorRef, span: Span) -> None:
    if any(size.axis for size in ref.sizes):
        note = "give it sizes for dimensions, or index it"
        raise ShapeError(f"{ref.name} has an axis for a dimension, so it can only be indexed", span, notes=[note])


def whole(cx: Context, ref: TensorRef, span: Span, dtype: DType | None = None) -> TensorRef:
    """A tensor that is about to be used as a whole. A table takes `dtype` if it can."""
    refuse_axes(ref, span)
    if not ref.weak:
        return ref
    if dtype and dtype.bits >= 32 and (dtype.is_float or ref.dtype.is_integer):
        return parts.typed(cx, ref, dtype, span)
    if not ref.dtype.is_float:
        return parts.typed(cx, ref, DType.i64, span)
    table = parts.typed(cx, ref, DType.f32, span)
    cx.roundings.watch_table(table.root.tensor, precision.table_type(ref.name, span))
    return table


def fits(ref: TensorRef, wanted: Layout) -> bool:
    """Whether a tensor of known layout is stored in this order, its size-1 axes aside."""
    assert ref.layout and ref.layout.layout
    return _significant(ref, ref.layout.layout) == _significant(ref, wanted)


def _significant(ref: TensorRef, layout: Layout) -> list[Digit]:
    return [digit for digit in layout.order if ref.sizes[digit.axis].constant != 1 or layout.blocks(digit.axis)]


def wrong_layout(subject: str, wanted: Layout, text: str, found: Layout | None, span: Span) -> LayoutError:
    name = layouts.layout_name(wanted)
    actual = f"is in {layouts.layout_name(found)}" if found else "may be in any layout"
    notes = [layouts.format_layout(layout) for layout in (wanted, found) if layout]
    builtins = (other for other, layout in layouts.BUILTIN_LAYOUTS.items() if layout.order == wanted.order)
    spelling = name if wanted.name else next(builtins, "LAYOUT")
    notes.append(f"nothing is converted silently: write relayout({text}, {spelling})")
    return LayoutError(f"{subject} in {name}, but `{text}` {actual}", span, notes=notes)


def check_fill(cx: Context, target: TensorRef, source: TensorRef, text: str, span: Span) -> None:
    """Checks `target = source`."""
    name = target.name
    memory.check_writable(target, span)
    whole(cx, target, span)
    if target.within:
        memory.check_race(cx, target, [], span)
    elif cx.in_parallel(target.root.level):
        note = "move the assignment out of the `parallel`, or store tiles"
        raise RaceError(f"every iteration of this `parallel` fills all of {name}", span, notes=[note])
    if source.dtype is not target.dtype:
        note = f"convert it with a store: {name}[i] = t[i]"
        raise TileTypeError(f"{name} holds {target.dtype}, but `{text}` holds {source.dtype}", span, notes=[note])
    if len(source.sizes) != len(target.sizes):
        message = f"{name} has {count(len(target.sizes), 'dimension')}, but `{text}` has {len(source.sizes)}"
        raise ShapeError(message, span, notes=["reshape(x, ...) gives a view with another shape"])
    for number, (own, other) in enumerate(zip(target.sizes, source.sizes)):
        label = f" ({own.size_name})" if own.size_name else ""
        report: sizes.Message = [f"dimension {number} of {name}{label} is ", own, f", but that of `{text}` is ", other]
        sizes.require(cx, sizes.equal(cx, own, other, span), span, report)
    wanted, found = (ref.layout.layout if ref.layout and ref.layout.declared else None for ref in (target, source))
    if wanted and found and not fits(source, wanted):
        raise wrong_layout(f"{name} is", wanted, text, found, span)


def fill(cx: Context, target: TensorRef, source: TensorRef, text: str, span: Span) -> None:
    if source.tensor is target.tensor:
        return
    source = whole(cx, source, span, target.dtype)
    check_fill(cx, target, source, text, span)
    if source.root is target.root and not parts.apart(cx, target, source, span).constant:
        source = relayout(cx, source, plain(len(source.sizes)), span)
    target.root.touched = True
    cx.unobserved.clear()  # this store has no index for a tile's axis
    cx.emit(ir.Copy(span, target.tensor, source.tensor))


def relayout(cx: Context, source: TensorRef, layout: LayoutValue, span: Span) -> TensorRef:
    source = whole(cx, source, span)
    copy = allocate(cx, source.name, source.dtype, source.sizes, layout, span)
    cx.emit(ir.Copy(span, copy.tensor, source.tensor))
    cx.roundings.copy(copy.tensor, source.root.tensor)
    copy.role, copy.touched = "copy", True
    return copy


def duplicate(cx: Context, source: TensorRef, span: Span) -> TensorRef:
    """A copy in the same layout, if that is known."""
    return relayout(cx, source, source.layout or plain(len(source.sizes)), span)


def view(cx: Context, source: TensorRef, shape: Sequence[Value], groups: Groups, strict: bool, span: Span) -> TensorRef:
    if source.part and (moved := parts.regrouped(source.part, shape, groups)):
        base_shape, base_groups, cuts = moved
        base = view(cx, source.part.base, base_shape, base_groups, strict, span)
        ref = parts.make(cx, source.name, base, cuts, span)
        ref.role, ref.within = source.role, source.within + ref.within
        return ref
    first = 0
    for taken, made in groups:
        if strict and taken and made and (taken, made) != (1, 1) and not source.part:
            _check_evenly_strided(source, range(first, first + taken), span)
        first += taken
    layout = _view_layout(source, groups, len(shape))
    dimensions = tuple(size.expr for size in shape)
    tensor = ir.Tensor(source.name, source.dtype, dimensions, "view", layout.layout if layout else None)
    cx.emit(ir.View(span, tensor, source.tensor, groups, strict))
    ref = TensorRef(tensor, shape, layout, source.level)
    ref.role, ref.root, ref.viewed, ref.within = source.role, source.root, (source, groups), source.within
    return ref


def reshape(cx: Context, source: TensorRef, shape: Sequence[Value], span: Span) -> TensorRef:
    source = whole(cx, source, span)
    check_rank(source.name, len(shape), None, span)
    before, after = list(source.sizes), list(shape)
    head = _matching_groups(cx, before, after, span)
    before.reverse()
    after.reverse()
    tail = _matching_groups(cx, before, after, span)[::-1]
    if before or after:
        head.append((len(before), len(after)))
        have, want = (sizes.product(cx, rest[::-1], span) for rest in (before, after))
        report: sizes.Message = [f"reshape cannot make {source.name}'s ", have, " elements into ", want]
        notes = []
        if len(head + tail) > 1:
            notes.append("dimensions that are the same on both sides are left out of these counts")
        sizes.require(cx, sizes.equal(cx, have, want, span), span, report, notes=notes)
    return view(cx, source, shape, (*head, *tail), True, span)


def _matching_groups(cx: Context, before: list[Value], after: list[Value], span: Span) -> list[tuple[int, int]]:
    """Takes the shortest runs with equal products off the front of both shapes, for as long as there are any."""
    groups = []
    while before or after:
        left, right = (
            [cx.algebra.product([size.expr for size in shape[:n]], span) for n in range(len(shape) + 1)]
            for shape in (before, after)
        )
        runs = [(m, n) for m, a in enumerate(left) for n, b in enumerate(right) if m + n and a == b]
        if not runs:
            break
        taken, made = (1, 1) if (1, 1) in runs else min(runs, key=sum)
        groups.append((taken, made))
        del before[:taken], after[:made]
    return groups


def _is_one_run(ref: TensorRef, layout: Layout, dimensions: range) -> bool:
    """Whether a layout stores these dimensions next to each other, in order and without blocks."""
    order = _significant(ref, layout)
    places = [place for place, digit in enumerate(order) if digit.axis in dimensions]
    run = order[places[0] : places[-1] + 1] if places else []
    return run == [Digit(axis) for axis in dimensions if ref.sizes[axis].constant != 1]


def _check_evenly_strided(ref: TensorRef, dimensions: range, span: Span) -> None:
    """What cannot be known here is checked against the argument's strides at the call."""
    known = ref.layout and (ref.layout.declared or ref.root.tensor.role == "scratch")
    if known and ref.layout and (layout := ref.layout.layout):
        if _is_one_run(ref, layout, dimensions):
            return
        axes = ", ".join(layout.axes[axis] for axis in dimensions)
        example = {2: "RowMajor", 4: "NCHW"}.get(len(ref.sizes), "a row-major layout")
        raise LayoutError(
            f"reshape cannot view {ref.name} this way: {layouts.layout_name(layout)} does not store {axes} in one run",
            span,
            notes=[layouts.format_layout(layout), f"copy it first: reshape(relayout({ref.name}, {example}), ...)"],
        )
    if ref.viewed:
        source, groups = ref.viewed
        covered: list[int] = []
        first = position = 0
        for taken, made in groups:
            if position < dimensions.stop and position + made > dimensions.start:
                covered += range(first, first + taken)
            first, position = first + taken, position + made
        if covered:
            _check_evenly_strided(source, range(covered[0], covered[-1] + 1), span)


def _view_layout(source: TensorRef, groups: Groups, rank: int) -> LayoutValue | None:
    """The layout of a view, if the source's is known and the view has one."""
    if not source.layout or not (layout := source.layout.layout):
        return None
    result = layouts.row_major(rank)
    if not fits(source, layouts.row_major(len(source.sizes))):
        replacements: dict[Digit, list[Digit]] = {}
        units: list[Digit] = []
        first = position = 0
        for taken, made in groups:
            digits = [Digit(axis) for axis in range(position, position + made)]
            old = range(first, first + taken)
            if (taken, made) == (1, 1):
                replacements |= {digit: [digit._replace(axis=position)] for digit in layout.digits(first)}
            elif not _is_one_run(source, layout, old):
                return None
            elif longer := [axis for axis in old if source.sizes[axis].constant != 1]:
                replacements[Digit(longer[0])] = digits
            else:
                units += digits
            first, position = first + taken, position + made
        result = Layout(result.axes, (*units, *(new for digit in layout.order for new in replacements.get(digit, ()))))
    return LayoutValue(result, result.axes, source.layout.declared)
