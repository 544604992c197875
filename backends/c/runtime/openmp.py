"""Runs loops on the threads of the host's OpenMP runtime for a while; `openmp.c` is the other half."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from tilewright.backends.c.runtime.pinning import cpus_before_pinning

if TYPE_CHECKING:
    from tilewright.backends.c.runtime.bridge import SharedObject

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
_NEEDED = ("GOMP_parallel", "omp_get_thread_num", "omp_get_max_threads")

_runtime: SharedObject | None = None
_extend_loan: Callable[[], None] | None = None


def attach(runtime: SharedObject) -> None:
    """Call it before the first kernel runs, so that no helper inherits a pinned thread's one core."""
    global _runtime
    _runtime = runtime
    allow = runtime.function("tw_openmp_allow_cpu", "void (*)(int)")
    for cpu in cpus_before_pinning():
        allow(cpu)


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
