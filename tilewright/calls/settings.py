"""Which backend a call uses."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial

from tilewright.backends import watches
from tilewright.backends.c.runtime.threads import read_raw_count
from tilewright.backends.c.targets import chosen_target
from tilewright.backends.geometry import Geometry, Runner
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import BuildError, TileTypeError
from tilewright.dsl.signature import Choice, Machine

BACKENDS = ("c", "numpy")
SCOPE: ContextVar[str | None] = ContextVar("tilewright_backend", default=None)


def _variable_reader(name: str) -> Callable[[], object]:
    """`os.environ.get` takes as long as a small call. In CPython it wraps a dict of encoded names, which is quick."""
    if hasattr(os.environ, "_data"):
        return partial(os.environ._data.get, os.environ.encodekey(name))
    return partial(os.environ.get, name)


# All that a call depends on besides its arguments.
_VARIABLES = ("TILEWRIGHT_BACKEND", "TILEWRIGHT_TARGET", "CC")
READERS: tuple[Callable[[], object], ...] = (
    SCOPE.get,
    read_raw_count,
    sys.gettrace,
    *map(_variable_reader, _VARIABLES),
)


@contextmanager
def backend(name: str, *, check_finite: bool = False) -> Iterator[None]:
    """Within `with tw.backend("numpy"):`, this thread's or task's calls use that backend unless they name one.

    With `check_finite`, the interpreter raises AssertError where a NaN is first made, or an infinity of finite values.
    """
    if _checked(name, "the backend") != "numpy" and check_finite:
        raise TileTypeError('only the interpreter can check_finite: use tw.backend("numpy", check_finite=True)')
    scope = SCOPE.set(name)
    watch = watches.CURRENT.set(watches.CURRENT.get()._replace(check_finite=check_finite))
    try:
        yield
    finally:
        watches.CURRENT.reset(watch)
        SCOPE.reset(scope)


def choose_backend(requested: object) -> str:
    if requested is not None:
        return _checked(requested, "the backend")
    return SCOPE.get() or _checked(os.environ.get("TILEWRIGHT_BACKEND") or "c", "TILEWRIGHT_BACKEND")


def _checked(name: object, what: str) -> str:
    if not isinstance(name, str) or name not in BACKENDS:
        raise TileTypeError(f'{what} must be "c" (compiled) or "numpy" (the interpreter), and got {name!r}')
    return name


def machine(backend_name: str) -> Machine:
    try:
        return chosen_target()
    except BuildError:
        if backend_name == "c":
            raise
        return Choice().machine


def prepare(
    backend_name: str, kernel: ir.Kernel, geometries: Sequence[Geometry], sizes: Mapping[ir.Var, ir.Number]
) -> Runner:
    if backend_name == "numpy":
        from tilewright.backends import interpreter

        return interpreter.prepare(kernel, geometries, sizes)
    if not hasattr(os, "fork") or sys.platform == "emscripten":
        raise BuildError(
            'the C backend needs a POSIX system. The interpreter runs anywhere: pass backend="numpy", '
            "or set TILEWRIGHT_BACKEND=numpy"
        )
    from tilewright.backends.c import backend as compiled

    return compiled.prepare(kernel, geometries, sizes)
