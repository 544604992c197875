"""Integers in narrow lanes, and vectors of several registers, against NumPy and Python's own integers."""

import functools

import numpy as np
from c.test_vector_arithmetic import FLOATS, INTEGERS, OPS, applied, cast_inputs, cast_reference, pairs
from c.vector_harness import (
    M,
    N,
    Program,
    X,
    Y,
    assert_same,
    awkward,
    builds,
    fitting,
    narrow_builds,
    numpy_type,
    random_bits,
)

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors import Vectors
from tilewright.dsl.types import DType

INTEGER_TYPES = [dtype for dtype in DType if dtype.is_integer]
NUMBER_TYPES = [*INTEGER_TYPES, DType.f32, DType.f64]


def clamped(x, dtype):
    return min(max(x, dtype.limits[0]), dtype.limits[1])


def low_half(x, dtype):
    modulus = 1 << dtype.bits // 2
    least = -modulus // 2 if dtype.kind == "i" else 0
    return (x - least) % modulus + least


EXACT = {
    "add_saturated": lambda a, b, dtype: clamped(a + b, dtype),
    "subtract_saturated": lambda a, b, dtype: clamped(a - b, dtype),
    "average": lambda a, b, dtype: (a + b + 1) // 2,
    "absolute_difference": lambda a, b, dtype: abs(a - b),
    "multiply_high": lambda a, b, dtype: a * b >> dtype.bits,
    "multiply_halves": lambda a, b, dtype: low_half(a, dtype) * low_half(b, dtype),
}


def wrapped(numbers, dtype):
    return np.array([x % 2**64 for x in numbers], "u8").astype(numpy_type(dtype))


def check(program, cases):
    with program:
        for what, run, operands, wanted in cases:
            assert_same(run(*operands), wanted, what, signed_zeros="imum" not in what)


def integer_cases(program, dtype):
    v, (a, b) = program.vectors, pairs(dtype)
    numbers = list(zip(a.tolist(), b.tolist()))
    for op, reference in INTEGERS.items():
        operands = (a, b)[: getattr(reference, "nin", 2)]
        wanted = reference(*operands)
        run = applied(program, op, dtype, DType.bool if wanted.dtype == bool else dtype, *[dtype] * len(operands))
        yield f"{op} {dtype}", run, operands, wanted
    for op, exact in EXACT.items():
        wanted = wrapped([exact(x, y, dtype) for x, y in numbers], dtype)
        yield f"{op} {dtype}", applied(program, op, dtype, dtype, dtype, dtype), (a, b), wanted
    ones = wrapped([(x % 2**dtype.bits).bit_count() for x in a.tolist()], dtype)
    yield f"count_ones {dtype}", applied(program, "count_ones", dtype, dtype, dtype), (a,), ones
    if dtype.bits < 64:
        wide = DType[f"{dtype.kind}{2 * dtype.bits}"]
        run = program.elementwise(lambda lanes, x, y: v.multiply_wide(x, y, dtype, lanes), wide, dtype, dtype)
        yield f"multiply_wide {dtype}", run, (a, b), wrapped([x * y for x, y in numbers], wide)


def constant_cases(program, dtype):
    """With 7, an unsigned factor takes one bit more than a lane has."""
    v, greatest = program.vectors, dtype.limits[1]
    a = np.concatenate([awkward(dtype), random_bits(dtype, 2000), np.arange(2**16).astype(numpy_type(dtype))])

    def divided(op, divisor):
        return program.elementwise(lambda lanes, x: v.divide_by_constant(op, x, divisor, dtype, lanes), dtype, dtype)

    def with_splat(op, value):
        constant = v.splat(v.constant(value, dtype), dtype, program.lanes(dtype))
        return program.elementwise(lambda lanes, x: v.apply(op, dtype, lanes, [x, constant]), dtype, dtype)

    for divisor in (0, 1, 3, 7, 8, 100, greatest):
        for op in ("floordiv", "mod"):
            yield f"{op} {dtype} by {divisor}", divided(op, divisor), (a,), INTEGERS[op](a, a.dtype.type(divisor))
    for op in ("shl", "shr", "floordiv"):
        yield f"{op} {dtype} by a splat", with_splat(op, 3), (a,), INTEGERS[op](a, a.dtype.type(3))


def cast_cases(program, source, to):
    v, values = program.vectors, cast_inputs(source)
    wanted = cast_reference(values, source, to).astype(numpy_type(to))
    run = program.elementwise(lambda lanes, x: v.cast(x, source, to, lanes), to, source)
    yield f"cast {source} to {to}", run, (values,), wanted
    if source.is_integer and to.is_integer:
        run = program.elementwise(lambda lanes, x: v.cast_saturated(x, source, to, lanes), to, source)
        yield f"saturate {source} to {to}", run, (values,), wrapped([clamped(x, to) for x in values.tolist()], to)


