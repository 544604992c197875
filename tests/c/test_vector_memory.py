"""Memory operations move the right elements, and touch no others: each array ends or starts at an inaccessible page."""

import itertools

import numpy as np
import pytest
from c.vector_harness import (
    AT,
    INDEX,
    MASK,
    M,
    N,
    Program,
    X,
    Y,
    assert_same,
    awkward,
    builds,
    every_build,
    fitting,
    narrow_builds,
    numpy_type,
    random_bits,
)

from tilewright.backends.c.emit import c
from tilewright.dsl.types import DType

# One of each width and each way of widening.
ELEMENT_TYPES = (DType.bool, DType.i8, DType.f16, DType.i32, DType.f64)


def data(dtype, count, seed=0):
    values = random_bits(dtype, count, seed).copy()
    values[values != values] = 1
    return values


def check_loads(program, dtype):
    """Like the other checks, adds snippets up to the `yield`, and runs them after it."""
    v, lanes = program.vectors, program.lanes(dtype)

    def add(expression, **arrays):
        return program.add(v.store(Y, expression, dtype, lanes), y=dtype, x=dtype, **arrays)

    first = add(v.load(X, dtype, lanes, N))
    skipped = c.conditional(c.binary("&&", c.binary(">", M, 0), c.binary("<", M, 999)), M, 0)
    between = add(v.load_between(X - skipped, M, N, dtype, lanes))
    fixed = {stride: add(v.load_strided(X + M, stride, dtype, lanes)) for stride in (-1, 2, 3, 4, 5)}
    strided = add(v.load_strided(X, M, dtype, lanes, N))
    gather = add(v.gather(X, AT, dtype, lanes), at=DType.i64)
    mask = v.load(MASK, DType.bool, lanes)
    gather_masked = add(v.gather(X, AT, dtype, lanes, mask), at=DType.i64, mask=DType.bool)
    offsets = v.load(AT, DType.i32, lanes)
    indexed = add(v.gather_indexed(X, offsets, dtype, lanes), at=DType.i32)
    indexed_masked = {
        slack: add(v.gather_indexed(X + M, offsets, dtype, lanes, mask, bool(slack)), at=DType.i32, mask=DType.bool)
        for slack in (0, 3)
    }
    yield
    x, y, index = data(dtype, 5 * lanes), data(dtype, lanes, seed=1), np.arange(lanes)

    def check(run, wanted, keep, *arrays, **numbers):
        for at_end in (False, True):
            got = run(y, *arrays, at_end=at_end, **numbers)
            assert_same(got, np.where(keep, wanted, np.zeros_like(y)), f"{dtype} {numbers}")

    for count in range(1, lanes + 1):
        check(first, x[:lanes], index < count, x[:count], n=count)
        check(strided, x[: 3 * lanes : 3], index < count, x[: 3 * count - 2], m=3, n=count)
    for low, high in itertools.product([-(2**63), -1, 0, 1, lanes - 1, lanes, 33, 2**32 + 1, 2**63 - 1], repeat=2):
        keep = (low <= index) & (index < high)
        check(between, x[:lanes], keep, x[:lanes][keep], m=low, n=high)
    for stride, run in fixed.items():
        span = x[: abs(stride) * (lanes - 1) + 1]
        check(run, span[::stride], True, span, m=lanes - 1 if stride < 0 else 0)
    at = np.random.default_rng(0).integers(0, len(x), lanes)
    at[0], at[-1] = 0, len(x) - 1
    check(gather, x[at], True, x, at)
    check(indexed, x[at], True, x, at.astype("i4"))
    for keep in (index % 3 == 0, index % 3 != 0, index >= 0, index < 0):
        places = np.where(keep, at, len(x) + 3)
        check(gather_masked, x[at], keep, x, places, keep)
        for slack, run in indexed_masked.items():
            padded = np.concatenate([x.view("u1"), np.zeros(slack if dtype.size < 4 else 0, "u1")])
            check(run, x[at], keep, padded, (places - lanes).astype("i4"), keep, m=lanes)


