"""Every builtin and operator against NumPy."""

import re
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from language.support import floats, integers, kernel, module, same, scattered, whole

from tilewright.backends.c.machine import current_target
from tilewright.dsl.primitives import BINARY_OPERATORS, PRIMITIVES

pytestmark = [pytest.mark.usefixtures("backend"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

MATH = {
    "rsqrt(a)": lambda a: 1 / np.sqrt(a),
    "exp(a)": np.exp,
    "exp2(a)": np.exp2,
    "expm1(a)": np.expm1,
    "log(a)": np.log,
    "log2(a)": np.log2,
    "log1p(a)": np.log1p,
    "sin(a)": np.sin,
    "cos(a)": np.cos,
    "tanh(a)": np.tanh,
    "erf(a)": lambda a: scipy.special.erf(a.astype(np.float64)),
    "sigmoid(a)": lambda a: 1 / (1 + np.exp(-a)),
    "a ** 3": lambda a: a**3,
    "a ** 1.5": lambda a: a**1.5,
    "a ** 0.5": np.sqrt,  # as in NumPy, so NaN at -inf
}
# NumPy spells these as the language does.
ANY_NUMBER = ["a + b", "a - b", "a * b", "a // b", "a % b", "-a", "+a", "a < b", "a <= b", "a > b", "a >= b", "a == b"]
ANY_NUMBER += ["a != b", "abs(a)", "minimum(a, b)", "maximum(a, b)", "where(a < b, a, b + b)"]
FLOAT_ONLY = ["a / b", "sqrt(a)", "floor(a)", "ceil(a)", "round(a)", "isnan(a)", "a * b + a", "a / 3", "a * 0"]
FLOAT_ONLY += ["a + 0", "a - a", "0 - a", "a == a", "minimum(a, inf)", "maximum(a, nan)"]
INTEGER_ONLY = ["a & b", "a | b", "a ^ b", "~a", "a << b", "a >> b", "a // 7", "a % 7", "a // 8", "a % 8", "a ** 3"]
INTEGER_ONLY += ["a + 1 > a", "a * 4 // 4", "a << 3 >> 3"]
SPELT_OTHERWISE = {
    "clamp(a, 2, b)": "minimum(maximum(a, 2), b)",
    "identity(a)": "a",
    "1 < a <= b": "(1 < a) & (a <= b)",
    "a > 1 and not b > 1 or a == b": "(a > 1) & ~(b > 1) | (a == b)",
}
REDUCTIONS = {
    "sum(v, c)": lambda x: x.sum(1),
    "prod(where(c % 19 == 1, v, 1), c)": lambda x: x[:, 1::19].prod(1),
    "max(v, c)": lambda x: x.max(1),
    "min(v, c)": lambda x: x.min(1),
    "any(v > 3, c)": lambda x: (x > 3).any(1),
    "all(v > -4, c)": lambda x: (x > -4).all(1),
    "argmax(v, c)": lambda x: x.argmax(1),
    "argmin(v, c)": lambda x: x.argmin(1),
    "sum(v > 0, c)": lambda x: (x > 0).sum(1),
    "dot(v, v + 1, c)": lambda x: (x * (x + 1)).sum(1),
    "sum(cumsum(v, c) * (c % 2), c)": lambda x: x.cumsum(1)[:, 1::2].sum(1),
}


def elementwise(expressions, a, b):
    rows = "".join(f"        y[{n}, i] = T({text})\n" for n, text in enumerate(expressions))
    return kernel(
        f"kernel each[T: number](x: T[N], z: T[N]) -> (y: T[{len(expressions)}, N]):\n"
        f"    parallel i in tiles(N):\n        a, b = x[i], z[i]\n{rows}"
    )(a, b)


def awkward(dtype):
    if np.issubdtype(dtype, np.integer):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0, 1, 2, 7, 31, 32, 33, 63, 64, 1000, high, high - 1, high // 2 + 1, -1, -2, -7, -8, low, low + 1]
        return np.array([value for value in values if value >= low], dtype)
    info = np.finfo(dtype)
    values = np.array([0, 0.5, 1, 1.5, 2.5, 0.1, 3, 1e9, np.inf, np.nan, info.max, info.tiny, info.tiny / 8], dtype)
    return np.concatenate([values, -values])


def test_every_builtin_and_operator_is_tested():
    text = "".join(path.read_text() for path in Path(__file__).parent.iterdir() if path.is_file())
    assert {name for name in PRIMITIVES if not re.search(rf"(?<![\w.]){name}\(", text)} == set()
    tabled = " ".join([*MATH, *ANY_NUMBER, *FLOAT_ONLY, *INTEGER_ONLY, *SPELT_OTHERWISE, *REDUCTIONS])
    tabled += "".join((Path(__file__).parent / name).read_text() for name in ("test_math.py", "test_random.py"))
    assert {p.name for p in PRIMITIVES.values() if p.rule != "special" and f"{p.name}(" not in tabled} == set()
    assert {operator for operator in BINARY_OPERATORS if f" {operator} " not in tabled} == set()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint32, np.int64, np.uint64])
