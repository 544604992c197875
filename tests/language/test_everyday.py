"""Kernels of image, signal and table work, at sizes where the C backend has a lowering for each kind."""

import numpy as np
import pytest

import tilewright as tw

KERNELS = tw.compile("""
const WEIGHTS = [1, 4, 6, 4, 1]

kernel blur(x: u8[H, W, 3]) -> (y: u8[H, W, 3]):
    parallel i in tiles(H), j in tiles(W):
        r, s, c = axis(5), axis(5), axis(3)
        window = x[clamp(i + r - 2, 0, H - 1), clamp(j + s - 2, 0, W - 1), c]
        y[i, j, c] = (sum(sum(window * WEIGHTS[r], r) * WEIGHTS[s], s) + 128) >> 8

kernel life(x: u8[H, W]) -> (y: u8[H, W]):
    parallel i in tiles(H), j in tiles(W):
        r, s = axis(3), axis(3)
        near = sum(x[(i + r - 1) % H, (j + s - 1) % W], r, s)
        y[i, j] = near == 3 or (near == 4 and x[i, j] == 1)

kernel luma(x: u8[H, W, 3]) -> (y: u8[H, W]):
    parallel i in tiles(H), j in tiles(W):
        y[i, j] = (9798 * x[i, j, 0] + 19235 * x[i, j, 1] + 3735 * x[i, j, 2] + 16384) >> 15

kernel halve[T: number](x: T[H, 2 * W, C]) -> (y: T[H, W, 3]):
    parallel i in tiles(H), j in tiles(W):
        s, c = axis(2), axis(3)
        y[i, j, c] = sum(x[i, 2 * j + s, 2 - c], s) // 2

kernel differences[T: number](a: T[M, D], b: T[N, D]) -> (y: i32[M, N], bits: i32[M, N], total: i64[1]):
    parallel i in tiles(M), j in tiles(N):
        d = axis(D)
        y[i, j] = sum(abs(a[i, d] - b[j, d]), d)
        bits[i, j] = sum(popcount(a[i, d] ^ b[j, d]), d)
    d = axis(D)
    total[0] = sum(a[0, d], d)

kernel byte_sums(x: u64[N]) -> (small: u64[N], carrying: u64[N]):
    parallel i in tiles(N):
        small[i] = (x[i] & 0x1F1F1F1F1F1F1F1F) * 0x0101010101010101 >> 56
        carrying[i] = (x[i] & 0x7F7F7F7F7F7F7F7F) * 0x0101010101010101 >> 56

kernel down_columns(a: f32[M, K], b: f32[K, N], mut y: f32[M, N]) -> (peaks: f32[N]):
    parallel i in tiles(M), j in tiles(N):
        k = axis(K)
        y[i, j] += 2 * dot(a[i, k], b[k, j], k) + j
    parallel j in tiles(N, 48):
        k = axis(K)
        peaks[j] = max(b[k, j] + k, k)

kernel recolour(x: u8[*B], table: u8[256]) -> (y: u8[*B]):
    parallel i in tiles(B):
        y[i] = table[x[i]]

kernel count(x: u8[*B]) -> (y: i64[256]):
    parallel i in tiles(B):
        atomic y[x[i]] += 1

kernel integral(x: u8[H, W]) -> (y: i32[H, W]):
    i, j = axis(H), axis(W)
    y[i, j] = cumsum(cumsum(x[i, j], j), i)

kernel peak(x: u8[H, W]) -> (y: u8[H, W]):
    parallel i in tiles(H):
        best = x[i, 0]
        for t in range(W):
            best = maximum(best, x[i, t])
            y[i, t] = best

kernel backwards(x: i32[H, W], last: int) -> (y: i32[H, W], part: i32[H, W]):
    parallel i in tiles(H):
        total: i32[i] = 0
        for t in range(W - 1, -1, -1):
            total += x[i, t]
            y[i, t] = total
        for t in range(W - 1, last, -1):
            part[i, t] = 1

kernel count_bright(x: u8[N], at: i64[N]) -> (y: i32[7], kept: u8[N]):
    parallel i in tiles(N):
        atomic y[at[i]] += 1 if x[i] > 99
    n = 0
    for i in range(N):
        kept[n] = x[i] if x[i] > 99
        n += x[i] > 99

kernel steps(table: i32[K], x: u8[N]) -> (y: i32[N]):
    parallel i in tiles(N):
        y[i] = table[x[i] // 2 + 1] - table[x[i] // 2]

layout Plain(k) = [k]

kernel follow(x: i32[K], places: i64[K], step: int) -> (y: i32[3000]):
    copy = relayout(places, Plain)
    parallel i in tiles(3000):
        y[i] = x[copy[i * i * step]]

kernel nibbles(x: u8[H, W]) -> (y: i32[H, 2 * W]):
    parallel i in tiles(H), k in tiles(2 * W):
        y[i, k] = (x[i, k // 2] >> i32(k % 2 * 4)) & 15

kernel fold(x: u8[H, W]) -> (y: i32[H, 7]):
    i, j = axis(H), axis(W)
    y[i, j % 7] += x[i, j] if x[i, j] > 99

kernel bags(table: i32[V, D], ids: i64[B, L]) -> (y: i32[B, D]):
    parallel b in tiles(B):
        l, d = axis(L), axis(D)
        y[b, d] = sum(table[ids[b, l], d], l)
""")
RANDOM = np.random.default_rng(0)
RGB = RANDOM.integers(0, 256, (70, 301, 3), np.uint8)
GREY = RGB[..., 0].copy()


