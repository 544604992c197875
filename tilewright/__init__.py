"""A tile language for CPUs: write an op once, debug it on NumPy, run it as fast C."""

from __future__ import annotations

import importlib
import os
from typing import TYPE_CHECKING, Any

# Python started in a checkout imports this folder, whatever is installed. There, dsl/ and the rest lie beside it.
if not os.path.isdir(os.path.join(__path__[0], "dsl")):
    __path__.append(os.path.dirname(__path__[0]))

from tilewright.backends.c.runtime.threads import get_num_threads, set_num_threads
from tilewright.backends.c.targets import use_prebuilt
from tilewright.calls import copying, forks  # noqa: F401 (each installs itself: behind Tensor.to, and after a fork)
from tilewright.calls.kernel import Kernel
from tilewright.calls.module import Module, compile, load
from tilewright.calls.replaying import replayed
from tilewright.calls.settings import backend
from tilewright.dsl.diagnostics import (
    AssertError,
    BoundsError,
    BuildError,
    LayoutError,
    ParseError,
    RaceError,
    ShapeError,
    TileError,
    TileTypeError,
    TileWarning,
)
from tilewright.tensors.foreign import call_on_arrays
from tilewright.tensors.layouts import BUILTIN as _BUILTIN
from tilewright.tensors.layouts import Layout
from tilewright.tensors.storage import from_storage
from tilewright.tensors.tensor import Tensor, empty_like, tensor

if TYPE_CHECKING:
    from tilewright import ops
    from tilewright.calls.comparison import compare
    from tilewright.calls.gradcheck import gradcheck
    from tilewright.calls.gradient import grad
    from tilewright.calls.tuning import tune
    from tilewright.weights import load_weights, save_weights

RowMajor = _BUILTIN["RowMajor"]
ColMajor = _BUILTIN["ColMajor"]
NCHW = _BUILTIN["NCHW"]
NHWC = _BUILTIN["NHWC"]
nChw8c = _BUILTIN["nChw8c"]
nChw16c = _BUILTIN["nChw16c"]
OIHW = _BUILTIN["OIHW"]
HWIO = _BUILTIN["HWIO"]
OIhw16i16o = _BUILTIN["OIhw16i16o"]

__all__ = [
    "HWIO",
    "NCHW",
    "NHWC",
    "OIHW",
    "AssertError",
    "BoundsError",
    "BuildError",
    "ColMajor",
    "Kernel",
    "Layout",
    "LayoutError",
    "Module",
    "OIhw16i16o",
    "ParseError",
    "RaceError",
    "RowMajor",
    "ShapeError",
    "Tensor",
    "TileError",
    "TileTypeError",
    "TileWarning",
    "backend",
    "call_on_arrays",
    "compare",
    "compile",
    "empty_like",
    "from_storage",
    "get_num_threads",
    "grad",
    "gradcheck",
    "load",
    "load_weights",
    "nChw8c",
    "nChw16c",
    "ops",
    "replayed",
    "save_weights",
    "set_num_threads",
    "tensor",
    "tune",
    "use_prebuilt",
]

# The module of each public name that is imported on first use.
_LAZY_HOMES = {
    "compare": "calls.comparison",
    "grad": "calls.gradient",
    "gradcheck": "calls.gradcheck",
    "load_weights": "weights",
    "save_weights": "weights",
    "tune": "calls.tuning",
}


def load_ipython_extension(shell: Any) -> None:
    """IPython calls this for `%load_ext tilewright`."""
    shell.register_magics(importlib.import_module("tilewright.editor.magic").TileMagics)


def __dir__() -> list[str]:
    """Leaves out the submodules, which are private but for `ops` and `torch`."""
    return __all__


def _import_on_use(name: str) -> Any:
    if name in ("ops", "torch"):
        return importlib.import_module(f"tilewright.{name}")
    if name in _LAZY_HOMES:
        return getattr(importlib.import_module(f"tilewright.{_LAZY_HOMES[name]}"), name)
    raise AttributeError(f"module 'tilewright' has no attribute {name!r}")


if not TYPE_CHECKING:  # or a type checker would accept any attribute
    __getattr__ = _import_on_use
