"""The interpreter's own arithmetic, against exact rationals and mpmath."""

import math
from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np
import pytest

from tilewright.backends import numbers
from tilewright.dsl.primitives import APPLY_OPS
from tilewright.dsl.types import DType

FORMATS = {"f16": (11, -14, 15), "bf16": (8, -126, 127), "f32": (24, -126, 127), "f64": (53, -1022, 1023)}


@pytest.fixture(autouse=True)
def quiet():
    with np.errstate(all="ignore"):
        yield


def nearest(exact, name):
    digits, lowest, highest = FORMATS[name]
    if exact == 0:
        return 0.0
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, lowest) - digits + 1)
    rounded = round(exact / unit) * unit
    if abs(rounded) >= 2 ** (highest + 1):
        return math.inf if exact > 0 else -math.inf
    return float(rounded)


def test_every_primitive_has_a_meaning():
    assert set(numbers.ELEMENTWISE) == set(APPLY_OPS)


@pytest.mark.parametrize("name, dtype", [("f32", np.float32), ("f64", np.float64)])
def test_fma_rounds_once(name, dtype):
    rng = np.random.default_rng(0)
    digits, lowest, highest = FORMATS[name]

    def draw(low, high, bits=digits):
        return np.ldexp(rng.integers(-(2**bits), 2**bits, 500) / 2**bits, rng.integers(low, high, 500)).astype(dtype)

    a, b, half = draw(-3, 3), draw(-3, 3), digits // 2 + 2
    tiny = lowest // 2 - 6, lowest // 2 + 3
    cases = [
        (a, b, -a * b),
        (a, b, draw(-2 * digits, 2 * digits)),
        (draw(0, 1, half), draw(0, 1, half), draw(lowest, -digits)),  # ties, broken by a distant addend
        (draw(*tiny), draw(*tiny), draw(lowest - digits, lowest)),
        (draw(*tiny), draw(*tiny), np.zeros(500, dtype)),
        (draw(highest, highest + 1), draw(1, 3), draw(highest, highest + 2)),
        (draw(lowest - digits, highest), draw(lowest - digits, highest), draw(lowest - digits, highest)),
    ]
    for a, b, c in cases:
        exact = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in zip(a.tolist(), b.tolist(), c.tolist())]
        assert numbers.ELEMENTWISE["fma"](a, b, c).tolist() == [nearest(value, name) for value in exact]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fma_of_special_values(dtype):
    big, tiny, inf = np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, np.inf
    rows = [(big, big, -inf, -inf), (0, inf, 1, np.nan), (inf, 1, -inf, np.nan), (-0.0, 1, -0.0, -0.0), (1, 1, -1, 0.0)]
    rows += [(tiny, -tiny, 0.0, -0.0), (big, 2, -big, big), (0, 1, big, big), (1, 1, np.nan, np.nan)]
    a, b, c, expected = np.array(rows, dtype).T.copy()
    assert list(map(str, numbers.ELEMENTWISE["fma"](a, b, c))) == list(map(str, expected))
    assert [str(numbers.ELEMENTWISE["fma"](*row)) for row in zip(a, b, c)] == list(map(str, expected))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "name, reference",
    [
        ("erf", mpmath.erf),
        ("sigmoid", lambda x: 1 / (1 + mpmath.exp(-x))),
        ("rsqrt", lambda x: 1 / mpmath.sqrt(x)),
        ("exp2", lambda x: 2**x),
        ("log2", lambda x: mpmath.log(x, 2)),
        *((name, getattr(mpmath, name)) for name in ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh"]),
    ],
)
def test_math_is_within_4_ulp(name, reference, dtype):
    rng = np.random.default_rng(1)
    x = np.concatenate([rng.uniform(-7, 7, 300), rng.uniform(-80, 80, 50), 10 ** rng.uniform(-30, 0, 100)]).astype(
        dtype
    )
    x = np.abs(x) if name.startswith(("log", "rsqrt")) else x
    actual = numbers.ELEMENTWISE[name](x)
    assert actual.dtype == dtype
    with mpmath.workprec(120):
        for value, result in zip(x.tolist(), actual):
            assert abs(reference(mpmath.mpf(value)) - float(result)) <= 4 * float(np.spacing(abs(result)))


def test_erf_of_special_values():
    actual = numbers.ELEMENTWISE["erf"](np.array([np.inf, -np.inf, np.nan, -0.0, 1e300]))
    assert list(map(str, actual)) == ["1.0", "-1.0", "nan", "-0.0", "1.0"]


@pytest.mark.parametrize("name", ["f16", "bf16", "f32"])
def test_casts_to_narrower_floats_round_once(name):
    digits = FORMATS[name][0]
    ties = [2**digits + 1, 2**digits + 3]
    floats = [
        tie * scale + nudge * scale for tie in ties for scale in (1, -(2.0**-20)) for nudge in (0, 2**-27, -(2**-27))
    ]
    integers = [sign * (tie << (62 - digits)) + nudge for tie in ties for sign in (1, -1) for nudge in (0, 1, -1)]
    for values in (np.array([*floats, 1e300, 1e-41, 1e-300]), np.array(integers), np.array([2**64 - 1, 5], np.uint64)):
        expected = [nearest(Fraction(value), name) for value in values.tolist()]
        assert numbers.cast(values, DType[name]).tolist() == expected
        assert [numbers.cast(value, DType[name]) for value in values] == expected


def test_bf16_agrees_with_ml_dtypes():
    values = np.random.default_rng(2).integers(0, 2**32, 100_000, dtype=np.uint32).view(np.float32)
    np.testing.assert_array_equal(
        numbers.cast(values, DType.bf16), values.astype(ml_dtypes.bfloat16).astype(np.float32)
    )


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.is_integer], ids=str)
def test_float_to_integer_truncates_and_saturates(dtype):
    low, high = dtype.limits
    values = np.array(
        [0.9, -0.9, -1.5, 510, 2.0**31, -(2.0**31), 2.0**63, -(2.0**63), 2.0**64, 1e30, -1e30], np.float32
    )
    expected = [min(max(int(value), low), high) for value in values.tolist()]
    assert numbers.cast(np.append(values, [np.nan, np.inf, -np.inf]), dtype).tolist() == [*expected, 0, high, low]


def test_integer_powers_wrap_and_truncate():
    base, exponent = np.array([(3, 40), (2, -1), (-1, -3), (-1, -2), (1, -5), (0, -1), (0, 0)], np.int32).T
    assert numbers.ELEMENTWISE["pow"](base, exponent).tolist() == [3**40 % 2**32, 0, -1, 1, 1, 0, 1]
