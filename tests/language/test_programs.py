"""The example programs: on both backends, at every vector width, at any thread count and at every stage."""

from pathlib import Path

import numpy as np
import pytest
from language.support import close, convolve, floats, integers, same, scattered, softmax, whole

import tilewright as tw
from tilewright.backends.c import machine
from tilewright.backends.c.pipeline import PASSES

PROGRAMS = Path(__file__).parent.parent / "programs"
TARGETS = [name for name, target in machine.all_targets().items() if machine.can_run(target)]


def load(name):
    """A fresh module, which has no plans made for another target."""
    return tw.load(PROGRAMS / f"{name}.tile")


# Each case gives a kernel, its arguments and the expected results.


def matmul():
    a, b = whole(101, 300), whole(300, 75)
    return load("matmul").matmul, (a, b), a @ b


def matmul_f64_strided():
    a, b = whole(37, 61, dtype=np.float64), whole(61, 45, dtype=np.float64)
    return load("matmul").matmul, (scattered(a), np.asfortranarray(b)), a @ b


def dense():
    x, w, bias = floats(3, 11, 70), floats(70, 133) / 8, floats(133)
    return load("matmul").dense, (x, w, bias, "tanh"), np.tanh(x.astype(np.float64) @ w + bias)


def conv(layout=tw.NHWC, options=(2, 1, 1)):
    x, weight = whole(2, 19, 13, 17), whole(21, 19, 3, 3)
    return load("conv").conv2d, (tw.tensor(x, "nchw").to(layout), weight, *options), convolve(x, weight, *options)


def conv_planar():
    return conv(tw.NCHW, (1, 2, 2))


def conv_blocked():
    return conv(tw.nChw16c, (1, 1, 1))


def attention(causal=True):
    q, k, v = floats(1, 2, 150, 20), floats(1, 2, 150, 20, seed=1), floats(1, 2, 150, 27)
    mask = np.triu(np.full((150, 150), -np.inf), 1) if causal else 0
    return load("attention").attention, (q, k, v, causal), softmax(q @ k.swapaxes(2, 3) / 20**0.5 + mask) @ v


def attention_full():
    return attention(causal=False)


def row_softmax():
    x = floats(3, 13, 131) * 9
    return load("rows").softmax, (x,), softmax(x)


def rms_norm():
    x, gain = floats(5, 7, 67), floats(67)
    return load("rows").rms_norm, (scattered(x), gain), x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain


def swiglu():
    x = floats(41, 74)
    return load("rows").swiglu, (x,), x[:, :37] / (1 + np.exp(-x[:, :37])) * x[:, 37:]


def best():
    x = whole(45, 77)
    return load("rows").best, (x,), (x.max(1), x.argmax(1))


def embed():
    table, ids = floats(50, 43), integers(0, 50, 99)
    return load("indexing").embed, (table, ids), table[ids]


def histogram():
    pixels = integers(0, 256, 50_001, dtype=np.uint8)
    return load("indexing").histogram, (pixels,), np.bincount(pixels)


def blur():
    x = floats(71, 53)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, "edge"), (3, 3))
    return load("indexing").blur, (x,), windows.mean((2, 3))


def segment():
    image, weight = floats(2, 19, 23, 3).transpose(0, 3, 1, 2), floats(5, 3, 3, 3)
    return load("pipeline").segment, (image, weight), softmax(convolve(image, weight, pad=1), 1)


def classify():
    features, weight = whole(9, 7, 7, 8).transpose(0, 3, 1, 2), whole(392, 10)
    return load("pipeline").classify, (features, weight), features.reshape(9, 392) @ weight


AT_EVERY_WIDTH = [matmul, dense, conv, attention, row_softmax, best, embed, blur, segment]
CASES = [*AT_EVERY_WIDTH, matmul_f64_strided, conv_planar, conv_blocked, attention_full, rms_norm, swiglu]
CASES += [histogram, classify]


def check(case):
    run, arguments, expected = case()
    actual = run(*arguments)
    for one, wanted in zip(actual, expected) if isinstance(expected, tuple) else [(actual, expected)]:
        close(one, wanted)


@pytest.mark.parametrize("case", CASES)
def test_program(case, backend):
    check(case)


def test_scatter(backend):
    places, y = np.random.default_rng(0).permutation(3000)[:2001], floats(3000)
    expected = y.copy()
    expected[places] = floats(2001)
    load("indexing").scatter(floats(2001), places, y)
    same(y, expected)


@pytest.mark.parametrize("name", TARGETS)
@pytest.mark.parametrize("case", AT_EVERY_WIDTH)
def test_every_target(case, name, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", name)
    with tw.backend("c"):
        check(case)


QUICK_IN_STAGES = [matmul, row_softmax, histogram]


@pytest.mark.parametrize(
    "case", QUICK_IN_STAGES + [pytest.param(one, marks=pytest.mark.slow) for one in CASES if one not in QUICK_IN_STAGES]
)
def test_every_stage_is_verified_and_printed(case):
    run, arguments, _ = case()
    assert run.__name__ in run.emit(*arguments, stage="ir")
    texts = [run.emit(*arguments, stage=stage) for stage in ("graph", *PASSES, "schedule", "c")]
    assert all(texts) and texts[0] != texts[-3]
    assert run.explain(*arguments)


def test_emit_runs_the_verifier_after_each_pass(monkeypatch):
    from tilewright.backends.c.graph import verifier

    seen = []
    monkeypatch.setattr(verifier, "verify", lambda graph, done: seen.append(done[-1]))
    run, arguments, _ = matmul()
    run.emit(*arguments)
    assert seen == ["graph", *PASSES]


def test_bits_do_not_depend_on_threads_or_addresses():
    rows, products = load("rows"), load("matmul")
    x, w = floats(301, 1003), floats(1003, 131)
    before, results = tw.get_num_threads(), set()
    try:
        for threads in (1, 2, 3):
            tw.set_num_threads(threads)
            moved = np.empty(x.size + threads, np.float32)[threads:].reshape(x.shape)
            moved[...] = x
            results.add((rows.softmax(moved, backend="c").tobytes(), products.dense(moved, w, backend="c").tobytes()))
    finally:
        tw.set_num_threads(before)
    assert len(results) == 1
