"""Indices, snapshots, zeroed outputs, destinations and races."""

import numpy as np
import pytest
from language.support import floats, integers, kernel, module, same, scattered, whole

import tilewright as tw

pytestmark = pytest.mark.usefixtures("backend")


def test_tiles_combine_by_axis():
    combine = kernel("""
        kernel combine(a: f32[M, N], b: f32[N, M]) -> (y: f32[N, M], diagonal: f32[M], grid: i64[M, N]):
            parallel i in tiles(M), j in tiles(N):
                y[j, i] = a[i, j] * b[j, i]
                grid[i, j] = 1000 * i - j
            require M <= N
            k = axis(M)
            diagonal[k] = a[k, k]
    """)
    a, b = floats(53, 71), floats(71, 53)
    y, diagonal, grid = combine(a, b)
    same(y, a.T * b)
    same(diagonal, a.diagonal())
    same(grid, 1000 * np.arange(53)[:, None] - np.arange(71))


@pytest.mark.parametrize("n", [9, 2500])
def test_indices_outside_the_shape(n):
    mod = module("""
        kernel load(x: f32[N], by: int, step: int) -> (y: f32[N]):
            parallel i in tiles(N):
                y[i] = where(False, x[i * step + by], 0)
        kernel store(mut y: f32[N], at: i64[N]):
            parallel i in tiles(N):
                y[at[i]] = 1
        kernel excused(x: f32[N], by: int, step: int) -> (y: f32[N]):
            parallel i in tiles(N):
                y[i] = x[i * step + by] else -x[i]
    """)
    x = floats(n)
    same(mod.load(x, n - 1, -1), 0 * x)
    for by, step in [(-1, 1), (1, 1), (0, 2), (n, 0), (2**62, 1), (0, 2**61), (-(2**63), -1), (2**32, 1)]:
        with pytest.raises(tw.BoundsError) as caught:
            mod.load(x, by, step)
        assert caught.value.line == 4
        at = np.arange(n) * step + by
        same(mod.excused(x, by, step), np.where((at >= 0) & (at < n), x[at.clip(0, n - 1)], -x))
    for wrong in (-1, n, 2**32, -(2**63)):
        with pytest.raises(tw.BoundsError):
            mod.store(x, np.where(np.arange(n) == n - 2, wrong, np.arange(n)))


def test_an_index_cannot_reach_the_next_row_or_the_padding():
    peek = kernel("""
        kernel peek(x: f32[N, C, H, W], c: int, w: int) -> (y: f32[1]):
            y[0] = x[0, c, 0, w]
    """)
    x = floats(2, 3, 4, 5)
    for argument in (x, tw.tensor(x, "nchw").to(tw.nChw8c)):
        same(peek(argument, 2, 4), x[0, 2, 0, 4:])
        for c, w in [(3, 0), (0, 5), (1, -1)]:
            with pytest.raises(tw.BoundsError):
                peek(argument, c, w)


def test_scalar_and_and_or_short_circuit():
    guard = kernel("""
        kernel guard(x: f32[N]) -> (y: bool[N + 2], z: bool[N + 2], run: i64[1]):
            for n in range(N + 2):
                y[n] = n < N and x[n] > 0
                z[n] = n >= N or x[n] > 0
            while run[0] < N and x[run[0]] != 0:
                run[0] += 1
    """)
    y, z, run = guard(np.array([1, -1, 2], np.float32))
    same(y, [1, 0, 1, 0, 0])
    same(z, [1, 0, 1, 1, 1])
    same(run, [3])


def test_an_axis_may_index_another_size_when_something_excuses_it():
    mod = module("""
        kernel resize(x: f32[N], z: f32[M]) -> (y: f32[M], w: f32[M]):
            i, j = axis(M), axis(N)
            y[i] = x[i] else 9
            w[j] = x[j] if j < M
    """)
    for n, m in [(3, 20), (20, 3), (0, 4)]:
        y, w = mod.resize(floats(n), floats(m))
        same(y, np.append(floats(n), np.full(20, 9))[:m])
        same(w, np.append(floats(n), np.zeros(20))[:m])


