"""What a caller needs to know of a kernel, and what it must decide before the kernel has an IR."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal, NamedTuple, Protocol

from tilewright.dsl.diagnostics import Span
from tilewright.dsl.types import DType, Layout

GRADIENT_PREFIXES = ("d", "grad_")  # the gradient of `y` is called `dy` or `grad_y`


class Dimension(NamedTuple):
    text: str  # as written: "2 * H"
    name: str | None  # the size name, if the dimension is `N`, `*B` or `P = ...`
    is_group: bool


class Parameter(NamedTuple):
    """A parameter or an output."""

    name: str
    span: Span
    text: str  # its type, as written
    kind: Literal["tensor", "scalar", "const", "fn"]
    dtype: DType | str | None = None  # a string names a type variable; None for `fn`
    dims: tuple[Dimension, ...] = ()
    layout_axes: tuple[str, ...] | None = None  # the axis names of its `in` clause, if it has one
    layout_variable: str | None = None
    fixed_layout: bool = False  # `in NHWC`; the layout itself may depend on T, so it is read from the IR
    mutable: bool = False
    optional: bool = False
    required: bool = True
    default: Hashable = None  # for `fn`, a function as `Choice.arguments` takes it
    gradient_of: str = ""  # in a gradient's signature: the tensor whose gradient this is
    is_scalar: bool = False  # an output that is written without a shape; to a caller, a tensor of no dimensions


class Signature(NamedTuple):
    name: str
    span: Span
    text: str  # on one line
    doc: str | None
    type_variables: tuple[tuple[str, Literal["float", "integer", "number"]], ...]
    layout_variables: tuple[tuple[str, tuple[str, ...]], ...]
    parameters: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]


class Machine(Hashable, Protocol):
    """What tile source can ask about the CPU. A row of the C backend's machine table is one."""

    @property
    def vector_bytes(self) -> int: ...

    def panel_width(self, dtype: DType) -> int: ...


class _NoMachine:
    """For IR that no particular CPU is to run. These numbers only affect speed, so those of a common CPU will do."""

    vector_bytes = 32

    def panel_width(self, dtype: DType) -> int:
        return 8 if dtype.bits == 64 else 16


class ExactFloat(float):
    """A `const float` in a `Choice`. Each compiles to other code, so -0.0 is not 0.0 here, and NaN is NaN."""

    def __eq__(self, other: object) -> bool:
        return repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))


class Choice(NamedTuple):
    """All that one call fixes at compile time."""

    types: tuple[tuple[str, DType], ...] = ()
    layouts: tuple[tuple[str, Layout], ...] = ()  # of layout variables
    # The layout of the argument for each tensor parameter that has neither a fixed layout nor a layout variable, where
    # it has exactly one (it is dense, and has no `*B` group of another rank than 1).
    argument_layouts: tuple[tuple[str, Layout], ...] = ()
    arguments: tuple[tuple[str, Hashable], ...] = ()  # of every `const` and `fn` parameter
    absent: frozenset[str] = frozenset()  # optional parameters that are None
    machine: Machine = _NoMachine()
    gradient_order: int = 0  # how many times the IR is still to be differentiated
    is_stepping: bool = False  # the IR is for the debugger
