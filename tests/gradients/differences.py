"""Finite differences in NumPy: the reference for derived gradients."""

import numpy as np

import tilewright as tw
from tilewright.dsl.ir.verifier import verify

STEP = 1e-6


def as_tuple(returned):
    return returned if isinstance(returned, tuple) else (returned,)


def is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def results(kernel, arguments):
    """The float outputs, and then the `mut` tensors."""
    copies = [value.copy() if isinstance(value, np.ndarray) else value for value in arguments]
    outputs = as_tuple(kernel(*copies, backend="numpy"))
    changed = [value for one, value in zip(kernel._signature.parameters, copies) if one.mutable]
    return [result for result in (*outputs, *changed) if is_float(result)]


def check_gradient(kernel, *arguments, directions=2):
    """Along random directions in each float tensor. Gives the gradient's arguments."""
    random = np.random.default_rng(1)
    seeds = [random.standard_normal(result.shape) for result in results(kernel, arguments)]
    backward = tw.grad(kernel)
    verify(backward._planned([*arguments, *seeds], {}, "numpy")[0].binding.kernel)
    places = [at for at, value in enumerate(arguments) if is_float(value)]
    for at, gradient in zip(places, as_tuple(backward(*arguments, *seeds)), strict=True):
        for _ in range(directions):
            direction = random.standard_normal(gradient.shape)
            up, down = (
                results(kernel, [*arguments[:at], np.asarray(arguments[at] + step * direction), *arguments[at + 1 :]])
                for step in (STEP, -STEP)
            )
            expected = sum(np.sum(seed * (a - b)) for seed, a, b in zip(seeds, up, down)) / (2 * STEP)
            np.testing.assert_allclose(np.sum(gradient * direction), expected, rtol=1e-5, atol=1e-6, err_msg=str(at))
    return [*arguments, *seeds]