def test_exact_operations_on_awkward_values(dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(awkward(dtype), awkward(dtype)))
    texts = ANY_NUMBER + (INTEGER_ONLY if np.issubdtype(dtype, np.integer) else FLOAT_ONLY)
    references = dict(zip(texts, texts)) | SPELT_OTHERWISE
    for actual, (text, reference) in zip(elementwise(references, a, b), references.items()):
        expected = eval(reference, vars(np) | {"a": a, "b": b}).astype(dtype)
        same(actual, expected, dtype, text)
        if "imum" not in reference:  # NumPy leaves the sign of maximum(0.0, -0.0) open
            same(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]), what=text)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_functions_stay_within_4_ulp(dtype):
    a = np.concatenate([awkward(dtype), *(floats(700, dtype=dtype) * dtype(scale) for scale in (1e-4, 1, 30))])
    for actual, (text, reference) in zip(elementwise(MATH, a, a), MATH.items()):
        exact = reference(a.astype(np.longdouble))
        rounded = exact.astype(dtype)
        finite = np.isfinite(rounded)
        same(actual[~finite], rounded[~finite], what=text)
        ulp = np.abs(rounded) - np.nextafter(np.abs(rounded), -np.inf)
        assert (np.abs(actual - exact) / ulp)[finite].max() <= 4, text


def test_fma_rounds_once_and_a_plain_product_twice():
    a = 1 + np.arange(1, 40, dtype=np.float32) * np.float32(2**-13)
    fused, plain = elementwise(["fma(a, a, -b)", "a * a - b"], a, a * a)
    same(fused, a.astype(np.float64) ** 2 - a * a)
    same(plain, 0 * a)
    assert fused.any()


def test_cdiv_and_rounding_of_integers():
    a, b = integers(-50, 50, 99), integers(1, 9, 99) * np.resize([1, -1], 99)
    same(elementwise(["cdiv(a, b)", "floor(a)", "ceil(a)", "round(a)"], a, b), [np.ceil(a / b), a, a, a])


@pytest.mark.parametrize(
    ("shape", "dtype", "arrange"),
    [
        ((3, 5), np.float32, np.array),
        ((37, 131), np.float32, np.array),
        ((37, 131), np.float32, np.asfortranarray),
        ((701, 3), np.float64, np.array),
        ((2, 133), np.int32, scattered),
    ],
)
def test_reductions(shape, dtype, arrange):
    rows = "".join(f"        y[{n}, r] = {text}\n" for n, text in enumerate(REDUCTIONS))
    reduce = kernel(
        f"kernel reduce[T: number](x: T[R, C]) -> (y: f64[{len(REDUCTIONS)}, R]):\n"
        f"    parallel r in tiles(R):\n        c = axis(C)\n        v = x[r, c]\n{rows}"
    )
    x = whole(*shape, dtype=dtype)
    if dtype != np.int32:
        x[1, -1] = x[1, 1] = np.nan
        x[2] = -np.inf
    for actual, (text, reference) in zip(reduce(arrange(x)), REDUCTIONS.items()):
        if "cumsum" in text and dtype != np.int32:
            same(np.delete(actual, [1, 2]), np.delete(reference(x), [1, 2]), what=text)
        else:
            same(actual, reference(x), what=text)


