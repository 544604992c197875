"""An f32 value that quietly limits an f64 result gets a TileWarning, and no other does."""

import pickle
import random
import warnings

import numpy as np
import pytest

import tilewright as tw
from tilewright.cli import main
from tilewright.dsl.module import load_text

HEADER = """\
const TENTHS = [0.1, 0.2]
const HALVES = [0.5, 1.5]
fn mean(a, b):
    half = 0.5
    return a * half + b * half
fn sign(v):
    if v > 0:
        return 1.0
    return -1.0
fn root_or_one(n):
    if n > 0:
        return sqrt(n)
    return 1.0
kernel scaled(x: f64[N], by: f32) -> (y: f64[N]):
    i = axis(N)
    y[i] = x[i] * by
kernel f{generics}(x: {type}[N], low: f32[N], n: i64[N], pixel: u8[N], eps: f32) -> (y: {type}[N], z: f32[N]):
    i = axis(N)
"""


def roundings(found):
    """The programs here leave things unused, which is another kind of warning."""
    return [warning for warning in found if " is f32" in warning.message]


def subjects(body, generic=False):
    """What the warnings about `f` say is f32. Statements are separated by semicolons."""
    header = HEADER.format(generics="[T: float]" if generic else "", type="T" if generic else "f64")
    module = load_text(header + "".join(f"    {line}\n" for line in body.split("; ")))
    found = module.possible_warnings() if generic else module.warnings
    return [warning.message.partition(" is f32")[0] for warning in roundings(found) if warning.labels[1].span.line > 16]


@pytest.mark.parametrize(
    ("body", "subject"),
    [
        ("h = 1 / N; y[i] = x[i] * h", "h"),
        ("h = 0.1; y[i] = h", "h"),
        ("h = 1e-60; y[i] = x[i] + h", "h"),
        ("h = 1 / N; g = h * h + 0.1; y[i] = x[i] * g", "h"),
        ("h = 0.5; y[i] = x[i] * (h / 3)", "h"),
        ("h = 2.0; y[i] = x[i] * sqrt(h)", "h"),
        ("h = 0.5; if N > 3: h = 0.1; y[i] = x[i] * h", "h"),
        ("if N > 3: h = 0.5; else: h = 0.1; y[i] = x[i] * h", "h"),
        ("h = 0.5; for k in range(N):;     y[k] = x[k] * h;     h = 0.1", "h"),
        ("h = 0.1; total: f64 = 0; for k in range(N):;     y[k] = total;     total += h", "h"),
        ("h, g = 0.5, 0.1; y[i] = x[i] * h * g", "g"),
        ("h = 1 / N; y[i] = x[i] * f64(h)", "h"),
        ("h = 1 / N; y[i] = dot(x[i], h, i)", "h"),
        ("h = 1 / N; atomic y[n[i]] += h", "h"),
        ("h = 1 / N; y[i] = x[i - 1] else h", "h"),
        ("h = 1 / N; y[i] = mean(x[i], f64(h))", "h"),
        ("h = 0.1; y[i] = where(x[i] > h, x[i], 0)", "h"),
        ("w = TENTHS[i % 2]; y[i] = x[i] * w", "w"),
        ("w = where(i > 0, 0.1, 0.2); y[i] = x[i] * w", "w"),
        ("w = relayout(reshape(TENTHS, 1, 2), ColMajor); y[i] = x[i] * w[0, 0]", "TENTHS"),
        ("s = 0.0; for k in range(N): s += low[k]; y[0] = s", "s"),
        ("s = 0.0; for k in range(N):;     t = s + low[k];     s = t; y[0] = s / N", "s"),
        ("s = 0.0; for k in range(N): s += n[k]; y[0] = s", "s"),
        ("s: f32 = 0; for k in range(N): s += f32(x[k]); y[0] = 2 * s", "s"),
        ("y[i] = x[i] + eps", "eps"),
        ("y[i] = x[i] * rsqrt(eps + 1)", "eps"),
        ("y[i] = i / N", "the result of `/`"),
        ("y[i] = f64(i / 3)", "the result of `/`"),
        ("y[i] = pixel[i] / 255", "the result of `/`"),
        ("y[i] = x[i] * sqrt(n[i])", "the result of `sqrt`"),
        ("y[i] = x[i] * root_or_one(n[0])", "the result of `sqrt`"),
        ("y[i] = x[i] + 0.1 * i", "the result of `*`"),
        ("y[i] = 2.5 ** n[i]", "the result of `**`"),
        ("y[i] = where(i > 0, 0.1, 0.2) * 3", "the result of `*`"),
        ("y[i] = where(i > 0, n[i], 0.5)", "the result of `where`"),
        ("y[i] = clamp(n[i], 0.1, 5)", "the result of `maximum`"),
        ("y[0] = sum(where(x[i] > 0, 0.1, 0.0), i)", "the result of `sum`"),
        ("y[0] = dot(n[i], TENTHS[i % 2], i)", "the result of `dot`"),
    ],
)
def test_a_quiet_rounding_is_reported_at_its_cause(body, subject):
    assert subjects(body) == [subject]


