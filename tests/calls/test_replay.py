"""Calls that C repeats from a recording: that it does, and that they behave as all others do."""

import gc
import operator
import random
import sys
import threading
import weakref

import numpy as np
import pytest

import tilewright as tw
from tilewright import ops
from tilewright.backends.symbols import Formulas, Symbol
from tilewright.calls import replaying

SOURCE = """
kernel shift(x: f32[*B, C], by: f32, seed: int = 0) -> (y: f32[*B, C]):
    parallel b in tiles(B), c in tiles(C):
        y[b, c] = x[b, c] + by + f32(seed % 7)

kernel low_bits(seed: u64) -> (y: u64[1]):
    y[0] = seed % 1000

kernel windows(x: f32[N], width: int) -> (y: f32[(N - width) // 2 + 1], n: i64[1]):
    require width > 0 and N % 3 != 0, "bad sizes"
    parallel i in tiles((N - width) // 2 + 1):
        y[i] = x[2 * i + width - 1]
    n[0] = N

kernel gather(x: f32[N], at: i64[M]) -> (y: f32[M]):
    parallel i in range(M):
        y[i] = x[at[i]]

kernel accumulate(mut total: f32[N], x: f32[N]):
    parallel i in tiles(N):
        total[i] += x[i]

kernel flip(x: f32[N]) -> (y: f32[N]):
    parallel i in tiles(N):
        y[i] = x[N - 1 - i]

kernel lanes_of(x: f32[N]) -> (y: i64[1]):
    y[0] = lanes(f32)

kernel positive(x: f32[N], s: f32) -> (y: f32[1]):
    require s > 0
    y[0] = s
"""
WARM = 4  # calls, after which one is recorded even if the first had to load the runtime
RNG = np.random.default_rng(0)


@pytest.fixture
def mod():
    with tw.backend("c"):
        yield tw.compile(SOURCE)


@pytest.fixture
def misses(monkeypatch):
    """Grows with each call that runs Python."""
    seen, describe = [], replaying._RUNTIME.describe
    monkeypatch.setattr(replaying._RUNTIME, "describe", lambda *call: seen.append(1) or describe(*call))
    return seen


def rand(*shape):
    return RNG.standard_normal(shape, dtype=np.float32)


def recorded(misses, function, *args, **kwargs):
    """The result of a call that C has repeated."""
    for _ in range(WARM):
        misses.clear()
        result = function(*args, **kwargs)
    assert not misses
    return result


def test_new_numbers_need_no_python(mod, misses):
    x = rand(3, 5)
    for step in range(100):
        by, seed = step / 4, (step - 50) * 1009
        np.testing.assert_allclose(mod.shift(x, by, seed), x + by + seed % 7, atol=1e-5)
        np.testing.assert_allclose(mod.shift(x, step, np.int64(seed)), x + step + seed % 7, atol=1e-5)
    assert len(misses) < 12


def test_seeds_of_all_64_bits(mod, misses):
    draw = random.Random(0)
    for seed in [*(draw.getrandbits(64) for _ in range(100)), 2**63 - 1, 2**63, 2**64 - 1, 0]:
        assert mod.low_bits(seed)[0] == seed % 1000
    assert len(misses) < 8
    for seed in (-1, 2**64):
        with pytest.raises(tw.TileTypeError, match="does not fit in u64"):
            mod.low_bits(seed)


def test_new_sizes_need_no_python_and_are_still_checked(mod, misses):
    x, refused = rand(200), 0
    for size in range(20, 200):
        for width in (1, 5, 0, size + 3):
            if size % 3 and 0 < width <= size:
                y, n = mod.windows(x[:size], width)
                assert y.tolist() == x[width - 1 : size : 2].tolist() and n.tolist() == [size]
            else:
                with pytest.raises(tw.ShapeError, match=r"bad sizes|negative"):
                    mod.windows(x[:size], width)
                refused += 1
    assert refused > 400 and len(misses) < 12


def test_a_recording_serves_only_its_own_layouts(mod):
    """Sizes and strides are drawn so that they often coincide, as a careless recording would assume."""
    draw, memory = random.Random(1), rand(4000)
    for _ in range(400):
        shape = [draw.randint(1, 3) for _ in range(2)]
        strides = [4 * draw.choice([0, 1, 2, 3, -1]) for _ in shape]
        x = np.lib.stride_tricks.as_strided(memory[2000:], shape, strides)
        np.testing.assert_array_equal(mod.shift(x, 1.0), x + 1)


