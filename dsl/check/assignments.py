"""Statements that give a name or a tensor a value."""

from __future__ import annotations

from tilewright.dsl import ir
from tilewright.dsl.check import (
    builtins,
    constants,
    expressions,
    functions,
    memory,
    numbers,
    precision,
    sizes,
    slices,
    views,
)
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import (
    Binding,
    Meaning,
    TensorRef,
    Unusable,
    Value,
    Variable,
    count,
    describe,
    mismatch,
    type_text,
)
from tilewright.dsl.diagnostics import Label, RaceError, ShapeError, Span, TileTypeError
from tilewright.dsl.primitives import BINARY_OPERATORS
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType


def assign(cx: Context, node: Node) -> None:
    target, source, condition = node.target, node.source, node.condition
    span = cx.span(node)
    if ref := _stored_into(cx, target):
        if target.kind == "index" and slices.is_part(ref, target) and not condition:
            slices.assign(cx, ref, target, functions.held(cx, cx.evaluate(source)), source, span)
        else:
            _destination(cx, ref, target, condition).store(cx.value(source), span)
        return
    _refuse_condition(cx, condition)
    meaning = _evaluate_for(cx, target, source, alone=True)
    _unpack(cx, target, _snapshots(cx, meaning) if isinstance(meaning, list) else meaning, source, span)


def _stored_into(cx: Context, target: Node) -> TensorRef | None:
    """The tensor of a target that is `y[...]` or a scalar output."""
    if target.kind != "index":
        binding = cx.frame.find(target.name)
        ref = binding.meaning if binding else None
        return ref if isinstance(ref, TensorRef) and ref.is_scalar else None
    base, span = cx.evaluate(target.base), cx.span(target)
    if not isinstance(base, TensorRef):
        notes = ["a tile is a value: replace it whole, as in v = where(i == 0, 1, v), or use `scratch`"]
        message = f"only a tensor can be stored into, and `{target.base.text}` is {describe(base)}"
        raise TileTypeError(message, span, notes=notes if isinstance(base, Value) else [])
    memory.check_writable(base, span)
    return base


def _destination(
    cx: Context, ref: TensorRef, target: Node, condition: Node | None = None, atomic: bool = False
) -> memory.Destination:
    at = [] if ref.is_scalar else memory.indices(cx, ref, target, excused=bool(condition))
    cx.learn_name(target)
    return memory.Destination(cx, target, ref, at, condition, atomic)


def _refuse_condition(cx: Context, condition: Node) -> None:
    if condition:
        note = "for a variable, write v = where(condition, new, v)"
        raise TileTypeError("only a store to a tensor takes a condition", cx.span(condition), notes=[note])


def _evaluate_for(cx: Context, target: Node, source: Node, alone: bool = False) -> Meaning:
    """Tells a call where its result goes, so that an axis gets its name and a kernel can fill an output directly."""
    if source.kind == target.kind == "tuple" and len(source.children) == len(target.children):
        return [_evaluate_for(cx, *pair) for pair in zip(target, source)]
    if source.kind != "call":
        return cx.evaluate(source)
    parts = target.children if target.kind == "tuple" else [target]
    meaning = expressions.call(cx, source, target.name, [_to_fill(cx, part.name) for part in parts] if alone else None)
    cx.learn(source, meaning)
    return meaning


def _to_fill(cx: Context, name: str) -> TensorRef | None:
    """The tensor that an assignment to this name fills. Other names for tensors are simply bound again."""
    binding = cx.frame.find(name)
    if binding and isinstance(ref := binding.meaning, TensorRef) and not ref.is_scalar:
        return ref if binding.fixed or (binding.level < cx.level and ref.role == "result") else None
    return None


def _indexed(cx: Context, target: Node) -> TensorRef | None:
    """The tensor `y` of a target `y[...]`, found without evaluating anything."""
    name = target
    while name.kind == "index":
        name = name.base
    binding = cx.frame.find(name.name) if name is not target else None
    return binding.meaning if binding and isinstance(binding.meaning, TensorRef) else None


def _snapshots(cx: Context, meaning: Meaning) -> Meaning:
    """All of a tuple is evaluated before any of it is assigned."""
    if isinstance(meaning, list):
        return [_snapshots(cx, item) for item in meaning]
    if isinstance(meaning, Value) and isinstance(meaning.expr, ir.Read):
        return cx.snapshot(meaning)
    return functions.held(cx, meaning)


