"""Exact primitives, casts and folds against NumPy and Python's own numbers."""

import functools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
from c.vector_harness import (
    VALUE_TYPES,
    M,
    N,
    Program,
    X,
    Y,
    assert_same,
    awkward,
    every_build,
    numpy_type,
    random_bits,
)

from tilewright.backends.c.emit import c
from tilewright.dsl.types import DType


def integer_power(a, b):
    powers = [pow(x, y, 2**64) if y >= 0 or abs(x) == 1 else 0 for x, y in zip(a.tolist(), b.tolist())]
    return np.array(powers, "u8").astype(a.dtype)


def nearest(exact, dtype):
    """Rounds a Python number to a float type, once."""
    if exact == 0 or not math.isfinite(exact):
        return float(exact)
    info = ml_dtypes.finfo(numpy_type(dtype))
    exponent = math.frexp(exact)[1] - 1
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, int(info.minexp)) - int(info.nmant))
    size = round(abs(Fraction(exact)) / step) * step
    return math.copysign(math.inf if size > float(info.max) else size, exact)


COMPARISONS = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
EQUALITY = {"eq": np.equal, "ne": np.not_equal}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert}
EXTREMES = {"minimum": np.minimum, "maximum": np.maximum}
NUMBERS = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs}
NUMBERS |= {"floordiv": np.floor_divide, "mod": np.mod} | COMPARISONS | EQUALITY | EXTREMES
INTEGERS = NUMBERS | BITWISE | {"shl": np.left_shift, "shr": np.right_shift, "pow": integer_power}
FLOATS = NUMBERS | {"div": np.divide, "floor": np.floor, "ceil": np.ceil, "round": np.rint, "sqrt": np.sqrt}
FLOATS |= {"isnan": np.isnan}
OPS = {"b": BITWISE | EQUALITY | COMPARISONS | EXTREMES, "i": INTEGERS, "u": INTEGERS, "f": FLOATS}


def applied(program, op, dtype, result, *operands):
    return program.elementwise(lambda lanes, *args: program.vectors.apply(op, dtype, lanes, args), result, *operands)


def pairs(dtype):
    grids = np.meshgrid(awkward(dtype), awkward(dtype))
    return [np.concatenate([grid.ravel(), random_bits(dtype, 500, seed)]) for seed, grid in enumerate(grids)]


@every_build
@np.errstate(all="ignore")
def test_exact_ops(build, tmp_path):
    program, cases = Program(build, tmp_path), []
    for dtype in VALUE_TYPES:
        a, b = pairs(dtype)
        for op, reference in OPS[dtype.kind].items():
            operands = (a, b)[: getattr(reference, "nin", 2)]
            wanted = reference(*operands)
            run = applied(program, op, dtype, DType.bool if wanted.dtype == bool else dtype, *[dtype] * len(operands))
            cases.append((op, dtype, run, operands, wanted))
        mask = random_bits(DType.bool, len(a), seed=2)
        run = applied(program, "where", dtype, dtype, DType.bool, dtype, dtype)
        cases.append(("where", dtype, run, (mask, a, b), np.where(mask, a, b)))
        if dtype.is_integer:
            run = applied(program, "muladd", dtype, dtype, dtype, dtype, dtype)
            cases.append(("muladd", dtype, run, (a, b, a[::-1]), a * b + a[::-1]))
        if dtype.is_float:
            a, b = np.random.default_rng(0).normal(size=(2, 200)).astype(a.dtype)
            c = -(a * b)
            exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in zip(a.tolist(), b.tolist(), c.tolist())]
            fused = np.array([nearest(x, dtype) for x in exact], a.dtype)
            for op, wanted in (("fma", fused), ("muladd", fused if build.has_fma else a * b + c)):
                cases.append((op, dtype, applied(program, op, dtype, dtype, dtype, dtype, dtype), (a, b, c), wanted))
    with program:
        for op, dtype, run, operands, wanted in cases:
            assert_same(run(*operands), wanted, f"{op} {dtype}", signed_zeros=op not in EXTREMES)


@every_build
@np.errstate(all="ignore")
def test_float_remainders(build, tmp_path):
    """Near multiples of the divisor. Random bits would send nearly every vector to the C library."""
    program, cases, rng = Program(build, tmp_path), [], np.random.default_rng(0)
    for dtype in (DType.f32, DType.f64):
        info, count = np.finfo(numpy_type(dtype)), 20_000
        exponents = rng.uniform(info.minexp - info.nmant, info.maxexp - 1, count)
        b = (rng.choice([-1, 1], count) * 2**exponents).astype(info.dtype)
        a = (b * np.rint(rng.normal(size=count) * 2 ** np.linspace(0, info.nmant + 1, count))).astype(info.dtype)
        a += rng.integers(-1, 2, count).astype(info.dtype) * np.spacing(a)
        for op in ("mod", "floordiv"):
            cases.append((op, applied(program, op, dtype, dtype, dtype, dtype), a, b))
    with program:
        for op, run, a, b in cases:
            assert_same(run(a, b), FLOATS[op](a, b), f"{op} {a.dtype}")


