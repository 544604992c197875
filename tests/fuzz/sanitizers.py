"""AddressSanitizer and UBSan, for generated C inside a Python that was built with neither."""

import ctypes
import os
import platform
import shlex
import subprocess
import sys
from contextlib import nullcontext
from unittest import mock

_process = ctypes.CDLL(None)
LOADED = hasattr(_process, "__asan_init")

_OPTIONS = {
    "detect_leaks": 0,
    "malloc_context_size": 0,  # this and the next keep NumPy's allocations cheap
    "quarantine_size_mb": 16,
    "malloc_fill_byte": 255,  # new memory holds NaNs, so that reading it shows
    "max_malloc_fill_size": 4 << 20,
}
# These make a build 2.5 times as slow, and the sanitizer sees any access through such a pointer anyway.
_POINTER_CHECKS = "pointer-overflow,null,object-size"
_SEEDS_PER_POINTER_CHECK = 8


def environment():
    """What a process must start with."""
    compiler = shlex.split(os.environ.get("CC") or "cc")

    def ask(option):
        return subprocess.run([*compiler, option], capture_output=True, text=True, check=True).stdout.strip()

    # Checks as calls, not inline, halve the time of a build.
    flags = ["-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    if "clang" in ask("--version"):
        library = f"libclang_rt.asan-{platform.machine()}.so"
        flags += ["-shared-libasan", "-fsanitize-address-outline-instrumentation"]
    else:
        library = "libasan.so"
        flags += ["--param=asan-instrumentation-with-call-threshold=0"]
    runtime = ask(f"-print-file-name={library}")
    if not os.path.isfile(runtime):
        sys.exit(f"{compiler[0]} has no {runtime}: install its sanitizer runtime")
    options = ":".join(f"{name}={value}" for name, value in _OPTIONS.items())
    return {"CC": shlex.join(compiler + flags), "LD_PRELOAD": runtime, "ASAN_OPTIONS": options}


def checks_for(seed):
    """A block in which most seeds are built without UBSan's checks of pointers."""
    if not LOADED or seed % _SEEDS_PER_POINTER_CHECK == 0:
        return nullcontext()
    return mock.patch.dict(os.environ, CC=f"{os.environ['CC']} -fno-sanitize={_POINTER_CHECKS}")


def poison(address, size):
    _process.__asan_poison_memory_region(ctypes.c_void_p(address), ctypes.c_size_t(size))


def unpoison(address, size):
    _process.__asan_unpoison_memory_region(ctypes.c_void_p(address), ctypes.c_size_t(size))
