"""Living beside the host's OpenMP runtime: seeing past its pinning, and borrowing its threads with `openmp.c`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tilewright.backends.c.runtime.bridge import SharedObject

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
_NEEDED = ("GOMP_parallel", "omp_get_thread_num", "omp_get_max_threads")
_PINNING_VARIABLES = ("OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_RUNTIME_FILE = rb"(?m) (/.*/lib[gi]?omp[^/\n]*\.so[.\d]*)$"  # GNU's, Intel's or LLVM's; wheels add a hash to the name

_runtime: SharedObject | None = None
_extend_loan: Callable[[], None] | None = None


def attach(runtime: SharedObject) -> None:
    global _runtime
    _runtime = runtime
    allow = runtime.function("tw_openmp_allow_cpu", "void (*)(int)")
    for cpu in cpus_before_pinning():
        allow(cpu)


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


def borrow() -> None:
    """Says that a library with OpenMP threads is at work between our calls. It holds for a tenth of a second."""
    global _extend_loan
    if _extend_loan is not None:
        _extend_loan()
    elif _runtime is not None:
        _extend_loan = _connect(_runtime)
        _extend_loan()


def _connect(runtime: SharedObject) -> Callable[[], None]:
    import ctypes

    process = ctypes.CDLL(None)
    if not _is_unforked() or not all(hasattr(process, name) for name in _NEEDED):
        return lambda: None
    start = runtime.function("tw_openmp_start", "void (*)(uintptr_t, uintptr_t, uintptr_t)")
    start(*(ctypes.cast(process[name], ctypes.c_void_p).value for name in _NEEDED))
    extend: Callable[[], None] = runtime.function("tw_openmp_borrow", "void (*)(void)")
    return extend


def _is_unforked() -> bool:
    """In a child of `fork`, OpenMP waits for ever for the parent's threads. The fork may predate our import."""
    try:
        with open("/proc/self/stat", "rb") as file:
            flags = int(file.read().rpartition(b")")[2].split()[6])
    except (OSError, IndexError, ValueError):
        return False
    return not flags & _FORKED_WITHOUT_EXEC