def _unpack(cx: Context, target: Node, meaning: Meaning, source: Node, span: Span) -> None:
    if ref := _stored_into(cx, target):
        if target.kind == "index" and slices.is_part(ref, target):
            slices.assign(cx, ref, target, meaning, source, span)
        else:
            _destination(cx, ref, target).store(cx.as_value(meaning, source), span)
    elif target.name:
        set_name(cx, target.name, meaning, source, cx.span(target), span)
        cx.learn_name(target)
    elif target.kind != "tuple":
        note = "the left of `=` is a name, a tensor with indices, or several of them"
        raise TileTypeError(f"`{target.text}` cannot be assigned", cx.span(target), notes=[note])
    elif isinstance(meaning, list) and len(meaning) == len(target.children):
        sources = source.children if source.kind == "tuple" else [source] * len(meaning)
        # In `a, b = b, a`, a tensor that is about to be filled is copied first.
        filled = {ref.root for part in target if (ref := _to_fill(cx, part.name) or _indexed(cx, part))}
        for position, (part, item) in enumerate(zip(target, meaning)):
            own = _to_fill(cx, part.name)
            if not isinstance(item, TensorRef) or item.root not in filled:
                continue
            if part.kind == "index" or (own and item.tensor is not own.tensor):
                meaning[position] = views.duplicate(cx, item, span)
        for part, item, item_source in zip(target, meaning, sources):
            _unpack(cx, part, item, item_source, span)
    else:
        raise mismatch(source.text, meaning, count(len(target.children), "value"), cx.span(source))


def set_name(cx: Context, name: str, meaning: Meaning, source: Node, place: Span, span: Span) -> None:
    if cx.frame.is_builtin:  # it has no loops, so it needs no variables, and a constant stays one
        cx.bind(name, functions.held(cx, meaning))
        return
    binding = cx.frame.find(name)
    if binding and isinstance(binding.meaning, Unusable) and not binding.fixed:
        binding = None
    if ref := _to_fill(cx, name):
        if not isinstance(meaning, TensorRef):
            note = f"store into it with indices, {name}[{ref.sample_indices}] = ..., or give this value another name"
            raise TileTypeError(f"{name} is a tensor, and this is {describe(meaning)}", place, notes=[note])
        if binding and not binding.fixed:
            _check_no_alias(cx, name, ref, place)
        views.fill(cx, ref, meaning, source.text, span)
        return
    _check_not_fixed(name, binding, place)
    if meaning is None and source.kind == "call":
        raise TileTypeError(f"`{source.callee.text}` gives no result to assign", cx.span(source))
    old = binding.meaning if binding else None
    if isinstance(old, Value) and not old.axis:
        # A parameter or a loop variable, which the IR never assigns.
        old = start_variable(cx, name, old, old.span, span)
    if isinstance(old, Variable):
        reassign(cx, name, old, cx.as_value(meaning, source), place, span)
        return
    is_axis = isinstance(meaning, Value) and meaning.axis is not None
    in_loop = binding and any(region.kind != "if" for region in cx.regions[binding.level :])
    if in_loop and not (is_axis and isinstance(old, Value)):
        assert not isinstance(old, Unusable)
        note = "give the new value another name"
        if isinstance(old, TensorRef):
            note += ", or declare it as `scratch`"
        message = f"{name} is {describe(old)} from outside this loop, and cannot change in it"
        raise TileTypeError(message, place, notes=[note])
    if isinstance(meaning, Value) and not is_axis:
        start_variable(cx, name, meaning, place, span)
    elif isinstance(meaning, TensorRef):
        cx.bind(name, meaning.alias(name, meaning.role))
    else:
        cx.bind(name, meaning)


def _check_no_alias(cx: Context, name: str, ref: TensorRef, place: Span) -> None:
    """In a loop, `t = step(t)` overwrites t. That is as good as binding t again, unless another name would see it."""
    for scope in cx.frame.scopes:
        for other, binding in scope.items():
            if other != name and isinstance(binding.meaning, TensorRef) and binding.meaning.root is ref.root:
                note = f"declare {other} as `scratch`, so that assigning it makes a copy"
                raise TileTypeError(f"assigning {name} here would change {other} too", place, notes=[note])


def _check_not_fixed(name: str, binding: Binding | None, place: Span) -> None:
    if binding and binding.fixed:
        message = f"{name} is {binding.fixed}, and cannot be assigned"
        raise TileTypeError(message, place, notes=["give the new value another name"])