def test_a_condition_on_a_float(mod, misses):
    x = rand(2)
    for scale in (1.0, 2.0, 3.0):
        assert recorded(misses, mod.positive, x, scale)[0] == scale
    with pytest.raises(tw.TileError):
        mod.positive(x, -3.0)


def test_destinations_that_overlap_or_cannot_be_written(mod, misses):
    memory = np.arange(24, dtype=np.float32)
    x, out = memory[8:16], memory[16:]
    assert recorded(misses, mod.flip, x, out=out) is out
    for start in range(17):
        memory[:] = np.arange(24)
        assert mod.flip(x, out=memory[start : start + 8]).tolist() == list(range(15, 7, -1))
    memory[:] = np.arange(24)
    assert recorded(misses, mod.flip, x, out=x) is x and memory.tolist() == list(range(24))
    assert mod.flip(x, out=x).tolist() == list(range(15, 7, -1))
    out.flags.writeable = False
    with pytest.raises(tw.LayoutError, match="read-only"):
        mod.flip(x, out=out)


def test_mut_arguments(mod, misses):
    memory = np.zeros(16, np.float32)
    for step in (1, 2, -1, -2):
        memory[:] = [0] * 8 + [1] * 8
        assert recorded(misses, mod.accumulate, memory[:8][::step][:4], memory[8:12]) is None
        assert memory[:8].sum() == 4 * WARM  # tracing runs no kernel
    with pytest.raises(tw.LayoutError, match="total overlaps x"):
        mod.accumulate(memory[9::-1][:4], memory[3:7])
    with pytest.raises(tw.LayoutError, match="overlaps itself"):
        mod.accumulate(np.lib.stride_tricks.as_strided(memory, [4], [0]), memory[8:12])


def test_other_kinds_of_array_take_the_long_way(mod, misses):
    x = rand(8)
    recorded(misses, mod.flip, x)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1)
    for other in (unaligned, x.astype(">f4"), x[:0]):
        for _ in range(WARM):
            assert mod.flip(other).tolist() == other[::-1].tolist()
    for bad in (x.view(np.int32), x.reshape(2, 4), np.ma.array(x), list(x)):
        with pytest.raises(tw.TileError):
            mod.flip(bad)
    endless = []
    endless.append(endless)
    with pytest.raises(tw.TileTypeError):
        mod.shift(x, endless)


def test_errors_of_the_kernel_itself(mod, misses):
    x, table = rand(4), rand(4, 2)
    recorded(misses, mod.gather, x, np.array([1, 2]))
    recorded(misses, ops.embedding, np.array([1, 2]), table)
    with pytest.raises(tw.BoundsError, match="9"):
        mod.gather(x, np.array([1, 9]))
    with pytest.raises(tw.BoundsError, match=r"ops.embedding runs this kernel, and was given input: int64\[2\]"):
        ops.embedding(np.array([1, 9]), table)


def test_settings_are_read_at_every_call(mod, misses, monkeypatch):
    x, threads = rand(4), tw.get_num_threads()
    for target, lanes in [("portable64", 16), ("generic", 4)]:
        monkeypatch.setenv("TILEWRIGHT_TARGET", target)
        assert recorded(misses, mod.lanes_of, x)[0] == lanes
    with tw.backend("numpy"):
        mod.lanes_of(x)
    assert len(misses) == 1
    tw.set_num_threads(threads + 1)
    try:
        mod.lanes_of(x)
    finally:
        tw.set_num_threads(threads)
    assert len(misses) == 2
    mod.lanes_of._forget_plans()
    mod.lanes_of(x)
    assert len(misses) == 3


def test_nothing_is_kept_alive_or_leaked(mod, misses):
    x, out = rand(8), rand(8)
    before = [sys.getrefcount(one) for one in (x, out)]
    result = weakref.ref(recorded(misses, mod.flip, x))
    recorded(misses, mod.flip, tw.tensor(x, "n"), out=out)
    gc.collect()
    assert [sys.getrefcount(one) for one in (x, out)] == before and result() is None


def test_recordings_are_bounded(mod, monkeypatch):
    monkeypatch.setattr(replaying, "MAX_KINDS", 3)
    monkeypatch.setattr(replaying, "MAX_RECORDINGS", 5)
    recorder = replaying.Recorder(function := lambda x, name: mod.flip(x), lambda _, args, __: function(*args))
    call = recorder.entry()
    for name in "abcdef":
        for _ in range(WARM):
            call(rand(3), name)
    assert 0 < len(recorder._recordings) <= len(recorder._histories) <= 3

    traces = []
    recorder = replaying.Recorder(mod.flip, lambda _, args, __: traces.append(int(args[0].shape[0])) or mod.flip(*args))
    call = recorder.entry()
    for size in range(1, 200):
        call(rand(size))
    assert [len(some) for some in recorder._recordings.values()] == [5] and len(traces) < 100