def test_an_empty_axis_gives_the_identity_and_argmax_a_coordinate():
    texts = ["sum(v, c)", "prod(v, c)", "max(v, c)", "min(v, c)", "any(v > 0, c)", "all(v > 0, c)", "argmax(v, c)"]
    texts += ["argmin(v, c)", "dot(v, v, c)"]
    rows = "".join(f"    y[{n}] = {text}\n" for n, text in enumerate(texts))
    reduce = kernel(f"kernel k(x: f32[N], stop: int) -> (y: f32[9]):\n    c = axis(3, stop)\n    v = x[c]\n{rows}")
    x = np.array([9, 9, 9, 2, 5, 5, -1], np.float32)
    for stop in (3, 0):
        same(reduce(x, stop), [0, 1, -np.inf, np.inf, 0, 1, -1, -1, 0])
    same(reduce(x, 7), [11, -50, 5, -1, 1, 0, 4, 6, 55])


@pytest.mark.parametrize("sizes", [(2, 3, 4, 5, 6), (3, 23, 37, 9, 11), (2, 7, 19, 3, 900), (2, 9, 300, 0, 3)])
def test_dot_and_reductions_over_several_axes(sizes):
    contract = kernel("""
        kernel contract(a: f32[B, M, K, L], b: f32[L, B, K, N]) -> (y: f32[B, M, N], z: f32[M, N], top: f32[M]):
            parallel m in tiles(M):
                e, n, k, l = axis(B), axis(N), axis(K), axis(L)
                y[e, m, n] = dot(a[e, m, k, l], b[l, e, k, n], k, l)
                z[m, n] = dot(a[e, m, k, l], b[l, e, k, n], l, e, k)
                top[m] = max(a[e, m, k, l] + k, e, k, l)
    """)
    batch, m, n, k, last = sizes
    a, b = whole(batch, m, k, last), whole(last, batch, k, n)
    y, z, top = contract(a, b)
    same(y, np.einsum("bmkl,lbkn->bmn", a, b))
    same(z, y.sum(0))
    same(top, (a + np.arange(k)[:, None]).max((0, 2, 3), initial=-np.inf))


def test_detach_and_a_gradient_rule_leave_the_values_alone():
    mod = module("""
        fn halved(v):
            gradient(_rule)
            return v / 2
        fn _rule(v, dy):
            return dy
        kernel k(x: f32[N]) -> (y: f32[N]):
            i = axis(N)
            y[i] = halved(x[i]) + detach(x[i])
    """)
    same(mod.k(np.float32([2, -4, 6])), [3, -6, 9])


def test_lanes_is_the_same_on_both_backends():
    count = kernel("kernel count() -> (y: i64[2]):\n    y[0] = lanes(f32)\n    y[1] = lanes(f64)\n")
    narrow, wide = count()
    assert narrow == 2 * wide and narrow in (4, 8, 16)
    same(count(backend="numpy"), [narrow, wide])


