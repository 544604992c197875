"""The CPUs that a process may use, when OpenMP has pinned its main thread to one of them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator

_PINNING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_RUNTIME_FILE = rb"(?m) (/.*/lib[gi]?omp[^/\n]*\.so[.\d]*)$"  # GNU's, Intel's or LLVM's; wheels add a hash to the name


def cpus_before_pinning() -> set[int]:
    """The process's CPUs, if OpenMP is set to pin threads; otherwise none.

    OpenMP divides those CPUs into places, and pins the main thread to the first as soon as it is loaded. Every thread
    that starts afterwards inherits that one place.
    """
    settings = {os.environ.get(name, "").strip().lower() for name in _PINNING_VARIABLES}
    if settings <= {"", "false"} or not hasattr(os, "sched_getaffinity"):
        return set()
    allowed = os.sched_getaffinity(0)
    places = list(_places())
    if allowed not in places:
        return allowed  # OpenMP has not pinned this thread yet, or the user has chosen otherwise since
    return allowed.union(*places)


def _places() -> Iterator[set[int]]:
    """The places of each OpenMP runtime that is loaded. Most are loaded privately, so they are found by their files."""
    import ctypes

    try:
        with open("/proc/self/maps", "rb") as file:
            paths = set(re.findall(_RUNTIME_FILE, file.read()))
    except OSError:
        return
    for path in paths:
        library = ctypes.CDLL(os.fsdecode(path), os.RTLD_NOLOAD)
        if not hasattr(library, "omp_get_num_places"):
            continue
        for place in range(library.omp_get_num_places()):
            cpus = (ctypes.c_int * library.omp_get_place_num_procs(place))()
            library.omp_get_place_proc_ids(place, cpus)
            yield set(cpus)
