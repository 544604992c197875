import ctypes.util
import os

import numpy as np
import pytest
from runtime.support import needs_proc, python

import tilewright as tw
from tilewright.backends.c.runtime import threads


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


@pytest.mark.parametrize(
    ("setting", "expected"), [("1", 1), (" 3 ", 3), ("4,2", 4), ("99999", 1024), ("", 16), ("0", 16), ("many", 16)]
)
def test_omp_num_threads_sets_the_count_unless_our_own_variable_does(monkeypatch, setting, expected):
    monkeypatch.setattr(threads, "available_cpus", lambda: 16)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    for ours, count in ("", expected), ("7", 7):
        monkeypatch.setattr(threads, "_count", 0)
        monkeypatch.setenv("TILEWRIGHT_NUM_THREADS", ours)
        assert tw.get_num_threads() == count


@needs_proc
@pytest.mark.parametrize("setting", [{"OMP_PROC_BIND": "close"}, {"OMP_PLACES": "threads"}])
@pytest.mark.parametrize("before_pinning", ["pass", "check(10)"])
def test_a_main_thread_that_openmp_pinned_neither_shrinks_nor_pins_the_pool(setting, before_pinning):
    if not ctypes.util.find_library("gomp") or threads.available_cpus() < 2:
        pytest.skip("needs libgomp and two CPUs")
    code = f"""
        import ctypes
        everywhere = os.sched_getaffinity(0)
        {before_pinning}
        ctypes.CDLL("libgomp.so.1")
        assert len(os.sched_getaffinity(0)) == 1
        print(tw.get_num_threads())
        check()
        while os.sched_getaffinity(int(os.listdir("/proc/self/task")[-1])) != everywhere:
            time.sleep(0.01)  # the newest thread is a helper, which moves itself as it starts
        assert len(os.sched_getaffinity(0)) == 1
    """
    assert int(python(code, TILEWRIGHT_NUM_THREADS=None, **setting)) == threads.available_cpus()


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
