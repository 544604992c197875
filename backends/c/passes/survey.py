"""What building the graph must know in advance about the IR as a whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from tilewright.dsl import ir


def expressions(node: object) -> Iterator[ir.Expr]:
    """Every expression in a statement, a range or an expression, but not in nested blocks."""
    stack = [node]
    while stack:
        item = stack.pop()
        if isinstance(item, ir.Expr):
            yield item
        if isinstance(item, tuple):
            stack += item
        elif isinstance(item, ir.Expr | ir.Range | ir.Tiles) or item is node:
            stack += [field for name, field in vars(item).items() if name not in ("span", "axes")]


def inner_blocks(statement: ir.Stmt) -> tuple[ir.Block, ...]:
    if isinstance(statement, ir.If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, ir.Loop | ir.Forever) else ()


Place = tuple[tuple[ir.Stmt, int], ...]  # the statements around a block, each with an arm


class Survey:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.cells: dict[ir.Stmt, list[ir.Var]] = {}  # variables that need storage, by the statement that follows it
        self.changes: dict[ir.Stmt, set[ir.Var | ir.Tensor]] = {}  # what each loop writes
        self.ordered_axes: set[ir.Axis] = set()  # those that must stay one run of coordinates
        self.viewed: set[ir.Tensor] = set()
        self.reads: Counter[ir.Tensor] = Counter()
        self.order: dict[ir.Stmt, int] = {}
        self.last_write: dict[ir.Tensor, int] = {}
        self._roots: dict[ir.Tensor, ir.Tensor] = {}
        self._uses: dict[ir.Var, list[tuple[Place, ir.Stmt, bool]]] = {}
        self._visit(kernel.prologue + kernel.body, ())
        for var, uses in self._uses.items():
            self._place(var, uses)

    def root(self, tensor: ir.Tensor) -> ir.Tensor:
        return self._roots.get(tensor, tensor)

    def _visit(self, block: ir.Block, place: Place) -> None:
        for statement in block:
            self.order[statement] = len(self.order)
            for expression in expressions(statement):
                self._note(expression, statement, place)
            changed: ir.Var | ir.Tensor | None = None
            if isinstance(statement, ir.Assign):
                changed = statement.var
                self._uses.setdefault(changed, []).append((place, statement, True))
            elif isinstance(statement, ir.Store | ir.Copy):
                changed = self.root(statement.tensor)
                self.last_write[changed] = self.order[statement]
            elif isinstance(statement, ir.View):
                self._roots[statement.tensor] = self.root(statement.source)
                self.viewed.add(self.root(statement.source))
            elif isinstance(statement, ir.Alloc):
                self.ordered_axes.update(dim for dim in statement.tensor.shape if isinstance(dim, ir.Axis))
            elif isinstance(statement, ir.Print):
                self.ordered_axes.update(a for item in statement.items if isinstance(item, ir.Expr) for a in item.axes)
            if isinstance(statement, ir.Copy | ir.View):
                self.reads[statement.source] += 1
            if changed is not None:
                for outer, _ in place:
                    self.changes.setdefault(outer, set()).add(changed)
            for arm, inner in enumerate(inner_blocks(statement)):
                self._visit(inner, (*place, (statement, arm)))

    def _note(self, expression: ir.Expr, statement: ir.Stmt, place: Place) -> None:
        if isinstance(expression, ir.Read):
            self._uses.setdefault(expression.var, []).append((place, statement, False))
        elif isinstance(expression, ir.Load):
            self.reads[expression.tensor] += 1
        elif isinstance(expression, ir.Scan):
            self.ordered_axes.add(expression.over)

    def _place(self, var: ir.Var, uses: list[tuple[Place, ir.Stmt, bool]]) -> None:
        """A variable set only in the block that holds all of its uses is just a name for its latest value."""
        first, statement, _ = uses[0]
        depth = len(first)
        for place, _, _ in uses:
            while place[:depth] != first[:depth]:
                depth -= 1
        if any(assigned and len(place) > depth for place, _, assigned in uses):
            self.cells.setdefault(first[depth][0] if len(first) > depth else statement, []).append(var)
