import os

import numpy as np
import pytest
from runtime.support import KERNELS, python

import tilewright as tw
from tilewright.backends.c import machine
from tilewright.backends.c.runtime import threads


@pytest.fixture
def cpu(monkeypatch):
    """Pretends to be a CPU with the given features."""

    def pretend(features):
        monkeypatch.setattr(machine, "cpu_features", lambda: frozenset(features.split()))
        machine._choose.cache_clear()

    monkeypatch.delenv("TILEWRIGHT_TARGET", raising=False)
    yield pretend
    machine._choose.cache_clear()


@pytest.mark.parametrize(
    ("features", "name"),
    [
        ("avx2 fma f16c bmi2 avx512f avx512vl avx512bw avx512dq", "avx512"),
        ("avx2 fma f16c bmi2 avx512f", "avx2"),
        ("avx2", "generic"),
        ("fp asimd", "neon"),
    ],
)
def test_the_best_target_is_chosen(cpu, features, name):
    cpu(features)
    assert machine.current_target().name == name


@pytest.mark.parametrize(("name", "words"), [("avx2", "lacks bmi2, f16c"), ("sse9", "not a target.*generic")])
def test_a_bad_target_is_refused(cpu, monkeypatch, name, words):
    cpu("avx2 fma")
    monkeypatch.setenv("TILEWRIGHT_TARGET", name)
    with pytest.raises(tw.BuildError, match=words):
        machine.current_target()


def test_both_ways_of_detection_agree():
    for row in machine.TARGETS:
        assert (row.features <= machine.cpu_features()) == (row.features <= machine._features_from_numpy())


@pytest.mark.parametrize("width", [16, 32, 64])
def test_every_width_runs_anywhere(monkeypatch, width):
    monkeypatch.setenv("TILEWRIGHT_TARGET", f"portable{width}")
    chosen = machine.current_target()
    assert (chosen.vector_bytes, chosen.flags) == (width, ())
    x = np.arange(100, dtype=np.float32)
    np.testing.assert_array_equal(tw.compile(KERNELS).twice(x, backend="c"), x + x)


@pytest.mark.parametrize("count", [0, -1, 1025, 1.5, "2", None, True, np.array([1, 2]), np.array(2.0)])
def test_a_bad_thread_count_is_refused(count):
    tw.set_num_threads(np.int64(3))
    with pytest.raises(tw.TileError, match="from 1 to 1024"):
        tw.set_num_threads(count)
    assert tw.get_num_threads() == 3


def test_the_environment_sets_the_thread_count(monkeypatch):
    monkeypatch.setattr(threads, "_count", 0)
    for text in "0", "two", "-1", "2000":
        monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", text)
        with pytest.raises(tw.TileError, match="TILEWRIGHT_NUM_THREADS"):
            tw.get_num_threads()
    monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", "7")
    assert tw.get_num_threads() == 7


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_the_default_respects_affinity_and_needs_no_compiler():
    code = "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(tw.get_num_threads())"
    assert python(code, TILEWRIGHT_NUM_THREADS=None, CC="no-such-cc") == "1"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("", {}, 16),
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "1000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ("3:cpu,cpuacct:/box", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("3:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_the_default_respects_the_cgroup_quota(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16), raising=False)
    tree = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in tree.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads.available_cpus(str(tmp_path)) == expected
