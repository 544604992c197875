"""The walker, the rewriter and the builder."""

from dataclasses import replace

import numpy as np

from tilewright.backends import interpreter
from tilewright.backends.geometry import row_major
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Source, Span
from tilewright.dsl.ir.printer import format_kernel
from tilewright.dsl.ir.verifier import verify
from tilewright.dsl.types import DType

SOURCE = """
kernel f(x: f32[N]) -> (y: f32[N]):
    for i in tiles(N, 4):
        if i.start > 0:
            y[i] = exp(x[i])
        else:
            print(i.stop)
"""


def kinds(nodes):
    return " ".join(type(node).__name__ for node in nodes)


def test_the_walker_goes_in_the_order_of_the_source(specialise):
    body = specialise(SOURCE).body
    loop, _, store, _ = ir.statements(body)
    assert kinds(ir.operands(loop)) == "Const Read Const"
    assert kinds(ir.expressions(store)) == "Coord Apply Load Coord"
    assert kinds(ir.walk(loop.body)) == "If Apply Bound Const Store Coord Apply Load Coord Print Bound"


def test_the_rewriter_replaces_removes_and_leaves_the_original(specialise):
    def change(node):
        if isinstance(node, ir.Apply) and node.op == "exp":
            return replace(node, op="log")
        return () if isinstance(node, ir.Print) else node

    kernel = specialise(SOURCE)
    before = format_kernel(kernel)
    changed = replace(kernel, body=ir.rewrite(kernel.body, change))
    verify(changed)
    assert format_kernel(changed) == before.replace("exp", "log").partition("      else:")[0]
    assert format_kernel(kernel) == before


def test_a_kernel_can_be_built_without_text():
    span = Span(Source("<built>", ""), 1, 1, 1, 1)
    build, i = ir.Builder(span), ir.Axis("i")
    y = ir.Tensor("y", DType.f32, (build.const(4),), "output")
    value = build.cast(build.coord(i), DType.f32)
    shares = build.apply("div", build.scan("sum", value, i), build.dot(value, value, (i,)))
    body = (ir.DefineAxis(span, i, build.const(0), build.const(4)), ir.Store(span, y, (build.coord(i),), shares))
    kernel = ir.Kernel("built", span, (y,), (), (), ir.rewrite(body))
    verify(kernel)
    result = np.empty(4, np.float32)
    interpreter.prepare(kernel, [row_major([4])], {})([result], [])
    np.testing.assert_allclose(result, np.array([0, 1, 3, 6]) / 14)
