"""Tensors that a name carries out of a run-time `if`, or round a loop: by a copy, as the IR cannot rebind one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

from tilewright.dsl import ir
from tilewright.dsl.check import sizes, views
from tilewright.dsl.check.algebra import variables
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import Binding, TensorRef, Value
from tilewright.dsl.definitions import KernelDef
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.syntax import Node


def round_loop(cx: Context, name: str, ref: TensorRef, called: str, span: Span) -> None:
    """Before a loop with `t = called(t)`, gives a read-only `t` memory of its own for the calls to fill."""
    if isinstance(cx.frame.definition.module.definitions.get(called), KernelDef) and not ref.writable:
        cx.bind(name, views.duplicate(cx, ref, span).alias(name, "result"))


def is_used_after(cx: Context, name: str, node: Node) -> bool:
    return _last_lines(cx.frame.definition.node)[name] > max(part.span.line for part in node.walk())


@lru_cache(maxsize=64)
def _last_lines(definition: Node) -> dict[str, int]:
    return {part.name: part.span.line for part in definition.walk()}


def obstacle(cx: Context, refs: Sequence[TensorRef], span: Span) -> str:
    """Why one copy cannot stand for these tensors, one from each arm; or nothing if it can."""
    if any(ref.writable and ref.root.level <= cx.level for ref in refs):
        return "is another name for a tensor that may change, so it ends with its arm"
    if any(ref.weak or ref.dtype is not refs[0].dtype or len(ref.sizes) != len(refs[0].sizes) for ref in refs):
        return "does not have one element type and rank in the arms"
    for dimension in zip(*(ref.sizes for ref in refs)):
        known = _known_before(cx, dimension)
        if not known or not all(not size.axis and sizes.equal(cx, size, known, span).constant for size in dimension):
            return "does not have one shape, known beforehand, in the arms"
    return ""


def out_of_arms(
    cx: Context, name: str, refs: Sequence[TensorRef], scopes: Sequence[Mapping[str, Binding]], span: Span
) -> TensorRef:
    """Allocates the tensor into which each arm is to copy its own."""
    shape = []
    for dimension in zip(*(ref.sizes for ref in refs)):
        known = _known_before(cx, dimension)
        assert known
        shape.append(_derive_again(cx, known, f"a size of {name}", span))
    layout = refs[0].layout if all(ref.layout == refs[0].layout for ref in refs) else None
    merged = views.allocate(cx, name, refs[0].dtype, shape, layout, span)
    # A store through one of two names for the same memory would no longer reach the other.
    has_other_name = any(
        other != name and isinstance(binding.meaning, TensorRef) and binding.meaning.root is ref.root
        for ref, scope in zip(refs, scopes)
        for other, binding in scope.items()
    )
    merged.role = "result" if all(ref.writable for ref in refs) and not has_other_name else "chosen"
    merged.touched = True
    return merged


def _known_before(cx: Context, dimension: Sequence[Value]) -> Value | None:
    """One of these sizes that depends only on the kernel's own sizes and parameters."""
    return next((size for size in dimension if not size.axis and _steps(cx, size.expr) is not None), None)


def _steps(cx: Context, size: ir.Expr) -> list[ir.Var] | None:
    """The derived sizes that lead from what the prologue has to this one, in order; or None if it needs more."""
    needed: set[ir.Var] = set()
    pending = list(variables(size))
    while pending:
        if (var := pending.pop()) not in cx.early and var not in needed:
            if var not in cx.algebra.formulas:
                return None
            needed.add(var)
            pending += variables(cx.algebra.formulas[var])
    return [var for var in cx.algebra.formulas if var in needed]


def _derive_again(cx: Context, size: Value, subject: str, span: Span) -> Value:
    """A size that an arm derived, here."""
    again: dict[ir.Var, ir.Expr] = {}

    def substitute(node: ir.Expr | ir.Stmt) -> ir.Expr | ir.Stmt:
        return again.get(node.var, node) if isinstance(node, ir.Read) else node

    for var in _steps(cx, size.expr) or ():
        formula = ir.rewrite(cx.algebra.formulas[var], substitute)
        again[var] = sizes.define_size(cx, var.name, Value(formula, formula), span, subject, hoist=False).expr
    leaf = ir.rewrite(size.expr, substitute)
    return size._replace(expr=leaf, formula=leaf)
