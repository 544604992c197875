"""The typed IR that both backends start from.

A `Kernel` is monomorphic: element types, layouts, constants, optional and `fn` arguments are fixed, and every `fn` and
kernel that it calls is inlined. Only sizes and scalars are left for run time. Nodes compare by identity.

Expressions have no effects besides bounds errors, and all of their operands are evaluated. An expression's `dtype` is
never narrow, and its `axes` are ordered by `Axis.serial`. Operands broadcast by axis; conversions are explicit.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from tilewright.dsl.diagnostics import Label, Span, TileError
from tilewright.dsl.types import DType, Layout

_serials = itertools.count()

Number: TypeAlias = bool | int | float
Groups: TypeAlias = tuple[tuple[int, int], ...]  # see `View`
Reduction: TypeAlias = Literal["sum", "prod", "max", "min", "any", "all", "argmax", "argmin"]
Running: TypeAlias = Literal["sum", "prod", "max", "min"]
Side: TypeAlias = Literal["start", "stop"]


@dataclass(frozen=True, eq=False)
class Axis:
    """A run of coordinates, bound by a `DefineAxis` or a `Tiles`."""

    name: str
    serial: int = field(default_factory=_serials.__next__)


Axes: TypeAlias = tuple[Axis, ...]


def union(*groups: Iterable[Axis]) -> Axes:
    return tuple(sorted({axis for group in groups for axis in group}, key=lambda axis: axis.serial))


@dataclass(frozen=True, eq=False)
class Var:
    """A scalar or tile variable. It is set before it is read on every path, perhaps in both arms of an `If`."""

    name: str  # empty for the checker's own temporaries
    dtype: DType
    axes: Axes = ()


@dataclass(frozen=True, eq=False)
class Tensor:
    """Memory, indexed logically. A `*B` group is one dimension.

    Parameters and outputs are stored as the caller's geometry says, whatever `layout` is.
    """

    name: str
    dtype: DType
    shape: tuple[Expr | Axis, ...]  # i64 scalars that never change; an Axis only in scratch
    role: Literal["input", "mut", "output", "scratch", "view", "table"]
    layout: Layout | None = None  # for scratch, None is row-major
    values: tuple[Number, ...] = ()  # a table's elements, row-major


# Expressions


@dataclass(frozen=True, eq=False)
class Expr:
    dtype: DType
    axes: Axes
    span: Span


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: Number  # fits an integer dtype; a float is rounded to its dtype where it is used


@dataclass(frozen=True, eq=False)
class Read(Expr):
    var: Var


@dataclass(frozen=True, eq=False)
class Coord(Expr):
    """The i64 tile of an axis's own coordinates."""

    axis: Axis


@dataclass(frozen=True, eq=False)
class Bound(Expr):
    """An axis's `.start` or `.stop`. `stop` is never less than `start`."""

    axis: Axis
    side: Side


@dataclass(frozen=True, eq=False)
class Extent(Expr):
    """The size of a dimension of the argument given for a tensor parameter. Only in the prologue."""

    tensor: Tensor
    dim: int


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """An op in `primitives.APPLY_OPS`. All operands have one dtype, but for the bool condition of `where`."""

    op: str
    args: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Cast(Expr):
    """Converts to `to`, which may be narrow, rounding once; `dtype` is `to.compute`."""

    value: Expr
    to: DType


@dataclass(frozen=True, eq=False)
class Bitcast(Expr):
    """Converts `value` to `source` as a store would, and loads those bits as `to`, a type of the same width."""

    value: Expr
    source: DType
    to: DType


@dataclass(frozen=True, eq=False)
class Detach(Expr):
    """`value`, without a gradient. Only in IR that is still to be differentiated, so no backend sees it."""

    value: Expr


@dataclass(frozen=True, eq=False)
class Load(Expr):
    """Indices are i64. `fallback` stands in for elements outside the tensor, and its axes count among the load's."""

    tensor: Tensor
    indices: tuple[Expr, ...]
    fallback: Expr | None = None


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """`value` has this node's dtype, but for argmax and argmin, which run over one axis and give i64."""

    op: Reduction
    value: Expr
    over: Axes


@dataclass(frozen=True, eq=False)
class Scan(Expr):
    """The running reduction along an axis of `value`, each element included. It is never of bools."""

    op: Running
    value: Expr
    over: Axis
    reverse: bool = False  # it runs from the last coordinate to the first


@dataclass(frozen=True, eq=False)
class ArgSort(Expr):
    """The i64 coordinates that put `value`, which is not bool, in order. It is stable, and NaN is last either way."""

    value: Expr
    over: Axis
    descending: bool


@dataclass(frozen=True, eq=False)
class Dot(Expr):
    """The sum of products over `over`, each of which is an axis of one operand at least."""

    left: Expr
    right: Expr
    over: Axes


# Statements


@dataclass(frozen=True, eq=False)
class Stmt:
    span: Span


Block: TypeAlias = tuple[Stmt, ...]
Text: TypeAlias = tuple[str | Expr, ...]  # pieces of a message, joined without spaces


@dataclass(frozen=True, eq=False)
class Assign(Stmt):
    """`value` has the variable's dtype, and is broadcast to its axes."""

    var: Var
    value: Expr


@dataclass(frozen=True, eq=False)
class Size(Stmt):
    """Sets an i64 variable once, in exact arithmetic. `sizes.py` has the rules."""

    var: Var
    value: Expr


@dataclass(frozen=True, eq=False)
class DefineAxis(Stmt):
    axis: Axis
    start: Expr
    stop: Expr  # the axis is empty if this is not above `start`