@narrow_builds
@np.errstate(all="ignore")
def test_arithmetic(build, lanes, tmp_path):
    program, cases = Program(build, tmp_path, lanes), []
    for dtype in fitting(INTEGER_TYPES, build, lanes):
        cases += [*integer_cases(program, dtype), *constant_cases(program, dtype)]
    for dtype in fitting([DType.bool, *NUMBER_TYPES], build, lanes):
        a, b = pairs(dtype)
        mask = random_bits(DType.bool, len(a), seed=2)
        run = applied(program, "where", dtype, dtype, DType.bool, dtype, dtype)
        cases.append((f"where {dtype}", run, (mask, a, b), np.where(mask, a, b)))
        if dtype.is_float:
            for op, result in (("mul", dtype), ("maximum", dtype), ("mod", dtype), ("lt", DType.bool)):
                cases.append((op, applied(program, op, dtype, result, dtype, dtype), (a, b), FLOATS[op](a, b)))
    check(program, cases)


@np.errstate(all="ignore")
def test_narrow_scalars(tmp_path):
    program = Program(builds()[0], tmp_path, 1)
    cases = [case for dtype in INTEGER_TYPES for case in integer_cases(program, dtype)]
    cases += [case for source in NUMBER_TYPES for to in INTEGER_TYPES for case in cast_cases(program, source, to)]
    check(program, cases)


@narrow_builds
@np.errstate(all="ignore")
def test_casts(build, lanes, tmp_path):
    program, dtypes = Program(build, tmp_path, lanes), fitting([DType.bool, *NUMBER_TYPES], build, lanes)
    check(program, [case for source in dtypes for to in dtypes for case in cast_cases(program, source, to)])


@np.errstate(all="ignore")
def test_promoted_values_in_several_registers(tmp_path):
    build = builds()[0]
    program = Program(build, tmp_path, build.target.vector_bytes)
    v = program.vectors = Vectors(build.target)
    cases, whole = [], cast_inputs(DType.i32)
    for dtype in (DType.u8, DType.i16, DType.f16, DType.bf16):
        wide, narrow = awkward(dtype.compute), awkward(dtype)
        load = program.elementwise(lambda _, x: x, dtype.compute, dtype)
        store = program.elementwise(lambda _, x: x, dtype, dtype.compute)
        cases.append((f"load {dtype}", load, (narrow,), narrow.astype(wide.dtype)))
        cases.append((f"store {dtype}", store, (wide,), wide.astype(narrow.dtype)))
        for source in (DType.bool, DType.i32, DType.f32):
            values = cast_inputs(source)
            cast = functools.partial(v.cast, source=source, to=dtype)
            run = program.elementwise(lambda lanes, x, cast=cast: cast(x, lanes=lanes), dtype.compute, source)
            cases.append((f"cast {source} to {dtype}", run, (values,), cast_reference(values, source, dtype)))
    run = program.elementwise(lambda lanes, x: v.cast_saturated(x, DType.i32, DType.u8, lanes), DType.i32, DType.i32)
    cases.append(("saturate", run, (whole,), np.clip(whole, 0, 255)))
    powers = np.arange(-149, 128, dtype="f4")
    exact = np.ldexp(np.float32(1), powers.astype(int))  # on AVX-512, np.exp2 is an ulp off at 127
    cases.append(("exp2", applied(program, "exp2", DType.f32, DType.f32, DType.f32), (powers,), exact))
    check(program, cases)


@narrow_builds
def test_lanes_and_folds(build, lanes, tmp_path):
    program = Program(build, tmp_path, lanes)
    v, runs = program.vectors, {}
    for dtype in fitting([DType.bool, DType.u8, DType.i16, DType.i32, DType.u64], build, lanes):
        row = v.load(X, dtype, lanes)
        scalars = {op: v.fold(op, row, dtype, lanes) for op in ("maximum", "and" if dtype is DType.bool else "add")}
        scalars["lane"] = v.lane(row, N, dtype, lanes)
        for what, scalar in scalars.items():
            runs[what, dtype] = program.add(c.binary("=", Y[0], scalar), y=dtype, x=dtype)
        if dtype.is_integer:
            runs["iota", dtype] = program.add(v.store(Y, v.iota(dtype, lanes), dtype, lanes), y=dtype)
    between = program.add(v.store(Y, v.lanes_between(M, N, lanes), DType.bool, lanes), y=DType.bool)
    with program, np.errstate(over="ignore"):
        for (what, dtype), run in runs.items():
            x = random_bits(dtype, lanes)
            if what == "iota":
                assert run(x).tolist() == list(range(lanes))
            elif what == "lane":
                assert [run(x[:1], x, n=index)[0] for index in range(lanes)] == x.tolist()
            else:
                assert run(x[:1], x)[0] == functools.reduce(OPS[dtype.kind][what], x)
        for low, high in ((-(2**63), 2**63 - 1), (1, lanes - 1), (lanes // 2 + 1, 2**32), (3, 2)):
            assert between(np.zeros(lanes, bool), m=low, n=high).tolist() == [low <= i < high for i in range(lanes)]
