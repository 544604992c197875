"""Harris's corner response in Halide, with a schedule written for it."""

from __future__ import annotations

import operator
from functools import reduce

import halide as hl
import numpy as np

from benchmarks.operands import Array
from benchmarks.timing import Call


def harris(array: Array) -> Call:
    x, j, i, inner = hl.ImageParam(hl.Float(32), 2), hl.Var(), hl.Var(), hl.Var()
    gx, gy, y = hl.Func(), hl.Func(), hl.Func()

    def box(u: hl.Func, v: hl.Func) -> hl.Expr:
        return reduce(operator.add, (u[j + s, i + r] * v[j + s, i + r] for r in range(3) for s in range(3)))

    gx[j, i] = x[j + 2, i] + 2 * x[j + 2, i + 1] + x[j + 2, i + 2] - x[j, i] - 2 * x[j, i + 1] - x[j, i + 2]
    gy[j, i] = x[j, i + 2] + 2 * x[j + 1, i + 2] + x[j + 2, i + 2] - x[j, i] - 2 * x[j + 1, i] - x[j + 2, i]
    a, b, c = box(gx, gx), box(gx, gy), box(gy, gy)
    y[j, i] = a * c - b * b - hl.f32(0.04) * (a + c) * (a + c)

    # Each thread slides down strips of 32 rows, and computes each row of a gradient once.
    y.split(i, i, inner, 32).parallel(i).vectorize(j, 16)
    for gradient in (gx, gy):
        gradient.store_at(y, i).compute_at(y, inner).vectorize(j, 16)
    compiled = hl.Pipeline(y).compile_to_callable([x], hl.get_host_target())

    def call() -> Array:
        result = np.empty((array.shape[0] - 4, array.shape[1] - 4), np.float32)
        compiled(array, result)
        return result

    return call
