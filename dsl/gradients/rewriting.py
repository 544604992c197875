"""Changed copies of IR, one level at a time, and with other names."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from tilewright.dsl import ir
from tilewright.dsl.gradients.terms import Header, Name

_Node = TypeVar("_Node", bound=ir.Expr | ir.Stmt | Header)


def with_operands(node: _Node, change: Callable[[ir.Expr], ir.Expr], names: Mapping[Any, Any] | None = None) -> _Node:
    """A copy of one node, with `change` applied to the expressions that it holds directly."""

    def copy(part: Any) -> Any:
        if isinstance(part, ir.Expr):
            return change(part)
        if type(part) is tuple:
            return tuple(map(copy, part))
        if isinstance(part, Header):
            return with_operands(part, change, names)
        if names and isinstance(part, Name):
            return names.get(part, part)
        return part

    fields = {name: copy(field) for name, field in vars(node).items()}
    kind: Any = type(node)
    if isinstance(node, ir.Read):
        fields["axes"] = fields["var"].axes
    elif isinstance(node, ir.Expr) and not isinstance(node, ir.Coord):
        axes = ir.union(*(operand.axes for operand in ir.operands(kind(**fields))))
        if isinstance(node, ir.Reduce | ir.Dot):
            fields["over"] = ir.union(fields["over"])
            axes = tuple(axis for axis in axes if axis not in fields["over"])
        fields["axes"] = axes
    result: _Node = kind(**fields)
    return result


def with_blocks(statement: ir.Stmt, change: Callable[[ir.Block], Sequence[ir.Stmt]]) -> ir.Stmt:
    match statement:
        case ir.If():
            return replace(statement, then=tuple(change(statement.then)), otherwise=tuple(change(statement.otherwise)))
        case ir.Loop() | ir.Forever():
            return replace(statement, body=tuple(change(statement.body)))
        case ir.Custom():
            return replace(statement, rule=tuple(change(statement.rule)))
    return statement


def replace_statements(block: ir.Block, change: Callable[[ir.Stmt], Sequence[ir.Stmt] | None]) -> ir.Block:
    """From the outside in. Where `change` gives None, the statement stays, and its blocks are visited."""
    result: list[ir.Stmt] = []
    for statement in block:
        new = change(statement)
        if new is None:
            new = [with_blocks(statement, lambda inner: replace_statements(inner, change))]
        result += new
    return tuple(result)


class Names(dict[Any, Any]):
    """What stands for each variable, axis and tensor: another one, or for a variable or an axis an expression."""

    def __missing__(self, name: Name) -> Name:
        return name

    def node(self, node: _Node) -> _Node:
        """A renamed copy. A statement's blocks are left as they are."""
        return with_operands(node, self.expr, self)

    def expr(self, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Read | ir.Coord):
            meaning = self[expr.var if isinstance(expr, ir.Read) else expr.axis]
            if isinstance(meaning, ir.Expr):
                return meaning
            build = ir.Builder(expr.span)
            return build.read(meaning) if isinstance(meaning, ir.Var) else build.coord(meaning)
        return expr if isinstance(expr, ir.Const) else self.node(expr)

    def new_var(self, var: ir.Var) -> ir.Var:
        self[var] = new = ir.Var(var.name, var.dtype, ir.union(self[axis] for axis in var.axes))
        return new

    def new_axis(self, axis: ir.Axis) -> ir.Axis:
        self[axis] = new = ir.Axis(axis.name)
        return new

    def new_tensor(self, tensor: ir.Tensor) -> ir.Tensor:
        shape = tuple(self[size] if isinstance(size, ir.Axis) else self.expr(size) for size in tensor.shape)
        self[tensor] = new = replace(tensor, shape=shape)
        return new

    def new_header(self, header: Header) -> Header:
        if isinstance(header, ir.Range):
            self.new_var(header.var)
        else:
            self.new_axis(header.axis)
        return self.node(header)
