"""The C signature of an exported kernel, and the comments that document it."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from tilewright.backends.c.emit import c
from tilewright.backends.c.export.names import ParameterNames, in_ascii
from tilewright.backends.c.machine import Target
from tilewright.dsl import ir
from tilewright.dsl.layouts import format_layout, row_major
from tilewright.dsl.signature import Parameter, Signature
from tilewright.dsl.types import DType, Layout

_WIDTH = 116  # of the text in a comment
_FLOAT_TYPES = {DType.f16: "uint16_t", DType.bf16: "uint16_t", DType.f32: "float", DType.f64: "double"}
_ROLES = {"input": "", "mut": "; changed in place", "output": "; an output"}


class Scalar(NamedTuple):
    """A run-time scalar parameter."""

    dtype: DType  # as declared, so perhaps narrow
    value: ir.Number | None  # if it is fixed, and so not in the C signature


class Request(NamedTuple):
    name: str  # of the files and, spelt in ASCII, of the functions
    signature: Signature
    kernel: ir.Kernel
    layouts: Sequence[Layout]  # for each of `kernel.tensors`
    scalars: Sequence[Scalar]  # for each of `kernel.scalars`
    sizes: Mapping[ir.Var, int]  # those of the prologue that are fixed
    target: Target
    fixed: Sequence[str]  # for people: "stride = 2"

    def padded_to(self, at: int) -> list[int]:
        """Memory covers each dimension of this tensor up to a multiple of these."""
        return [math.prod(self.layouts[at].blocks(axis)) for axis in range(len(self.layouts[at].axes))]


def scalar_slot(array: str, at: int, dtype: DType) -> c.Expr:
    """The member that holds this type, in an array of `tw_scalar`."""
    if dtype.is_float:
        member = "f64"
    elif dtype.compute.kind == "u":
        member = "u64"
    else:
        member = "i64"
    return c.Member(c.Token(array)[at], member)


def _element_type(dtype: DType) -> str:
    if dtype.is_float:
        return _FLOAT_TYPES[dtype]
    if dtype is DType.bool:
        return "bool"
    return f"uint{dtype.bits}_t" if dtype.kind == "u" else f"int{dtype.bits}_t"


class Interface:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.prefix = in_ascii(request.name)
        kernel = request.kernel
        self._tensors = {tensor.name: at for at, tensor in enumerate(kernel.tensors)}
        self._scalars = {var.name: at for at, var in enumerate(kernel.scalars) if request.scalars[at].value is None}
        self._parameters = [
            one
            for one in (*request.signature.parameters, *request.signature.outputs)
            if one.name in self._tensors or one.name in self._scalars
        ]
        names = ParameterNames()
        self._names = {one.name: names.new(one.name) for one in self._parameters}
        self._shapes = {name: names.new(f"{self._names[name].rstrip('_')}_shape") for name in self._tensors}

    def prototype(self, function: Literal["shapes", "run"], numbered: bool = False) -> str:
        """With `numbered`, the parameters are called data0, shape0 and scalar0, and not by the user's names."""
        rows = []
        for one in self._parameters:
            if one.name in self._scalars:
                rows.append(self._declare_scalar(one.name, numbered))
            else:
                rows.append(self._declare_tensor(one.name, function, numbered))
        rows.append("int threads, tilewright_error *error" if function == "run" else "tilewright_error *error")
        return f"int {self.prefix}_{function}(\n    " + ",\n    ".join(filter(None, rows)) + ")"

    def about(self, *also_fixed: str) -> list[str]:
        """Lines for a comment."""
        request = self.request
        lines = ["The kernel is", "", *_item(request.signature.text)]
        if request.signature.doc:
            lines += ["", *request.signature.doc.splitlines()]
        if fixed := [*request.fixed, *also_fixed]:
            lines += ["", *textwrap.wrap(f"Fixed: {', '.join(fixed)}.", _WIDTH)]
        return lines

    def declarations(self) -> list[str]:
        """The two functions, with their comments."""
        run = [
            "Runs the kernel. Tensors are dense. A shape lists the sizes in the order below, whatever the layout, and",
            "a `*` group is one size: the product of its axes. No output or `mut` tensor may overlap another tensor.",
            "",
            *(line for one in self._parameters for line in _item(f"{self._names[one.name]}: {self._describe(one)}")),
            "    threads: the most to use, or 0 for OMP_NUM_THREADS, or else one on each CPU",
            "    error: receives the line and the message of a failure; may be null",
            "",
            "Returns TILEWRIGHT_OK, which is 0, or another tilewright_status.",
        ]
        shapes = f"/* Checks the sizes as {self.prefix}_run does, and writes the shape of each output. */"
        return [f"{comment(run)}\n{self.prototype('run')};", f"{shapes}\n{self.prototype('shapes')};"]

    def _declare_scalar(self, name: str, numbered: bool) -> str:
        at = self._scalars[name]
        dtype = self.request.scalars[at].dtype
        ctype = _element_type(dtype.compute if dtype.is_float else dtype)
        return f"{ctype} scalar{at}" if numbered else f"{ctype} {self._names[name]}"

    def _declare_tensor(self, name: str, function: str, numbered: bool) -> str:
        at = self._tensors[name]
        tensor = self.request.kernel.tensors[at]
        data, shape = (f"data{at}", f"shape{at}") if numbered else (self._names[name], self._shapes[name])
        parts = []
        if function == "run":
            const = "const " if tensor.role == "input" else ""
            parts.append(f"{const}{_element_type(tensor.dtype)} *{data}")
        if tensor.shape:
            const = "" if function == "shapes" and tensor.role == "output" else "const "
            parts.append(f"{const}int64_t {shape}[{len(tensor.shape)}]")
        return ", ".join(parts)

    def _describe(self, parameter: Parameter) -> str:
        if (at := self._scalars.get(parameter.name)) is not None:
            default = "" if parameter.default is None else f"; the kernel's default is {parameter.default}"
            return f"{self.request.scalars[at].dtype}{default}"
        at = self._tensors[parameter.name]
        tensor, layout = self.request.kernel.tensors[at], self.request.layouts[at]
        sizes = ", ".join(f"*{dim.text.lstrip('*')}" if dim.is_group else dim.text for dim in parameter.dims)
        order = "row-major" if layout.order == row_major(layout.axes).order else f"in {format_layout(layout)}"
        text = f"{tensor.dtype}[{sizes}], {order}"
        blocks = zip(layout.axes, self.request.padded_to(at))
        if padded := [f"{axis} to a multiple of {block}" for axis, block in blocks if block > 1]:
            text += f"; allocate for {' and '.join(padded)}"
        return text + _ROLES[tensor.role]


def _item(text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8)


def comment(lines: Sequence[str]) -> str:
    """Nothing in `lines` can end the comment, open another, continue a line, or reorder the text on screen."""
    printable = ("".join(one if one.isprintable() else " " for one in line) for line in lines)
    safe = [re.sub(r"(\*(?=/)|/(?=\*)|\?(?=\?))", r"\1 ", line).rstrip("\\ ") for line in printable]
    return "\n".join([f"/* {safe[0]}", *(f" * {line}".rstrip() for line in safe[1:]), " */"])
