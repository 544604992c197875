"""`while`, `for`, `parallel`, `break` and `continue`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.dsl import ir, limits
from tilewright.dsl.check import builtins, memory, numbers, sizes, skips
from tilewright.dsl.check.context import Context, Region
from tilewright.dsl.check.control import condition_of, prepare_names
from tilewright.dsl.check.values import Value, constant, literal, unchanging
from tilewright.dsl.definitions import FunctionDef
from tilewright.dsl.diagnostics import ShapeError, Span, TileTypeError
from tilewright.dsl.primitives import Primitive
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType

DEFAULT_TILE = 64  # the size of `tiles(N)` wherever a program could tell it; part of the language


def loop_while(cx: Context, node: Node) -> None:
    span = cx.span(node)
    prepare_names(cx, node, forget=True)
    with cx.collect() as body, cx.region(Region("while")):
        condition = condition_of(cx, node.condition, "while")
        if not condition.constant:
            cx.emit(ir.If(span, numbers.apply(cx, "not", [condition], span).expr, (ir.Break(span),), ()))
        cx.block += _body(cx, node)
        endless = bool(condition.constant) and not cx.regions[-1].has_break
    cx.emit(ir.Forever(span, tuple(body)))
    cx.stopped = endless and isinstance(cx.frame.definition, FunctionDef) and cx.level == cx.frame.level


def _body(cx: Context, node: Node) -> list[ir.Stmt]:
    with cx.collect() as body:
        cx.run(node.body)
    return list(skips.resolved(tuple(body), cx.span(node))) if cx.regions[-1].has_continue else body


def _nearest_loop(cx: Context, node: Node) -> Region:
    loop = next((region for region in reversed(cx.regions[cx.frame.level :]) if region.kind != "if"), None)
    if not loop:
        raise TileTypeError(f"`{node.kind}` is outside any loop", cx.span(node))
    return loop


def skip_rest(cx: Context, node: Node) -> None:
    _nearest_loop(cx, node).has_continue = True
    cx.emit(skips.Continue(cx.span(node)))
    cx.stopped = True


def leave_loop(cx: Context, node: Node) -> None:
    span, loop = cx.span(node), _nearest_loop(cx, node)
    if loop.kind == "parallel":
        note = "its iterations are independent; skip the rest of this one with `continue`, or use `for`"
        raise TileTypeError("`break` cannot leave a `parallel`", span, notes=[note])
    if loop.broken:
        cx.emit(ir.Assign(span, loop.broken, literal(True, span).expr))
    loop.has_break = True
    cx.emit(ir.Break(span))
    cx.stopped = True


def loop(cx: Context, node: Node) -> None:
    span, is_parallel = cx.span(node), node.kind == "parallel"
    if is_parallel and isinstance(cx.frame.definition, FunctionDef):
        raise TileTypeError("a fn cannot hold a `parallel`", span, notes=["use `for`, or make it a kernel"])
    if len(node.ranges.children) > limits.RANK:
        raise TileTypeError(f"this loop has more ranges than the limit of {limits.RANK}", span)
    prepare_names(cx, node, forget=not is_parallel)
    region = Region("parallel" if is_parallel else "for")
    region.unchecked = is_parallel and (bool(node.unchecked) or any(outer.unchecked for outer in cx.regions))
    # A later range whose bounds take statements to compute starts a loop of its own.
    nests: list[tuple[list[ir.Stmt], list[ir.Range | ir.Tiles]]] = []
    with cx.region(region) as bound:
        for written in node.ranges:
            target = written.identifier
            if target.name in bound:
                raise TileTypeError(f"this loop has two variables called {target.name}", cx.span(target))
            with cx.collect() as steps:
                header, value = _range(cx, target.name, written.source, region, is_first=not nests)
            if steps or not nests:
                nests.append((steps, []))
            nests[-1][1].append(header)
            region.depends |= value.depends
            if is_parallel and not _runs_at_most_once(header):
                region.variables.append(header.axis if isinstance(header, ir.Tiles) else header.var)
                value = value._replace(depends=value.depends | {region.variables[-1]})
            cx.bind(target.name, value)
            cx.learn_name(target)
        if len(nests) > 1 and not is_parallel:
            region.broken = ir.Var("", DType.bool)
        body = _body(cx, node)

    for position, (steps, headers) in reversed(list(enumerate(nests))):
        ranges = tuple(_with_size(cx, header, span) for header in headers)
        body = [*steps, ir.Loop(span, ranges, tuple(body), is_parallel, region.unchecked)]
        if region.broken and region.has_break and position:
            body.append(ir.If(span, ir.Builder(span).read(region.broken), (ir.Break(span),), ()))
    if region.broken and region.has_break:
        cx.emit(ir.Assign(span, region.broken, literal(False, span).expr))
    cx.block += body


def _runs_at_most_once(header: ir.Range | ir.Tiles) -> bool:
    """Such a range cannot race with itself. Where a tile's size is left open, each element counts as an iteration."""
    bounds = ir.operands(header)
    known = [int(bound.value) for bound in bounds if isinstance(bound, ir.Const)]
    if len(known) < len(bounds):
        return False
    after_the_first = range(*known)[1:]  # unlike `len`, this works for a range of any length
    return not after_the_first