def test_threads_record_and_replay_at_once(mod):
    wrong = []

    def work(first):
        for size in range(first, first + 200):
            x = np.arange(size, dtype=np.float32)
            wrong.append(mod.flip(x, backend="c").tolist() != x[::-1].tolist())

    threads = [threading.Thread(target=work, args=[first]) for first in (1, 50, 900)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(wrong) == 600 and not any(wrong)


def test_a_function_of_ones_own(mod, misses):
    @tw.replayed
    def flip_or_shift(x, limit):
        return mod.flip(mod.flip(x)) if 2 * x.shape[0] < limit else mod.shift(x, 1.0)

    @tw.replayed
    def by_content(x):
        return mod.flip(x) if x[0] > 0 else mod.shift(x + 1, 1.0)

    for size in [*range(10, 100), *range(10, 100)]:
        x = rand(size)
        np.testing.assert_array_equal(flip_or_shift(x, 101), x if size <= 50 else x + 1)
    assert len(misses) < 20
    for _ in range(20):
        x = rand(5)
        np.testing.assert_array_equal(by_content(x), x[::-1] if x[0] > 0 else x + 1 + 1)


def test_formulas_in_c_are_pythons_arithmetic(mod):
    """Each result reaches the kernel as a scalar, and the arithmetic may overflow or divide by zero on the way."""
    draw, zero = random.Random(2), np.zeros(1, np.float32)
    numbers = [0, 1, -1, 2, -3, 7, 1000, -999, 2**31, 2**62, -(2**62), 2**63 - 1, -(2**63)]
    for op in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod):
        call = tw.replayed(lambda x, a, b, op=op: mod.shift(x, abs(op(a, b)) % 997))
        for a, b in [(5, 3), (6, 4), (8, 5), *(draw.choices(numbers, k=2) for _ in range(150))]:
            if b == 0 and op in (operator.floordiv, operator.mod):
                with pytest.raises(ZeroDivisionError):
                    call(zero, a, b)
            else:
                assert call(zero, a, b)[0] == abs(op(a, b)) % 997


def test_a_comparison_narrows_a_symbol_to_the_values_that_agree():
    for test in (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne):
        for value in range(-2, 3):
            formula = Formulas().input(value)
            assert test(Symbol(formula, int), 0) is test(value, 0)
            agreeing = [other for other in range(-5, 6) if formula.low <= other <= formula.high]
            assert value in agreeing and all(test(other, 0) is test(value, 0) for other in agreeing)


OPS = {
    "add": lambda n: (ops.add, rand(n, 3), rand(3)),
    "add to a broadcast": lambda n: (ops.add, rand(n, 1), rand(3)),
    "mul by a number": lambda n: (ops.mul, rand(3, n).T, n / 3),
    "softmax": lambda n: (ops.softmax, rand(n, 3), 0),
    "softmax of a Tensor": lambda n: (ops.softmax, tw.tensor(rand(3, n), "rc"), "c"),
    "layer_norm": lambda n: (ops.layer_norm, rand(n, 2, 3), [2, 3], rand(2, 3)),
    "matmul": lambda n: (ops.matmul, rand(2, n, 3), rand(1, 3, n)),
    "packed linear": lambda n: (ops.linear, rand(n, 8), ops.prepack_linear(rand(4, 8), backend="numpy")),
    "conv": lambda n: (ops.conv1d, rand(2, n), rand(2, 2, 3), None, 2, 1),
    "pool": lambda n: (ops.max_pool2d, rand(1, 1, n, 4), 2),
    "pad": lambda n: (ops.pad, rand(2, 3), (1, n)),
    "embedding": lambda n: (ops.embedding, np.arange(n) % 5, rand(5, 3)),
    "cross_entropy": lambda n: (ops.cross_entropy, rand(n, 3), np.arange(n) % 3),
    "attention": lambda n: (ops.scaled_dot_product_attention, rand(2, 1, 4), rand(2, n, 4), rand(2, n, 4)),
}


@pytest.mark.parametrize("name", OPS)
def test_an_op_takes_new_sizes_without_python(name, misses):
    for size in range(20, 42, 2):
        op, *args = OPS[name](size)
        misses.clear()
        result = op(*args, backend="c")
        replayed = not misses
        expected = op(*args, backend="numpy")
        np.testing.assert_allclose(result, expected, atol=1e-5)
        assert type(result) is type(expected) and np.asarray(result).strides == np.asarray(expected).strides
    assert replayed
