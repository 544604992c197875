"""Programs at the seams of the C backend's passes, on both backends."""

import numpy as np
import pytest

import tilewright as tw

pytestmark = pytest.mark.usefixtures("backend")


def test_a_load_in_a_range_is_not_reused_by_the_loop_that_overwrites_it():
    mod = tw.compile("""
kernel count() -> (z: i64[1]):
    z[0] = 3
    for n in range(2), m in range(z[0]):
        z[0] += 1
""")
    assert mod.count()[0] == 12


def test_scratch_fixes_the_size_of_a_tile():
    mod = tw.compile("""
kernel previous(x: f32[N]) -> (y: f32[N]):
    parallel i in tiles(N):
        scratch t: f32[N]
        t[i] = x[i]
        y[i] = t[i - 1] else 0
""")
    assert np.flatnonzero(mod.previous(np.ones(3000, np.float32)) == 0).tolist() == list(range(0, 3000, 64))


def test_constant_powers_follow_numpy():
    mod = tw.compile("""
kernel powers(x: f32[N]) -> (y: f32[3, N]):
    i = axis(N)
    y[0, i], y[1, i], y[2, i] = x[i] ** 0.5, x[i] ** 3, x[i] ** 4
""")
    x = np.array([-0.0, -np.inf, 2.25, -3, np.nan, np.inf], np.float32)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(mod.powers(x), [np.sqrt(x), x * x * x, x * x * x * x])


def test_a_long_sum_stays_accurate():
    mod = tw.compile("""
kernel total(x: f32[N], z: f32[R, C]) -> (y: f32[2]):
    i, r, c = axis(N), axis(R), axis(C)
    y[0], y[1] = sum(x[i], i), sum(z[r, c], r, c)
""")
    x = np.full(8_000_000, 0.1, np.float32)
    np.testing.assert_allclose(mod.total(x, x.reshape(4000, 2000)), 8e5, rtol=5e-5)


@pytest.mark.parametrize("rows, width", [(1, 700), (3, 515), (8, 1030), (15, 513), (40, 70)])
def test_a_few_rows_times_a_wide_matrix_with_a_long_reduction(rows, width):
    mod = tw.compile("""
kernel product(a: f32[M, K], b: f32[K, N], bias: f32[N]) -> (c: f32[M, N]):
    parallel i in tiles(M), j in tiles(N):
        k = axis(K)
        c[i, j] = maximum(dot(a[i, k], b[k, j], k) + bias[j], 0)
""")
    rng = np.random.default_rng(rows)
    a, b, bias = (rng.integers(-3, 4, shape).astype(np.float32) for shape in [(rows, 4101), (4101, width), width])
    np.testing.assert_array_equal(mod.product(a, b, bias), np.maximum(a @ b + bias, 0))


