"""Which rows of the machine table this process can run."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

import numpy as np

from tilewright.backends.c.machine.table import TARGETS, all_targets
from tilewright.backends.c.machine.target import Feature, Target
from tilewright.dsl.diagnostics import BuildError

_GLIBC_LEAVES = {(1, 0): 0, (7, 0): 1, (0x80000001, 0): 2, (7, 1): 6}  # CPUID's, as <bits/platform/x86.h> numbers them


def current_target() -> Target:
    """The target that TILEWRIGHT_TARGET names, or else the best one that this process can run."""
    return _choose(os.environ.get("TILEWRIGHT_TARGET"))


def can_run(target: Target) -> bool:
    return all(map(_has, target.features))


@cache
def cpu_features() -> Mapping[str, bool]:
    """NumPy asks the CPU from inside the process. /proc/cpuinfo describes the host, even under valgrind or qemu."""
    features: Mapping[str, bool] = getattr(np, "_core")._multiarray_umath.__cpu_features__  # noqa: B009 (no stub)
    if sys.platform != "linux":
        return features
    asked = _from_auxv if features.get("ASIMD") else _from_glibc
    missing = {one for target in TARGETS for one in target.features if features.keys().isdisjoint(one.numpy)}
    return {**features, **dict(sorted((one.numpy[0], asked(one)) for one in missing))}


class _Leaf(ctypes.Structure):
    """glibc's `struct cpuid_feature`: EAX to EDX as the CPU gives them, and then the bits that the system allows."""

    _fields_ = (("present", ctypes.c_uint * 4), ("active", ctypes.c_uint * 4))


def _from_glibc(feature: Feature) -> bool:
    """NumPy does not list the newest features. glibc has told them since 2.33."""
    leaf_at = getattr(ctypes.CDLL(None), "__x86_get_cpuid_feature_leaf", None)
    if leaf_at is None or feature.cpuid is None:
        return False
    leaf, subleaf, register, bit = feature.cpuid
    leaf_at.restype = ctypes.POINTER(_Leaf)
    return bool(leaf_at(_GLIBC_LEAVES[leaf, subleaf])[0].active[register] >> bit & 1)


def _from_auxv(feature: Feature) -> bool:
    if feature.hwcap is None:
        return False
    getauxval = ctypes.CDLL(None).getauxval
    getauxval.restype = ctypes.c_ulong
    return bool(getauxval(ctypes.c_ulong(feature.hwcap[0])) >> feature.hwcap[1] & 1)


def _has(feature: Feature) -> bool:
    features = cpu_features()
    return next((features[name] for name in feature.numpy if name in features), False)


@cache
def _choose(name: str | None) -> Target:
    targets = all_targets()
    runnable = [target.name for target in targets.values() if can_run(target)]
    if not name:
        return targets[runnable[0]]
    if name in runnable:
        return targets[name]
    choices = f"unset it, or use one of {', '.join(runnable)}"
    if name not in targets:
        raise BuildError(f"TILEWRIGHT_TARGET is {name!r}, which is not a target: {choices}")
    missing = sorted(feature.linux for feature in targets[name].features if not _has(feature))
    raise BuildError(f"TILEWRIGHT_TARGET is {name!r}, but this CPU lacks {', '.join(missing)}: {choices}")


@cache
def cpu_name() -> str:
    """Tells apart CPUs that run the same code at different speeds."""
    features = " ".join(name for name, present in cpu_features().items() if present)
    with suppress(OSError), open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
        first_core = itertools.takewhile(str.strip, file)
        return "".join(line for line in first_core if line.startswith(("cpu family", "model", "CPU part"))) + features
    return features
