"""Makes a changed copy of a piece of IR."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from tilewright.dsl.ir import nodes as ir
from tilewright.dsl.ir.walker import Node

_Piece = TypeVar("_Piece", ir.Block, ir.Expr)

# Gives an expression for an expression, and a statement or a block of them for a statement.
Change: TypeAlias = Callable[[ir.Expr | ir.Stmt], ir.Expr | ir.Stmt | ir.Block]


def rewrite(piece: _Piece, change: Change = lambda node: node) -> _Piece:
    """Copies a block or an expression from the leaves up, putting `change(copy)` in the place of each node.

    What `change` returns is not visited again. Variables, axes and tensors are not copied. A node that stands in
    two places is copied twice, so without a `change` this gives each expression a place of its own.
    """

    def copy(part: Any) -> Any:
        if type(part) is tuple:
            items: list[Any] = []
            for item in part:
                new = copy(item)
                if isinstance(item, ir.Stmt) and type(new) is tuple:
                    items.extend(new)
                else:
                    items.append(new)
            return tuple(items)
        if not isinstance(part, Node):
            return part
        node = type(part)(**{name: copy(field) for name, field in vars(part).items()})
        return change(node) if isinstance(node, ir.Expr | ir.Stmt) else node

    result: _Piece = copy(piece)
    return result
