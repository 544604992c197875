"""Loops, variables, stores, scratch and debugging statements."""

import numpy as np
import pytest
from language.support import floats, integers, kernel, module, same, scattered, whole

import tilewright as tw

pytestmark = pytest.mark.usefixtures("backend")


def test_an_unchecked_scatter():
    permute = kernel("""
        kernel permute(x: f32[N], order: i64[N]) -> (y: f32[N]):
            unchecked parallel i in tiles(N):
                y[order[i]] = x[i]
    """)
    x, order = floats(5000), np.random.default_rng(0).permutation(5000)
    same(permute(x, order), x[np.argsort(order)])
    with pytest.raises(tw.RaceError):
        permute(x, order // 2, backend="numpy")


def test_parallel_nests_stands_in_a_for_and_ends_in_a_barrier():
    steps = kernel("""
        kernel steps(mut x: i32[R, C], count: int) -> (runs: i64[1]):
            scratch t: i32[R, C]
            for step in range(count):
                parallel r in range(R):
                    parallel c in tiles(C):
                        t[r, c] = x[(r + 1) % R, c] + x[r, C - 1 - c]
                parallel c in tiles(C, 50), r in tiles(R):
                    x[r, c] = t[r, c] - i32(step)
                runs[0] += 1
    """)
    for shape in [(3, 5), (301, 403)]:
        x = whole(*shape, dtype=np.int32)
        expected = x.copy()
        for step in range(3):
            expected = np.roll(expected, -1, 0) + expected[:, ::-1] - step
        same(steps(x, 3), [3])
        same(x, expected)


def test_range_is_pythons():
    visit = kernel("""
        kernel visit(start: int, stop: int, step: int) -> (order: i64[1], seen: i64[40], back: i64[1]):
            for n in range(start, stop, step):
                order[0] = order[0] * 3 + n
            parallel n in range(start, stop, step):
                seen[n + 20] += 1
            for n in range(stop, start, -2):
                back[0] = back[0] * 3 + n
    """)
    for start, stop, step in [(0, 10, 1), (-7, 9, 3), (9, -8, -4), (5, 5, 1), (5, 2, 1), (2, 5, -1), (1, 2, 2**62)]:
        order, seen, back = visit(start, stop, step)
        assert order[0] == np.polyval(list(range(start, stop, step)) or [0], 3)
        same(np.flatnonzero(seen) - 20, sorted(range(start, stop, step)))
        assert back[0] == np.polyval(list(range(stop, start, -2)) or [0], 3)
    assert not visit(0, 5, 0)[1].any()


@pytest.mark.parametrize("n", [5, 203])
def test_a_later_range_uses_an_earlier_variable(n):
    triangles = kernel("""
        kernel triangles(x: f32[N, N]) -> (lower: f32[N, N], upper: f32[N, N], blocks: f32[N, N], total: f32[1]):
            parallel i in range(N), j in tiles(i + 1):
                lower[i, j] = x[i, j]
            parallel i in range(N), j in range(i, N):
                upper[i, j] = x[i, j]
            parallel i in tiles(N, 16), j in tiles(i, 3), k in tiles(axis(i.start, i.stop), 5):
                blocks[j, k] = x[j, k]
            for i in range(N), j in tiles(i, 32):
                total[0] += sum(x[i, j], j)
    """)
    x = whole(n, n)
    block = np.arange(n) // 16
    expected = np.tril(x), np.triu(x), x * (block[:, None] == block), [np.tril(x, -1).sum()]
    for actual, wanted in zip(triangles(x), expected):
        same(actual, wanted)


def test_a_loop_may_overwrite_what_its_bounds_were_read_from():
    grow = kernel("""
        kernel grow() -> (y: i64[3]):
            y[0] = 3
            for n in range(y[0]):
                y[0] += 1
            y[1] = 3
            for n in range(2), m in range(y[1]):
                y[1] += 1
            count = 3
            for i in tiles(count, 2):
                count += count
            y[2] = count
    """)
    same(grow(), [6, 12, 12])


def test_scratch_gives_the_same_result_whatever_size_tiles_might_have():
    peek = kernel("""
        kernel peek(x: f32[N]) -> (y: f32[N]):
            parallel i in tiles(N):
                scratch t: f32[N]
                t[i] = x[i]
                y[i] = t[i - 1] else 0
    """)
    same(peek(np.ones(1000, np.float32)), np.arange(1000) % 64 > 0)


def test_a_parallel_of_one_tile_may_hold_a_loop_of_any_length():
    repeat = kernel("""
        kernel repeat(x: f32[N, K], count: i64[1]) -> (y: f32[N], z: f32[K]):
            k, n = axis(K), axis(N)
            parallel i in tiles(N):
                for r in range(count[0]):
                    y[i] += sum(x[i, k], k)
            parallel j in tiles(K):
                z[j] = dot(x[n, j], 1, n)
    """)
    x = whole(3, 700)
    y, z = repeat(x, np.array([2]))
    same(y, 2 * x.sum(1))
    same(z, x.sum(0))


def test_while_and_break():
    search = kernel("""
        kernel search(x: i64[N]) -> (steps: i64[N], factor: i64[N], pairs: i64[N]):
            parallel i in range(N):
                n = x[i]
                while True:
                    if n == 1:
                        break
                    elif n % 2 == 0:
                        n //= 2
                    else:
                        n = 3 * n + 1
                    steps[i] += 1
                for d in range(2, x[i]):
                    if x[i] % d == 0:
                        factor[i] = d
                        break
                for a in range(3):
                    for b in range(9):
                        if b > x[i]:
                            break
                        pairs[i] += 1
    """)

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    x = np.arange(1, 30)
    steps, factor, pairs = search(x)
    same(steps, [collatz(n) for n in x])
    same(factor, [next((d for d in range(2, n) if n % d == 0), 0) for n in x])
    same(pairs, 3 * np.minimum(x + 1, 9))


def test_axes_have_any_bounds_and_tiles_keep_their_coordinates():
    cut = kernel("""
        kernel cut(low: i32, high: int, size: int) -> (start: i64[300], stop: i64[300], usual: i64[300], total: i64[1]):
            a = axis(low, high)
            total[0] = sum(a, a)
            parallel t in tiles(a, size):
                start[t + 50] = t.start
                stop[t + 50] = t.stop
            parallel t in tiles(a):
                usual[t + 50] = t.start
    """)
    for low, high, size in [(-9, 200, 7), (3, 4, 100), (5, 5, 2), (8, -3, 2), (0, 64, 1)]:
        start, stop, usual, total = cut(low, high, size)
        at = np.arange(low, high)
        same(start[at + 50], low + (at - low) // size * size)
        same(stop[at + 50], np.minimum(start[at + 50] + size, high))
        same(usual[at + 50], low + (at - low) // 64 * 64)
        assert total[0] == at.sum()
        assert not np.delete(stop, at + 50).any()
    for size in (0, -1):
        with pytest.raises(tw.TileError):
            cut(0, 5, size)


def test_tiles_have_64_elements_wherever_the_size_can_be_seen():
    observe = kernel("""
        kernel observe(x: i64[N]) -> (sums: i64[N], scans: i64[N], stops: i64[N], count: i64[1], serial: i64[1]):
            parallel i in tiles(N):
                sums[i] = sum(x[i], i)
            parallel i in tiles(N):
                scans[i] = cumsum(x[i], i)
            parallel i in tiles(N):
                stops[i] = i.stop
            parallel i in tiles(N):
                atomic count[0] += 1
            for i in tiles(N):
                serial[0] += 1
    """)
    at = np.arange(5000)
    sums, scans, stops, count, serial = observe(np.ones_like(at))
    same(stops, np.minimum(at // 64 * 64 + 64, 5000))
    same(sums, stops - at // 64 * 64)
    same(scans, at % 64 + 1)
    assert count[0] == serial[0] == 79


def test_every_update_operator_on_variables_and_tensors():
    operators = ["+", "-", "*", "//", "%", "**", "<<", ">>", "&", "|", "^"]
    body = "".join(
        f"    v = a[i]\n    v {op}= b[i]\n    y[{n}, i] = v\n    z[{n}, i] = a[i]\n    z[{n}, i] {op}= b[i]\n"
        for n, op in enumerate(operators)
    )
    update = kernel(
        "kernel update(a: i32[N], b: i32[N]) -> (y: i32[11, N], z: i32[11, N], q: f32[N]):\n    i = axis(N)\n"
        f"{body}    q[i] = a[i]\n    q[i] /= b[i]\n"
    )
    a, b = integers(-99, 99, 45, dtype=np.int32), integers(1, 5, 45, dtype=np.int32)
    y, z, q = update(a, b)
    same(y, [eval(f"a {op} b", {"a": a, "b": b}) for op in operators])
    same(z, y)
    same(q, a.astype(np.float32) / b.astype(np.float32))


@pytest.mark.parametrize("shape", [(3, 5), (67, 45)])
def test_variables_keep_their_axes_and_values_are_broadcast(shape):
    broadcast = kernel("""
        kernel broadcast(x: f32[R, C], flip: bool) -> (y: f32[R, C], count: f32[R], z: f32[R, C]):
            parallel r in tiles(R):
                c = axis(C)
                v = x[r, c]
                v = x[r, 0]
                count[r] = sum(v, c)
                a: f32[r, c] = 1
                b = x[r, c]
                for n in range(5):
                    a, b = b, a + b
                y[r, c] = b
                if flip:
                    w = -x[0, c]
                else:
                    w = x[1, c]
                z[r, c] = w
    """)
    x = whole(*shape)
    for flip in (False, True):
        y, count, z = broadcast(x, flip)
        same(y, 5 + 8 * x)
        same(count, x[:, 0] * shape[1])
        same(z, np.broadcast_to(-x[0] if flip else x[1], shape))


def test_a_store_condition_excuses_its_own_indices_only():
    mod = module("""
        kernel place(x: f32[N], at: i64[N], size: int) -> (y: f32[size], z: f32[N]):
            parallel i in tiles(N):
                y[at[i]] = x[i] if 0 <= at[i] < size
                z[i] = 1
                z[i] += x[i] if x[i] > 0
        kernel overrun(x: f32[N]) -> (y: f32[N]):
            i = axis(N + 1)
            y[i] = x[i] if i < N
    """)
    x, at = whole(3000), np.random.default_rng(0).permutation(3000) - 100
    y, z = mod.place(x, at, 2500)
    same(y, x[np.argsort(at)][100:2600])
    same(z, 1 + np.maximum(x, 0))
    with pytest.raises(tw.BoundsError):
        mod.overrun(x)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int64, np.uint8, np.float16])
def test_atomic_accumulates_over_repeats_and_iterations(dtype):
    tally = kernel("""
        kernel tally[T: number](bins: i32[N], x: T[N]) -> (h: T[50], some: T[50]):
            parallel i in tiles(N, 1000):
                atomic h[bins[i]] += x[i]
                atomic some[bins[i] - 10] += x[i] if bins[i] >= 10
    """)
    bins, x = integers(0, 50, 40_000, dtype=np.int32), integers(0, 2, 40_000, dtype=dtype)
    expected = np.bincount(bins, x).astype(np.int64).astype(dtype)
    h, some = tally(bins, x)
    same(h, expected, dtype)
    same(some, np.pad(expected[10:], (0, 10)))


def test_each_iteration_has_its_own_zeroed_scratch():
    local = kernel("""
        kernel local(x: f32[R, C]) -> (y: f32[R, C], z: f32[R]):
            parallel r in range(R):
                c = axis(C)
                scratch t: f32[C]
                t[c] += x[r, c] if c % 3 == r % 3
                y[r, c] = t[C - 1 - c]
                for n in range(2):
                    around = axis(r - 2, r + n + 1)
                    scratch u: f32[around]
                    u[r + n] += 1
                    z[r] += sum(u[around] * around, around)
    """)
    x = whole(150, 77)
    y, z = local(scattered(x))
    same(y, (x * (np.arange(77) % 3 == np.arange(150)[:, None] % 3))[:, ::-1])
    same(z, 2 * np.arange(150) + 1)


def test_scratch_over_an_axis_has_that_axiss_bounds():
    with pytest.raises(tw.BoundsError):
        kernel("""
            kernel peek(at: int) -> (y: f32[1]):
                a = axis(5, 9)
                scratch t: f32[a]
                y[0] = t[at]
        """)(4)


def test_require_under_a_compile_time_if():
    even = kernel("""
        kernel even(x: f32[N], strict: const bool) -> (y: f32[1]):
            if strict:
                require N % 2 == 0, "N must be even"
            y[0] = N
    """)
    same(even(floats(3), False), [3])
    with pytest.raises(tw.ShapeError, match="N must be even"):
        even(floats(3), True)


def test_print_assert_and_breakpoint(capfd, monkeypatch):
    monkeypatch.setenv("PYTHONBREAKPOINT", "0")
    debug = kernel("""
        kernel debug(x: i32[N], limit: i32):
            breakpoint()
            i = axis(N)
            for n in range(2):
                print("100% of step", n, "is", x[n] * 0.5, n > 0)
            print(x[i] * 2)
            assert all(x[i] < limit, i), "too large"
    """)
    x = np.array([11, 22, 33], np.int32)
    debug(x, 34)
    lines = capfd.readouterr().out.splitlines()
    assert lines == ["100% of step 0 is 5.5 False", "100% of step 1 is 11.0 True", "i32[i] [22, 44, 66]"]
    with pytest.raises(tw.AssertError, match="too large") as caught:
        debug(x, 33)
    assert caught.value.line == 8


WRONG = {
    "an axis left over": (tw.ShapeError, "i, j = axis(N), axis(N)", "y[i] = x[i] * x[j]"),
    "a variable gains an axis": (tw.ShapeError, "i, j = axis(N), axis(N)", "v = x[i]", "v = x[j]"),
    "a new axis of an old name": (tw.ShapeError, "v = x[axis(N)]", "i = axis(N)", "y[i] = v"),
    "reducing over a missing axis": (tw.ShapeError, "i, j = axis(N), axis(N)", "y[i] = sum(x[i], j)"),
    "a bare axis of another size": (tw.ShapeError, "i = axis(M)", "v = x[i]"),
    "if on a tile": (tw.TileError, "i = axis(N)", "if x[i] > 0:", "    y[0] = 1"),
    "if on a number": (tw.TileTypeError, "if N:", "    y[0] = 1"),
    "a name after its loop": (tw.TileError, "for n in range(N):", "    v = x[n]", "y[0] = v"),
    "a name from one arm": (tw.TileError, "if N > 2:", "    v = x[0]", "y[0] = v"),
    "require in a loop": (tw.TileError, "for n in range(N):", "    require N > 2"),
    "a call in parallel": (tw.TileError, "parallel n in range(N):", "    other(x)"),
    "a store that ignores the iteration": (tw.RaceError, "parallel n in range(N):", "    y[0] = x[n]"),
    "an outer variable in parallel": (tw.RaceError, "s = 0.0", "parallel n in range(N):", "    s += x[n]"),
    "a float stored as an integer": (tw.TileTypeError, "z[0] = x[0]"),
    "a variable that would narrow": (tw.TileTypeError, "s = 0", "s += x[0]"),
    "a float variable that would narrow": (tw.TileTypeError, "s = 0.0", "s += f64(x[0])"),
    "signed with unsigned": (tw.TileTypeError, "v = z[0] + u32(z[0])"),
    "a literal that does not fit": (tw.TileTypeError, "v = z[0] + 0x100000000"),
    "else without parentheses": (tw.ParseError, "v = 1 + x[0] else 0"),
}


@pytest.mark.parametrize("name", WRONG)
def test_loading_rejects_what_is_always_wrong(name):
    error, *lines = WRONG[name]
    header = "kernel other(x: f32[N]): pass\nkernel k(x: f32[N], mut z: i32[M]) -> (y: f32[N]):\n"
    with pytest.raises(error) as caught:
        tw.compile(header + "".join(f"    {line}\n" for line in lines))
    assert caught.value.line > 2
