"""Rewrites active operations whose gradient has no short formula as loops, which `reverse.py` can differentiate.

Products are multiplied out one factor at a time, so that zeros are right to any order. A running extreme moves to the
mean of its ties, which leaves its value alone and shares its gradient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from tilewright.dsl import ir
from tilewright.dsl.gradients.activity import Activity
from tilewright.dsl.gradients.indices import Indices
from tilewright.dsl.gradients.queries import stores, variable_of
from tilewright.dsl.gradients.rewriting import replace_statements
from tilewright.dsl.gradients.terms import Terms, scratch_like
from tilewright.dsl.types import DType

_EXTREMES = ("maximum", "minimum")
_SCANS = {"prod": ("mul", 1.0), "max": ("maximum", -math.inf), "min": ("minimum", math.inf)}  # with their starts


def expand(block: ir.Block, activity: Activity, indices: Indices) -> ir.Block:
    """The result is no longer in normal form."""
    return _Expansion(block, activity, indices).block(block)


class _Expansion:
    def __init__(self, block: ir.Block, activity: Activity, indices: Indices) -> None:
        self.activity, self.indices, self.roots = activity, indices, activity.roots
        self.ordered = [store for store in stores(block) if activity.is_active(store.tensor) and self.has_order(store)]
        self.with_ties = {self.roots[store.tensor] for store in self.ordered if store.atomic in _EXTREMES}
        self.ties: dict[ir.Tensor, ir.Tensor] = {}  # how many other values have equalled each element

    def has_order(self, store: ir.Store) -> bool:
        """A plain store through a loaded index may repeat it. In C the last value then stays, and gets the gradient."""
        if store.atomic:
            return store.atomic != "add"
        is_vouched_for = any(isinstance(one, ir.Loop) and one.unchecked for one in self.indices.paths[store])
        return self.indices.depends_on_data(store) and not is_vouched_for

    def block(self, block: ir.Block) -> ir.Block:
        return replace_statements(block, self.statement)

    def statement(self, statement: ir.Stmt) -> Sequence[ir.Stmt] | None:
        terms = Terms(statement.span)
        match statement:
            case ir.Assign(value=ir.Reduce(op="prod") | ir.Scan(op="prod" | "max" | "min") as value):
                return _as_loop(terms, statement.var, value) if self.activity.is_active(statement.var) else None
            case ir.Loop(parallel=True) if self.must_keep_order(statement):
                return [replace(statement, body=self.block(statement.body), parallel=False, unchecked=False)]
            case ir.Alloc(tensor=tensor) if tensor in self.with_ties:
                self.ties[tensor] = scratch_like(tensor, f"{tensor.name}_ties", DType.i32)
                return [statement, replace(statement, tensor=self.ties[tensor])]
            case ir.View(tensor=tensor) if statement.source in self.ties:
                self.ties[tensor] = replace(tensor, name=f"{tensor.name}_ties", dtype=DType.i32)
                return [statement, replace(statement, tensor=self.ties[tensor], source=self.ties[statement.source])]
            case ir.Store() if statement in self.ordered:
                operands = [statement.value, statement.condition or terms.number(True, DType.bool), *statement.indices]
                axes = self.indices.repeating_axes(statement)
                return _one_at_a_time(terms, axes, operands, lambda own, _: self.single_store(statement, *own))
            case ir.Store():
                return self.counting_ties(statement)
        return None

    def must_keep_order(self, loop: ir.Loop) -> bool:
        inside = stores([loop])
        for root in {self.roots[store.tensor] for store in inside if store in self.ordered}:
            own = [store for store in inside if self.roots[store.tensor] is root]
            is_private = loop in self.indices.homes[root]
            if not is_private and variable_of(loop.ranges[0]) not in self.indices.owned(own, loop):
                return True
        return False

    def single_store(self, store: ir.Store, value: ir.Expr, test: ir.Expr, *indices: ir.Expr) -> list[ir.Stmt]:
        """For indices that do not repeat."""
        terms, condition = Terms(store.span), test if store.condition else None
        plain = ir.Store(store.span, store.tensor, indices, value, condition)
        old = terms.load_if(store.tensor, indices, condition)
        if store.atomic is None:
            return self.counting_ties(plain)
        if store.atomic not in _EXTREMES:
            return self.counting_ties(replace(plain, value=terms.apply(store.atomic, old, value)))
        ties = self.ties[store.tensor]
        code, new, count = _extreme(terms, store.atomic, old, terms.load_if(ties, indices, condition), value)
        return [*code, replace(plain, value=new), replace(plain, tensor=ties, value=count)]

    def counting_ties(self, store: ir.Store) -> list[ir.Stmt]:
        if store.tensor not in self.ties or store.atomic:
            return [store]
        return [replace(store, tensor=self.ties[store.tensor], value=Terms(store.span).const(0, DType.i32)), store]


def _extreme(
    terms: Terms, op: str, old: ir.Expr, ties: ir.Expr, value: ir.Expr
) -> tuple[list[ir.Stmt], ir.Expr, ir.Expr]:
    """The statements that compute a new extreme and its count of ties, and then those two."""
    code: list[ir.Stmt] = []

    def named(expr: ir.Expr) -> ir.Expr:
        var = ir.Var("", expr.dtype, expr.axes)
        code.append(ir.Assign(terms.span, var, expr))
        return terms.read(var)

    old, ties, value = named(old), named(ties), named(value)
    wins = terms.apply("or", terms.apply("gt" if op == "maximum" else "lt", value, old), terms.apply("isnan", value))
    is_tie = terms.every([terms.apply("eq", value, old), terms.is_finite(value)])
    mean = terms.add(old, terms.op("div", terms.sub(value, old), terms.cast(terms.add(ties, 2), value.dtype)))
    new = named(terms.where(wins, value, terms.where(is_tie, mean, old)))
    return code, new, named(terms.where(wins, 0, terms.where(is_tie, terms.add(ties, 1), ties)))


def _as_loop(terms: Terms, var: ir.Var, node: ir.Reduce | ir.Scan) -> list[ir.Stmt]:
    op, start = _SCANS[node.op]
    over = node.over if isinstance(node, ir.Reduce) else (node.over,)
    others = tuple(axis for axis in node.value.axes if axis not in over)
    running, ties = ir.Var(var.name, var.dtype, others), ir.Var("ties", DType.i32, others)
    results = ir.Tensor(var.name or "running", var.dtype, (*over, *others), "scratch")

    def step(operands: Sequence[ir.Expr], at: Sequence[ir.Expr]) -> list[ir.Stmt]:
        if op == "mul":
            code: list[ir.Stmt] = [ir.Assign(terms.span, running, terms.mul(terms.read(running), operands[0]))]
        else:
            code, new, count = _extreme(terms, op, terms.read(running), terms.read(ties), operands[0])
            code += [ir.Assign(terms.span, running, new), ir.Assign(terms.span, ties, count)]
        return [*code, ir.Store(terms.span, results, (*at, *map(terms.coord, others)), terms.read(running))]

    backwards = isinstance(node, ir.Scan) and node.reverse
    everything = terms.load(results, [*map(terms.coord, (*over, *others))])
    return [
        ir.Alloc(terms.span, results),
        ir.Assign(terms.span, running, terms.const(start, var.dtype)),
        ir.Assign(terms.span, ties, terms.const(0, DType.i32)),
        *_one_at_a_time(terms, over, [node.value], step, backwards),
        ir.Assign(terms.span, var, everything if isinstance(node, ir.Scan) else terms.read(running)),
    ]


def _one_at_a_time(
    terms: Terms,
    axes: ir.Axes,
    operands: Sequence[ir.Expr],
    body: Callable[[Sequence[ir.Expr], Sequence[ir.Expr]], list[ir.Stmt]],
    backwards: bool = False,
) -> list[ir.Stmt]:
    """Loops over the coordinates of some axes. `body` gets the operands at those coordinates, and the coordinates."""
    counters = {axis: ir.Var(axis.name, DType.i64) for axis in axes}
    code: list[ir.Stmt] = []
    elements = []
    for operand in operands:
        own = [axis for axis in axes if axis in operand.axes]
        if own:
            others = [axis for axis in operand.axes if axis not in own]
            held = ir.Tensor("held", operand.dtype, (*own, *others), "scratch")
            code += [
                ir.Alloc(terms.span, held),
                ir.Store(terms.span, held, tuple(map(terms.coord, (*own, *others))), operand),
            ]
            operand = terms.load(held, [*(terms.read(counters[axis]) for axis in own), *map(terms.coord, others)])
        elements.append(operand)
    ranges = []
    for axis, counter in counters.items():
        start, stop = terms.limits(axis)
        if backwards:
            ranges.append(ir.Range(counter, terms.sub(stop, 1), terms.sub(start, 1), terms.const(-1)))
        else:
            ranges.append(ir.Range(counter, start, stop, terms.const(1)))
    at = [terms.read(counter) for counter in counters.values()]
    return [*code, *terms.nested(ranges, body(elements, at), parallel=False)]
