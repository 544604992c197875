import itertools
import textwrap

import numpy as np
import pytest

import tilewright as tw


def run(body, places=(0, 1, 2, 3), size=8):
    source = "kernel k(p: i64[N], mut y: f32[M], mut z: f32[M]):\n" + textwrap.indent(
        textwrap.dedent(body).strip(), "    "
    )
    y = np.arange(size, dtype=np.float32)
    tw.compile(source).k(np.array(places), y, np.zeros(size, np.float32), backend="numpy")
    return y.tolist()


def race(body, **options):
    with pytest.raises(tw.RaceError) as error:
        run(body, **options)
    return error.value


def test_names_the_element_both_iterations_and_both_lines():
    error = race("""
        parallel i in range(N):
            z[p[i]] = y[p[i] + 1]
            y[p[i]] = 1
    """)
    assert error.line == 4
    assert (
        error.message == "a race on y[1]: iteration i = 1 writes it on line 4, and iteration i = 0 reads it on line 3"
    )


@pytest.mark.parametrize("header", ["range(N)", "tiles(N, 1)", "tiles(N)"])
@pytest.mark.parametrize("first, second", list(itertools.product(["read", "write", "atomic"], repeat=2)))
@pytest.mark.parametrize("shift", [0, 1, -1])
def test_each_pair_of_accesses(header, first, second, shift):
    forms = {"read": "z[p[i]] = y[{}]", "write": "y[{}] = 1", "atomic": "atomic y[{}] += 1"}
    lines = [forms[first].format("p[i] + 1"), forms[second].format(f"p[i] + 1 + {shift}")]
    body = f"parallel i in {header}:\n    " + "\n    ".join(lines)
    if shift and (first != second or first == "write"):
        assert "y[" in race(body).message
    else:
        assert len(run(body)) == 8


def test_a_fixed_tile_is_one_iteration_and_an_open_one_is_many():
    body = "parallel i in tiles(N{}):\n    y[p[i]] = y[p[i] + 1]"
    assert run(body.format(", 4")) == [1, 2, 3, 4, 4, 5, 6, 7]
    assert "iteration i = 0 reads" in race(body.format("")).message
    assert "iteration i = 0:2 reads" in race(body.format(", 2")).message


def test_a_load_without_the_open_axis_is_made_by_every_iteration():
    body = "parallel i in tiles(N):\n    y[p[i]] = y[0] + 1"
    assert "y[0]" in race(body).message
    assert run(body, places=[0])[0] == 1
    assert run(body, places=[1, 2])[:4] == [0, 1, 1, 3]


def test_a_plain_store_may_not_repeat_an_index_even_outside_parallel():
    body = "i = axis(N)\ny[p[i]] = f32(i)"
    assert "y[5]: the store on line 3 writes it for i = 1 and for i = 3" in race(body, places=[0, 5, 2, 5]).message
    assert "y[1]" in race("i, j = axis(2), axis(2)\ny[i + j] = 1").message
    assert run(body + " if i < 3", places=[0, 5, 2, 5])[5] == 1
    assert run("i, j = axis(2), axis(2)\ny[2 * i + j] = 1")[:5] == [1, 1, 1, 1, 4]


def test_elements_that_are_skipped_are_not_touched():
    assert run("parallel i in range(N):\n    y[p[i]] = 9 if i == 2", places=[1, 1, 1, 1])[1] == 9
    assert run("parallel i in range(N):\n    y[p[i]] = y[p[i] - 100] else 9")[:5] == [9, 9, 9, 9, 4]


def test_a_barrier_separates_runs_of_a_loop():
    body = "for t in range(3):\n    parallel i in range(N):\n        y[p[i] + t] += 1"
    assert run(body) == [1, 3, 5, 6, 6, 6, 6, 7]


def test_nested_loops_are_each_checked():
    body = "parallel a in range(2):\n    parallel b in range(2):\n        y[p[{}]] = 1"
    assert run(body.format("2 * a + b"))[:5] == [1, 1, 1, 1, 4]
    assert "iteration a = 1 writes" in race(body.format("a + b")).message
    assert "a = 0, b = 1" in race(body.format("2 * a + b"), places=[0, 0, 2, 3]).message


def test_scratch_is_private_inside_a_loop_and_shared_outside():
    inside = "parallel i in range(N):\n    scratch t: f32[2]\n    t[p[i]] += 1\n    y[i + 1] = t[0]"
    assert run(inside, places=[0, 0, 0, 0])[:6] == [0, 1, 1, 1, 1, 5]
    assert "t[0]" in race("scratch t: f32[2]\nparallel i in range(N):\n    t[p[i]] += 1", places=[0, 0]).message


def test_a_view_is_the_same_memory():
    error = race("v = reshape(y, 2, M // 2)\nparallel i in range(N):\n    y[p[i] + 4] = v[1, 0]")
    assert error.message.startswith("a race on y[4]: iteration i = 1 reads")


def test_random_scatters_and_gathers_against_a_set_model():
    kernel = tw.compile("""
kernel k(reads: i64[N], writes: i64[N], mut y: f32[M]):
    parallel i in tiles(N, 2):
        y[writes[i]] = y[reads[i]]
""").k
    rng = np.random.default_rng(0)
    outcomes = []
    for _ in range(200):
        reads, writes = rng.integers(0, 30, (2, 5))
        racy = any(
            (a != b and writes[a] == writes[b]) or (a // 2 != b // 2 and writes[a] == reads[b])
            for a, b in itertools.product(range(5), repeat=2)
        )
        try:
            kernel(reads, writes, np.zeros(30, np.float32), backend="numpy")
            outcomes.append((racy, False))
        except tw.RaceError:
            outcomes.append((racy, True))
    assert set(outcomes) == {(True, True), (False, False)}
