"""Checks that a kernel keeps the promises in nodes.py. A failure is a fault in the compiler, never in the program."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeAlias

from tilewright.dsl.ir import nodes as ir
from tilewright.dsl.ir.sizes import allowed_in_size
from tilewright.dsl.ir.walker import expressions
from tilewright.dsl.primitives import APPLY_OPS, BOOL_RESULT_OPS, FLOAT_OPS
from tilewright.dsl.types import DType

_Scope: TypeAlias = set[ir.Var | ir.Axis | ir.Tensor]


class InvalidIR(AssertionError):
    pass


def verify(kernel: ir.Kernel) -> None:
    verifier = _Verifier()
    scope: _Scope = {*kernel.tensors, *kernel.scalars}
    verifier.fixed.update(kernel.scalars)
    for statement in kernel.prologue:
        _expect(isinstance(statement, ir.Size | ir.Assign | ir.Require), statement, "does not belong in the prologue")
        verifier.statement(statement, scope)
        if isinstance(statement, ir.Assign):
            verifier.fixed.add(statement.var)
    for tensor in kernel.tensors:
        verifier.shape(tensor, scope)
    verifier.in_prologue = False
    verifier.block(kernel.body, scope)


def _expect(holds: object, node: ir.Expr | ir.Stmt, problem: str) -> None:
    if not holds:
        raise InvalidIR(f"{type(node).__name__} at {node.span.source.name}:{node.span.line} {problem}")


class _Verifier:
    def __init__(self) -> None:
        self.in_prologue = True
        self.fixed: set[ir.Var] = set()  # may not be assigned any more
        self.seen: set[ir.Expr] | None = set()
        self.loops: list[bool] = []  # whether each is parallel
        self.shared: _Scope = set()  # from outside the innermost parallel loop

    def block(self, block: ir.Block, scope: _Scope) -> bool:
        """Adds what the block defines to `scope`, and tells whether it can reach its end."""
        return all(self.statement(statement, scope) for statement in block)

    def statement(self, node: ir.Stmt, scope: _Scope) -> bool:
        match node:
            case ir.Assign(var=var) | ir.Size(var=var):
                self.expr(node.value, scope, var.dtype, var.axes)
                _expect(var not in self.fixed and var not in self.shared, node, f"may not assign {var.name}")
                _expect(scope.issuperset(var.axes), node, "sets a variable over an axis that is not in scope")
                scope.add(var)
                if isinstance(node, ir.Size):
                    exact = all(map(allowed_in_size, expressions(node.value)))
                    _expect(var.dtype is DType.i64 and exact, node, "is not exact integer arithmetic")
                    self.fixed.add(var)
            case ir.DefineAxis():
                self.scalars([node.start, node.stop], scope)
                scope.add(node.axis)
            case ir.Store(tensor=tensor):
                axes = self.access(node, tensor, node.indices, scope)
                _expect(tensor.role not in ("input", "table"), node, "writes a read-only tensor")
                _expect(node.atomic is None or node.atomic in APPLY_OPS, node, "has an unknown op")
                self.expr(node.value, scope, tensor.dtype.compute, axes)
                if node.condition:
                    self.expr(node.condition, scope, DType.bool, axes)
            case ir.Alloc() | ir.View() | ir.Copy():
                self.whole_tensor(node, scope)
            case ir.Loop() | ir.Forever():
                self.loop(node, scope)
            case ir.Break():
                _expect(self.loops and not self.loops[-1], node, "is not in a sequential loop")
                return False
            case ir.If():
                self.expr(node.condition, scope, DType.bool, ())
                arms = [(arm, set(scope)) for arm in (node.then, node.otherwise)]
                live = [inner for arm, inner in arms if self.block(arm, inner)]
                scope.update(v for v in (set.intersection(*live) if live else ()) if isinstance(v, ir.Var))
                return bool(live)
            case ir.Require():
                self.expr(node.condition, scope, DType.bool)
                for operand in node.operands:
                    self.expr(operand, scope, within=())
            case ir.Print():
                for item in node.items:
                    if isinstance(item, ir.Expr):
                        self.expr(item, scope)
        return True

    def whole_tensor(self, node: ir.Alloc | ir.View | ir.Copy, scope: _Scope) -> None:
        tensor = node.tensor
        if not isinstance(node, ir.Alloc):
            _expect(node.source in scope or node.source.role == "table", node, "has a source that is not in scope")
            _expect(node.source.dtype is tensor.dtype, node, "changes the element type")
            ranks = (len(node.source.shape), len(tensor.shape))
            if isinstance(node, ir.Copy):
                _expect(tensor in scope and tensor is not node.source and ranks[0] == ranks[1], node, "is malformed")
                return
            counts = (sum(m for m, _ in node.groups), sum(n for _, n in node.groups))
            if node.starts:
                self.scalars(node.starts, scope)
                allowed = len(node.starts) == ranks[0] and set(node.groups) <= {(1, 0), (1, 1)}
            else:
                allowed = node.strict or all(n == 1 for _, n in node.groups)
            _expect(counts == ranks and allowed, node, "has wrong groups")
        _expect(tensor.role == ("scratch" if isinstance(node, ir.Alloc) else "view"), node, "has the wrong role")
        _expect(not tensor.layout or len(tensor.layout.axes) == len(tensor.shape), node, "has a layout of another rank")
        self.shape(tensor, scope)
        scope.add(tensor)

    def shape(self, tensor: ir.Tensor, scope: _Scope) -> None:
        # A shape is not evaluated in any one place, so it may share expressions.
        seen, self.seen = self.seen, None
        for size in tensor.shape:
            if isinstance(size, ir.Expr):
                self.scalars([size], scope)
            elif size not in scope or tensor.role != "scratch":
                raise InvalidIR(f"{tensor.name} cannot have the axis {size.name} for a dimension")
        self.seen = seen

    def loop(self, node: ir.Loop | ir.Forever, scope: _Scope) -> None:
        inner, shared = set(scope), self.shared
        parallel = isinstance(node, ir.Loop) and node.parallel
        _expect(parallel or not (isinstance(node, ir.Loop) and node.unchecked), node, "is unchecked but not parallel")
        for header in node.ranges if isinstance(node, ir.Loop) else ():
            if isinstance(header, ir.Range):
                self.scalars([header.start, header.stop, header.step], inner)
                self.fixed.add(header.var)
                inner.add(header.var)
            else:
                self.scalars([header.start, header.stop, *([header.size] if header.size else [])], inner)
                _expect(header.size or parallel, node, "leaves a tile's size open outside `parallel`")
                inner.add(header.axis)
        self.loops.append(parallel)
        self.shared = scope if parallel else shared
        self.block(node.body, inner)
        self.shared = shared
        self.loops.pop()

    def scalars(self, exprs: Iterable[ir.Expr], scope: _Scope) -> None:
        for expr in exprs:
            self.expr(expr, scope, DType.i64, ())

    def access(self, node: ir.Load | ir.Store, tensor: ir.Tensor, indices: Iterable[ir.Expr], scope: _Scope) -> ir.Axes:
        _expect(tensor in scope or tensor.role == "table", node, f"uses {tensor.name}, which is not in scope")
        _expect(not self.in_prologue and len(node.indices) == len(tensor.shape), node, "is malformed")
        for index in indices:
            self.expr(index, scope, DType.i64)
        return ir.union(*(index.axes for index in indices))

    def expr(self, node: ir.Expr, scope: _Scope, dtype: DType | None = None, within: ir.Axes | None = None) -> None:
        if self.seen is not None:
            _expect(node not in self.seen, node, "stands in two places")
            self.seen.add(node)
        _expect(dtype in (None, node.dtype) and node.dtype.compute is node.dtype, node, f"is {node.dtype}, not {dtype}")
        _expect(within is None or set(node.axes) <= set(within), node, "has an axis too many")
        _expect(scope.issuperset(node.axes), node, "has an axis that is not in scope")
        _expect(self.infer(node, scope) == (node.dtype, node.axes), node, "states the wrong type or axes")

    def infer(self, node: ir.Expr, scope: _Scope) -> tuple[DType, ir.Axes]:
        match node:
            case ir.Const():
                _expect(_holds(node.dtype, node.value), node, f"cannot hold {node.value!r}")
                return node.dtype, ()
            case ir.Read(var=var):
                _expect(var in scope, node, f"reads {var.name or 'a temporary'} before it is set")
                return var.dtype, var.axes
            case ir.Coord() | ir.Bound():
                _expect(node.axis in scope, node, "uses an axis that is not in scope")
                return DType.i64, (node.axis,) if isinstance(node, ir.Coord) else ()
            case ir.Extent():
                _expect(self.in_prologue and node.dim < len(node.tensor.shape), node, "is misplaced")
                return DType.i64, ()
            case ir.Apply():
                return self.apply(node, scope)
            case ir.Cast() | ir.Bitcast():
                self.expr(node.value, scope)
                _expect(isinstance(node, ir.Cast) or node.source.bits == node.to.bits, node, "changes the width")
                return node.to.compute, node.value.axes
            case ir.Load(tensor=tensor):
                axes = self.access(node, tensor, node.indices, scope)
                if tensor.role == "table":
                    size = math.prod(size.value for size in tensor.shape if isinstance(size, ir.Const))
                    typed = all(_holds(tensor.dtype, number) for number in tensor.values)
                    _expect(typed and len(tensor.values) == size, node, "reads a malformed table")
                if node.fallback:
                    self.expr(node.fallback, scope, node.dtype)
                return tensor.dtype.compute, ir.union(axes, node.fallback.axes if node.fallback else ())
            case ir.Scan() | ir.ArgSort():
                self.expr(node.value, scope)
                _expect(node.over in node.value.axes, node, "runs over an axis that its value lacks")
                _expect(node.value.dtype is not DType.bool, node, "cannot take bool")
                return node.value.dtype if isinstance(node, ir.Scan) else DType.i64, node.value.axes
        assert isinstance(node, ir.Reduce | ir.Dot)
        operands = [node.value] if isinstance(node, ir.Reduce) else [node.left, node.right]
        for operand in operands:
            self.expr(operand, scope, operands[0].dtype)
        axes, dtype = ir.union(*(operand.axes for operand in operands)), operands[0].dtype
        op = node.op if isinstance(node, ir.Reduce) else "dot"
        _expect(node.over and set(node.over) <= set(axes), node, "runs over an axis that its operands lack")
        _expect((dtype is DType.bool) == (op in ("any", "all")), node, f"cannot reduce {dtype}")
        return DType.i64 if op.startswith("arg") else dtype, tuple(axis for axis in axes if axis not in node.over)

    def apply(self, node: ir.Apply, scope: _Scope) -> tuple[DType, ir.Axes]:
        op, dtype = node.op, node.args[-1].dtype
        for position, operand in enumerate(node.args):
            self.expr(operand, scope, DType.bool if op == "where" and position == 0 else dtype)
        _expect(op in APPLY_OPS and _takes(op, dtype), node, f"cannot apply {op} to {dtype}")
        _expect(APPLY_OPS[op].accepts(len(node.args)), node, f"gives {op} the wrong number of operands")
        return DType.bool if op in BOOL_RESULT_OPS else dtype, ir.union(*(arg.axes for arg in node.args))


def _takes(op: str, dtype: DType) -> bool:
    if op in FLOAT_OPS:
        return dtype.is_float
    match APPLY_OPS[op].rule:
        case "bitwise":
            return not dtype.is_float
        case "shift":
            return dtype.is_integer
        case "overflow":
            return dtype is DType.i64
    return dtype is not DType.bool or op in ("eq", "ne", "where")


def _holds(dtype: DType, number: ir.Number) -> bool:
    if dtype.is_integer:
        return type(number) is int and dtype.limits[0] <= number <= dtype.limits[1]
    return type(number) is (float if dtype.is_float else bool)
