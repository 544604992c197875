"""Visits the parts of the IR. It finds them in a node's fields, so a new node needs nothing here."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from tilewright.dsl.ir import nodes as ir

Node: TypeAlias = ir.Expr | ir.Stmt | ir.Range | ir.Tiles


def operands(node: Node) -> list[ir.Expr]:
    """The expressions that a node holds directly, in the order of its fields. A loop holds those of its ranges."""
    # Most nodes are of these three kinds, and searching their fields would slow every load.
    if isinstance(node, (ir.Const, ir.Read)):
        return []
    if isinstance(node, ir.Apply):
        return list(node.args)
    found: list[ir.Expr] = []
    for field in vars(node).values():
        _collect(field, found)
    return found


def _collect(part: object, found: list[ir.Expr]) -> None:
    if isinstance(part, ir.Expr):
        found.append(part)
    elif type(part) is tuple:
        for item in part:
            _collect(item, found)
    elif isinstance(part, ir.Range | ir.Tiles):
        found += operands(part)


def expressions(node: Node) -> Iterator[ir.Expr]:
    """Every expression in a node, itself included, each before its operands. Nested blocks are left out."""
    pending = [node] if isinstance(node, ir.Expr) else operands(node)[::-1]
    while pending:
        expr = pending.pop()
        yield expr
        pending += operands(expr)[::-1]


def blocks(statement: ir.Stmt) -> tuple[ir.Block, ...]:
    """The blocks that a statement holds directly."""
    if isinstance(statement, ir.If):
        return statement.then, statement.otherwise
    if isinstance(statement, ir.Loop | ir.Forever):
        return (statement.body,)
    if isinstance(statement, ir.Custom):
        return (statement.rule,)
    return ()


def statements(block: ir.Block) -> Iterator[ir.Stmt]:
    """Every statement, nested ones too, in the order of the source."""
    for statement in block:
        yield statement
        for inner in blocks(statement):
            yield from statements(inner)


def walk(block: ir.Block) -> Iterator[ir.Stmt | ir.Expr]:
    """Every statement, followed by its expressions."""
    for statement in statements(block):
        yield statement
        yield from expressions(statement)


def view_roots(block: ir.Block) -> dict[ir.Tensor, ir.Tensor]:
    """For each view that the block makes, the tensor that owns its elements."""
    roots: dict[ir.Tensor, ir.Tensor] = {}
    for statement in statements(block):
        if isinstance(statement, ir.View):
            roots[statement.tensor] = roots.get(statement.source, statement.source)
    return roots