def test_panel_width_is_the_targets():
    mod = module("""
        const WIDE = panel_width(f64)
        layout Panels[B](k, n) = [n // B, k, n % B]
        kernel widths[T: float](x: T[K, N]) -> (y: i64[2], packed: T[K, N] in Panels[panel_width(T)]):
            y[0] = panel_width(T)
            y[1] = WIDE
    """)
    y, packed = mod.widths(floats(2, 3))
    target = current_target()
    same(y, [target.tile_vectors * target.vector_bytes // size for size in (4, 8)])
    assert packed.layout == mod.Panels[y[0]]


def test_bitcast():
    bits = kernel("""
        kernel bits(x: f32[N], d: f64[N]) -> (y: u32[N], z: i64[N], back: f32[N]):
            i = axis(N)
            y[i] = bitcast(x[i], u32)
            z[i] = bitcast(d[i], i64)
            back[i] = bitcast(bitcast(x[i], u32) ^ 0x80000000, f32)
    """)
    x, d = awkward(np.float32), awkward(np.float64)
    for actual, expected in zip(bits(x, d), (x.view(np.uint32), d.view(np.int64), -x)):
        same(actual, expected)


INTEGERS = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)}
FLOATS = {"f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def convert(x, dtype):
    if x.dtype.kind != "f" or dtype not in INTEGERS.values():
        return x.astype(dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([0 if v != v else int(min(max(v, low), high)) for v in x.tolist()], dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32, np.uint32, np.int64, np.uint64])
def test_casts_and_stores_to_every_type(dtype):
    types = INTEGERS | FLOATS | {"bool": np.bool_}
    outputs = ", ".join(f"to_{name}: {name}[N], from_{name}: f64[N], wide_{name}: f64[N]" for name in types)
    rows = "".join(
        f"    to_{n}[i] = {n}(x[i])\n    from_{n}[i] = to_{n}[i]\n    wide_{n}[i] = {n}(x[i])\n" for n in types
    )
    cast = kernel(f"kernel cast[T: number](x: T[N]) -> ({outputs}):\n    i = axis(N)\n{rows}")
    x = np.concatenate(
        [awkward(dtype), np.array([510, 127.9, 128, 255.5, 2049, 2051, 65519, 65520, 257]).astype(dtype)]
    )
    results = iter(cast(x))
    for name, target in types.items():
        expected = convert(x, target)
        stored = next(results)
        assert stored.dtype == target
        same(*(one.astype(np.float64) if name in FLOATS else one for one in (stored, expected)), what=name)
        same(next(results), expected.astype(np.float64), what=name)
        same(next(results), expected.astype(np.float64), what=name)


def test_narrow_types_exist_only_in_tensors():
    narrow = kernel("""
        kernel narrow(b: u8[N], h: f16[N]) -> (wide: i32[N], wrapped: i8[N], exact: f32[N], half: f16[N], kept: f32[N]):
            i = axis(N)
            wide[i] = b[i] * b[i] - 70000
            wrapped[i] = b[i] + 100
            exact[i] = h[i] * h[i]
            half[i] = h[i] * h[i]
            v: f16[i] = h[i]
            v += 0.0001
            kept[i] = v
    """)
    b, h = np.arange(256, dtype=np.uint8), floats(256, dtype=np.float16)
    n, f = b.astype(np.int32), h.astype(np.float32)
    expected = n * n - 70000, (n + 100).astype(np.int8), f * f, (f * f).astype(np.float16), f + np.float32(0.0001)
    for actual, wanted in zip(narrow(b, h), expected):
        same(actual, wanted, wanted.dtype)


@pytest.mark.filterwarnings("ignore::tilewright.TileWarning")
def test_promotion_and_literals():
    f32 = np.float32
    cases = {
        "big + f": f32(2**40 + 1) + f32(0.1),  # an integer with a float gives that float
        "f + d": float(f32(0.1)) + 0.1,
        "top + 1": -(2**31),
        "top + big": 2**31 + 2**40,
        "u + big": 2**32 + 2**40,
        "u + 1": 0,
        "(f > 0) + (f > 0)": 2,
        "((f > 0) + top) // 2": -(2**30),
        "d * (1 / N)": 0.1 * (1 / 3),
        "f * (1 / N)": f32(0.1) * f32(1 / 3),
        "d + 0.1": 0.2,
        "top / 3": f32(2**31) / f32(3),
        "top * 0.1": f32(2**31) * f32(0.1),
        "0xFF + 0b11 + 0o7 + 1_000 + 1e2": 1365,
        "-7 // 2 + -7 % 3 * 10 + 2**3**2 - -2**2": -4 + 20 + 512 + 4,
        "top // 0 + top % 0": 0,
        "sum(a >= 0, a) * 2**31": 3 * 2**31,
        "s": f32(0.1),
        "n + 1": 2**31,
    }
    rows = "".join(f"    y[{n}] = {text}\n" for n, text in enumerate(cases))
    mix = kernel(
        f"kernel mix(x: f32[N], f: f32, d: f64, top: i32, u: u32, big: int) -> (y: f64[{len(cases)}]):\n"
        f"    a = axis(N)\n    s = 0.1\n    n = 0\n    n += top\n{rows}"
    )
    results = mix(floats(3), 0.1, 0.1, 2**31 - 1, 2**32 - 1, 2**40 + 1)
    assert dict(zip(cases, results.tolist())) == {text: float(value) for text, value in cases.items()}