@pytest.mark.parametrize("n", [5, 75])
def test_a_load_is_a_snapshot_and_a_store_evaluates_first(n):
    shuffle = kernel("""
        kernel shuffle(mut a: f32[N, N], mut b: f32[N, N], mut c: f32[N, N], mut p: i64[N]) -> (old: f32[N, N]):
            i, j, k, later = axis(N), axis(N), axis(N), axis(1, N)
            before = a[i, j]
            a[i, j] = a[j, i]
            old[i, j] = before
            b[i, later] = b[i, later - 1]
            b[i, j] = b[N - 1 - i, j] - b[0, j]
            c[i, j] = dot(c[i, k], c[k, j], k)
            c[i, j] -= max(c[i, j], j)
            p[p[i]] = i
    """)
    a, b, c, p = whole(n, n), whole(n, n, seed=1), whole(n, n, seed=2), np.random.default_rng(0).permutation(n)
    shifted, square = np.hstack([b[:, :1], b[:, :-1]]), c @ c
    expected = a.copy(), a.T.copy(), shifted[::-1] - shifted[0], square - square.max(1, keepdims=True), np.argsort(p)
    for actual, wanted in zip((shuffle(a, b, c, p), a, b, c, p), expected):
        same(actual, wanted)


@pytest.mark.parametrize("n", [7, 4099])
def test_outputs_start_as_zeros_whatever_the_destination_holds(n):
    partial = kernel("""
        kernel partial(x: f32[N], on: bool) -> (y: f32[N], z: f32[3 * N], u: f32[N], v: f32[N], w: f32[N], e: f32[N]):
            parallel i in tiles(N):
                y[i] = x[i] if x[i] > 0
                z[3 * i] = x[i]
                z[3 * i + 2] = x[i]
                u[i] += x[i]
                if on:
                    v[i] = 1
                for n in range(i64(on)):
                    e[i] = 1
            for i in tiles(N, 4):
                if i.start > 2:
                    break
                w[i] = 1
    """)
    x = whole(n)
    out = tuple(np.full(size, np.nan, np.float32) for size in (n, 3 * n, n, n, n, n))
    partial(x, False, out=out)
    expected = np.maximum(x, 0), np.stack([x, 0 * x, x], 1).ravel(), x, 0 * x, np.arange(n) < 4, 0 * x
    for actual, wanted in zip(out, expected):
        same(actual, wanted)


FLIP = """
    kernel flip(x: f32[R, C]) -> (y: f32[R, C]):
        parallel r in tiles(R), c in tiles(C):
            y[r, c] += x[R - 1 - r, C - 1 - c]
    kernel both(mut a: f32[N], b: f32[N]) -> (y: f32[N], z: f32[N]): pass
"""


def test_out_has_any_strides_and_may_overlap_an_input():
    x = floats(60, 70)
    out = scattered(x)
    assert module(FLIP).flip(x, out=out) is out
    same(out, x[::-1, ::-1])
    module(FLIP).flip(x, out=x)
    same(x, out)


def test_destinations_that_are_refused():
    both, room = module(FLIP).both, np.zeros(8, np.float32)
    a, b, y = (np.zeros(4, np.float32) for _ in range(3))
    frozen = np.frombuffer(bytes(16), np.float32)
    repeated = np.lib.stride_tricks.as_strided(room, (4,), (0,))
    for arguments, out in [
        ((a, b), (y, frozen)),
        ((a, b), (y, repeated)),
        ((a, b), (room[:4], room[3:7])),
        ((room[:4], room[3:7]), None),
        ((frozen, b), None),
    ]:
        with pytest.raises(tw.LayoutError):
            both(*arguments, out=out)


RACES = {
    "a repeated index": ("i = axis(N)", "y[at[i]] = 1"),
    "two writers": ("parallel n in range(N):", "    y[at[n]] = 1"),
    "a reader and a writer": ("parallel i in tiles(N, 2):", "    y[i] = y[i - 1] else 1"),
    "elements of a tile whose size is picked": ("parallel i in tiles(N):", "    y[i] = y[i - 1] else 1"),
    "an atomic and a reader": ("parallel n in range(N):", "    atomic y[at[n]] += y[0] + 1"),
}


@pytest.mark.parametrize("name", RACES)
def test_a_race_is_found_by_the_interpreter_and_harmless_in_c(name, backend):
    race = kernel("kernel race(at: i64[N], mut y: f32[N]):\n" + "".join(f"    {line}\n" for line in RACES[name]))
    room = np.zeros(30, np.float32)
    if backend == "numpy":
        with pytest.raises(tw.RaceError):
            race(integers(0, 3, 10), room[10:20])
    else:
        race(integers(0, 3, 10), room[10:20])
        assert room[10:20].any()
    assert not room[:10].any() and not room[20:].any()