def test_integer_arithmetic_that_wraps_is_not_reasoned_about():
    mod = tw.compile("""
kernel hashes(k: u32[N]) -> (y: i64[4, N]):
    parallel i in tiles(N):
        v = i64(k[i])
        y[0, i] = v * v % 7
        y[1, i] = i * i * i * i * i * i % 7
        y[2, i] = (i * 1103515245 // 3) * 1103515245 // 5
        y[3, i] = i64(v * v * v >= 0)
""")
    k = (np.arange(5000) * 2654435761 % 2**32).astype(np.uint32)
    v, i = k.astype(np.int64), np.arange(5000)
    expected = [v * v % 7, i**6 % 7, (i * 1103515245 // 3) * 1103515245 // 5, v * v * v >= 0]
    np.testing.assert_array_equal(mod.hashes(k), expected)


def test_a_short_parallel_loop_around_a_loop_whose_length_is_data():
    mod = tw.compile("""
kernel repeat(n: i64[1], x: f32[N], big: f32[M]) -> (y: f32[N]):
    parallel i in tiles(N):
        for r in range(n[0]):
            y[i] += x[i]
""")
    assert mod.repeat(np.array([5]), np.ones(3, np.float32), np.ones(4096, np.float32)).tolist() == [5, 5, 5]


def test_a_parallel_store_far_into_a_huge_tensor():
    mod = tw.compile("""
kernel tail(mut y: u8[N]):
    parallel i in tiles(axis(N - 100, N)):
        y[i] = 7
""")
    y = np.zeros(2**32 + 50, np.uint8)  # its pages are never touched, but for the last
    mod.tail(y)
    assert y[-101:].tolist() == [0] + [7] * 100


def whole_numbers(*shape):
    """Sums of their products are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def test_a_remainder_is_right_in_the_vectors_that_a_wide_step_leaves():
    mod = tw.compile("""
kernel periodic(x: f32[K], w: f32[K, N], b: f32[48]) -> (y: f32[N]):
    j, k = axis(N), axis(K)
    y[j] = dot(x[k], w[k, j], k) + b[j % 24] + b[j % 48]
""")
    x, w, b, j = whole_numbers(10), whole_numbers(10, 376), np.arange(48, dtype=np.float32), np.arange(376)
    np.testing.assert_array_equal(mod.periodic(x, w, b), x @ w + b[j % 24] + b[j % 48])


def test_a_transposed_store_through_a_clamp():
    mod = tw.compile("""
kernel turn(x: f32[C, R]) -> (y: f32[R, C]):
    r, c = axis(R), axis(1 - C, 1)
    y[r, abs(c)] = x[c + C - 1, r]
""")
    x = whole_numbers(50, 60)
    np.testing.assert_array_equal(mod.turn(x), x[::-1].T)


def test_tiles_of_an_extent_that_is_known_to_be_negative():
    mod = tw.compile("""
kernel nothing(a: f32[M, K], b: f32[K, N]) -> (y: f32[M, N]):
    parallel i in tiles(M - 20):
        j, k = axis(N), axis(K)
        y[i, j] = dot(a[i, k], b[k, j], k)
""")
    np.testing.assert_array_equal(mod.nothing(whole_numbers(3, 60), whole_numbers(60, 50)), np.zeros((3, 50)))


def test_an_operand_is_packed_again_after_a_transposed_store_to_it():
    mod = tw.compile("""
kernel steps(a: f32[M, K], x: f32[S, N, K], mut w: f32[B, K, N]) -> (y: f32[B, S, M, N]):
    parallel b in range(B):
        for s in range(S):
            i, j, k = axis(M), axis(N), axis(K)
            w[b, k, j] = x[s, j, k] + (x[0, j, k - 1] else 0) + (x[0, j, k + 1] else 0)
            y[b, s, i, j] = dot(a[i, k], w[b, k, j], k)
""")
    a, x = whole_numbers(40, 50), whole_numbers(3, 70, 50)
    padded = np.pad(x[0], ((0, 0), (1, 1)))
    expected = a @ (x + padded[:, :-2] + padded[:, 2:]).transpose(0, 2, 1)
    np.testing.assert_array_equal(mod.steps(a, x, whole_numbers(2, 50, 70)), [expected] * 2)


def test_an_operand_is_packed_again_when_its_view_changes():
    mod = tw.compile("""
kernel views(a: f32[M, 9], x: f32[4096]) -> (y: f32[3, M, 32]):
    parallel s in range(3):
        v = reshape(x, 16 << s, 256 >> s)
        i, j, k = axis(M), axis(32), axis(9)
        y[s, i, j] = dot(a[i, k], v[k, j], k)
""")
    a, x = whole_numbers(40, 9), whole_numbers(4096)
    np.testing.assert_array_equal(mod.views(a, x), [a @ x.reshape(16 << s, -1)[:9, :32] for s in range(3)])


@pytest.mark.parametrize("start, stop", [(2**40, 0), (3, 17)])
def test_a_gathering_product_reads_no_index_outside_its_axis(start, stop):
    mod = tw.compile("""
kernel some(a: f32[M, K], b: f32[K, N], ids: i64[L], start: int, stop: int) -> (y: f32[M, N]):
    i, j, k = axis(M), axis(N), axis(start, stop)
    y[i, j] = dot(a[i, ids[k]], b[ids[k], j], k)
""")
    a, b, ids = whole_numbers(12, 100), whole_numbers(100, 50), np.arange(20) * 3
    np.testing.assert_array_equal(mod.some(a, b, ids, start, stop), a[:, ids[start:stop]] @ b[ids[start:stop]])


def test_a_product_whose_columns_wrap_around():
    mod = tw.compile("""
kernel wrapped(a: f32[M, K], b: f32[K, C], N: int) -> (y: f32[M, N]):
    i, j, k = axis(M), axis(N), axis(K)
    y[i, j] = dot(a[i, k], b[k, j % 64], k)
""")
    for columns, width in ((19, 19), (64, 150)):
        a, b = whole_numbers(30, 100), whole_numbers(100, columns)
        np.testing.assert_array_equal(mod.wrapped(a, b, width), a @ b[:, np.arange(width) % 64])


def test_a_sum_with_edges_does_not_depend_on_where_tiles_are_cut(backend):
    mod = tw.compile("""
kernel frames(x: f32[N], w: f32[K], P: int, size: int) -> (y: f32[P]):
    parallel p in tiles(P, size):
        k = axis(K)
        y[p] = dot((x[p * 70 + k - 3000] else 0), w[k], k)
""")
    x, w = np.split(np.random.default_rng(0).random(13000, np.float32), [9000])
    padded = np.pad(x.astype(np.float64), (3000, 3000))
    results = [mod.frames(x, w, 151, size) for size in (1, 4, 7)]
    np.testing.assert_allclose(results, [[padded[p * 70 :][:4000] @ w for p in range(151)]] * 3, rtol=1e-5)
    if backend == "c":
        assert len({result.tobytes() for result in results}) == 1


def test_a_long_sum_with_edges_stays_accurate():
    mod = tw.compile("""
kernel total(x: f32[N]) -> (y: f32[1]):
    i = axis(N)
    y[0] = sum((x[i - 1] else 0), i)
""")
    np.testing.assert_allclose(mod.total(np.full(8_000_000, 0.1, np.float32)), 8e5, rtol=5e-5)


def test_a_busy_nest_is_followed_by_addresses_that_it_cannot_know():
    mod = tw.compile("""
kernel later(x: f32[R, C], ids: i64[R]) -> (y: f32[3, R, C]):
    for r in range(R):
        c, one = axis(C), axis(1)
        total = sum(exp(sin(x[r, c])), c)
        y[0, r, c] = x[(r + ids[r]) % R, c] / total
        scratch t: f32[R, C]
        t[r, c] = x[r, c] / total
        y[1, r, c] = t[r, c]
        y[2, r + one, c] = total
""")
    x, ids = whole_numbers(40, 100), np.arange(40)
    total = np.exp(np.sin(x)).sum(1, keepdims=True)
    np.testing.assert_allclose(mod.later(x, ids), [x[2 * ids % 40] / total, x / total, total + 0 * x], rtol=1e-5)


def test_a_store_condition_of_very_many_parts():
    condition = " and ".join(f"i != {3 * n}" for n in range(1100))
    mod = tw.compile(f"kernel holes() -> (y: i32[100]):\n    i = axis(100)\n    y[i] = 1 if {condition}\n")
    np.testing.assert_array_equal(mod.holes(), np.arange(100) % 3 != 0)


@pytest.mark.slow
def test_hundreds_of_nested_ranges_run_or_are_refused_by_name(backend):
    loops = [f"{' ' * d}for " + ", ".join(f"{name}{d} in range(N)" for name in "abcde") + ":\n" for d in range(1, 90)]
    mod = tw.compile(f"kernel deep(x: f32[N]) -> (y: f32[1]):\n{''.join(loops)}{' ' * 90}y[0] += x[0]\n")
    if backend == "c":
        with pytest.raises(tw.BuildError, match="nests too deeply"):
            mod.deep(np.ones(1, np.float32))
    else:
        assert mod.deep(np.ones(1, np.float32)) == [1]


def test_scratch_whose_padding_overflows_its_size_is_refused():
    mod = tw.compile("""
layout Tall(r, c) = [r // 2147483648, c, r % 2147483648]
kernel padded(x: f32[N], width: int) -> (y: f32[N]):
    scratch t: f32[1, width] in Tall
    i = axis(N)
    t[0, i] = x[i]
    y[i] = t[0, i + 1]
""")
    with pytest.raises(MemoryError):
        mod.padded(whole_numbers(50), 2**33)


def test_a_negative_tile_size_may_cut_an_empty_range():
    mod = tw.compile("""
kernel nothing(a: f32[M, K], b: f32[K, N], c: f32[Q]) -> (y: f32[M, N]):
    parallel i in tiles(M, Q - 30):
        j, k = axis(N), axis(K)
        y[i, j] = dot(a[i, k], b[k, j], k)
""")
    assert mod.nothing(whole_numbers(0, 60), whole_numbers(60, 50), whole_numbers(3)).shape == (0, 50)


def test_stores_whose_offset_changes_as_the_loop_runs_leave_zeros_between_them():
    mod = tw.compile("""
kernel jitter(delay: i64[N + 5]) -> (y: f32[N]):
    for t in range(N + 5):
        place = t - clamp(delay[t], 0, 5)
        y[place] = 1 if place >= 0 and place < N
""")
    delay = np.arange(45) % 2
    np.testing.assert_array_equal(mod.jitter(delay, out=np.full(40, 7, np.float32)), 1 - np.arange(40) % 2)


def test_a_comparison_whose_side_wraps_within_a_vector():
    mod = tw.compile("""
kernel below(x: f32[N], big: int) -> (y: f32[N]):
    parallel i in tiles(N):
        y[i] = where(i + big < 0, x[i], 0)
""")
    assert mod.below(np.ones(12, np.float32), 2**63 - 3).tolist() == [0] * 3 + [1] * 9


@pytest.mark.parametrize("rows, depth, width", [(1, 9, 8), (13, 40, 16), (29, 7, 24), (50, 33, 77), (20, 5000, 40)])
def test_a_dot_that_is_stored_or_added_as_it_stands(rows, depth, width):
    mod = tw.compile("""
kernel update(a: f32[M, K], b: f32[K, N], mut c: f32[M, N]) -> (d: f32[M, N + 3]):
    parallel i in tiles(M), j in tiles(N):
        k = axis(K)
        c[i, j] += dot(a[i, k], b[k, j], k)
    parallel i in tiles(M), j in tiles(N):
        k = axis(K)
        d[M - 1 - i, j + 1] = sum(a[i, k] * b[k, j], k)
""")
    random = np.random.default_rng(0)
    a, b, c = (random.integers(-9, 9, s).astype(np.float32) for s in [(rows, depth), (depth, width), (rows, width)])
    for left in (a, np.asfortranarray(a)):
        updated = c.copy()
        np.testing.assert_array_equal(mod.update(left, b, updated), np.pad((a @ b)[::-1], ((0, 0), (1, 2))))
        np.testing.assert_array_equal(updated, c + a @ b)


def test_coordinates_keep_their_value_through_casts_past_the_range_of_i32():
    mod = tw.compile("""
kernel far(x: f32[N], start: int) -> (near: f32[N], real: f64[N], low: i32[N], best: i64[2]):
    i, j = axis(N), axis(start, start + N)
    near[i] = f32(-i)
    real[j - start] = f64(j)
    low[j - start] = i32(3 * j)
    best[0], best[1] = argmax(x[j - start], j), sum(x[i] > 0, i)
""")
    x = np.sin(np.arange(3001, dtype=np.float32))
    for start in (0, 2**31 - 1000, -(2**40)):
        places = np.arange(start, start + x.size)
        near, real, low, best = mod.far(x, start)
        np.testing.assert_array_equal(near, -np.arange(x.size))
        np.testing.assert_array_equal(real, places)
        np.testing.assert_array_equal(low, (3 * places).astype(np.int32))
        assert best.tolist() == [start + x.argmax(), (x > 0).sum()]


def test_the_last_coordinates_of_a_vast_axis():
    mod = tw.compile("""
kernel last(x: u8[N]) -> (y: f64[20], best: i64[1]):
    require N >= 20, "too short"
    i = axis(maximum(N - 20, 0), N)
    y[i - N + 20] = f64(i) + x[i]
    best[0] = argmax(x[i], i)
""")
    y, best = mod.last(np.broadcast_to(np.uint8(0), 2**32))
    assert y.tolist() == list(range(2**32 - 20, 2**32)) and best[0] == 2**32 - 20


def test_a_gather_whose_index_has_a_part_that_all_lanes_share():
    mod = tw.compile("""
kernel pick(x: f32[N], row: i64[R], column: i64[C]) -> (y: f32[R, C]):
    r, c = axis(R), axis(C)
    y[r, c] = x[row[r] * column[c] % (row[r] + 50) + c // 3] else 0
""")
    x, row, column = np.arange(9999, dtype=np.float32), np.arange(20), np.arange(300)[::-1].copy()
    expected = row[:, None] * column % (row[:, None] + 50) + np.arange(300) // 3
    np.testing.assert_array_equal(mod.pick(x, row, column), expected)


@pytest.mark.parametrize("taps, run", [(3, 0), (0, 40), (1, 17), (5, 33), (90, 64)])
def test_a_product_whose_reduction_is_several_even_runs(taps, run):
    mod = tw.compile("""
kernel runs(a: f32[M, T, C], b: f32[R, C, N], ids: i64[R]) -> (y: f32[3, M, N]):
    parallel i in tiles(M), j in tiles(N):
        r, c = axis(R), axis(C)
        y[0, i, j] = dot(a[i, 2 * r + 1, c], b[r, c, j], r, c)
        y[1, i, j] = dot(a[i, ids[r], C - 1 - c], b[R - 1 - r, c, j], r, c)
        y[2, i, j] = dot(a[i, r + 1, c * (r % 2)], b[r, c, j], r, c)
""")
    a, b, ids = whole_numbers(29, 2 * taps + 1, run), whole_numbers(taps, run, 43), np.arange(taps) * 7 % (taps + 1)
    r, c = np.ogrid[:taps, :run]
    pairs = [(a[:, 1::2], b), (a[:, ids, ::-1], b[::-1]), (a[:, r + 1, c * (r % 2)], b)]
    expected = [np.einsum("irc,rcj->ij", *pair) for pair in pairs]
    for left in (a, np.repeat(a, 2, axis=2)[:, :, ::2]):
        np.testing.assert_array_equal(mod.runs(left, b, ids), expected)


def test_a_product_checks_the_starts_of_its_runs_even_if_they_are_empty():
    mod = tw.compile("""
kernel some(a: f32[M, T, C], b: f32[T, C, N], ids: i64[L], start: int) -> (y: f32[M, N]):
    i, j, r, c = axis(M), axis(N), axis(start, start + L), axis(C)
    y[i, j] = dot(a[i, ids[r], c], b[ids[r], c, j], r, c)
""")
    with pytest.raises(tw.BoundsError, match="ids"):
        mod.some(whole_numbers(29, 20, 0), whole_numbers(20, 0, 43), np.arange(20), 2**40)