def check_stores(program, dtype):
    v, lanes = program.vectors, program.lanes(dtype)
    values = [v.load(X + index * lanes, dtype, lanes) for index in range(4)]
    value, mask = values[0], v.load(MASK, DType.bool, lanes)

    def add(statement, **arrays):
        return program.add(statement, y=dtype, x=dtype, **arrays)

    first = add(v.store(Y, value, dtype, lanes, N))
    masked = add(v.store_masked(Y, value, mask, dtype, lanes), mask=DType.bool)
    fixed = {stride: add(v.store_strided(Y + M, stride, value, dtype, lanes)) for stride in (-1, 2)}
    strided = add(v.store_strided(Y, M, value, dtype, lanes, N))
    interleaved = {count: add(v.store_interleaved(Y, values[:count], dtype, lanes)) for count in (2, 3, 4)}
    scatter = add(v.scatter(Y, AT, value, dtype, lanes), at=DType.i64)
    scatter_masked = add(v.scatter(Y, AT, value, dtype, lanes, mask), at=DType.i64, mask=DType.bool)
    yield
    x, index = data(dtype, 4 * lanes), np.arange(lanes)

    def check(run, places, stored, *arrays, **numbers):
        y = data(dtype, max(places, default=0) + 1, seed=1)
        wanted = y.copy()
        wanted[places] = stored
        for at_end in (False, True):
            assert_same(run(y, x, *arrays, at_end=at_end, **numbers), wanted, f"{dtype} {places}")

    for count in range(1, lanes + 1):
        check(first, index[:count], x[:count], n=count)
        check(strided, 3 * index[:count], x[:count], m=3, n=count)
    check(fixed[-1], index[::-1], x[:lanes], m=lanes - 1)
    check(fixed[2], 2 * index, x[:lanes])
    for count, run in interleaved.items():
        check(run, np.arange(count * lanes), x.reshape(4, lanes)[:count].T.ravel())
    at = np.random.default_rng(0).permutation(3 * lanes)[:lanes]
    check(scatter, at, x[:lanes], at)
    for keep in (index % 3 == 0, index % 3 != 0, index >= 0):
        check(masked, index[keep], x[:lanes][keep], keep)
        check(scatter_masked, at[keep], x[:lanes][keep], at, keep)


def check_transposer(program, source, to):
    lanes = program.lanes(source, to)
    call = c.call(program.vectors.transposer(source, to, lanes), Y, c.Token("y_rows"), X, c.Token("x_rows"), M, N)
    run = program.add(call, y=to, x=source, y_rows=DType.i64, x_rows=DType.i64)
    yield
    for across, along in itertools.product(range(1, lanes + 1), (1, 2, 3, 4, 7, 16, 21)):
        x, y = data(source, across * along).reshape(across, along), data(to, along * (across + 1), seed=1)
        y_rows, x_rows = np.arange(along)[::-1] * (across + 1) + 1, np.arange(across) * along
        wanted = y.copy()
        wanted[y_rows + np.arange(across)[:, None]] = x.astype(numpy_type(source.compute)).astype(y.dtype)
        for at_end in (False, True):
            got = run(y, x, y_rows, x_rows, m=across, n=along, at_end=at_end)
            assert_same(got, wanted, f"{source} to {to}, {across} by {along}")


def check_widening(program, dtype):
    load = program.elementwise(lambda _, x: x, dtype.compute, dtype)
    store = program.elementwise(lambda _, x: x, dtype, dtype.compute)
    yield
    narrow, wide = awkward(dtype), awkward(dtype.compute)
    assert_same(load(narrow), narrow.astype(wide.dtype), f"load {dtype}")
    assert_same(store(wide), wide.astype(narrow.dtype), f"store {dtype}")


def check_atomic(program, dtype, op, reference):
    statement = program.vectors.atomic(op, Y + c.binary("%", INDEX, 8), X[INDEX], dtype)
    run = program.add(statement, "for (int i = 0; i < 24; i++) ", y=dtype, x=dtype.compute)
    yield
    wanted = y = data(dtype, 8)
    x = (
        data(dtype.compute, 24, seed=1)
        if dtype.bits > 16
        else data(dtype, 24, seed=1).astype(numpy_type(dtype.compute))
    )
    for row in x.reshape(3, 8):
        wanted = reference(wanted.astype(x.dtype), row).astype(y.dtype)
    assert_same(run(y, x), wanted, f"atomic {op} {dtype}")


def memory_checks(program):
    pairs = [(dtype, dtype) for dtype in (DType.bool, DType.f32, DType.i64)]
    pairs += [(DType.bf16, DType.f32), (DType.i32, DType.i16)]
    return [
        *(check(program, dtype) for check in (check_loads, check_stores) for dtype in ELEMENT_TYPES),
        *(check_transposer(program, *pair) for pair in pairs),
        *(check_widening(program, dtype) for dtype in DType),
    ]


@np.errstate(all="ignore")
def run_checks(program, checks):
    for check in checks:
        next(check)
    with program:
        for check in checks:
            with pytest.raises(StopIteration):
                next(check)


@every_build
def test_memory(build, tmp_path):
    program = Program(build, tmp_path)
    run_checks(program, memory_checks(program))


@narrow_builds
def test_memory_in_narrow_lanes(build, lanes, tmp_path):
    program = Program(build, tmp_path, lanes)
    dtypes = fitting((DType.bool, DType.u8, DType.i16, DType.bf16, DType.f32, DType.i64), build, lanes)
    run_checks(program, [check(program, dtype) for check in (check_loads, check_stores) for dtype in dtypes])


def test_atomics(tmp_path):
    program = Program(builds()[0], tmp_path)
    numbers = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "maximum": np.maximum, "mod": np.mod}
    bitwise = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    ops = {"b": bitwise, "i": numbers | bitwise, "u": numbers | bitwise, "f": numbers | {"div": np.divide}}
    run_checks(program, [check_atomic(program, dtype, *op) for dtype in DType for op in ops[dtype.kind].items()])
