"""A kernel's prologue as a C function. The rules for sizes are in the IR already, as `Require` statements."""

from __future__ import annotations

import re

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors import Vectors
from tilewright.backends.c.export.interface import Request, scalar_slot
from tilewright.backends.c.export.reports import placeholder
from tilewright.backends.c.program import MOST_REPORTED
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import ShapeError, TileError
from tilewright.dsl.types import DType

_FUNCTION = """\
static int tw_solve_fails(struct tw_failure *failure, int site, int count, const tw_scalar *values) {{
    failure->site = site;
    for (int i = 0; i < count; i++) failure->values[i] = values[i].i64;
    return 1;
}}

static int tw_solve(int64_t *extents, tw_scalar *scalars, struct tw_failure *failure) {{
    tw_scalar shown[TW_MAX_VALUES];
    int64_t wrapped;
{lines}
    return 0;
}}"""
_OVERFLOW_TESTS = {f"{op}_overflows": f"__builtin_{op}_overflow" for op in ("add", "sub", "mul")}
_HELPER_NAME = re.compile(r"\btw_\w+")


class SizeSolver:
    """`source` defines `tw_solve`. It reads the inputs' extents, writes the outputs', and settles the scalars."""

    def __init__(self, request: Request, first_site: int) -> None:
        self.failures: list[TileError] = []
        self._request = request
        self._first_site = first_site
        self._vectors = Vectors(request.target)
        self._lines: list[str] = []
        self._variables: dict[ir.Var, c.Expr] = {}
        self._computed: dict[ir.Expr, c.Expr] = {}  # a check shares nodes with the statement that it guards
        dims = [(tensor, dim) for tensor in request.kernel.tensors for dim in range(len(tensor.shape))]
        self._extents = {dim: c.Token("extents")[at] for at, dim in enumerate(dims)}

        self._settle_scalars()
        for statement in ir.checked_prologue(request.kernel):
            self._statement(statement)
        for (tensor, dim), extent in self._extents.items():
            size = tensor.shape[dim]
            if tensor.role == "output" and isinstance(size, ir.Expr):
                self._assign(extent, self._value(size))

    @property
    def source(self) -> str:
        """The kernel in the same file has its own copies of the primitives, so these get other names."""
        primitives = self._vectors.render()
        taken = set(_HELPER_NAME.findall(primitives))
        function = _FUNCTION.format(lines="\n".join(f"    {line}" for line in self._lines))
        return _HELPER_NAME.sub(
            lambda name: f"{name[0]}_for_sizes" if name[0] in taken else name[0], f"{primitives}\n{function}"
        )

    def _settle_scalars(self) -> None:
        """Fills in those that the export fixed, and rounds narrow floats, which the caller passes as `float`."""
        for at, (var, scalar) in enumerate(zip(self._request.kernel.scalars, self._request.scalars)):
            slot = scalar_slot("scalars", at, var.dtype)
            if scalar.value is not None:
                self._assign(slot, self._vectors.constant(scalar.value, var.dtype))
            if var.dtype.is_float and scalar.dtype is not var.dtype:
                self._assign(slot, self._vectors.cast(slot, DType.f64, scalar.dtype, 1))
            self._variables[var] = self._define(var.dtype, slot)

    def _statement(self, statement: ir.Stmt) -> None:
        if isinstance(statement, ir.Require):
            self._require(statement)
            return
        assert isinstance(statement, ir.Assign | ir.Size)
        self._variables[statement.var] = self._value(statement.value)
        if isinstance(statement, ir.Size) and statement.var in self._request.sizes:
            self._require(_is_as_fixed(statement, self._request.sizes[statement.var]))

    def _require(self, check: ir.Require) -> None:
        condition = self._value(check.condition)
        shown = [piece for piece in check.message if isinstance(piece, ir.Expr)][:MOST_REPORTED]
        values = [self._value(operand) for operand in shown]
        site = self._first_site + len(self.failures)
        placeholders = [placeholder(at, operand.dtype) for at, operand in enumerate(shown)]
        self.failures.append(check.failure(placeholders + ["?"] * len(check.operands)))  # labels are not shown

        self._lines.append(f"if ({c.show(c.unary('!', condition))}) {{")
        for at, (operand, value) in enumerate(zip(shown, values)):
            self._assign(scalar_slot("shown", at, operand.dtype), value, indent="    ")
        fails = c.call("tw_solve_fails", c.Token("failure"), site, len(shown), c.Token("shown") if shown else 0)
        self._lines += [f"    return {c.show(fails)};", "}"]

    def _value(self, expr: ir.Expr) -> c.Expr:
        if isinstance(expr, ir.Read):
            return self._variables[expr.var]
        if isinstance(expr, ir.Extent):
            return self._extents[expr.tensor, expr.dim]
        if expr not in self._computed:
            self._computed[expr] = self._define(expr.dtype, self._compute(expr))
        return self._computed[expr]

    def _compute(self, expr: ir.Expr) -> c.Expr:
        vectors = self._vectors
        match expr:
            case ir.Const():
                return vectors.constant(expr.value, expr.dtype)
            case ir.Cast():
                return vectors.cast(self._value(expr.value), expr.value.dtype, expr.to, 1)
            case ir.Bitcast():
                narrowed = vectors.cast(self._value(expr.value), expr.value.dtype, expr.source, 1)
                return vectors.bitcast(narrowed, expr.source, expr.to, 1)
        assert isinstance(expr, ir.Apply)
        arguments = [self._value(argument) for argument in expr.args]
        if expr.op in _OVERFLOW_TESTS:
            return c.call(_OVERFLOW_TESTS[expr.op], *arguments, c.unary("&", c.Token("wrapped")))
        return vectors.apply(expr.op, expr.args[-1].dtype, 1, arguments)

    def _define(self, dtype: DType, value: c.Expr) -> c.Expr:
        name = f"v{len(self._lines)}"
        self._lines.append(f"{self._vectors.ctype(dtype)} {name} = {c.show(value)};")
        return c.Token(name)

    def _assign(self, place: c.Expr, value: c.Expr, indent: str = "") -> None:
        self._lines.append(f"{indent}{c.show(c.binary('=', place, value))};")


def _is_as_fixed(size: ir.Size, fixed: int) -> ir.Require:
    build = ir.Builder(size.span)
    subject = f"the size {size.var.name}" if size.var.name else "this size"
    message = (f"{subject} was fixed at {fixed} by the export, and got ", size.value)
    return ir.Require(size.span, build.apply("eq", size.value, build.const(fixed)), ShapeError, message)