def start_variable(cx: Context, name: str, value: Value, place: Span, span: Span) -> Variable:
    typed = numbers.settle(cx, value)
    typed = typed._replace(precision=precision.named(typed, precision.default_type(name, place)))
    var = ir.Var(name, typed.dtype, typed.axes)
    untyped = value if value.weak and value.constant is not None else None
    if (sibling := _sibling(cx, name)) and (sibling.dtype, sibling.axes) == (var.dtype, var.axes):
        var = sibling
    variable = Variable(var, typed, cx.level, place, untyped)
    return _set(cx, name, variable, typed._replace(exact=typed.exact and not value.weak), span, cx.level)


def _sibling(cx: Context, name: str) -> ir.Var | None:
    """The variable of this name that an earlier arm of the same `if` started."""
    for region in reversed(cx.regions[cx.frame.level :]):
        if region.kind != "if":
            break
        if (binding := region.siblings.get(name)) and isinstance(binding.meaning, Variable):
            return binding.meaning.var
    return None


def _set(cx: Context, name: str, variable: Variable, value: Value, span: Span, level: int) -> Variable:
    var = variable.var
    cx.emit(ir.Assign(span, var, value.expr))
    formula = None if var.axes else value.formula
    expr: ir.Expr = ir.Builder(span).read(var)
    if isinstance(formula, ir.Const) and not var.dtype.is_float:
        expr = formula
    exact = value.exact and bool(formula)
    known = Value(expr, formula, exact=exact, depends=value.depends, weight=value.weight, precision=value.precision)
    variable = variable._replace(value=known)
    cx.frame.scopes[-1][name] = Binding(variable, level)
    return variable


def reassign(cx: Context, name: str, variable: Variable, value: Value, place: Span, span: Span) -> None:
    var = variable.var
    if cx.in_parallel(variable.level):
        note = "accumulate into a tensor with `atomic`, use `for`, or give this value a name of its own"
        labels = [Label(place, ""), Label(variable.first, "it starts here")]
        raise RaceError(
            f"{name} is set outside this `parallel`, so its iterations cannot assign it", place, labels, [note]
        )
    kept = type_text(var.dtype, var.axes)
    first = Label(variable.first, f"{name} starts as {kept}")
    if not numbers.widens(value, var.dtype):
        wanted = numbers.settle(cx, value).dtype
        declaration = type_text(numbers.wider(var.dtype, wanted) or wanted, ir.union(var.axes, value.axes))
        note = f"start it with that type, as in `{name}: {declaration} = 0`, or cast with {var.dtype}(v)"
        message = f"{name} is {var.dtype}, and this {wanted} value would narrow"
        raise TileTypeError(message, place, [Label(place, ""), first], [note])
    if extra := [axis for axis in value.axes if axis not in var.axes]:
        error = memory.leftover_axes("the value", value, extra, name, var.axes, place)
        declaration = type_text(var.dtype, ir.union(var.axes, value.axes))
        note = f"a variable keeps the axes that it starts with; to start with more, write `{name}: {declaration} = 0`"
        raise ShapeError(error.message, place, [*error.labels, first], [*error.notes, note])
    value = numbers.convert(cx, value, var.dtype)
    value = value._replace(
        exact=value.exact and variable.value.exact,
        precision=cx.roundings.assign(var, variable.value.precision.cause, value),
    )
    _set(cx, name, variable._replace(literal=None), value, span, variable.level)


def update(cx: Context, node: Node) -> None:
    target, source, condition = node.target, node.source, node.condition
    operator, span = node.operator, cx.span(node)
    symbol = operator.first.name if operator.kind == "extreme" else operator.value[:-1]
    if ref := _stored_into(cx, target):
        destination = _destination(cx, ref, target, condition, atomic=node.kind == "atomic")
        change = destination.accumulate if node.kind == "atomic" else destination.update
        change(symbol, cx.value(source), span)
    elif node.kind == "atomic" or not target.name:
        what = "`atomic` updates elements of a tensor" if node.kind == "atomic" else f"`{symbol}=` updates one variable"
        raise TileTypeError(f"{what}, not `{target.text}`", cx.span(target), notes=["a store is y[i] += v"])
    else:
        _refuse_condition(cx, condition)
        old, place = cx.value(target), cx.span(target)
        if not cx.frame.find(target.name):
            raise TileTypeError(f"{target.name} is a constant, and cannot be assigned", place)
        value = numbers.apply(cx, BINARY_OPERATORS[symbol], [old, cx.value(source)], span)
        set_name(cx, target.name, value.at(cx.span(source)), source, place, span)