@dataclass(frozen=True, eq=False)
class Store(Stmt):
    """`value` has `tensor.dtype.compute`, and is rounded or wrapped. It and `condition` have only the indices' axes."""

    tensor: Tensor
    indices: tuple[Expr, ...]
    value: Expr
    condition: Expr | None = None
    atomic: str | None = None  # the `Apply` op that updates the old element: add mul and or xor maximum minimum
    alone: bool = False  # no other iteration of a `parallel` meets this `atomic`: it only repeats its own indices


@dataclass(frozen=True, eq=False)
class Alloc(Stmt):
    """Makes a scratch tensor of zeros, which lives to the end of the enclosing loop body."""

    tensor: Tensor


@dataclass(frozen=True, eq=False)
class View(Stmt):
    """Makes `tensor` another name for the elements of `source`, in logical order.

    Each group `(m, n)` turns the next m dimensions of the source into the next n of the view; either may be 0 for
    dimensions of size 1. A `strict` view comes from `reshape`: each group but `(1, 1)` must be evenly strided.
    Otherwise n is 1, and any storage will do.

    With `starts`, it is a part of the source, and lies inside it: each group is `(1, 1)`, for a run of coordinates from
    that start, or `(1, 0)`, for that one coordinate. Any storage will do for a part, and for every view made from one.
    """

    tensor: Tensor
    source: Tensor
    groups: Groups
    strict: bool
    starts: tuple[Expr, ...] = ()  # i64 scalars, one for each dimension of the source


@dataclass(frozen=True, eq=False)
class Copy(Stmt):
    """Fills a tensor from another of the same dtype and shape, with which it shares no memory."""

    tensor: Tensor
    source: Tensor


@dataclass(frozen=True, eq=False)
class Range:
    """Python's `range`, except that a step of 0 gives nothing. The body never assigns `var`."""

    var: Var
    start: Expr
    stop: Expr
    step: Expr


@dataclass(frozen=True, eq=False)
class Tiles:
    """Cuts `start` to `stop` into axes of at most `size` coordinates. `size` is positive; None lets a backend pick."""

    axis: Axis
    start: Expr
    stop: Expr
    size: Expr | None


@dataclass(frozen=True, eq=False)
class Loop(Stmt):
    """Nested ranges, outermost first. A range's bounds are evaluated each time that it starts."""

    ranges: tuple[Range | Tiles, ...]
    body: Block
    parallel: bool
    unchecked: bool = False  # the source waives the C backend's race check; the interpreter still checks


@dataclass(frozen=True, eq=False)
class Forever(Stmt):
    """`while`: the body holds the test."""

    body: Block


@dataclass(frozen=True, eq=False)
class Break(Stmt):
    """Leaves the nearest `Forever`, or all ranges of the nearest `Loop`, which is not parallel."""


@dataclass(frozen=True, eq=False)
class If(Stmt):
    """Only variables outlive an arm: axes and tensors made in one do not."""

    condition: Expr
    then: Block
    otherwise: Block


@dataclass(frozen=True, eq=False)
class Require(Stmt):
    """Raises `error` unless every element of `condition` holds. Also stands for `assert`. Messages hold scalars."""

    condition: Expr
    error: type[TileError]
    message: Text
    labels: tuple[tuple[Span, Text], ...] = ()
    notes: tuple[str, ...] = ()

    def failure(self, values: Iterable[object]) -> TileError:
        """The error, given the values of `operands`."""
        remaining = iter(values)

        def fill(text: Text) -> str:
            return "".join(piece if isinstance(piece, str) else str(next(remaining)) for piece in text)

        message = fill(self.message)
        return self.error(message, self.span, [Label(span, fill(text)) for span, text in self.labels], self.notes)

    @property
    def operands(self) -> list[Expr]:
        texts = (self.message, *(text for _, text in self.labels))
        return [piece for text in texts for piece in text if isinstance(piece, Expr)]


@dataclass(frozen=True, eq=False)
class Print(Stmt):
    items: tuple[str | Expr, ...]


@dataclass(frozen=True, eq=False)
class Breakpoint(Stmt):
    """A place where the debugger can stop. IR for stepping has one before each statement of the source.

    Only there has it `names`, which the user can see here, and `translate`. That gives statements for the text of an
    expression, of which the last is a `Print` of its values.
    """

    is_written: bool = True  # the source says `breakpoint()`
    names: tuple[str, ...] = ()
    translate: Callable[[str], Block] | None = None


@dataclass(frozen=True, eq=False)
class Custom(Stmt):
    """Sets `outputs` to `results`, and gives them a hand-written gradient. Like `Detach`, it reaches no backend.

    In the gradient, `seeds` stand for those of the outputs, `rule` runs, and `gradients` are then those of `inputs`.
    """

    name: str  # of the rule
    inputs: tuple[Expr | Tensor, ...]
    results: tuple[Expr | Tensor, ...]  # empty if the outputs are set already
    outputs: tuple[Var | Tensor, ...]
    seeds: tuple[Var | Tensor, ...]
    rule: Block
    gradients: tuple[Expr | Tensor | None, ...]  # None where the rule gives none


@dataclass(frozen=True, eq=False)
class Kernel:
    """`prologue` runs before outputs exist: it finds every size from `Extent`s and scalars, and checks them.

    It holds only `Size`, `Assign` and `Require` on scalars, each variable is set once and for all, and it reads no
    tensor's elements. After it, each of `tensors` has the shape that it declares. Outputs start as zeros.
    """

    name: str
    span: Span
    tensors: tuple[Tensor, ...]  # the tensor parameters that were given, in order, then the outputs
    scalars: tuple[Var, ...]  # the run-time scalar parameters, in order; never assigned
    prologue: Block
    body: Block
