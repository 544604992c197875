"""What a piece of IR reads, writes and makes."""

from __future__ import annotations

from collections.abc import Container, Hashable, Iterable, Iterator

from tilewright.dsl import ir
from tilewright.dsl.gradients.terms import Header, Update


def is_addition(store: ir.Store) -> bool:
    """An `atomic` one, of floats: the kind whose order shows in the result."""
    return store.atomic == "add" and store.tensor.dtype.is_float and not isinstance(store, Update)


def variable_of(header: Header) -> ir.Var | ir.Axis:
    return header.var if isinstance(header, ir.Range) else header.axis


def mentions(formula: ir.Expr, unknowns: Container[object]) -> bool:
    for expr in ir.expressions(formula):
        if (isinstance(expr, ir.Read) and expr.var in unknowns) or any(axis in unknowns for axis in expr.axes):
            return True
    return False


def index_axes(access: ir.Load | ir.Store) -> ir.Axes:
    return ir.union(*(index.axes for index in access.indices))


def structure(part: object) -> Hashable:
    """Equal for expressions that are written alike."""
    if isinstance(part, ir.Const):
        return part.dtype, repr(part.value)
    if isinstance(part, ir.Expr):
        return type(part), *(structure(field) for name, field in vars(part).items() if name not in ("span", "axes"))
    return tuple(map(structure, part)) if type(part) is tuple else part


def evaluated(statement: ir.Stmt) -> Iterator[ir.Expr]:
    """Every expression of one statement, with those in the shape of a tensor that it makes."""
    yield from ir.expressions(statement)
    if isinstance(statement, ir.Alloc | ir.View):
        for size in statement.tensor.shape:
            if isinstance(size, ir.Expr):
                yield from ir.expressions(size)


def reads(block: Iterable[ir.Stmt]) -> list[ir.Var]:
    found = (expr for statement in ir.statements(tuple(block)) for expr in evaluated(statement))
    return [expr.var for expr in found if isinstance(expr, ir.Read)]


def assigned(block: Iterable[ir.Stmt]) -> list[ir.Var]:
    return [one.var for one in ir.statements(tuple(block)) if isinstance(one, ir.Assign | ir.Size)]


def stores(block: Iterable[ir.Stmt]) -> list[ir.Store]:
    return [one for one in ir.statements(tuple(block)) if isinstance(one, ir.Store)]


def loads(block: Iterable[ir.Stmt]) -> list[ir.Load]:
    return [one for one in ir.walk(tuple(block)) if isinstance(one, ir.Load)]


def allocated(block: Iterable[ir.Stmt]) -> set[ir.Tensor]:
    """Scratch and views."""
    return {one.tensor for one in ir.statements(tuple(block)) if isinstance(one, ir.Alloc | ir.View)}


def with_paths(block: ir.Block, path: tuple[ir.Stmt, ...] = ()) -> Iterator[tuple[ir.Stmt, tuple[ir.Stmt, ...]]]:
    """Every statement, with those around it."""
    for statement in block:
        yield statement, path
        for inner in ir.blocks(statement):
            yield from with_paths(inner, (*path, statement))


class Roots(dict[ir.Tensor, ir.Tensor]):
    """For any tensor, the one that owns its elements."""

    def __init__(self, block: ir.Block) -> None:
        super().__init__(ir.view_roots(block))

    def __missing__(self, tensor: ir.Tensor) -> ir.Tensor:
        return tensor

    def holder(self, name: ir.Var | ir.Tensor) -> ir.Var | ir.Tensor:
        return self[name] if isinstance(name, ir.Tensor) else name

    def written(self, block: Iterable[ir.Stmt]) -> set[ir.Tensor]:
        return {self[store.tensor] for store in stores(block)}

    def loaded(self, block: Iterable[ir.Stmt]) -> set[ir.Tensor]:
        return {self[load.tensor] for load in loads(block)}
