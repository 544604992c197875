"""Math functions stay within 4 ulp, and give the same bits at every lane count.

As a script, prints the greatest errors in a denser sweep: `PYTHONPATH=tests python tests/c/test_vector_functions.py`.
"""

import functools
import tempfile
from pathlib import Path

import mpmath
import numpy as np
import scipy.special
from c.vector_harness import Program, assert_same, awkward, builds, every_build, numpy_type, random_bits

from tilewright.dsl.types import DType


@functools.cache
def exact_erf(x):
    with mpmath.workprec(80):
        return np.longdouble(str(mpmath.erf(x)))


def erf(x):
    """SciPy's is itself 3 ulp off in doubles."""
    result = scipy.special.erf(x.astype("f8")).astype(x.dtype)
    if x.itemsize > 8:
        steep = (abs(x) < 6) & (x != 0)
        result[steep] = [exact_erf(float(value)) for value in x[steep]]
    return result


REFERENCES = {
    "exp": np.exp,
    "exp_nonpositive": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": erf,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "pow": lambda x: x ** x[::-1],
}
FLOATS = (DType.f32, DType.f64)


def sample(dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    spans = [rng.uniform(-size, size, count) for size in (1, 4, 20, 160, 1100)]
    scales = rng.choice([-1, 1], count) * 2 ** rng.uniform(-30, 32, count)
    with mpmath.workprec(100):
        turns = [float(mpmath.pi / 2 * int(n)) for n in 2 ** rng.uniform(0, 31, 1000)]
    near_one = 1 + rng.normal(size=count) * 2 ** rng.uniform(-50, 0, count)
    chosen = np.concatenate([*spans, scales, turns, near_one, np.arange(-1100, 1100)]).astype(numpy_type(dtype))
    return np.concatenate([chosen, awkward(dtype), random_bits(dtype, count, seed)])


@np.errstate(all="ignore")
def worst_error(op, run, x):
    """In ulp, and where. Infinities, NaN and the signs of zeros must be right."""
    if op == "exp_nonpositive":
        x = np.where(x > 0, -x, x)
    got = run(x, x[::-1]) if op == "pow" else run(x)
    exact = REFERENCES[op](x.astype(np.float64 if x.dtype == "f4" else np.longdouble))
    rounded = exact.astype(x.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    assert_same(got[special], rounded[special], f"{op} of {x.dtype}")
    ulp = np.spacing(np.minimum(abs(rounded), np.finfo(x.dtype).max / 1.5))
    errors = np.where(special, 0, abs(got - exact) / ulp)
    return float(errors.max()), x[errors.argmax()]


def add_functions(program):
    def add(op, dtype):
        operands = [dtype] * (2 if op == "pow" else 1)
        return program.elementwise(lambda lanes, *args: program.vectors.apply(op, dtype, lanes, args), dtype, *operands)

    return {(op, dtype): add(op, dtype) for dtype in FLOATS for op in REFERENCES}


@every_build
@np.errstate(all="ignore")
def test_functions(build, tmp_path):
    program = Program(build, tmp_path)
    functions = add_functions(program)
    program.build = build._replace(most_lanes=1)
    scalars = add_functions(program)
    inputs = {dtype: sample(dtype, 3000) for dtype in FLOATS}
    with program:
        for (op, dtype), run in functions.items():
            error, where = worst_error(op, run, inputs[dtype])
            assert error <= 4, f"{op}({where!r}) is {error} ulp off"
            x = -abs(inputs[dtype]) if op == "exp_nonpositive" else inputs[dtype]
            operands = (x, x[::-1]) if op == "pow" else (x,)
            assert_same(run(*operands), scalars[op, dtype](*operands), f"scalar {op} {dtype}")
            if op == "exp_nonpositive":
                assert_same(run(x), functions["exp", dtype](x), f"{op} {dtype}")
        for dtype in FLOATS:
            whole = np.arange(-149, 128).astype(numpy_type(dtype))
            powers = np.ldexp(np.ones_like(whole), whole.astype(int))
            assert_same(functions["exp2", dtype](whole), powers, "exp2 of integers")
            assert_same(functions["log2", dtype](powers), whole, "log2 of powers")
            for op, at_zero, at_infinity in (("tanh", 0, 1), ("erf", 0, 1), ("sigmoid", 0.5, 1), ("exp", 1, np.inf)):
                assert functions[op, dtype](np.array([0, np.inf], whole.dtype)).tolist() == [at_zero, at_infinity]
            for op in ("tanh", "erf", "sigmoid", "sin", "cos"):
                assert np.nanmax(abs(functions[op, dtype](inputs[dtype]))) <= 1, op


if __name__ == "__main__":
    for build in {build.has_fma: build for build in reversed(builds())}.values():
        with tempfile.TemporaryDirectory() as folder:
            program = Program(build, Path(folder))
            functions = add_functions(program)
            with program:
                for dtype, count in ((DType.f32, 1_000_000), (DType.f64, 200_000)):
                    with np.errstate(all="ignore"):
                        x = sample(dtype, count)
                    for op in REFERENCES:
                        print(build, dtype, op, *worst_error(op, functions[op, dtype], x))
