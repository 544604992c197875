"""Each dot unit against NumPy, on the hardware where this CPU has it, in its portable form, and under emulators."""

import re
from functools import cache

import ml_dtypes
import numpy as np
import pytest
from c.emulators import MACHINES, PORTABLE

import tilewright as tw
from tilewright.backends.c.machine import TARGETS, can_run, current_target

BF16 = ml_dtypes.bfloat16
SOURCE = """
kernel product[A: number, B: number, C: number](a: A[M, K], b: B[K, N]) -> (c: C[M, N]):
    parallel i in tiles(M), j in tiles(N):
        k = axis(K)
        c[i, j] = dot(a[i, k], b[k, j], k)

kernel narrowed(a: i8[M, K], b: u8[K, N], zero: u8[N], low: const int, high: const int) -> (c: i32[M, N]):
    parallel i in tiles(M), j in tiles(N):
        acc: i32[i, j] = 0
        for k in tiles(K, 64):
            acc += dot(maximum(a[i, k], low), minimum(b[k, j], high) - zero[j] * (low + 128), k)
        c[i, j] = acc

kernel added(a: u8[M, K], b: i8[K, N], mut c: i32[M, N]):
    parallel i in tiles(M), j in tiles(N):
        k = axis(K)
        c[i, j] += dot(a[i, k], b[k, j], k)

kernel conv[A: number, B: number, T: number](x: A[H, W, C], w: B[R, S, C, O], bias: T[O]) -> (y: T[H, W, O]):
    parallel p in tiles(H), q in tiles(W), o in tiles(O):
        r, s, c = axis(R), axis(S), axis(C)
        y[p, q, o] = maximum(dot(x[p + r - 1, q + s - 1, c] else 0, w[r, s, c, o], r, s, c) + bias[o], 0)
"""
UNDER_EMULATORS = [pytest.param(name, marks=pytest.mark.slow) for name in MACHINES]


def rows_with(*, native):
    """Only this CPU's own row is quick."""
    names = [row.name for row in TARGETS if can_run(row)] if native else [row.name for row in PORTABLE.values()]
    wanted = (name for name in names if not name.endswith(("generic", "neon")))
    return [pytest.param(name, marks=() if name == current_target().name else pytest.mark.slow) for name in wanted]


@cache
def module_for(name):
    return tw.compile(f"{SOURCE}\nconst {name} = 0\n")


@pytest.fixture
def use(switch_to):
    def switch(name):
        switch_to(name)
        return module_for(name)

    return switch


@pytest.fixture(params=rows_with(native=True) + rows_with(native=False) + UNDER_EMULATORS)
def module(request, use):
    return use(request.param)


def extremes(dtype, *shape):
    """Half are at the ends of the range, in runs, since a saturating instruction fails only on neighbours."""
    rng, info = np.random.default_rng(shape), np.iinfo(dtype)
    ends = np.resize(np.repeat(rng.choice([info.min, info.max], np.prod(shape)), 3), shape)
    return np.where(rng.random(shape) < 0.7, ends, rng.integers(info.min, info.max, shape)).astype(dtype)


def product(module, a, b, dtype):
    return module.product(a, b, out=np.empty((a.shape[0], b.shape[1]), dtype))


def unit_in(explanation):
    return re.findall(r"on the dot unit (\w+)", explanation)


@pytest.mark.parametrize(
    ("left", "right", "order"),
    [
        ("u1", "u1", "C"),
        ("i1", "i1", "F"),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [("u1", "i1", "F"), ("i1", "u1", "C"), ("i2", "i2", "C")]
        ),
    ],
)
def test_integers_are_exact_at_every_remainder(module, left, right, order):
    for depth in (*range(128, 132), 197, 4300, 4301):
        a, b = extremes(left, 67, depth), np.asarray(extremes(right, depth, 85), order=order)
        np.testing.assert_array_equal(product(module, a, b, np.int32), (a.astype(int) @ b.astype(int)).astype(np.int32))
    if current_target().vector_bytes > 16:
        assert unit_in(module.product.explain(a, b, out=np.empty((67, 85), np.int32)))


