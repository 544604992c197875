"""Turns the `slopes` of a row in `primitives.py` into IR.

They are written in the part of the language that Python shares, so Python's parser reads them.
"""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Mapping

from tilewright.dsl import ir
from tilewright.dsl.gradients.terms import Operand, Terms
from tilewright.dsl.primitives import APPLY_OPS

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Pow: "pow",
    ast.USub: "neg",
    ast.And: "and",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
}


def slope(operation: ir.Apply, result: ir.Expr, position: int) -> ir.Expr:
    """The derivative of an operation by one of its operands."""
    row, terms = APPLY_OPS[operation.op], Terms(operation.span)
    names: dict[str, Operand] = {"y": result, "pi": math.pi, **dict(zip(row.parameters.split(", "), operation.args))}
    return terms.number(_evaluate(_parsed(row.slopes[position]), names, terms, result), result.dtype)


@functools.cache
def _parsed(formula: str) -> ast.expr:
    return ast.parse(formula, mode="eval").body


def _evaluate(node: ast.expr, names: Mapping[str, Operand], terms: Terms, result: ir.Expr) -> Operand:
    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name():
            return names[node.id]
        case ast.Call(func=ast.Name(id=op)):
            parts = node.args
        case ast.BinOp():
            op, parts = _OPERATORS[type(node.op)], [node.left, node.right]
        case ast.UnaryOp():
            op, parts = _OPERATORS[type(node.op)], [node.operand]
        case ast.BoolOp():
            op, parts = _OPERATORS[type(node.op)], node.values
        case _:
            assert isinstance(node, ast.Compare)
            op, parts = _OPERATORS[type(node.ops[0])], [node.left, *node.comparators]
    operands = [_evaluate(part, names, terms, result) for part in parts]
    if not any(isinstance(operand, ir.Expr) for operand in operands):
        return float(APPLY_OPS[op].fold(*operands))
    args = [terms.number(operand, result.dtype) for operand in operands]
    return terms.where(*args) if op == "where" else terms.op(op, *args)
