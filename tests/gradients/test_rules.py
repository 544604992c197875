"""Slopes, ties, arms that are not taken, `detach`, hand-written gradients, and what is refused."""

import numpy as np
import pytest
import torch

import tilewright as tw
from tilewright.dsl.primitives import APPLY_OPS

BINARY = {
    "a / b": torch.div,
    "a ** b": torch.pow,
    "a % b": torch.remainder,
    "a // b + floor(a) + ceil(b) + round(a) + a": lambda a, b: a + 0 * b,
    "fma(a, b, a)": lambda a, b: a * b + a,
    "minimum(a, b) * maximum(a, -b)": lambda a, b: torch.minimum(a, b) * torch.maximum(a, -b),
    "atan2(a, b)": torch.atan2,
    "hypot(a, b)": torch.hypot,
}
UNARY = [
    "abs",
    "sqrt",
    "rsqrt",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log10",
    "log1p",
    "sin",
    "cos",
    "tan",
    "tanh",
    "erf",
    "erfc",
    "erfinv",
    "sigmoid",
]
FORMULAS = BINARY | {f"{name}(a * b)": lambda a, b, name=name: getattr(torch, name)(a * b) for name in UNARY}


def f64(values):
    return np.array(values, np.float64)


def elementwise(body, header=""):
    source = f"{header}\nkernel k(x: f64[N]) -> (y: f64[N]):\n    i = axis(N)\n    v = x[i]\n    {body}\n"
    return tw.compile(source).k


def slopes(kernel, values):
    return tw.grad(kernel)(f64(values), dy=np.ones(len(values))).tolist()


def test_every_operation_on_floats_has_a_slope_for_each_operand():
    for row in APPLY_OPS.values():
        if row.rule in ("number", "float", "rounding", "special"):
            assert len(row.slopes) == len(row.parameters.split(", ")), row.name


def test_slopes_are_pytorchs(backend):
    lines = "".join(f"    a, b = x[{at}, i], z[{at}, i]\n    y[{at}, i] = {text}\n" for at, text in enumerate(FORMULAS))
    kernel = tw.compile(f"kernel k(x: f64[M, N], z: f64[M, N]) -> (y: f64[M, N]):\n    i = axis(N)\n{lines}").k
    x, z = np.random.default_rng(0).uniform(0.1, 0.9, (2, len(FORMULAS), 9))
    dx, dz = tw.grad(kernel)(x, z, dy=np.ones_like(x))
    for at, (text, formula) in enumerate(FORMULAS.items()):
        leaves = [torch.tensor(one[at], requires_grad=True) for one in (x, z)]
        np.testing.assert_allclose(
            [dx[at], dz[at]], torch.autograd.grad(formula(*leaves).sum(), leaves), 1e-11, 0, text
        )


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = where(v > 0, v * log(v) / v ** 0.5, 0) * 0 + where(v > 0, sqrt(v), 0)",
        "y[i] = sqrt(v) if v > 0",
        "y[i] = sqrt(maximum(v, 0) * (v > 0) + (v <= 0))",
        "scratch t: f64[N]\n    t[i] = sqrt(v)\n    y[0] = t[0]",
        "y[i] = sqrt(v)\n    y[i] = 0 if i > 0",
        "r = sqrt(v)\n    for k in range(N):\n        if x[k] > 0:\n            y[k] = sum(where(i == k, r, 0), i)",
    ],
)
def test_what_is_not_used_gives_no_nan(backend, body):
    assert slopes(elementwise(body), [4, 0, -1]) == [0.25, 0, 0]


def test_a_nan_that_is_used_stays(backend):
    assert np.isnan(slopes(elementwise("y[i] = where(v < 0, sqrt(v), 0)"), [-1, 1])).tolist() == [True, False]


def test_rows_that_a_where_drops_from_a_product_give_no_nan(backend):
    kernel = tw.compile("""
kernel k(x: f64[M, K], w: f64[K, N], valid: bool[M]) -> (y: f64[M, N]):
    parallel i in tiles(M), j in tiles(N):
        k = axis(K)
        y[i, j] = where(valid[i], dot(x[i, k], w[k, j], k), 0)
""").k
    x, w, dy = f64([[1, 2], [np.nan, np.inf]]), f64([[1, 2, 3], [4, 5, 6]]), np.ones((2, 3))
    dx, dw = tw.grad(kernel)(x, w, np.array([True, False]), dy=dy)
    assert dx.tolist() == [[6, 15], [0, 0]] and dw.tolist() == [[1, 1, 1], [2, 2, 2]]
    assert np.isnan(tw.grad(kernel, "w")(x, w, np.array([True, True]), dy=dy)).all()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[0] = max(v, i)", [1 / 3, 0, 1 / 3, 1 / 3]),
        ("y[i] = maximum(v, 5)", [0.5, 0, 0.5, 0.5]),
        ("atomic y[0 * i] max= v", [1 / 3, 0, 1 / 3, 1 / 3]),
        ("y[i] = cummax(v, i)", [1 + 1 + 1 / 2 + 1 / 3, 0, 1 / 2 + 1 / 3, 1 / 3]),
        ("y[0] = prod(v - 1, i) + prod(v - 5, i)", [0, 64, 0, 0]),
    ],
)
def test_ties_share_and_zeros_multiply(backend, body, expected):
    assert slopes(elementwise(body), [5, 1, 5, 5]) == pytest.approx(expected)