@pytest.mark.parametrize("name", ["portable_avx512amx", pytest.param("avx512amx_gcc", marks=pytest.mark.slow)])
def test_a_short_last_tile_is_added_once(use, name):
    a, b, c = extremes("u1", 67, 128), extremes("i1", 128, 128), np.ones((67, 128), np.int32)
    use(name).added(a, b, c)
    np.testing.assert_array_equal(c, a.astype(int) @ b + 1)


@pytest.mark.parametrize(("low", "high"), [(-127, 255), pytest.param(-128, 128, marks=pytest.mark.slow)])
def test_computed_operands_take_the_unit_that_their_ranges_allow(module, low, high):
    a, b, zero = extremes("i1", 70, 150), extremes("u1", 150, 90), extremes("u1", 90)
    expected = np.maximum(a, low).astype(int) @ (np.minimum(b, high).astype(int) - zero.astype(int) * (low + 128))
    np.testing.assert_array_equal(module.narrowed(a, b, zero, low, high), expected)


@pytest.mark.parametrize(
    ("image", "weight", "total"), [("u1", "u1", "i4"), pytest.param(BF16, BF16, "f4", marks=pytest.mark.slow)]
)
def test_a_convolution_with_an_epilogue(module, image, weight, total):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 200, (9, 21, 68)).astype(image), rng.integers(0, 256, (3, 3, 68, 70)).astype(weight)
    bias = rng.integers(-8_000_000, -7_000_000, 70).astype(total)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x.astype(int), [(1, 1), (1, 1), (0, 0)]), (3, 3), (0, 1))
    expected = np.maximum(np.einsum("pqcrs,rsco->pqo", windows, w.astype(int)) + bias, 0)
    np.testing.assert_array_equal(module.conv(x, w, bias), expected)
    np.testing.assert_array_equal(module.conv(np.asfortranarray(x), w, bias), expected)


def awkward_halves(depth):
    """Ordinary numbers, but for rows and columns whose products a flushing unit would lose, and some not finite."""
    rng = np.random.default_rng(depth)
    a, b = rng.standard_normal((150, depth)), rng.standard_normal((depth, 200))
    a[3], a[77], b[:, 5] = a[3] * 1e-39, a[77] * 1e-20, b[:, 5] * 1e30
    b[:, 130], b[:, 199] = b[:, 130] * 1e-20, b[:, 199] * 1e-39
    a[20, -1], a[21, 0], b[-1, 70] = np.inf, np.nan, -np.inf
    return a.astype(BF16), b.astype(BF16)


@pytest.mark.parametrize("depth", [96, 97, pytest.param(2100, marks=pytest.mark.slow)])
def test_bf16_loses_no_subnormal_and_keeps_its_bits_at_any_thread_count(module, depth):
    a, b = awkward_halves(depth)
    with np.errstate(invalid="ignore"):
        exact, size = a.astype(float) @ b.astype(float), np.abs(a.astype(float)) @ np.abs(b.astype(float))
    threads, results = tw.get_num_threads(), []
    for count in (1, 3):
        tw.set_num_threads(count)
        results.append(product(module, a, b, np.float32))
    tw.set_num_threads(threads)
    np.testing.assert_array_equal(*results)
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(results[0][~finite], exact[~finite])
    assert (np.abs(results[0][finite] - exact[finite]) <= 1e-6 * size[finite] + depth * 2.0**-149).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [row.name for row in TARGETS if can_run(row) and any(u.flushes for u in row.dot_units)]
)
def test_the_hardware_gives_the_bits_of_the_portable_form(use, name):
    """With FMA, which the portable form needs to round as the hardware does."""
    [row] = [row for row in TARGETS if row.name == name]
    in_c = row._replace(name="in_c", features=tuple(one for one in row.features if not one.macro.startswith("TW_")))
    rng = np.random.default_rng(1)
    a, b = (rng.standard_normal((200, 200)) * 2.0 ** rng.integers(-20, 20, (200, 200)) for _ in "ab")
    results = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PORTABLE, "in_c", in_c)
        for target in (name, "in_c"):
            results.append(product(use(target), a.astype(BF16), b.astype(BF16), np.float32))
    np.testing.assert_array_equal(*results)