@pytest.mark.parametrize(
    "body",
    [
        # Nothing is f32.
        "y[i] = x[i] * (1 / N) + 0.1 * sqrt(N)",
        "h: f64 = 1 / N; y[i] = x[i] * h + f64(i) / 3 + TENTHS[i % 2]",
        "if N > 3: h = 0.1; else: h = x[0]; y[i] = h",
        # It was asked for.
        "y[i] = x[i] * low[i] + exp(low[i] * 0.1)",
        "y[i] = x[i] * f32(1 / N) + f32(i) / 3 + f32(x[i])",
        "h = 1 / N; y[i] = x[i] * f32(h) + low[i] * h",
        "h: f32 = 1 / N; y[i] = x[i] * (h / 3)",
        "y[i] = x[i] + f64(eps)",
        "v = low[i]; v = v * 0.1; y[i] = v + sum(low[i], i)",
        "scratch t: f32[N]; t[i] = x[i]; y[i] = t[i]",
        # It is exact.
        "s = 0.0; y[i] = x[i] + s",
        "h = 0.25; y[i] = x[i] * (1 - h * h) / (h / 2)",
        "h = 0.1; h = 0.5; y[i] = x[i] * h",
        "m = -inf; for k in range(N): m = maximum(m, low[k]); y[0] = m",
        "w = HALVES[i % 2]; y[i] = x[i] * w",
        "mask = where(x[i] > 0, 1.0, 0.0); y[i] = x[i] * (2 * mask - 1)",
        "s = sign(x[0]); y[i] = x[i] * s + (x[i] > 0) * 0.5",
        "p = pixel[i]; y[i] = p / 256 + (pixel[i] - 0.5)",
        "y[i] = mean(x[i], x[0])",
        # It limits no f64 result.
        "h = 1 / N; z[i] = x[i] * h + eps",
        "y[i] = where(i / N < 0.5, x[i], x[i64(i / 3)])",
    ],
)
def test_no_warning(body):
    assert subjects(body) == []


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("v: f32[i] = x[i]; y[i] = v", ["v"]),
        ("scratch t: f32[N]; t[i] = x[i]; y[i] = 2 * t[i]", ["t"]),
        ("y[i] = x[i] + eps", ["eps"]),
        ("y[i] = x[i] + T(eps) + T(i) / N", []),
        ("scratch t: f32[N]; t[i] = low[i]; y[i] = t[i]", []),
        ("v: T[i] = x[i]; v += 0.1; y[i] = v", []),
    ],
)
def test_f32_in_a_generic_kernel(body, expected):
    assert subjects(body, generic=True) == expected


@pytest.mark.parametrize(("argument", "count"), [("0.1", 1), ("x[0]", 1), ("0.5", 0), ("low[0]", 0)])
def test_the_f32_parameter_of_a_callee(argument, count):
    module = load_text(HEADER.format(generics="", type="f64") + f"    y = scaled(x, {argument})\n")
    assert sum(warning.span.caller is not None for warning in module.warnings) == count