def _with_size(cx: Context, header: ir.Range | ir.Tiles, span: Span) -> ir.Range | ir.Tiles:
    if isinstance(header, ir.Range) or header.size:
        return header
    if header.axis in cx.unobserved:
        cx.unobserved.remove(header.axis)
        return header
    return replace(header, size=ir.Builder(span).const(DEFAULT_TILE))


def _range(cx: Context, name: str, node: Node, region: Region, is_first: bool) -> tuple[ir.Range | ir.Tiles, Value]:
    span = cx.span(node)
    callee = cx.evaluate(node.callee) if node.kind == "call" else None
    if not isinstance(callee, Primitive) or callee.name not in ("range", "tiles"):
        note = f"write `{name} in range(N)` for scalars, or `{name} in tiles(N)` for axes; an axis needs no loop"
        raise TileTypeError(f"a loop runs over range(...) or tiles(...), not `{node.text}`", span, notes=[note])
    arguments = node.arguments.children
    builtins.check_arguments(callee, arguments, span)
    if callee.name == "tiles":
        start, stop, size = _tile_bounds(cx, arguments, span)
        bounds = [start, stop, size] if size else [start, stop]
        value = builtins.new_axis(cx, name, span, *bounds)._replace(size_name=stop.size_name)
        if not size and region.kind == "parallel":
            cx.unobserved.add(value.axes[0])
        exprs = _simplest(cx, bounds, is_first)
        return ir.Tiles(value.axes[0], exprs[0], exprs[1], exprs[2] if size else None), value
    bounds = [numbers.integer_scalar(cx, cx.value(argument), "a range's bound") for argument in arguments]
    if len(bounds) == 1:
        bounds.insert(0, constant(0, DType.i64, span))
    if len(bounds) == 2:
        bounds.append(constant(1, DType.i64, span))
    if bounds[2].constant == 0:
        raise ShapeError("a range's step cannot be 0", bounds[2].span)
    var = ir.Var(name, DType.i64)
    value = unchanging(var, span)._replace(depends=frozenset().union(*(bound.depends for bound in bounds)))
    return ir.Range(var, *_simplest(cx, bounds, is_first)), value


def _simplest(cx: Context, bounds: Sequence[Value], is_first: bool) -> list[ir.Expr]:
    """Formulas need no statements before them, so that a loop's ranges can stay together."""
    formulas = [bound.formula for bound in bounds if bound.formula]
    needless = cx.block and all(isinstance(step, ir.Assign) and _is_pure(step.value) for step in cx.block)
    if needless and not is_first and len(formulas) == len(bounds) and cx.is_early(*formulas):
        cx.block.clear()
        return formulas
    return [bound.expr for bound in bounds]


def _is_pure(expr: ir.Expr) -> bool:
    return all(isinstance(part, ir.Apply | ir.Cast | ir.Const | ir.Read) for part in ir.expressions(expr))


def _tile_bounds(cx: Context, arguments: Sequence[Node], span: Span) -> tuple[Value, Value, Value | None]:
    extent = arguments[0]
    callee = cx.evaluate(extent.callee) if extent.kind == "call" else None
    if isinstance(callee, Primitive) and callee.name == "axis":
        builtins.check_arguments(callee, extent.arguments.children, cx.span(extent))
        start, stop = builtins.axis_bounds(cx, extent.arguments.children, span)
        stop = stop if start.constant == 0 else stop._replace(size_name=None)
    elif (whole := cx.value(extent)).axis:
        cx.unobserved.discard(whole.axes[0])
        start, stop = memory.bound(whole, "start"), memory.bound(whole, "stop")._replace(size_name=whole.size_name)
    else:
        start, stop = constant(0, DType.i64, span), numbers.integer_scalar(cx, whole, "the extent of tiles")
    if len(arguments) == 1:
        return start, stop, None

    size = numbers.integer_scalar(cx, cx.value(arguments[1]), "a tile's size")
    one = constant(1, DType.i64, span)
    if size.constant is None:
        start, stop, size = (bound if bound.formula else numbers.share(cx, bound) for bound in (start, stop, size))
    holds = numbers.apply(cx, "ge", [size, one], span)
    if size.constant is None:
        # A size such as cdiv(N, 4) is 0 just when there is nothing to cut.
        holds = numbers.apply(cx, "or", [holds, numbers.apply(cx, "le", [stop, start], span)], span)
    sizes.require(cx, holds, size.span, ["a tile's size must be positive, and this is ", size])
    return start, stop, numbers.apply(cx, "maximum", [size, one], span)