def test_the_last_store_through_a_repeated_index_gets_the_gradient():
    kernel = tw.compile("""
kernel k(x: f64[N], at: i64[N]) -> (y: f64[N]):
    parallel i in tiles(N):
        y[at[i]] = x[i]
""").k
    assert tw.grad(kernel)(np.ones(4), np.array([1, 3, 1, 1]), dy=f64([1, 2, 3, 4]), backend="c").tolist() == [
        0,
        4,
        0,
        2,
    ]


def test_detach_stops_a_gradient_of_any_order(backend):
    kernel = elementwise("y[i] = v * v * detach(v)")
    assert kernel(f64([3])).tolist() == [27]
    assert slopes(kernel, [3]) == [18]
    assert tw.grad(tw.grad(kernel), "x")(f64([3]), f64([1]), ddx=f64([1])).tolist() == [6]


RULES = """
fn rounded(v, step):
    "Straight through."
    gradient(_rounded_gradient)
    return round(v / step) * step

fn _rounded_gradient(v, step, dy):
    return dy, None

fn doubled_slope(v):
    gradient(_twice)
    return exp(v), v

fn _twice(v, dexp, dv):
    e, _ = doubled_slope(v)
    return 2 * e * dexp + dv

kernel square[T: float](x: T[*B], gain: T) -> (y: T[*B]):
    gradient(_square_gradient)
    parallel i in tiles(B):
        y[i] = gain * x[i] * x[i]

kernel _square_gradient[T: float](x: T[*B], y: T[*B], dy: T[*B]) -> (dx: T[*B]):
    "Ten times the true one."
    parallel i in tiles(B):
        dx[i] = 20 * y[i] / x[i] * dy[i]

kernel fourth(x: f64[M, N]) -> (y: f64[M, N]):
    state = square(x, 1)
    for _ in range(1):
        state = square(state, 1)
    y = state

kernel by_own_gain(x: f64[N]) -> (y: f64[N]):
    y = square(x, x[0])
"""


def test_a_fn_takes_its_hand_written_gradient(backend):
    assert slopes(elementwise("y[i] = 3 * rounded(v * v, v)", RULES), [2.2, -1]) == pytest.approx([13.2, -6])
    kernel = elementwise("a, b = doubled_slope(v)\n    y[i] = a + b", RULES)
    assert slopes(kernel, [0]) == [3]
    assert tw.grad(tw.grad(kernel), "x")(f64([0]), f64([1]), ddx=f64([1])).tolist() == [4]


def test_a_kernel_takes_its_hand_written_gradient(backend):
    rules = tw.compile(RULES)
    assert tw.grad(rules.square)(f64([3]), 2, dy=f64([1])).tolist() == [120]
    assert tw.grad(rules.fourth)(f64([[2]]), dy=f64([[1]])).tolist() == [[100 * 32]]
    # The rule is 20 * y / x, in which y has the rule's own slope.
    second = tw.grad(tw.grad(rules.square), "x")(f64([3]), 1, f64([1]), ddx=f64([1]))
    assert second.tolist() == pytest.approx([20 * 60 / 3 - 20])


@pytest.mark.parametrize(
    ("body", "header", "message"),
    [
        ("y[i] = bitcast(bitcast(v, i64) + 1, f64)", "", "bitcast has no gradient"),
        ("bits = bitcast(v, i64) >> 52\n    y[i] = v * bits", "", "bitcast has no gradient"),
        ("y[i] = f(v)", "fn f(v):\n    gradient(g)\n    return v\nfn g(dy):\n    return dy", "g must take 2 arguments"),
        ("y[i] = f(x, i)", "fn f(t, i):\n    gradient(g)\n    return t[i]\nfn g(t, i, dy):\n    pass", "x needs a"),
    ],
)
def test_what_has_no_gradient_is_refused_at_its_line(body, header, message):
    with pytest.raises(tw.TileTypeError, match=message) as caught:
        slopes(elementwise(body, header), [1])
    assert any(word in caught.value.span.line_text for word in ("bitcast", "gradient("))


def test_a_rule_must_cover_a_scalar_that_has_a_gradient():
    with pytest.raises(tw.TileTypeError, match="_square_gradient gives none"):
        slopes(tw.compile(RULES).by_own_gain, [1])


def test_bits_may_decide_a_test_or_be_detached(backend):
    body = "y[i] = where(bitcast(v, i64) < 0, -v, v) * bitcast(bitcast(detach(v), i64), f64)"
    assert slopes(elementwise(body), [-2, 3]) == [2, 3]


def test_a_rule_is_named_on_the_first_line():
    with pytest.raises(tw.TileTypeError, match="first line"):
        elementwise("gradient(k)")


def test_a_value_that_nothing_uses_gives_no_nan_through_a_rule_or_an_empty_axis(backend):
    module = tw.compile("""
kernel unused(x: f64[N], s: f64[], mut m: f64[M]) -> (y: f64[N]):
    i, j = axis(N), axis(3, M)
    y[i] = where(x[i] > 1, hypot(1 / (x[i] - 1), 1) + cbrt(log(x[i] - 1)), x[i])
    m[j] += s[] * (1 / f64(M - 1))
""")
    x = torch.tensor(3.0, dtype=torch.float64, requires_grad=True)
    (torch.hypot(1 / (x - 1), torch.ones_like(x)) + torch.log(x - 1) ** (1 / 3)).backward()
    dx, ds, _ = tw.grad(module.unused)(np.array([0.0, 1, 3]), np.ones(()), np.ones(1), dy=np.ones(3), dm=np.ones(1))
    np.testing.assert_allclose(dx, [1, 1, x.grad])
    assert ds == 0
