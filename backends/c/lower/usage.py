"""How a kernel as a whole uses its variables, axes and tensors, which lowering must know in advance."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from tilewright.dsl import ir

_Nesting: TypeAlias = tuple[tuple[ir.Stmt, int], ...]  # the statements around a block, each with an arm


class _Use(NamedTuple):
    nesting: _Nesting
    statement: ir.Stmt
    assigns: bool


class Usage:
    def __init__(self, kernel: ir.Kernel) -> None:
        self.cells: dict[ir.Stmt, list[ir.Var]] = {}  # variables that need storage, by the statement that follows it
        self.changes: dict[ir.Stmt, list[ir.Var | ir.Tensor]] = {}  # what each loop writes
        self.unsplit_axes: set[ir.Axis] = set()  # those that must stay one run of coordinates
        self.divisors: dict[ir.Axis, list[ir.Expr]] = {}  # by which each axis's coordinate is divided
        self.sizes = {statement.var for statement in kernel.prologue if isinstance(statement, ir.Size)}
        self._roots = ir.view_roots(kernel.body)
        views = (statement for statement in ir.statements(kernel.body) if isinstance(statement, ir.View))
        self.viewed = {view.source for view in views if not view.starts}  # whose strides another memory depends on
        self._uses: dict[ir.Var, list[_Use]] = {}
        self._cut_again: set[ir.Axis] = set()
        self._visit(kernel.prologue + kernel.body, ())
        self.divisors = {axis: found for axis, found in self.divisors.items() if axis not in self._cut_again}
        for var, uses in self._uses.items():
            self._find_cell(var, uses)

    def _visit(self, block: ir.Block, nesting: _Nesting) -> None:
        for statement in block:
            for expression in ir.expressions(statement):
                if isinstance(expression, ir.Read):
                    self._uses.setdefault(expression.var, []).append(_Use(nesting, statement, False))
                elif isinstance(expression, ir.Apply) and expression.op in ("floordiv", "mod"):
                    if isinstance(dividend := expression.args[0], ir.Coord):
                        self.divisors.setdefault(dividend.axis, []).append(expression.args[1])
                elif isinstance(expression, ir.Bound):
                    self._cut_again.add(expression.axis)
                elif isinstance(expression, ir.Scan | ir.ArgSort):
                    self.unsplit_axes.add(expression.over)
            match statement:
                case ir.Assign():
                    self._uses.setdefault(statement.var, []).append(_Use(nesting, statement, True))
                    self._note_change(statement.var, nesting)
                case ir.Store() | ir.Copy():
                    self._note_change(self._roots.get(statement.tensor, statement.tensor), nesting)
                case ir.Alloc():
                    self.unsplit_axes.update(dim for dim in statement.tensor.shape if isinstance(dim, ir.Axis))
                case ir.Print():
                    self.unsplit_axes.update(axis for item in ir.operands(statement) for axis in item.axes)
            for arm, inner in enumerate(ir.blocks(statement)):
                self._visit(inner, (*nesting, (statement, arm)))

    def _note_change(self, changed: ir.Var | ir.Tensor, nesting: _Nesting) -> None:
        for outer, _ in nesting:
            self.changes.setdefault(outer, []).append(changed)

    def _find_cell(self, var: ir.Var, uses: list[_Use]) -> None:
        """A variable set only in the block that holds all of its uses is just a name for its latest value."""
        first = uses[0]
        depth = len(first.nesting)
        for use in uses:
            while use.nesting[:depth] != first.nesting[:depth]:
                depth -= 1
        if any(use.assigns and len(use.nesting) > depth for use in uses):
            statement = first.nesting[depth][0] if len(first.nesting) > depth else first.statement
            self.cells.setdefault(statement, []).append(var)
