"""The IR as text. Two things with one name are told apart by a suffix: `acc`, `acc.1`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from tilewright.dsl.ir import nodes as ir
from tilewright.dsl.layouts import layout_name
from tilewright.dsl.primitives import SYMBOLS


def format_kernel(kernel: ir.Kernel) -> str:
    return "\n".join(_Printer().kernel(kernel)) + "\n"


class _Printer:
    def __init__(self) -> None:
        self.names: dict[ir.Var | ir.Axis | ir.Tensor, str] = {}
        self.uses: Counter[str] = Counter()
        self.tables: list[ir.Tensor] = []

    def name(self, thing: ir.Var | ir.Axis | ir.Tensor) -> str:
        if thing not in self.names:
            number = self.uses[thing.name]
            self.uses[thing.name] += 1
            if not thing.name:
                self.names[thing] = f"%{number}"
            elif number:
                self.names[thing] = f"{thing.name}.{number}"
            else:
                self.names[thing] = thing.name
            if isinstance(thing, ir.Tensor) and thing.role == "table":
                self.tables.append(thing)
        return self.names[thing]

    def kernel(self, kernel: ir.Kernel) -> Iterator[str]:
        yield f"kernel {kernel.name}:"
        yield from (f"  {tensor.role} {self.tensor(tensor)}" for tensor in kernel.tensors)
        yield from (f"  scalar {self.name(var)}: {var.dtype}" for var in kernel.scalars)
        code = ["  prologue:", *self.block(kernel.prologue, 2), "  body:", *self.block(kernel.body, 2)]
        yield from (f"  table {self.tensor(table)} = {list(table.values)}" for table in self.tables)
        yield from code

    def tensor(self, tensor: ir.Tensor) -> str:
        layout = f" in {layout_name(tensor.layout)}" if tensor.layout else ""
        return f"{self.name(tensor)}: {tensor.dtype}[{self.listed(tensor.shape)}]{layout}"

    def listed(self, items: Iterable[ir.Expr | ir.Axis | str]) -> str:
        return ", ".join(map(self.item, items))

    def item(self, item: ir.Expr | ir.Axis | str) -> str:
        if isinstance(item, str):
            return repr(item)
        if isinstance(item, ir.Axis):
            return self.name(item)
        return self.expr(item)

    def block(self, block: ir.Block, depth: int) -> Iterator[str]:
        indent = "  " * depth
        for statement in block:
            yield indent + self.statement(statement)
            if isinstance(statement, ir.Loop | ir.Forever):
                yield from self.block(statement.body, depth + 1)
            elif isinstance(statement, ir.If):
                yield from self.block(statement.then, depth + 1)
                if statement.otherwise:
                    yield indent + "else:"
                    yield from self.block(statement.otherwise, depth + 1)
        if not block:
            yield indent + "pass"

    def statement(self, node: ir.Stmt) -> str:
        match node:
            case ir.Assign(var=var):
                axes = f"[{self.listed(var.axes)}]" if var.axes else ""
                declaration = "" if var in self.names else f": {var.dtype}{axes}"
                return f"{self.name(var)}{declaration} = {self.expr(node.value)}"
            case ir.Size():
                return f"size {self.name(node.var)} = {self.expr(node.value)}"
            case ir.DefineAxis():
                return f"{self.name(node.axis)} = axis({self.listed([node.start, node.stop])})"
            case ir.Store():
                target = f"{self.name(node.tensor)}[{self.listed(node.indices)}]"
                target = f"atomic {target} {SYMBOLS.get(node.atomic, node.atomic)}" if node.atomic else f"{target} "
                condition = f" if {self.expr(node.condition)}" if node.condition else ""
                return f"{target}= {self.expr(node.value)}{condition}"
            case ir.Alloc():
                return f"scratch {self.tensor(node.tensor)}"
            case ir.View() if node.starts:
                cuts = (self.expr(start) + (":" if made else "") for start, (_, made) in zip(node.starts, node.groups))
                return f"view {self.tensor(node.tensor)} = part({self.name(node.source)}[{', '.join(cuts)}])"
            case ir.View():
                kind = "reshape" if node.strict else "group"
                return f"view {self.tensor(node.tensor)} = {kind}({self.name(node.source)}, {list(node.groups)})"
            case ir.Copy():
                return f"copy {self.name(node.tensor)} = {self.name(node.source)}"
            case ir.Loop():
                waiver = "unchecked " if node.unchecked else ""
                keyword = "parallel" if node.parallel else "for"
                return f"{waiver}{keyword} {', '.join(map(self.range, node.ranges))}:"
            case ir.If():
                return f"if {self.expr(node.condition)}:"
            case ir.Require():
                text = "".join(piece if isinstance(piece, str) else f"{{{self.expr(piece)}}}" for piece in node.message)
                return f"require {self.expr(node.condition)} else {node.error.__name__}({text!r})"
            case ir.Print():
                return f"print({self.listed(node.items)})"
        return {ir.Forever: "forever:", ir.Break: "break", ir.Breakpoint: "breakpoint()"}[type(node)]

    def range(self, node: ir.Range | ir.Tiles) -> str:
        if isinstance(node, ir.Range):
            return f"{self.name(node.var)} in range({self.listed([node.start, node.stop, node.step])})"
        size = self.expr(node.size) if node.size else "auto"
        return f"{self.name(node.axis)} in tiles({self.listed([node.start, node.stop])}, {size})"

    def operand(self, node: ir.Expr) -> str:
        return f"({self.expr(node)})" if isinstance(node, ir.Apply) and node.op in SYMBOLS else self.expr(node)

    def expr(self, node: ir.Expr) -> str:
        match node:
            case ir.Const():
                return repr(node.value) if node.dtype.name in ("i64", "bool") else f"{node.value!r}:{node.dtype}"
            case ir.Read():
                return self.name(node.var)
            case ir.Coord():
                return self.name(node.axis)
            case ir.Bound():
                return f"{self.name(node.axis)}.{node.side}"
            case ir.Extent():
                return f"extent({self.name(node.tensor)}, {node.dim})"
            case ir.Apply() if node.op in SYMBOLS:
                return f" {SYMBOLS[node.op]} ".join(map(self.operand, node.args))
            case ir.Apply():
                return f"{node.op}({self.listed(node.args)})"
            case ir.Cast():
                return f"{node.to}({self.expr(node.value)})"
            case ir.Bitcast():
                return f"bitcast({self.expr(node.value)}, {node.source} as {node.to})"
            case ir.Load():
                load = f"{self.name(node.tensor)}[{self.listed(node.indices)}]"
                return f"({load} else {self.operand(node.fallback)})" if node.fallback else load
            case ir.Reduce():
                return f"{node.op}({self.listed([node.value, *node.over])})"
            case ir.Scan():
                return f"cum{node.op}({self.listed([node.value, node.over])}{', reverse' * node.reverse})"
            case ir.ArgSort():
                return f"argsort({self.listed([node.value, node.over])}{', descending' * node.descending})"
        assert isinstance(node, ir.Dot)
        return f"dot({self.listed([node.left, node.right, *node.over])})"