def cast_inputs(dtype):
    """With values just beside the ties of narrow floats, which rounding twice gets wrong."""
    values = [awkward(dtype), random_bits(dtype, 100)]
    if dtype.is_float:
        ties = [
            odd * 2.0**power for odd in (1, 3, 257, 259, 511, 2049, 2051, 4095) for power in (-134, -25, -8, 4, 119)
        ]
        ties = np.array(ties, "f8").astype(numpy_type(dtype))
        values += [ties, -np.nextafter(ties, 0), np.nextafter(ties, np.inf)]
    elif dtype.is_integer:
        ties = [
            (odd << shift) + step for odd in (257, 259) for shift in (16, 22, 23, 45, 54, 55) for step in (-1, 0, 1)
        ]
        values.append(np.array([sign * x % 2**64 for x in ties for sign in (1, -1)], "u8").astype(numpy_type(dtype)))
    return np.concatenate(values)


def cast_reference(values, source, to):
    if to.is_float:
        return np.array([nearest(x, to) for x in values.tolist()], numpy_type(to.compute))
    if source.is_float and to.is_integer:
        least, greatest = to.limits
        whole = [0 if math.isnan(x) else int(min(max(x, least), greatest)) for x in values.tolist()]
        return np.array(whole, numpy_type(to.compute))
    return values.astype(numpy_type(to)).astype(numpy_type(to.compute))


@every_build
@np.errstate(all="ignore")
def test_casts(build, tmp_path):
    program, cases = Program(build, tmp_path), []
    v = program.vectors

    def add(method, source, to, values, wanted):
        run = program.elementwise(lambda lanes, x: method(x, source, to, lanes), to.compute, source.compute)
        cases.append((f"{method.__name__} {source} to {to}", run, values, wanted))

    for source in DType:
        for to in DType:
            if source in VALUE_TYPES:
                values = cast_inputs(source)
                add(v.cast, source, to, values, cast_reference(values, source, to))
            if source.bits == to.bits and source.kind != to.kind and DType.bool not in (source, to):
                values = cast_inputs(source.compute)
                values = values[values == values]
                wanted = values.astype(numpy_type(source)).view(numpy_type(to)).astype(numpy_type(to.compute))
                add(v.bitcast, source, to, values, wanted)
    for dtype in (DType.f16, DType.bf16):
        every = np.arange(2**16, dtype="u2").view(numpy_type(dtype))
        cases.append(
            (f"load {dtype}", program.elementwise(lambda _, x: x, DType.f32, dtype), every, every.astype("f4"))
        )
        values = np.concatenate([every.astype("f4"), random_bits(DType.f32, 2**16)])
        run = program.elementwise(lambda _, x: x, dtype, DType.f32)
        cases.append((f"store {dtype}", run, values, values.astype(every.dtype)))
    bytes_ = np.arange(256, dtype="u1")
    cases.append(("load bool", program.elementwise(lambda _, x: x, DType.bool, DType.bool), bytes_, bytes_ != 0))
    with program:
        for what, run, values, wanted in cases:
            assert_same(run(values), wanted, what)


@every_build
@np.errstate(all="ignore")
def test_constants_lanes_and_folds(build, tmp_path):
    program = Program(build, tmp_path)
    v = program.vectors

    def check_type(dtype):
        """Adds snippets up to the `yield`, and runs them after it."""
        lanes, values = program.lanes(dtype), awkward(dtype)
        row = v.load(X, dtype, lanes)
        literals = c.braces(v.constant(value, dtype) for value in values.tolist())
        table = f"static const {v.ctype(dtype)} table[] = {c.show(literals)}; "
        splat = program.add(v.store(Y, v.splat(c.Token("table")[N], dtype, lanes), dtype, lanes), table, y=dtype)
        lane = program.add(c.binary("=", Y[0], v.lane(row, N, dtype) if lanes > 1 else row), y=dtype, x=dtype)
        ops = ["maximum", "minimum"] + ["add", "mul"] * (dtype.kind != "b") + ["and", "or"] * (not dtype.is_float)
        folds = {op: program.add(c.binary("=", Y[0], v.fold(op, row, dtype, lanes)), y=dtype, x=dtype) for op in ops}
        iota = dtype.kind != "b" and program.add(v.store(Y, v.iota(dtype, lanes), dtype, lanes), y=dtype)
        yield
        for index, value in enumerate(values):
            assert_same(splat(np.zeros(lanes, values.dtype), n=index), np.full(lanes, value), f"constant {value}")
        if iota:
            assert iota(np.zeros(lanes, values.dtype)).tolist() == list(range(lanes))
        for index in range(lanes):
            for odd_one, others in ((np.nan, 1), (0, 1), (1, 0), (-3, np.arange(lanes) % 2 + 1)):
                x = np.where(np.arange(lanes) == index, odd_one, others).astype(values.dtype)
                assert_same(lane(x[:1], x, n=index), x[index : index + 1], f"lane {dtype}")
                for op, fold in folds.items():
                    wanted = np.array([functools.reduce(OPS[dtype.kind][op], x)])
                    assert_same(fold(x[:1], x), wanted, f"fold {op} {x}")

    checks = [check_type(dtype) for dtype in VALUE_TYPES]
    for check in checks:
        next(check)
    lanes = program.lanes(DType.bool)
    between = program.add(v.store(Y, v.lanes_between(M, N, lanes), DType.bool, lanes), y=DType.bool)
    with program:
        for check in checks:
            next(check, None)
        bounds = [-(2**63), -(2**32), -1, 0, 1, lanes - 1, lanes, lanes + 1, 2**32 + 1, 2**63 - 1]
        for low in bounds:
            for high in bounds:
                assert between(np.zeros(lanes, bool), m=low, n=high).tolist() == [low <= i < high for i in range(lanes)]
