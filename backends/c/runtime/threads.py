"""How many threads a call may use."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from functools import partial
from numbers import Integral

from tilewright.backends.c.runtime.pinning import cpus_before_pinning
from tilewright.dsl.diagnostics import TileTypeError

MAX_THREADS = 1024  # as TW_MAX_THREADS in runtime.c

_count = 0  # until it is set or first needed
read_raw_count = partial(globals().get, "_count")  # for C, which calls this sooner than a Python function


def set_num_threads(count: int) -> None:
    """Sets how many threads the C backend may use, the calling one included, for the whole process."""
    global _count
    is_integer = isinstance(count, Integral) and not isinstance(count, bool)
    if not is_integer or not 1 <= count <= MAX_THREADS:
        raise TileTypeError(f"set_num_threads needs an integer from 1 to {MAX_THREADS}, and got {count!r}")
    _count = int(count)


def get_num_threads() -> int:
    """The count last set; or TILEWRIGHT_NUM_THREADS; or OMP_NUM_THREADS; or the CPUs that the process may use."""
    global _count
    if not _count:
        _count = _from_environment() or _from_openmp_environment() or available_cpus()
    return _count


def _from_environment() -> int | None:
    text = os.environ.get("TILEWRIGHT_NUM_THREADS", "").strip()
    if not text:
        return None
    if not text.isdecimal() or not 1 <= float(text) <= MAX_THREADS:
        raise TileTypeError(f"TILEWRIGHT_NUM_THREADS must be an integer from 1 to {MAX_THREADS}, and is {text!r}")
    return int(text)


def _from_openmp_environment() -> int | None:
    """The variable lists a count for each level of nesting. It is not ours, so a bad value is not ours to refuse."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if not outermost.isdecimal():
        return None
    return int(min(float(outermost), MAX_THREADS))


def available_cpus(root: str = "/") -> int:
    """As many as affinity and the cgroup quota allow. `root` is the folder that holds `proc` and `sys`."""
    if hasattr(os, "sched_getaffinity"):
        cpus = len(cpus_before_pinning() or os.sched_getaffinity(0))
    else:
        cpus = os.cpu_count() or 1
    return min(cpus, MAX_THREADS, *_cgroup_quotas(root))


def _cgroup_quotas(root: str) -> Iterator[int]:
    """The quota, in whole CPUs, of the process's cgroup and of each one above it."""
    for line in _read(root, "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers:
            mount, files = "", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may see its own cgroup at the mount point, whatever the path says.
        parts = path.strip("/").split("/")
        for depth in range(len(parts) + 1):
            words = " ".join(_read(root, "sys/fs/cgroup", mount, *parts[:depth], name) for name in files).split()
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                yield math.ceil(int(words[0]) / int(words[1]))


def _read(*parts: str) -> str:
    try:
        with open(os.path.join(*parts), "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