def _ignores_f64(cx: Context, type_name: Node) -> bool:
    """Whether this type is fixed though a type variable is f64. It was then most likely meant for narrower types."""
    in_scope = (binding.meaning for frame in cx.frames for binding in frame.scopes[0].values())
    return not cx.frame.find(type_name.name) and any(meaning is DType.f64 for meaning in in_scope)


def declare(cx: Context, node: Node) -> None:
    target, type_name, layout = node.target, node.type.element, node.type.layout
    name, place, span = target.name, cx.span(target), cx.span(node)
    dtype = builtins.element_type(cx, type_name).compute
    if layout:
        note = f"for a tensor, write `scratch {name}: {node.type.text}`"
        raise TileTypeError("a tile has no layout", cx.span(layout), notes=[note])
    axes = []
    for dimension in node.type.shape:
        axis = cx.evaluate(dimension) if dimension.kind not in ("group", "derived") else None
        if not isinstance(axis, Value) or not axis.axis:
            note = f"a tile's type lists axes, as in f32[i, j]; for a tensor, write `scratch {name}: {node.type.text}`"
            raise mismatch(dimension.text, axis, "an axis", cx.span(dimension), note)
        if axis.axis in axes:
            raise ShapeError(f"the axis {dimension.text} is listed twice", axis.span)
        axes.append(axis.axis)
    var = ir.Var(name, dtype, ir.union(axes))
    value = cx.value(node.source)
    if extra := [axis for axis in value.axes if axis not in var.axes]:
        raise memory.leftover_axes("the value", value, extra, name, var.axes, place)
    value = numbers.stored(cx, value, dtype, name)._replace(exact=False)

    binding = cx.frame.find(name)
    _check_not_fixed(name, binding, place)
    if binding and isinstance(old := binding.meaning, Variable) and old.level < cx.level:
        if (old.var.dtype, old.var.axes) != (dtype, var.axes):
            message = f"{name} is already {type_text(old.var.dtype, old.var.axes)}, and keeps that type"
            raise TileTypeError(message, place, [Label(place, ""), Label(old.first, "it starts here")])
        reassign(cx, name, old, value, place, span)
    else:
        if dtype is DType.f32:
            cause = precision.declared(name, place, requested=not _ignores_f64(cx, type_name))
            value = value._replace(precision=precision.restated(value, cause))
        _set(cx, name, Variable(var, value, cx.level, place), value, span, cx.level)
    cx.learn_name(target)


def scratch(cx: Context, node: Node) -> None:
    target, type_name, shape, layout = node.target, node.type.element, node.type.shape, node.type.layout
    name, span = target.name, cx.span(node)
    binding = cx.frame.find(name)
    if binding and binding.fixed != "scratch":
        _check_not_fixed(name, binding, cx.span(target))
    dtype = builtins.element_type(cx, type_name)
    if not shape:
        note = f"write `scratch {name}: {type_name.text}[N]`, or `{name}: {type_name.text} = 0` for a scalar"
        raise TileTypeError("scratch needs a shape", cx.span(type_name), notes=[note])
    cx.unobserved.clear()  # the elements of one tile share their scratch, and could tell where the tile ends
    dimensions = []
    for dimension in shape:
        if dimension.kind == "derived":
            raise TileTypeError("only an output names a derived size", cx.span(dimension))
        size = cx.value(dimension.identifier if dimension.kind == "group" else dimension)
        if size.axis:
            dimensions.append(size._replace(size_name=None))
            continue
        size = numbers.integer_scalar(cx, size, "a dimension")
        # In a loop that never runs, a negative size is no error.
        checked = sizes.define_size(cx, "", size, size.span, f"`{dimension.text}`", hoist=not cx.regions)
        dimensions.append(checked._replace(size_name=size.size_name))
    ref = views.allocate(cx, name, dtype, dimensions, constants.as_layout(cx, layout) if layout else None, span)
    if dtype.compute is DType.f32 and _ignores_f64(cx, type_name):
        cx.roundings.watch_scratch(ref.tensor, precision.declared(name, cx.span(target)))
    cx.bind(name, ref, "scratch")
    cx.learn_name(target)
