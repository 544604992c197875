"""Large tiles are computed in pieces: with the same results, in modest memory, and without much repeated work."""

import textwrap
import tracemalloc

import numpy as np
import pytest

import tilewright as tw
from tilewright.backends.interpreter import evaluator, pieces, tiles


@pytest.fixture(autouse=True)
def interpreter():
    with tw.backend("numpy"):
        yield


@pytest.fixture
def tiny_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "MOST_ELEMENTS", 16)
    monkeypatch.setattr(pieces, "_MOST_PRODUCTS", 64)
    monkeypatch.setattr(pieces, "_STEP_WEIGHT", 1)
    monkeypatch.setattr(pieces, "_REPEAT_WEIGHT", 64)
    monkeypatch.setattr(evaluator, "_SHORT_REDUCTION", 8)


@pytest.fixture
def work(monkeypatch):
    """The number of elements in the result of each operation that NumPy is given."""
    sizes, compute = [], tiles.compute

    def counted(*args):
        result = compute(*args)
        sizes.append(result.size)
        return result

    monkeypatch.setattr(tiles, "compute", counted)
    return sizes


def kernel(body):
    head = "kernel f(a: f32[M, K], b: f32[N, K]) -> (y: f32[M]):\n    i, j, k = axis(M), axis(N), axis(K)\n"
    return tw.compile(head + textwrap.indent(textwrap.dedent(body).strip(), "    ")).f


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def distances(a, b):
    return ((a[:, None] - b) ** 2).sum(2)


DISTANCE = "sum((a[i, k] - b[j, k]) ** 2, k)"
PROGRAMS = {
    f"y[i] = argmin({DISTANCE}, j)": lambda a, b: distances(a, b).argmin(1),
    f"y[i] = argmax(where(j % 9 == 8, nan, {DISTANCE}), j)": lambda a, b: np.full(len(a), 8),
    "y[i] = max(dot(a[i, k], b[j, k], k), j)": lambda a, b: (a @ b.T).max(1),
    "y[i] = dot(a[i, k] * b[j, k], b[j, k], j, k)": lambda a, b: a @ (b * b).sum(0),
    "y[i] = f32(any(a[i, 0] > b[j, 0] + 5, j)) + f32(all(a[i, 0] >= b[j, 0], j))": lambda a, b: (
        1.0 * (a[:, 0] > b[:, 0].min() + 5) + (a[:, 0] >= b[:, 0].max())
    ),
    "y[i] = prod(where(i == j, a[i, 0], 1), j)": lambda a, b: a[:, 0],
    "y[i] = min(cumsum(a[i, 0] * b[j, 0], j), j)": lambda a, b: np.outer(a[:, 0], b[:, 0]).cumsum(1).min(1),
    "y[i] = sum(cumsum(b[j, 0], j) * cumsum(a[i, k] + b[j, k], k), j, k)": lambda a, b: (
        (a[:, None] + b).cumsum(2).sum(2) @ b[:, 0].cumsum()
    ),
    "y[i] = sum(b[i + j, 0] else 0, j)": lambda a, b: b[::-1, 0].cumsum()[::-1][: len(a)],
    "y[i] = sum(b[(i + j) % N, 0], j)": lambda a, b: np.full(len(a), b[:, 0].sum()),
    f"d = {DISTANCE}\nlow = min(d, j)\ny[i] = sum(d - low, j)": lambda a, b: (
        distances(a, b).sum(1) - len(b) * distances(a, b).min(1)
    ),
    "d: f32[i, j] = 0\nfor c in range(K):\n    d += (a[i, c] - b[j, c]) ** 2\ny[i] = min(d, j)": lambda a, b: distances(
        a, b
    ).min(1),
    "d: f32[i, j] = 0\nfor c in tiles(K, 2):\n    d += dot(a[i, c], b[j, c], c)\ny[i] = max(d, j)": lambda a, b: (
        a @ b.T
    ).max(1),
    "y[i] = a[i, 0]\nold = y[(i + j) % M]\ny[i] = 0\ny[i] = max(old, j)": lambda a, b: np.full(len(a), a[:, 0].max()),
    "atomic y[(i + j) % M] += a[i, 0]": lambda a, b: np.bincount(
        np.add.outer(range(len(a)), range(len(b))).ravel() % len(a), a[:, 0].repeat(len(b))
    ),
    "y[i + 0 * j] = b[j, 0] if j == i + 1": lambda a, b: b[1 : len(a) + 1, 0],
    "assert a[i, 0] + b[j, 0] < 7\ny[i] = 1": lambda a, b: np.ones(len(a)),
}


