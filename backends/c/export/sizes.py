"""A kernel's prologue as a C function: what `backends/sizes.py` does before a call from Python."""

from __future__ import annotations

import re
from collections.abc import Sequence

from tilewright.backends.c.emit import c
from tilewright.backends.c.export.interface import Request, scalar_slot
from tilewright.backends.c.export.reports import MOST_VALUES, placeholder
from tilewright.backends.c.vectors import Vectors
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import ShapeError, TileError
from tilewright.dsl.types import DType

_HEAD = "static int tw_solve(int64_t *extents, tw_scalar *scalars, struct tw_failure *failure) {"

# The test for overflow of each i64 operation that can overflow; `r` is the wrapped result.
_OVERFLOWS = {
    **{op: f"__builtin_{op}_overflow({{a}}, {{b}}, &(int64_t){{{{0}}}})" for op in ("add", "sub", "mul")},
    "neg": "{a} == INT64_MIN",
    "abs": "{a} == INT64_MIN",
    "floordiv": "{a} == INT64_MIN && {b} == -1",
    "shl": "{a} && {b} > 0 && ({b} > 63 || {r} >> {b} != {a})",
    "pow": "tw_power_overflows({a}, {b})",
}
_HELPERS = """static int tw_power_overflows(int64_t base, int64_t exponent) {
    for (int64_t power = 1, left = exponent < 65 ? exponent : 65; left > 0; left--)
        if (__builtin_mul_overflow(power, base, &power)) return 1;
    return 0;
}

static int tw_solve_fails(struct tw_failure *failure, int site, int count, const tw_scalar *values) {
    failure->site = site;
    for (int i = 0; i < count; i++) failure->values[i] = values[i].i64;
    return 1;
}"""


class SizeSolver:
    """`source` defines `tw_solve`. It reads the inputs' extents, writes the outputs', and rounds narrow scalars."""

    def __init__(self, request: Request, first_site: int) -> None:
        self.failures: list[TileError] = []
        self._first_site = first_site
        self._vectors = Vectors(request.target)
        self._lines: list[str] = []
        self._names: dict[ir.Var, str] = {}
        kernel = request.kernel
        dims = [(tensor, dim) for tensor in kernel.tensors for dim in range(len(tensor.shape))]
        self._extents = {dim: f"extents[{at}]" for at, dim in enumerate(dims)}

        for at, (var, scalar) in enumerate(zip(kernel.scalars, request.scalars)):
            field = c.show(scalar_slot("scalars", at, var.dtype))
            if scalar.value is not None:
                self._lines.append(f"{field} = {self._vectors.constant(scalar.value, var.dtype)};")
            if var.dtype.is_float and scalar.dtype is not var.dtype:
                self._lines.append(f"{field} = {self._vectors.cast(field, DType.f64, scalar.dtype, 1)};")
            self._names[var] = self._define(var.dtype, field)
        for statement in kernel.prologue:
            self._statement(statement, request)
        for tensor, dim in dims:
            size = tensor.shape[dim]
            if tensor.role == "output" and isinstance(size, ir.Expr):
                self._lines.append(f"{self._extents[tensor, dim]} = {self._value(size, None)};")

        # The kernel has its own copies of the primitives, so these get other names.
        primitives = self._vectors.render()
        own = set(re.findall(r"\btw_\w+", primitives))
        text = "\n".join(
            [primitives, _HELPERS, "", _HEAD, *(f"    {line}" for line in self._lines), "    return 0;", "}"]
        )
        self.source = re.sub(r"\btw_\w+", lambda name: name[0] + "_for_sizes" * (name[0] in own), text)

    def _statement(self, s: ir.Stmt, request: Request) -> None:
        if isinstance(s, ir.Assign):
            self._names[s.var] = self._value(s.value, None)
        elif isinstance(s, ir.Size):
            self._names[s.var] = size = self._value(s.value, s)
            shown, values = placeholder(0, DType.i64), [(size, DType.i64)]
            self._fail(f"{size} < 0", ShapeError(f"{_name(s)} would be negative: {shown}", s.span), values)
            if (fixed := request.sizes.get(s.var)) is not None:
                message = f"{_name(s)} was fixed at {fixed} by the export, and got {shown}"
                self._fail(f"{size} != {fixed}", ShapeError(message, s.span), values)
        else:
            assert isinstance(s, ir.Require)
            condition = self._value(s.condition, s)
            operands = [piece for piece in s.message if isinstance(piece, ir.Expr)][:MOST_VALUES]
            texts = [placeholder(at, operand.dtype) for at, operand in enumerate(operands)]
            error = s.failure([*texts, *["?"] * len(s.operands)])
            self._fail(f"!{condition}", error, [(self._value(operand, None), operand.dtype) for operand in operands])

    def _value(self, e: ir.Expr, exact: ir.Size | ir.Require | None) -> str:
        """In the statement `exact`, i64 arithmetic fails where it would wrap."""
        match e:
            case ir.Read():
                return self._names[e.var]
            case ir.Const():
                return self._define(e.dtype, self._vectors.constant(e.value, e.dtype))
            case ir.Extent():
                return self._extents[e.tensor, e.dim]
            case ir.Cast():
                return self._define(e.dtype, self._vectors.cast(self._value(e.value, None), e.value.dtype, e.to, 1))
            case ir.Bitcast():
                narrowed = self._vectors.cast(self._value(e.value, None), e.value.dtype, e.source, 1)
                return self._define(e.dtype, self._vectors.bitcast(narrowed, e.source, e.to, 1))
        assert isinstance(e, ir.Apply)
        dtype, args = e.args[-1].dtype, [self._value(arg, exact) for arg in e.args]
        result = self._define(e.dtype, self._vectors.apply(e.op, dtype, 1, args))
        if exact and dtype is DType.i64:
            if isinstance(exact, ir.Size) and e.op in ("floordiv", "mod"):
                message = f"{_name(exact)} divides {placeholder(0, dtype)} by zero"
                self._fail(f"!{args[1]}", ShapeError(message, exact.span), [(args[0], dtype)])
            if e.op in _OVERFLOWS:
                overflows = _OVERFLOWS[e.op].format(a=args[0], b=args[-1], r=result)
                self._fail(overflows, ShapeError(f"{_name(exact)} overflows i64", exact.span), [])
        return result

    def _define(self, dtype: DType, text: str) -> str:
        name = f"v{len(self._lines)}"
        self._lines.append(f"{self._vectors.ctype(dtype)} {name} = {text};")
        return name

    def _fail(self, condition: str, error: TileError, values: Sequence[tuple[str, DType]]) -> None:
        site = self._first_site + len(self.failures)
        self.failures.append(error)
        fields = ", ".join(f"{{.{c.show(scalar_slot('s', 0, dtype))[-3:]} = {text}}}" for text, dtype in values)
        array = f"(tw_scalar[]){{{fields}}}" if values else "0"
        self._lines.append(f"if ({condition}) return tw_solve_fails(failure, {site}, {len(values)}, {array});")


def _name(statement: ir.Size | ir.Require) -> str:
    if isinstance(statement, ir.Require):
        return "this condition"
    return f"the size {statement.var.name}" if statement.var.name else "this size"
