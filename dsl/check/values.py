"""What a name or an expression can mean while a kernel is checked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.check.precision import NOTHING_LOST, Precision, after_operation
from tilewright.dsl.definitions import ConstantDef, Definition, FunctionDef, KernelDef, LayoutDef
from tilewright.dsl.diagnostics import Span, TileTypeError
from tilewright.dsl.primitives import Primitive
from tilewright.dsl.types import DType, Layout

Dependencies: TypeAlias = frozenset[ir.Var | ir.Axis]  # the parallel variables that something may vary with

_LARGEST_FORMULA = 200  # nodes; formulas are copied, so this stops them from doubling without end


class Value(NamedTuple):
    """A scalar or a tile."""

    expr: ir.Expr
    # The same scalar in terms of variables that never change, so that it can be moved, and compared with others.
    formula: ir.Expr | None = None
    weak: bool = False  # held as i64 or f64 until it takes the type that it meets
    exact: bool = False  # made only of literals, constants and sizes
    depends: Dependencies = frozenset()
    loads: bool = False  # evaluating `expr` reads a tensor
    depth: int = 1  # of `expr`
    weight: int = 1  # nodes in `formula`
    size_name: str | None = None  # this is a bare size name, or a bare axis over one
    axis: ir.Axis | None = None  # this is a bare axis
    precision: Precision = NOTHING_LOST

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def axes(self) -> ir.Axes:
        return self.expr.axes

    @property
    def span(self) -> Span:
        return self.expr.span

    @property
    def constant(self) -> ir.Number | None:
        return self.expr.value if isinstance(self.expr, ir.Const) else None

    @property
    def is_leaf(self) -> bool:
        return isinstance(self.expr, ir.Const | ir.Read | ir.Coord | ir.Bound)

    @property
    def fits_i64(self) -> bool:
        """False for a constant that is too large to exist at run time, where it could be shown."""
        return abs(self.constant or 0) < 2**63

    def at(self, span: Span) -> Value:
        """The value of a name, where the name is used."""
        fields: dict[str, Any] = vars(self.expr) | {"span": span}
        expr = type(self.expr)(**fields)
        return self._replace(expr=expr, formula=expr if self.formula is self.expr else self.formula)


def constant(number: ir.Number, dtype: DType, span: Span) -> Value:
    expr = ir.Builder(span).const(number, dtype)
    return Value(expr, expr, exact=not dtype.is_float)


def literal(number: ir.Number, span: Span) -> Value:
    if isinstance(number, bool):
        return constant(number, DType.bool, span)
    dtype = DType.f64 if isinstance(number, float) else DType.i64
    return constant(number, dtype, span)._replace(weak=True, exact=True)


def unchanging(var: ir.Var, span: Span) -> Value:
    expr = ir.Builder(span).read(var)
    return Value(expr, expr)


def derived(expr: ir.Expr, operands: Sequence[Value], formula: ir.Expr | None = None) -> Value:
    """The value of `expr`, whose operands are these."""
    weight = 1 + sum(operand.weight for operand in operands)
    return Value(
        expr,
        formula if weight <= _LARGEST_FORMULA else None,
        depends=frozenset().union(*(operand.depends for operand in operands)),
        loads=any(operand.loads for operand in operands),
        depth=1 + max((operand.depth for operand in operands), default=0),
        weight=weight if formula else 1,
        precision=_precision_of(expr, operands),
    )


def _precision_of(expr: ir.Expr, operands: Sequence[Value]) -> Precision:
    if isinstance(expr, ir.Apply | ir.Reduce | ir.Scan):
        return after_operation(expr.op, expr.dtype, operands, expr.span)
    if isinstance(expr, ir.Dot):
        return after_operation("dot", expr.dtype, operands, expr.span)
    return NOTHING_LOST


class Variable(NamedTuple):
    var: ir.Var
    value: Value  # a read of `var`, with what is known of it at this point
    level: int  # regions around its first assignment
    first: Span
    literal: Value | None = None  # the untyped constant that it holds, if any


class LayoutValue(NamedTuple):
    layout: Layout | None  # None while only the call can tell
    axes: tuple[str, ...]
    declared: bool = True  # stated in the program, not just found in an argument


class Cut(NamedTuple):
    """What a part takes of one dimension. Each `expr` here is a formula."""

    start: Value
    stop: Value
    size: Value | None  # None where an index picks one coordinate, and the dimension goes
    is_whole: bool = False


class Part(NamedTuple):
    base: TensorRef  # never a part itself
    cuts: tuple[Cut, ...]


class TensorRef:
    """A tensor, as one kernel sees it."""

    def __init__(self, tensor: ir.Tensor, sizes: Sequence[Value], layout: LayoutValue | None, level: int) -> None:
        self.tensor = tensor
        self.name = tensor.name
        self.sizes = list(sizes)  # of each dimension; an axis for such a dimension of scratch
        self.layout = layout  # None if it is not known
        self.level = level  # regions around its allocation
        self.role: str = tensor.role  # as for a Tensor, or "result", "copy" or "chosen"
        self.root = self  # whose memory it is
        self.viewed: tuple[TensorRef, ir.Groups] | None = None  # a view's source and groups
        self.part: Part | None = None  # this is one
        self.within: tuple[Part, ...] = ()  # the parts that it is, or is a view of
        self.is_scalar = False  # a scalar output, whose name loads and stores its one element
        self.touched = False  # of a root: it may have been used
        self.weak = False  # a table of literals

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def writable(self) -> bool:
        return self.role in ("mut", "output", "scratch", "result")

    @property
    def depends(self) -> Dependencies:
        """The parallel variables that its place in the root may vary with."""
        cuts = (cut for part in self.within for cut in part.cuts)
        return frozenset().union(*(cut.start.depends | cut.stop.depends for cut in cuts))

    @property
    def sample_indices(self) -> str:
        """For a message: `i, j`."""
        return ", ".join("ijklmnpq"[: len(self.sizes)])

    def alias(self, name: str, role: str) -> TensorRef:
        other = TensorRef(self.tensor, self.sizes, self.layout, self.level)
        other.name, other.role, other.root, other.viewed, other.weak = name, role, self.root, self.viewed, self.weak
        other.part, other.within = self.part, self.within
        return other


class Unusable(NamedTuple):
    """A name that exists, but has no value here. Without a message, its value is just not known yet."""

    message: str = ""
    note: str = ""


class Undecided(Exception):
    """The statement depends on something that only a call fixes, or on an error already reported."""


# A list is a tuple of the language.
Meaning: TypeAlias = "Value | TensorRef | DType | LayoutValue | Definition | Primitive | str | list[Meaning] | None"


class Binding(NamedTuple):
    meaning: Meaning | Variable | Unusable
    level: int
    fixed: str = ""  # what it is, if it cannot be assigned


def axes_text(axes: Iterable[ir.Axis]) -> str:
    return ", ".join(axis.name for axis in axes)


def type_text(dtype: DType, axes: ir.Axes) -> str:
    return f"{dtype}[{axes_text(axes)}]" if axes else str(dtype)


def describe(meaning: Meaning) -> str:
    match meaning:
        case Value(axis=ir.Axis()):
            return "an axis"
        case Value():
            if meaning.weak and not meaning.axes:
                return "a float" if meaning.dtype.is_float else "an integer"
            return f"a tile {type_text(meaning.dtype, meaning.axes)}" if meaning.axes else f"a scalar {meaning.dtype}"
        case TensorRef():
            return "a table" if meaning.role == "table" else "a tensor"
        case DType():
            return "an element type"
        case LayoutValue() | LayoutDef():
            return "a layout"
        case KernelDef():
            return "a kernel"
        case FunctionDef() | Primitive():
            return "a function"
        case ConstantDef():
            return "a constant"
        case list():
            return f"a tuple of {len(meaning)}"
        case str():
            return "a string"
    return "None"


def mismatch(text: str, meaning: Meaning, wanted: str, span: Span, *notes: str) -> TileTypeError:
    return TileTypeError(f"expected {wanted}, but `{text}` is {describe(meaning)}", span, notes=notes)


def count(number: int, noun: str, plural: str = "") -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number} {plural or noun + 's'}"
