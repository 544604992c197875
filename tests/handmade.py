"""A kernel that is built straight from IR."""

from dataclasses import dataclass

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Source, Span
from tilewright.dsl.signature import Dimension, Parameter, Signature
from tilewright.dsl.types import DType

LINE = "y[i] = factor * x[i]"
SPAN = Span(Source("<handmade>", LINE), 1, 1, 1, len(LINE) + 1)
X, Y = (Parameter(name, SPAN, "T[N]", "tensor", "T", (Dimension("N", "N", False),)) for name in "xy")


@dataclass(frozen=True)
class Scaling:
    factor: float

    signature = Signature("scale", SPAN, "scale(x: T[N]) -> (y: T[N])", None, (("T", "float"),), (), (X,), (Y,))

    @property
    def identity(self):
        return f"scale by {self.factor}"

    def specialise(self, choice):
        dtype, n, i = dict(choice.types)["T"], ir.Var("N", DType.i64), ir.Axis("i")
        size, index = ir.Read(DType.i64, (), SPAN, n), (ir.Coord(DType.i64, (i,), SPAN, i),)
        x, y = ir.Tensor("x", dtype, (size,), "input"), ir.Tensor("y", dtype, (size,), "output")
        factors = (ir.Const(dtype, (), SPAN, float(self.factor)), ir.Load(dtype, (i,), SPAN, x, index))
        store = ir.Store(SPAN, y, index, ir.Apply(dtype, (i,), SPAN, "mul", factors))
        loop = ir.Loop(SPAN, (ir.Tiles(i, ir.Const(DType.i64, (), SPAN, 0), size, None),), (store,), parallel=True)
        return ir.Kernel("scale", SPAN, (x, y), (), (ir.Size(SPAN, n, ir.Extent(DType.i64, (), SPAN, x, 0)),), (loop,))