WITH_TERMS = [
    *(row.name for row in TARGETS if can_run(row) and row.terms_unit),
    "portable_avx512amx",
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("avx512amx_gcc", "avx512amx_clang")),
]


def awkward_floats(rows, depth, columns):
    """Ordinary numbers, but for rows and columns that terms cannot hold, or whose products AMX would flush."""
    rng = np.random.default_rng(depth)
    a, b = rng.standard_normal((rows, depth), np.float32), rng.standard_normal((depth, columns), np.float32)
    a[3], a[77], a[78], a[-1] = a[3] * 1e-39, a[77] * 1e-20, a[78] * 1e-30, a[-1] * 1e12
    b[:, 5], b[:, 100], b[:, -1] = b[:, 5] * 1e22, b[:, 100] * 1e-20, b[:, -1] * 1e-36
    a[20, -1], a[21, 0], b[-1, 70], a[40] = np.inf, np.nan, -np.inf, 0
    a[41], a[41, 9], b[9] = 0, np.finfo(np.float32).max, b[9].clip(-0.9, 0.9)
    return a, b


@pytest.mark.parametrize("name", WITH_TERMS)
@pytest.mark.parametrize(("depth", "order"), [(300, "C"), pytest.param(129, "F", marks=pytest.mark.slow)])
def test_f32_in_terms_loses_nothing_and_keeps_its_bits_at_any_thread_count(use, name, depth, order):
    module, (a, b) = use(name), (np.asarray(one, order=order) for one in awkward_floats(141, depth, 171))
    assert "three_terms" in unit_in(module.product.explain(a, b, out=np.empty((141, 171), np.float32)))
    with np.errstate(invalid="ignore"):
        exact, size = a.astype(float) @ b, np.abs(a.astype(float)) @ np.abs(b)
    threads, results = tw.get_num_threads(), []
    for count in (1, 3, 7):
        tw.set_num_threads(count)
        results.append(product(module, a, b, np.float32))
    tw.set_num_threads(threads)
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])
    finite = np.isfinite(exact)
    np.testing.assert_array_equal(results[0][~finite], exact[~finite])
    assert (np.abs(results[0][finite] - exact[finite]) <= 5e-7 * size[finite] + depth * 2.0**-149).all()


@pytest.mark.parametrize("name", WITH_TERMS)
def test_f32_in_terms_is_exact_where_fma_is_and_else_closer(use, name):
    rng, module = np.random.default_rng(0), use(name)
    a, b = rng.standard_normal((128, 160), np.float32), rng.standard_normal((160, 160), np.float32)
    np.testing.assert_array_equal(product(module, a, np.eye(160, dtype=np.float32), np.float32), a)
    np.testing.assert_array_equal(product(module, np.eye(160, dtype=np.float32), b, np.float32), b)
    for left, right in (a, b), (np.abs(a), np.abs(b)), (a * 1e-15, b * 1e9):
        exact = left.astype(float) @ right
        in_terms = product(module, left, right, np.float32)
        on_fma = product(module, left[:100], right, np.float32)  # too few rows for terms
        assert np.abs(in_terms - exact)[:100].mean() < 0.8 * np.abs(on_fma - exact[:100]).mean()


@pytest.mark.slow
@pytest.mark.parametrize("name", WITH_TERMS)
def test_f32_in_terms_at_every_remainder(use, name):
    module = use(name)
    for extra in range(33):
        a, b = extremes("i1", 128 + extra, 128 + extra), extremes("i1", 128 + extra, 128 + 2 * extra)
        a = a.astype(np.float32) * 3 + 1  # more bits than one term holds
        np.testing.assert_array_equal(product(module, a, b.astype(np.float32), np.float32), a.astype(float) @ b)
