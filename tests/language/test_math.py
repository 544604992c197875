"""The functions beyond exp, log, sin and cos: their accuracy, their special values, and how they behave as builtins.

As a script, prints the greatest errors in a denser sweep: `PYTHONPATH=tests python tests/language/test_math.py`.
Any arguments name the functions to try.
"""

import math
import os
import subprocess
import sys

import mpmath
import numpy as np
import pytest
import scipy.special
from language.support import kernel, module, same

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.* is never used")


def precisely(quick, precise):
    """SciPy serves for f32. In f64 it is itself several ulp off, so mpmath takes over where the result is ordinary."""

    def reference(x):
        result = quick(x.astype(np.float64)).astype(x.dtype)
        if x.itemsize > 8:
            ordinary = np.isfinite(result) & ((result != 0) | ((x > 26) & (x < 28)))
            with mpmath.workprec(80):
                result[ordinary] = [np.longdouble(str(precise(float(value)))) for value in x[ordinary]]
        return result

    return reference


def log_gamma(x):
    """As in C, the infinities give inf. SciPy overflows for subnormals."""
    tiny = abs(x) < 1e-300
    return np.where(np.isinf(x), np.inf, np.where(tiny, -np.log(abs(x)), scipy.special.gammaln(x)))


REFERENCES = {
    "tan(a)": np.tan,
    "asin(a)": np.arcsin,
    "acos(a)": np.arccos,
    "atan(a)": np.arctan,
    "atan2(a, b)": np.arctan2,
    "sinh(a)": np.sinh,
    "cosh(a)": np.cosh,
    "asinh(a)": np.arcsinh,
    "acosh(a)": np.arccosh,
    "atanh(a)": np.arctanh,
    "log10(a)": np.log10,
    "cbrt(a)": np.cbrt,
    "hypot(a, b)": np.hypot,
    "erfc(a)": precisely(scipy.special.erfc, lambda x: mpmath.erfc(max(x, -30))),
    "erfinv(a)": precisely(scipy.special.erfinv, mpmath.erfinv),
    "lgamma(a)": precisely(log_gamma, lambda x: mpmath.loggamma(x).real),
}
EXACT = {
    "sign(a)": np.sign,
    "trunc(a)": np.trunc,
    "copysign(a, b)": np.copysign,
    "isinf(a)": np.isinf,
    "isfinite(a)": np.isfinite,
}
ALL = REFERENCES | EXACT


def compute(texts, a, b, **options):
    rows = "".join(f"        y[{n}, i] = T({text})\n" for n, text in enumerate(texts))
    each = kernel(
        f"kernel each[T: number](x: T[N], z: T[N]) -> (y: T[{len(texts)}, N]):\n"
        f"    parallel i in tiles(N):\n        a, b = x[i], z[i]\n{rows}"
    )
    return dict(zip(texts, each(a, b, **options)))


def expected(text, a, b):
    return ALL[text](a, b) if "b)" in text else ALL[text](a)


