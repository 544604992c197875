"""Which rows of the machine table this process can run."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache

import numpy as np

from tilewright.backends.c.machine.table import all_targets
from tilewright.backends.c.machine.target import Feature, Target
from tilewright.dsl.diagnostics import BuildError


def current_target() -> Target:
    """The target that TILEWRIGHT_TARGET names, or else the best one that this process can run."""
    return _choose(os.environ.get("TILEWRIGHT_TARGET"))


def can_run(target: Target) -> bool:
    return all(map(_has, target.features))


def cpu_features() -> Mapping[str, bool]:
    """NumPy asks the CPU from inside the process. /proc/cpuinfo describes the host, even under valgrind or qemu."""
    features: Mapping[str, bool] = getattr(np, "_core")._multiarray_umath.__cpu_features__  # noqa: B009 (no stub)
    return features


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
