"""The chain rule for one operation. A value's *adjoint* is the gradient of the loss by that value."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from tilewright.dsl import ir
from tilewright.dsl.gradients.queries import index_axes
from tilewright.dsl.gradients.slopes import slope
from tilewright.dsl.gradients.terms import Clipped, Terms, equals

_FINITE_SLOPES = ("mul", "fma", "div")  # infinite only where an operand is infinite, or a divisor is zero


class Adjoint(NamedTuple):
    value: ir.Expr  # broadcast over the axes that it lacks; it reads only variables that are set once
    is_masked: bool = True  # it may hold the exact zeros of elements that nothing used


class Adjoints:
    """The adjoints of the variables that one block reads, as it is reversed. Each of those variables is set once."""

    def __init__(self, varied: set[ir.Var]) -> None:
        self.varied = varied
        self.code: list[ir.Stmt] = []
        self.terms: dict[ir.Var, list[Adjoint]] = {}

    def named(self, value: ir.Expr, name: str = "") -> ir.Expr:
        """Evaluates an expression here."""
        var = ir.Var(name, value.dtype, value.axes)
        self.code.append(ir.Assign(value.span, var, value))
        return ir.Builder(value.span).read(var)

    def wants(self, operand: ir.Expr) -> bool:
        return isinstance(operand, ir.Read) and operand.var in self.varied

    def add(self, operand: ir.Expr, adjoint: Adjoint, axes: Iterable[ir.Axis] = ()) -> None:
        """Adds to the adjoint of an operand that was broadcast to these axes."""
        if isinstance(operand, ir.Read) and self.wants(operand):
            spread = [axis for axis in (*axes, *adjoint.value.axes) if axis not in operand.axes]
            total = Terms(adjoint.value.span).sum(adjoint.value, spread)
            is_masked = adjoint.is_masked or bool(spread)  # nothing uses a value that is spread over an empty axis
            self.terms.setdefault(operand.var, []).append(Adjoint(total, is_masked))

    def take(self, var: ir.Var) -> Adjoint | None:
        """The whole adjoint of a variable, once all of its uses have been reversed."""
        parts = self.terms.pop(var, None)
        if not parts:
            return None
        total = parts[0].value
        for part in parts[1:]:
            total = Terms(part.value.span).add(total if isinstance(total, ir.Read) else self.named(total), part.value)
        if not isinstance(total, ir.Read):
            total = self.named(total, f"d{var.name}" if var.name else "")
        return Adjoint(total, all(part.is_masked for part in parts))

    def through(self, operation: ir.Expr, result: ir.Expr, adjoint: Adjoint, in_an_arm: bool) -> None:
        """Passes the adjoint of a result on to the operands. `through_load` serves a load."""
        terms = Terms(operation.span)
        match operation:
            case ir.Read():
                self.add(operation, adjoint, result.axes)
            case ir.Apply():
                for position, operand in enumerate(operation.args):
                    if self.wants(operand):
                        careful = adjoint.is_masked or operation.op not in _FINITE_SLOPES
                        factor = slope(operation, result, position)
                        if not equals(factor, 0):
                            is_masked = adjoint.is_masked or _selects(factor)
                            product = self._times(terms, adjoint.value, factor, careful)
                            self.add(operand, Adjoint(product, is_masked), result.axes)
            case ir.Cast() | ir.Bitcast() if self.wants(operation.value):
                if isinstance(operation, ir.Cast) or operation.source is operation.to:
                    self.add(
                        operation.value, adjoint._replace(value=terms.converted(adjoint.value, operation.value.dtype))
                    )
            case ir.Reduce(op="sum"):
                self.add(operation.value, adjoint)
            case ir.Reduce(op="max" | "min"):
                self._through_extreme(terms, operation, result, adjoint)
            case ir.Scan(op="sum"):
                spread = ir.Var("", result.dtype, ir.union(adjoint.value.axes, [operation.over]))
                self.code.append(ir.Assign(operation.span, spread, adjoint.value))
                total = terms.scan("sum", terms.read(spread), operation.over, not operation.reverse)
                self.add(operation.value, adjoint._replace(value=total))
            case ir.Dot():
                self._through_dot(terms, operation, result, adjoint, in_an_arm)
            case _:
                assert not isinstance(operation, ir.Reduce | ir.Scan), "expansions.py leaves no other"

    def _times(self, terms: Terms, value: ir.Expr, factor: ir.Expr, careful: bool) -> ir.Expr:
        """A `where` in the factor selects. With `careful`, a zero stays zero whatever the factor is."""
        if equals(factor, 0):
            return factor
        if isinstance(factor, ir.Apply) and _selects(factor):
            condition, a, b = factor.args
            return terms.where(condition, self._times(terms, value, a, careful), self._times(terms, value, b, careful))
        if not careful or (isinstance(factor, ir.Const) and math.isfinite(factor.value)):
            return _product(terms, value, factor)
        # Testing the product too keeps the second derivative right where the adjoint happens to be zero.
        product = self.named(terms.mul(value, factor))
        return terms.where(terms.every([terms.apply("isnan", product), terms.op("eq", value, 0)]), 0, product)

    def _through_extreme(self, terms: Terms, extreme: ir.Reduce, result: ir.Expr, adjoint: Adjoint) -> None:
        """Ties share. Where the result is NaN, all elements do."""
        reaches = terms.apply("not", terms.apply("lt" if extreme.op == "max" else "gt", extreme.value, result))
        one = terms.number(1, result.dtype)
        ties = self.named(terms.reduce("sum", terms.where(reaches, one, 0), extreme.over), "ties")
        self.add(extreme.value, Adjoint(terms.where(reaches, self.named(terms.op("div", adjoint.value, ties)), 0)))

    def _through_dot(self, terms: Terms, dot: ir.Dot, result: ir.Expr, adjoint: Adjoint, in_an_arm: bool) -> None:
        axes = ir.union(dot.left.axes, dot.right.axes)
        for operand, other in ((dot.left, dot.right), (dot.right, dot.left)):
            if not self.wants(operand):
                continue
            value = adjoint.value
            if operand.axes == axes:
                product = self._times(terms, value, other, adjoint.is_masked)
            elif in_an_arm and adjoint.is_masked:
                # A product has no place to test each term. So what is not finite leaves the operand, and comes back
                # as a NaN in those elements of the adjoint that it spoilt and that were used.
                is_harmless = terms.apply("or", terms.is_finite(result), terms.op("eq", value, 0))
                value = self.named(terms.where(is_harmless, value, math.nan))
                product = terms.mul(value, self.named(terms.where(terms.is_finite(other), other, 0)))
            else:
                product = terms.mul(value, other)
            self.add(operand, adjoint._replace(value=product), axes)

    def through_rule(self, argument: ir.Expr, gradient: ir.Expr, given: list[ir.Expr], rule: ir.Block) -> None:
        """Takes what a hand-written rule makes of the `given` adjoints. It may have made a NaN of their zeros."""
        terms, value = Terms(gradient.span), self.named(gradient)
        mixed = {node.over for node in ir.walk(rule) if isinstance(node, ir.Scan)}
        mixed.update(axis for node in ir.walk(rule) if isinstance(node, ir.Reduce | ir.Dot) for axis in node.over)
        is_spoilt: list[ir.Expr] = [terms.apply("isnan", value)]
        for adjoint in given:
            is_zero = terms.op("eq", adjoint, 0)
            over = tuple(axis for axis in adjoint.axes if axis in mixed or axis not in value.axes)
            is_spoilt.append(terms.reduce("all", is_zero, over) if over else is_zero)
        self.add(argument, Adjoint(self.named(terms.where(terms.every(is_spoilt), 0, value))))

    def through_load(self, load: ir.Load, adjoint: Adjoint, target: ir.Tensor | None) -> None:
        """`target` is the adjoint of the loaded tensor, if it has one."""
        terms = Terms(load.span)
        if load.fallback is not None and self.wants(load.fallback):
            outside = terms.where(terms.inside(load.tensor, load.indices), 0, adjoint.value)
            self.add(load.fallback, Adjoint(outside), load.axes)
        if target is not None:
            value = terms.sum(adjoint.value, [axis for axis in load.axes if axis not in index_axes(load)])
            kind = ir.Store if load.fallback is None else Clipped
            self.code.append(kind(load.span, target, load.indices, value, None, "add"))


def _selects(factor: ir.Expr) -> bool:
    return isinstance(factor, ir.Apply) and factor.op == "where"


def _product(terms: Terms, value: ir.Expr, factor: ir.Expr) -> ir.Expr:
    """Takes a factor's own factors one by one, so that a sum can leave the constant ones outside."""
    match factor:
        case ir.Apply(op="neg", args=(operand,)):
            return terms.apply("neg", _product(terms, value, operand))
        case ir.Apply(op="mul", args=(left, right)):
            return _product(terms, _product(terms, value, left), right)
    return terms.mul(value, factor)
