"""Settles the sizes of tiles that the source leaves open.

A gradient often sums over a tile where the source did not. Its size then decides how the sum rounds, so it must not be
left to a backend, whose choice may depend on the number of threads.
"""

from __future__ import annotations

from dataclasses import replace

from tilewright.dsl import ir
from tilewright.dsl.gradients.queries import index_axes
from tilewright.dsl.gradients.terms import Header, OpenSize, Terms

_FOR_PRODUCTS = 64  # rows and columns that fill several register tiles
_ROWS = 8  # a few whole rows stay in L1 or L2 between the passes over them
_RUN = 1024  # elements along the last axis, beside which the work for each tile is nothing


def can_tell(loop: ir.Loop, axis: ir.Axis) -> bool:
    """Whether the body's result could depend on where the tiles end."""
    for node in ir.walk((loop,)):
        match node:
            case ir.Reduce(over=over) | ir.Dot(over=over) if axis in over:
                return True
            case ir.Scan(over=along) | ir.ArgSort(over=along) | ir.Bound(axis=along) if along is axis:
                return True
            case ir.Store() if axis not in index_axes(node):
                return True
            case ir.Alloc() if axis not in node.tensor.shape:
                return True
    return False


def fixed(loop: ir.Loop, header: Header) -> Header:
    """With a size that suits the body."""
    if not isinstance(header, ir.Tiles) or not isinstance(header.size, OpenSize):
        return header
    nodes = list(ir.walk((loop,)))
    tiled = [one for one in loop.ranges if isinstance(one, ir.Tiles)]
    if any(isinstance(node, ir.Bound) and node.axis is header.axis for node in nodes):
        size = int(header.size.value)  # a tape may count these tiles, and another loop then reads it
    elif has_matrix_product(loop):
        size = _FOR_PRODUCTS
    elif header is not tiled[-1] or any(isinstance(node, ir.DefineAxis) for node in nodes):
        size = _ROWS
    else:
        size = _RUN
    return replace(header, size=Terms(loop.span).const(size))


def settled(loop: ir.Loop, header: Header) -> Header:
    """Open again if it can be, and otherwise fixed."""
    if not isinstance(header, ir.Tiles) or not isinstance(header.size, OpenSize):
        return header
    return replace(header, size=None) if loop.parallel and not can_tell(loop, header.axis) else fixed(loop, header)


def has_matrix_product(statement: ir.Stmt) -> bool:
    return any(isinstance(node, ir.Dot) and _is_matrix_product(node) for node in ir.walk((statement,)))


def _is_matrix_product(dot: ir.Dot) -> bool:
    left, right = (set(operand.axes).difference(dot.over) for operand in (dot.left, dot.right))
    return bool(left - right) and bool(right - left)