@pytest.mark.parametrize("body", PROGRAMS)
@pytest.mark.parametrize("depth", [3, 11])
def test_results_do_not_depend_on_the_pieces(tiny_pieces, body, depth):
    a, b = whole_numbers(7, depth), whole_numbers(23, depth)
    np.testing.assert_array_equal(kernel(body)(a, b), PROGRAMS[body](a, b))


def peak_bytes(call, *args):
    tracemalloc.start()
    try:
        call(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("body", [body for body in PROGRAMS if "nan" not in body])
def test_no_large_tile_is_held(monkeypatch, body):
    monkeypatch.setattr(pieces, "MOST_ELEMENTS", 2**13)
    call, a, b = kernel(body), whole_numbers(1000, 3), whole_numbers(1500, 3)
    call(a[:2], b[:20])
    assert peak_bytes(call, a, b) < 1000 * 1500  # a byte for each pair


def test_a_nearest_neighbour_search_at_full_size():
    b = np.random.default_rng(0).random((10_000, 128), np.float32)
    assert peak_bytes(kernel(f"y[i] = argmin({DISTANCE}, j)"), b[:32], b) < 40 << 20  # of 160 MB


@pytest.mark.parametrize(
    "body, error, message",
    [
        ("d = b[i + j, 0]", tw.BoundsError, r"b\[28, 0\] is outside"),
        ("d = b[i * j, 0]", tw.BoundsError, "is outside b"),
        ("y[i + 0 * j] = 1 if j % 20 == 1", tw.RaceError, r"y\[0\].* for i = 0, j = 1 and for i = 0, j = 21"),
        ("parallel n in tiles(M):\n    y[n] = sum(y[(n + j) % M], j)", tw.RaceError, "reads it"),
        ("assert i + j < 28", tw.AssertError, "28"),
    ],
)
def test_errors_are_found_in_any_piece_and_in_unused_tiles(tiny_pieces, body, error, message):
    with pytest.raises(error, match=message):
        kernel(body)(whole_numbers(7, 3), whole_numbers(23, 3))


@pytest.mark.parametrize("line", ["d = d + d", "d = d - max(d, j)", "d = d + sum(d * a[i, k], k)", "y[i] += sum(d, j)"])
def test_work_grows_in_step_with_the_source(tiny_pieces, work, line):
    def elements(count):
        work.clear()
        lines = ["d = a[i, 0] * b[j, 0]", *["d = -d"] * count, *[line] * count, "y[i] = sum(d, j)"]
        kernel("\n".join(lines))(whole_numbers(7, 3), whole_numbers(23, 3))
        return sum(work)

    assert elements(80) < 5 * elements(20)


def test_a_nested_index_is_evaluated_once(work):
    index = "0"
    for _ in range(12):
        index = f"N + i64(b[{index}, 0] else 1)"
    assert kernel(f"y[i] = {index}")(whole_numbers(1, 1), np.ones((2, 1), np.float32)) == 3
    assert len(work) < 50


@pytest.mark.parametrize(
    "body", ["y[i] = sum(exp(a[i, 0] - b[j, 0]), j)", "y[i] = max(dot(i32(a[i, k]), i32(b[j, k]), k), j)"]
)
def test_a_long_statement_is_many_short_calls_so_that_ctrl_c_is_seen(monkeypatch, body):
    def interrupted(node, runs, *args):
        assert max(arg.size for arg in args) <= 2**20
        raise KeyboardInterrupt

    monkeypatch.setattr(tiles, "reduce_part", interrupted)
    endless = np.broadcast_to(np.float32(1), (200_000, 50_000))
    with pytest.raises(KeyboardInterrupt):
        kernel(body.replace("y[i] = max(", "y[0] = max(").replace("k), j)", "k), i, j)"))(endless[:1000], endless)