def test_a_separable_blur_with_clamped_edges(backend):
    padded, weights = np.pad(RGB.astype(int), [(2, 2), (2, 2), (0, 0)], "edge"), [1, 4, 6, 4, 1]
    total = sum(a * b * padded[r : r + 70, s : s + 301] for r, a in enumerate(weights) for s, b in enumerate(weights))
    np.testing.assert_array_equal(KERNELS.blur(RGB), (total + 128) >> 8)


def test_periodic_edges(backend):
    cells = GREY & 1
    near = sum(np.roll(cells, (r, s), (0, 1)) for r in (-1, 0, 1) for s in (-1, 0, 1))
    np.testing.assert_array_equal(KERNELS.life(cells), (near == 3) | ((near == 4) & (cells == 1)))


def test_interleaved_channels(backend):
    np.testing.assert_array_equal(KERNELS.luma(RGB), (RGB @ np.array([9798, 19235, 3735]) + 16384) >> 15)


@pytest.mark.parametrize(("dtype", "channels"), [("u1", 3), ("u1", 4), ("i2", 3), ("f4", 3)])
def test_channels_that_are_reordered_and_scaled(backend, dtype, channels):
    x = RANDOM.integers(0, 256, (9, 2 * 301, channels))
    np.testing.assert_array_equal(KERNELS.halve(x.astype(dtype)), (x[:, ::2, 2::-1] + x[:, 1::2, 2::-1]) // 2)


@pytest.mark.parametrize(("dtype", "depth"), [("u1", 32), ("u1", 9000), ("i1", 9000)])
def test_sums_of_bytes_at_their_extremes(backend, dtype, depth):
    limits = np.iinfo(dtype)
    a, b = (RANDOM.integers(limits.min, limits.max + 1, (count, depth), np.int32) for count in (5, 70))
    a[0], b[0] = (limits.min, limits.max) if limits.min else (limits.max, 0)
    y, bits, total = KERNELS.differences(a.astype(dtype), b.astype(dtype))
    np.testing.assert_array_equal(y, abs(a[:, None] - b).sum(2))
    np.testing.assert_array_equal(bits, np.bitwise_count((a[:, None] ^ b).view(np.uint32)).sum(2))
    assert total[0] == a[0].sum()


def test_a_product_that_adds_the_bytes_of_a_word(backend):
    x = RANDOM.integers(0, 2**64, 3001, np.uint64)
    x[0] = 2**64 - 1
    for got, mask in zip(KERNELS.byte_sums(x), (0x1F1F1F1F1F1F1F1F, 0x7F7F7F7F7F7F7F7F)):
        assert got.tolist() == [(word & mask) * 0x0101010101010101 % 2**64 >> 56 for word in x.tolist()]


@pytest.mark.parametrize(("rows", "depth"), [(1, 64), (1, 3001), (7, 3001)])
def test_a_few_rows_down_a_tall_matrix(backend, rows, depth):
    a, b, y = (RANDOM.integers(-9, 9, shape).astype("f4") for shape in [(rows, depth), (depth, 130), (rows, 130)])
    expected = y + 2 * a @ b + np.arange(130)
    assert KERNELS.down_columns.explain(a, b, y).count("runs over parts of k") == 2
    np.testing.assert_array_equal(KERNELS.down_columns(a, b, y), (b + np.arange(depth)[:, None]).max(0))
    np.testing.assert_array_equal(y, expected)


def test_a_few_columns_of_a_tall_and_wide_matrix(backend):
    a, b = (RANDOM.integers(-9, 9, shape).astype("f4") for shape in [(7, 3000), (3000, 130)])
    np.testing.assert_array_equal(tw.ops.matmul(a, b[:, :12]), a @ b[:, :12])


def test_tables_and_counts(backend):
    table = RANDOM.permutation(256).astype(np.uint8)
    np.testing.assert_array_equal(KERNELS.recolour(RGB, table), table[RGB])
    np.testing.assert_array_equal(KERNELS.count(RGB), np.bincount(RGB.ravel(), minlength=256))


def test_scans_and_recurrences(backend):
    np.testing.assert_array_equal(KERNELS.integral(GREY), GREY.cumsum(0).cumsum(1))
    rising = (GREY // 8 + np.arange(301) // 2).astype(np.uint8)
    np.testing.assert_array_equal(KERNELS.peak(rising), np.maximum.accumulate(rising, 1))


@pytest.mark.parametrize("last", [-1, 0, 299])
def test_a_recurrence_that_runs_backwards(backend, last):
    y, part = KERNELS.backwards(GREY.astype(np.int32), last)
    np.testing.assert_array_equal(y, GREY[:, ::-1].cumsum(1)[:, ::-1])
    np.testing.assert_array_equal(part, np.broadcast_to(np.arange(301) > last, GREY.shape))


def test_stores_under_a_condition_on_data(backend):
    x = GREY.ravel()[:3000]
    y, kept = KERNELS.count_bright(x, np.where(x > 99, x % np.int64(7), 2**62))
    np.testing.assert_array_equal(y, np.bincount(x[x > 99] % 7))
    np.testing.assert_array_equal(kept, np.pad(x[x > 99], (0, (x <= 99).sum())))


def test_each_of_two_loaded_indices_is_checked(backend):
    table, x = np.arange(129, dtype=np.int32) ** 2, GREY.ravel()
    np.testing.assert_array_equal(KERNELS.steps(table, x), x // 2 * 2 + 1)
    with pytest.raises(tw.BoundsError, match=r"table\[128\]"):
        KERNELS.steps(table[:128], x)


def test_an_index_is_checked_before_it_is_followed(backend):
    with pytest.raises(tw.BoundsError, match=r"\[1073741824\]"):
        KERNELS.follow(np.zeros(64, np.int32), np.arange(64), 2**30)


def test_a_quotient_and_a_remainder(backend):
    np.testing.assert_array_equal(KERNELS.nibbles(GREY), np.stack([GREY & 15, GREY >> 4], -1).reshape(70, -1))


def test_a_conditional_update_that_repeats_an_index_accumulates_in_c():
    expected = np.where(GREY > 99, GREY, 0).reshape(70, 43, 7).sum(1)
    np.testing.assert_array_equal(KERNELS.fold(GREY, backend="c"), expected)
    with pytest.raises(tw.RaceError):
        KERNELS.fold(GREY, backend="numpy")


@pytest.mark.parametrize(
    "part", ["y[1:3, 2:]", "y[1:, 1:][:2, 1:]", "reshape(y[1:3, 2:], 2, 6)", "reshape(y, 2, 2, 8)[0, :, 2:]"]
)
def test_so_does_one_through_a_part(part):
    kernel = tw.compile(f"""
kernel k(x: i32[N], at: i64[N]) -> (y: i32[4, 8]):
    part = {part}
    r, i = axis(2), axis(N)
    part[r, at[i]] -= x[i] * i32(r + 1) if x[i] > 0
""").k
    x, at = RANDOM.integers(-9, 9, 3000, np.int32), RANDOM.integers(0, 6, 3000)
    at[x <= 0] = 99  # what the condition leaves alone is not read
    expected, first_row = np.zeros((4, 8), np.int32), 0 if part.startswith("reshape(y,") else 1
    expected[first_row : first_row + 2, 2:] = -np.outer([1, 2], np.bincount(at[x > 0], x[x > 0]))
    np.testing.assert_array_equal(kernel(x, at, backend="c"), expected)
    with pytest.raises(tw.RaceError):
        kernel(x, at, backend="numpy")


def test_rows_of_a_large_table(backend):
    table, ids = RANDOM.integers(-99, 99, (20_000, 70), np.int32), RANDOM.integers(0, 20_000, (90, 20))
    np.testing.assert_array_equal(KERNELS.bags(table, ids), table[ids].sum(1))
    ids[-1, -1] = 20_000
    with pytest.raises(tw.BoundsError):
        KERNELS.bags(table, ids)