def random_expression(rng, names, depth):
    """It is both tile source and NumPy code, and every value in it is positive."""
    if depth == 0 or rng.random() < 0.25:
        return rng.choice([*names, "x[i]", "n[i]", "pixel[i]", "N", "3", "4", "0.5", "0.1", "1e-3"])
    a, b = (random_expression(rng, names, depth - 1) for _ in range(2))
    forms = ["({} + {})", "({} * {})", "({} / {})", "sqrt({} + {})", "maximum({}, {})", "where(i > 1, {}, {})"]
    return rng.choice(forms).format(a, b)


@pytest.mark.filterwarnings("ignore:this value of a is never used")
def test_without_a_warning_a_result_has_the_precision_of_f64():
    rng = random.Random(0)
    data = {"x": np.array([0.3, 1.7, 2.9]), "n": np.array([7, 11, 13]), "pixel": np.array([3, 77, 255], np.uint8)}
    silent = 0
    for _ in range(150):
        first, last = random_expression(rng, [], 1), random_expression(rng, ["a"] * 4, 2)
        lines = ["i = axis(N)", f"a = {first}", f"y[i] = {last}"]
        source = "kernel f(x: f64[N], n: i64[N], pixel: u8[N]) -> (y: f64[N]):\n    " + "\n    ".join(lines)
        if roundings(load_text(source).warnings):
            continue
        silent += 1
        scope = vars(np) | {name: array.astype(np.float64) for name, array in data.items()}
        scope |= {"i": np.arange(3), "N": 3}
        scope["a"] = eval(first, scope)
        result = tw.compile(source).f(**data, backend="numpy")
        np.testing.assert_allclose(result, np.broadcast_to(eval(last, scope), 3), rtol=1e-14, err_msg=source)
    assert silent > 50


SOURCE = """\
kernel f{generics}(x: {type}[N], twice: const bool = False) -> (y: {type}[N]):
    h = 1 / N
    parallel i in tiles(N):
        y[i] = x[i] * h
"""
PLAIN = SOURCE.format(generics="", type="f64")
GENERIC = SOURCE.format(generics="[T: float]", type="T")
DETAILS = """\
h is f32, and limits the precision of an f64 result
 2 |     h = 1 / N
   |     ^ without a type, this is f32
 4 |         y[i] = x[i] * h
   |         ^^^^ y holds f64
note: give it a type where it starts, as in `h: f64 = ...` or `h: T = ...`
note: if f32 is precise enough, say so with a cast: f32(v)"""


@pytest.mark.parametrize("lazy", [False, True])
def test_each_load_warns_once_at_the_line_in_the_file(lazy, tmp_path):
    path = tmp_path / "mean.tile"
    path.write_text(PLAIN)
    for _ in ("cold", "warm"):
        with pytest.warns(tw.TileWarning) as caught:
            module = tw.load(path, lazy=lazy)
            for twice in (False, True):
                module.f(np.ones(3), twice, backend="numpy")
        assert [(one.filename, one.lineno, str(one.message)) for one in caught] == [(str(path), 2, DETAILS)]
    assert str(pickle.loads(pickle.dumps(caught[0].message))) == DETAILS


def test_a_generic_kernel_warns_at_a_call_with_f64(backend):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        f = tw.compile(GENERIC).f
        f(np.ones(3, np.float32))
        for _ in range(2):
            with pytest.raises(tw.TileWarning, match="h is f32"):
                f(np.ones(3))


def test_the_fix_that_the_warning_offers_gives_f64s_precision():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        y = tw.compile(GENERIC.replace("h =", "h: T =")).f(np.ones(3), backend="numpy")
    assert y.tolist() == [1 / 3] * 3


@pytest.mark.parametrize("source", [PLAIN, GENERIC], ids=["plain", "generic"])
def test_check_prints_it_and_succeeds(source, tmp_path, capsys):
    path = tmp_path / "mean.tile"
    path.write_text(source)
    assert main(["check", str(path)]) == 0
    assert capsys.readouterr().err == f"{path}:2:5: TileWarning: {DETAILS}\n"
