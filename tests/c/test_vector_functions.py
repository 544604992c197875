"""Math functions stay within 4 ulp, and give the same bits at every lane count.

As a script, prints the greatest errors in a denser sweep: `PYTHONPATH=tests python tests/c/test_vector_functions.py`.
"""

import functools
import platform
import tempfile
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special
from c.vector_harness import Program, X, Y, assert_same, awkward, builds, every_build, numpy_type, random_bits

from tilewright.backends.c.emit import c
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


def power(x, y):
    """glibc's long double form takes -inf to the power of -2^63 for inf."""
    return np.where(np.isinf(x), x.astype("f8") ** y.astype("f8"), x**y)


REFERENCES = {
    "exp": np.exp,
    "exp_nonpositive": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "tanh": np.tanh,
    "erf": erf,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "pow": power,
}
FLOATS = (DType.f32, DType.f64)


def sample(dtype, count, seed=0):
    rng = np.random.default_rng(seed)
    spans = [rng.uniform(-size, size, count) for size in (1, 4, 20, 160, 1100)]
    scales = rng.choice([-1, 1], count) * 2 ** rng.uniform(-30, 32, count)
    with mpmath.workprec(100):
        turns = [float(mpmath.pi / 2 * int(n)) for n in 2 ** rng.uniform(0, 47, 1500)]
    near_one = 1 + rng.normal(size=count) * 2 ** rng.uniform(-50, 0, count)
    chosen = np.concatenate([*spans, scales, turns, near_one, np.arange(-1100, 1100)]).astype(numpy_type(dtype))
    return np.concatenate([chosen, awkward(dtype), random_bits(dtype, count, seed)])


@np.errstate(all="ignore")
def operands_of(op, x):
    if op == "exp_nonpositive":
        return (np.where(x > 0, -x, x),)
    if op != "pow":
        return (x,)
    # Random pairs mostly overflow. So every pair of special values is added, and powers that span the type's range.
    rng, info = np.random.default_rng(0), np.finfo(x.dtype)
    special = np.meshgrid(*[awkward(DType[f"f{info.bits}"])] * 2)
    spanning = rng.uniform(info.minexp - info.nmant - 2, info.maxexp, len(x)) / np.log2(abs(x))
    bases = [x, abs(x), x, special[0].ravel()]
    exponents = [x[::-1], spanning, np.rint(spanning), special[1].ravel()]
    # The C library passes on a signalling NaN even where the result does not depend on it.
    return tuple(np.concatenate(parts).astype(x.dtype) * 1 for parts in (bases, exponents))


@np.errstate(all="ignore")
def worst_error(op, run, x):
    """In ulp, and where. Infinities, NaN and the signs of zeros must be right."""
    operands = operands_of(op, x)
    got = run(*operands)
    exact = REFERENCES[op](*(each.astype(np.float64 if x.dtype == "f4" else np.longdouble) for each in operands))
    rounded = exact.astype(x.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    assert_same(got[special], rounded[special], f"{op} of {x.dtype}")
    ulp = np.spacing(np.minimum(abs(rounded), np.finfo(x.dtype).max / 1.5))
    errors = np.where(special, 0, abs(got - exact) / ulp)
    return float(errors.max()), [each[errors.argmax()] for each in operands]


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
            operands = operands_of(op, inputs[dtype])
            assert_same(run(*operands), scalars[op, dtype](*operands), f"scalar {op} {dtype}")
            if op == "exp_nonpositive":
                assert_same(run(*operands), functions["exp", dtype](*operands), f"{op} {dtype}")
        for dtype in FLOATS:
            whole = np.arange(-149, 128).astype(numpy_type(dtype))
            powers = np.ldexp(np.ones_like(whole), whole.astype(int))
            assert_same(functions["exp2", dtype](whole), powers, "exp2 of integers")
            assert_same(functions["log2", dtype](powers), whole, "log2 of powers")
            bases, exponents = (grid.ravel() for grid in np.meshgrid(np.arange(-15, 16), np.arange(7)))
            got = functions["pow", dtype](bases.astype(whole.dtype), exponents.astype(whole.dtype))
            assert_same(got, (bases**exponents).astype(whole.dtype), "exact powers")
            for op, at_zero, at_infinity in (("tanh", 0, 1), ("erf", 0, 1), ("sigmoid", 0.5, 1), ("exp", 1, np.inf)):
                assert functions[op, dtype](np.array([0, np.inf], whole.dtype)).tolist() == [at_zero, at_infinity]
            for op in ("tanh", "erf", "sigmoid", "sin", "cos"):
                assert np.nanmax(abs(functions[op, dtype](inputs[dtype]))) <= 1, op


FLUSH_TO_ZERO, SUBNORMAL_OPERAND, UNDERFLOW = 0x8000, 0x2, 0x10  # bits of x86's MXCSR


@pytest.mark.skipif(platform.machine() != "x86_64", reason="reads x86's flags")
def test_no_arithmetic_on_subnormals(tmp_path):
    """Intel's CPUs are slow at it. Flushing to zero makes even an exact subnormal result raise a flag."""
    build = builds()[0]
    program, runs = Program(build, tmp_path), {}
    v = program.vectors
    for dtype in FLOATS:
        lanes = program.lanes(dtype)
        for op in REFERENCES:
            x = v.load(X + c.Token("i"), dtype, lanes)
            operands = [v.splat(v.constant(3, dtype), dtype, lanes), x] if op == "pow" else [x]
            store = v.store(X + c.Token("i"), v.apply(op, dtype, lanes, operands), dtype, lanes)
            setup = (
                f"__builtin_ia32_ldmxcsr(0x1f80 | {FLUSH_TO_ZERO}); "
                f'for (int64_t i = 0; i < n; i += {lanes}) {c.show(store)}; __asm__ volatile("" ::: "memory"); '
            )
            runs[op, dtype] = program.add(
                c.binary("=", Y[0], c.call("__builtin_ia32_stmxcsr")), setup, y=DType.u32, x=dtype
            )
    with program:
        for (op, dtype), run in runs.items():
            info = np.finfo(numpy_type(dtype))
            sizes = [np.linspace(0, 1200, 9600), [np.inf, 1e9, 1e30, 1e-9]]
            if build.has_fma and op != "pow":  # otherwise the products of a tiny argument do underflow
                sizes.append(2.0 ** np.arange(info.minexp + 2, 0))
            x = np.concatenate(sizes).astype(info.dtype)
            x = -x if op == "exp_nonpositive" else np.concatenate([x, -x])
            x = np.resize(x, -(-len(x) // 16) * 16)
            assert not run(np.zeros(1, "u4"), x, n=len(x))[0] & (SUBNORMAL_OPERAND | UNDERFLOW), f"{op} {dtype}"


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
                        errors = [worst_error(op, functions[op, dtype], part) for part in (x[::2], x[1::2])]
                        print(build, dtype, op, *max(errors))