def sample(dtype, count):
    """Pairs of operands: every pair of special values, and random ones of all magnitudes and near each edge."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    special = [0, 0.25, 0.5, 1, 2, 3, 8, 40, 89.4, 710.4, 1e9, np.inf, np.nan, info.max, info.tiny, info.tiny / 8]
    special += [info.smallest_subnormal, 1 - info.epsneg, 1 + info.eps]
    grids = np.meshgrid(*[np.array(special + [-value for value in special], dtype)] * 2)
    spans = [rng.uniform(0, size, count) for size in (1, 1, 4, 12, 30, 100, 800)]
    scales = [2 ** rng.uniform(*span, count) for span in ((-30, 32), (info.minexp - info.nmant, info.maxexp))]
    edges = [at + rng.normal(size=count) * 2 ** rng.uniform(-info.nmant, 0, count) for at in (1, 2)]
    turns = np.rint(2 ** rng.uniform(0, 47, count)) * (np.pi / 2)
    a = np.concatenate([*spans, *scales, *edges, turns])
    b = np.where(rng.random(len(a)) < 0.8, a * 2 ** rng.uniform(-3, 3, len(a)), rng.permutation(a))
    signed = (one * rng.choice([-1, 1], len(one)) for one in (a, b))
    return [np.concatenate([grid.ravel(), one.astype(dtype)]) for grid, one in zip(grids, signed)]


def errors(text, got, exact, a):
    """In ulp. Infinities, NaN and the signs of zeros must be right."""
    rounded = exact.astype(a.dtype)
    special = ~np.isfinite(rounded) | (exact == 0)
    same(got[special], rounded[special], what=text)
    same(np.signbit(got[exact == 0]), np.signbit(rounded[exact == 0]), what=text)
    size = np.minimum(abs(rounded), np.finfo(a.dtype).max / 1.5)
    if text == "lgamma(a)" and a.dtype == np.float64:
        # Below 0 it is a difference, and is only as exact as the larger term.
        terms = np.maximum(abs(scipy.special.gammaln(1 - a)), 2)
        size = np.where((a < 0) & np.isfinite(terms), np.maximum(size, terms), size)
    return np.where(special, 0, abs(got - exact) / np.spacing(size))


def exact_results(a, b):
    wider = np.float64 if a.dtype == np.float32 else np.longdouble
    return {text: expected(text, a.astype(wider), b.astype(wider)) for text in ALL}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_accuracy_and_special_values(dtype, monkeypatch):
    a, b = sample(dtype, 2000 if dtype is np.float32 else 100)
    exact = exact_results(a, b)
    for backend, target in (("numpy", None), ("c", None), ("c", "generic")):  # the last has no fused multiply-add
        if target:
            monkeypatch.setenv("TILEWRIGHT_TARGET", target)
        for text, got in compute(ALL, a, b, backend=backend).items():
            found = errors(text, got, exact[text].astype(np.longdouble), a)
            assert found.max() <= (0 if text in EXACT else 4), (backend, text, a[found.argmax()], b[found.argmax()])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_that_users_count_on_are_exact(dtype, backend):
    def one(text, a, b=0):
        return compute(ALL, *(np.resize(np.array(each, dtype), 3000) for each in (a, b)))[text][: len(a)]

    same(one("log10(a)", 10.0 ** np.arange(11)), np.arange(11))
    same(one("cbrt(a)", np.arange(-200, 200) ** 3), np.arange(-200, 200))
    same(one("hypot(a, b)", [3, 5, -8], [4, 12, 15]), [5, 13, 17])
    same(one("erfc(a)", [0, -np.inf]), [1, 2])
    same(one("cosh(a)", [0, 1e-20]), [1, 1])
    same(one("acos(a)", [1, 0, -1]), np.array([0, np.pi / 2, np.pi], dtype))


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32, np.int64, np.uint64])
def test_integers(dtype, backend):
    info = np.iinfo(dtype)
    a = np.random.default_rng(0).integers(info.min, info.max, 99, dtype, endpoint=True)
    a[:4] = info.min, info.max, 0, 1
    width = max(info.bits, 32)  # a narrow integer is loaded as an i32
    cases = {
        "popcount(a)": [(int(value) % 2**width).bit_count() for value in a],
        "popcount(u8(a))": [(int(value) % 256).bit_count() for value in a],
        "sign(a)": np.sign(a),
        "trunc(a)": a,
        "isinf(a)": 0 * a,
        "isfinite(a)": 0 * a + 1,
        "round(hypot(a % 2 * 3, 4))": a % 2 + 4,
    }
    for text, got in compute(cases, a, a).items():
        same(got, cases[text], what=text)


def test_constants_fold_in_f64():
    texts = [text for text in ALL if text != "acosh(a)"]
    constants = module(
        "const a = -0.3\nconst b = 2\nconst P = pi\nconst BITS = popcount(-1) + popcount(0xFFFFFFFFFFFFFFFE)\n"
        "const WORD = randint(0, 0)\nconst SIGN = sign(-7)\nconst BIG = acosh(1e300)\n"
        + "".join(f"const C{n} = {text.replace('log10(a', 'log10(-a')}\n" for n, text in enumerate(texts))
    )
    assert (math.pi, 127, 0x6627E8D5, -1) == (constants.P, constants.BITS, constants.WORD, constants.SIGN)
    assert math.isclose(constants.BIG, math.acosh(1e300), rel_tol=1e-15)
    for n, text in enumerate(texts):
        a = np.array([0.3 if text == "log10(a)" else -0.3])
        assert math.isclose(getattr(constants, f"C{n}"), expected(text, a, 2.0)[0], rel_tol=2e-15), text


def test_a_result_made_of_sizes_takes_the_type_that_it_meets(backend):
    sized = kernel("""
        kernel sized(x: f64[N], small: f32[N]) -> (y: f64[N], z: f32[N], cut: f32[int(trunc(N / 2)) + sign(N)]):
            i = axis(N)
            y[i] = x[i] * asinh(1 / N)
            v = small[i]
            v += atan(N)
            z[i] = v
            cut[0] = 1
    """)
    y, z, cut = sized(np.ones(7), np.zeros(7, np.float32))
    np.testing.assert_allclose(y, np.arcsinh(1 / 7), rtol=1e-15)
    same(z, np.full(7, np.arctan(7), np.float32))
    assert cut.shape == (4,)


def test_they_are_passed_and_hidden_like_any_builtin(backend):
    mod = module("""
        const pi = 3
        fn atan2(a, b):
            return a + b
        fn sinh(v):
            return v * pi
        fn hypot(x):
            return x[0]
        kernel apply(x: f32[sign], f: fn = asinh) -> (y: f32[2, sign]):
            i = axis(sign)
            rand = x[i]
            hypot(x)
            y[0, i] = f(rand)
            y[1, i] = sinh(rand) + atan2(1, 2) + atan(rand)
    """)
    x = np.array([0.5, -2], np.float32)
    np.testing.assert_allclose(mod.apply(x), [np.arcsinh(x), 3 * x + 3 + np.arctan(x)], rtol=1e-6)
    np.testing.assert_allclose(mod.apply(x, "cosh")[0], np.cosh(x), rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("hypot(x[0])", r"hypot\(a, b\) cannot take 1 argument"),
        ("sinh(v=x[0])", "takes no keyword"),
        ("asin(x)", "`x` is a tensor"),
        ("popcount(x[0])", r"popcount\(v\) needs integers, and this is a scalar f32"),
        ("rand(0.5, 1)", "needs integers, and this is a float"),
        ("rand(2**64, 1)", "does not fit in u64"),
        ("_horner(1, 1, 1, 1, 1, 1)", "_horner is not defined"),
    ],
)
def test_errors_are_at_the_users_line(call, message):
    with pytest.raises(tw.TileTypeError, match=message) as caught:
        tw.compile(f"kernel k(x: f32[1]) -> (y: f32[1]):\n    y[0] = {call}\n")
    assert caught.value.line == 2 and "prelude" not in str(caught.value)


def test_an_integer_that_limits_an_f64_result_is_pointed_out():
    with pytest.warns(tw.TileWarning, match="the result of `asinh` is f32"):
        tw.compile("kernel k(x: i32[1]) -> (y: f64[1]):\n    y[0] = asinh(x[0])\n")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_check_finite_stops_only_where_a_result_is_not_finite(dtype):
    a, b = sample(dtype, 20)
    for text, exact in exact_results(a, b).items():
        fine = np.isfinite(exact.astype(dtype)) & np.isfinite(a) & np.isfinite(b)
        with tw.backend("numpy", check_finite=True):
            compute([text], a[fine], b[fine], backend="numpy")
    with (
        tw.backend("numpy", check_finite=True),
        pytest.raises(tw.AssertError, match=r"makes nan(.|\n)*T\(acosh\(a\)\)"),
    ):
        compute(["acosh(a)"], a[:1], a[:1], backend="numpy")


def test_the_prelude_is_read_only_by_programs_that_call_it():
    script = """
import tilewright as tw
from tilewright.dsl.check import prelude
for name in ("tan", "sinh"):
    tw.compile(f"kernel k(x: f32[1]) -> (y: f32[1]):\\n    y[0] = {name}(x[0])\\n")
    print(prelude.load.cache_info().currsize)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["0", "1"]


if __name__ == "__main__":
    if names := sys.argv[1:]:
        REFERENCES = ALL = {text: REFERENCES[text] for text in REFERENCES if text.partition("(")[0] in names}
    for dtype, count in ((np.float32, 400_000), (np.float64, 10_000)):
        with np.errstate(all="ignore"):
            a, b = sample(dtype, count)
            exact = exact_results(a, b)
            for target in ("avx2", "generic"):
                os.environ["TILEWRIGHT_TARGET"] = target
                for text, got in compute(REFERENCES, a, b).items():
                    found = errors(text, got, exact[text].astype(np.longdouble), a)
                    print(target, dtype.__name__, text, f"{found.max():.2f}", a[found.argmax()])
