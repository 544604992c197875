"""Reads a kernel's header: its generics, parameters and outputs, as far as they are the same for every call."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal

from tilewright.dsl import limits
from tilewright.dsl.check import constants, names, numbers
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import LayoutValue, Meaning, Value, count, describe, mismatch
from tilewright.dsl.definitions import FunctionDef, KernelDef, LayoutDef
from tilewright.dsl.diagnostics import LayoutError, ShapeError, Span, TileTypeError
from tilewright.dsl.primitives import Primitive
from tilewright.dsl.signature import Dimension, Parameter, Signature
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType

# The commonest types come first, since a load tries them in this order.
TYPE_CLASSES: dict[str, tuple[DType, ...]] = {
    "float": (DType.f32, DType.f64, DType.f16, DType.bf16),
    "integer": (DType.i32, DType.i64, DType.u32, DType.u64, DType.u8, DType.i8, DType.i16, DType.u16),
}
TYPE_CLASSES["number"] = TYPE_CLASSES["float"] + TYPE_CLASSES["integer"]


def read(cx: Context, kernel: KernelDef) -> Signature:
    generics, parameters, outputs = kernel.node.generics, kernel.node.parameters, kernel.node.outputs
    if len(generics.children) + len(parameters.children) + len(outputs.children) > limits.PARAMETERS:
        raise TileTypeError(f"{kernel.name} has more parameters than the limit of {limits.PARAMETERS}", kernel.span)
    seen = set()
    for name in (node.identifier for node in (*generics, *parameters, *outputs)):
        if name.name in seen:
            raise TileTypeError(f"{kernel.name} declares {name.name} twice", name.span, notes=["rename one of them"])
        seen.add(name.name)

    types: dict[str, Literal["float", "integer", "number"]] = {}
    layouts: dict[str, tuple[str, ...]] = {}
    for generic in generics:
        name, kind, axes = generic.identifier, generic.bound, generic.axes
        if kind.name == "layout" and axes:
            layouts[name.name] = constants.distinct_axes(axes.children)
        elif kind.name in TYPE_CLASSES and not axes:
            types[name.name] = kind.value
        else:
            note = "write [T: float], [T: integer], [T: number] or [L: layout(n, c, h, w)]; sizes need no declaration"
            raise TileTypeError(f"`{kind.text}` is not a kind of generic", kind.span, notes=[note])

    reader = _Reader(cx, kernel, set(types), layouts)
    inputs = tuple(reader.parameter(node, is_output=False) for node in parameters)
    results = tuple(reader.parameter(node, is_output=True) for node in outputs)
    groups = {dimension.text for parameter in inputs for dimension in parameter.dims}
    for output in results:
        for group in (dimension.text for dimension in output.dims if dimension.is_group):
            if group not in groups:
                note = f"an output's {group} copies the shape of a parameter's {group}"
                raise ShapeError(f"no parameter has the group {group}", output.span, notes=[note])
    text = kernel.name
    if generics:
        text += f"[{', '.join(generic.text for generic in generics)}]"
    text += f"({', '.join(node.text for node in parameters)})"
    if results:
        text += f" -> ({', '.join(node.text for node in outputs)})"
    type_variables, layout_variables = tuple(types.items()), tuple(layouts.items())
    return Signature(kernel.name, kernel.span, text, kernel.doc, type_variables, layout_variables, inputs, results)


def is_open_layout(clause: Node) -> bool:
    """`in layout(o, i, h, w)`"""
    return names.called_name(clause) == "layout"


def function_argument(meaning: Meaning, text: str, span: Span) -> Hashable:
    """A function, in the form that `Choice.arguments` takes."""
    if not isinstance(meaning, FunctionDef | Primitive | DType):
        raise mismatch(text, meaning, "a function", span, "pass the name of a `fn` or a builtin, without calling it")
    return meaning if isinstance(meaning, FunctionDef) else meaning.name


def check_constant(cx: Context, value: Value, parameter: Parameter, text: str) -> None:
    if value.constant is None and not cx.is_unknown(value):
        note = f"pass a literal or a constant, or drop `const` from {parameter.name}"
        message = f"{parameter.name} must be known at compile time, and `{text}` is not"
        raise TileTypeError(message, value.span, notes=[note])
    if parameter.dtype is DType.f64:
        has_the_type = value.dtype is not DType.bool
    elif parameter.dtype is DType.bool:
        has_the_type = value.dtype is DType.bool
    else:
        has_the_type = value.dtype.is_integer
    if not has_the_type:
        raise mismatch(text, value, f"{parameter.name}: {parameter.text}", value.span)


class _Reader:
    def __init__(self, cx: Context, kernel: KernelDef, types: set[str], layouts: dict[str, tuple[str, ...]]) -> None:
        self.cx, self.kernel, self.types, self.layouts = cx, kernel, types, layouts

    def parameter(self, node: Node, is_output: bool) -> Parameter:
        name, written, default = node.identifier, node.type, node.default
        mutable, const, optional = bool(node.mutable), bool(node.const), bool(node.optional)
        type_name, shape, layout = written.element, written.shape, written.layout

        def refuse(message: str, note: str) -> TileTypeError:
            return TileTypeError(message, node.span, notes=[note])

        if name.name in ("out", "backend") and not is_output:
            raise refuse(f"a parameter cannot be called {name.name}", f"every call takes `{name.name}=`; rename it")
        text = f"const {written.text}" if const else written.text
        if optional:
            text += " | None"
        parameter = Parameter(name.name, name.span, text, "scalar", mutable=mutable, optional=optional)
        if type_name.name == "fn" and not shape:
            parameter = parameter._replace(kind="fn")
        elif const and type_name.name == "float" and "float" not in self.types:
            parameter = parameter._replace(kind="const", dtype=DType.f64)
        elif const:
            parameter = parameter._replace(kind="const", dtype=self._dtype(type_name))
        else:
            parameter = parameter._replace(kind="tensor" if shape else "scalar", dtype=self._dtype(type_name))
        if const and (shape or type_name.name not in ("int", "i64", "float", "bool") or type_name.name in self.types):
            note = f"write `const int`, `const float` or `const bool`, or drop `const`: {name.name}: {written.text}"
            raise refuse("a `const` parameter is an int, a float or a bool", note)
        if is_output and (parameter.kind not in ("tensor", "scalar") or mutable or optional or default):
            note = f"write {name.name}: {'f32' if parameter.kind == 'fn' or const else written.text}"
            raise refuse("an output is a tensor or a scalar that the call makes", note)
        if parameter.kind == "tensor":
            parameter = self._tensor(parameter, shape, layout)
        elif is_output and not layout:
            parameter = parameter._replace(kind="tensor", is_scalar=True)
        elif mutable or layout:
            what = "be `mut`" if mutable else "have a layout"
            raise refuse(f"only a tensor can {what}", f"give it a shape: {type_name.text}[N]")
        return parameter._replace(required=False, default=self._default(parameter, default)) if default else parameter

    def _dtype(self, node: Node) -> DType | str:
        if node.name in self.types:
            return node.name
        if node.name in names.TYPES:
            return names.TYPES[node.name]
        notes = names.undefined(node.name, node.span, self.kernel, self.types).notes
        if len(node.name) == 1:
            notes = (f"declare it after the kernel's name: kernel {self.kernel.name}[{node.name}: float](...)",)
        raise TileTypeError(f"{node.name} is not an element type", node.span, notes=notes or ["try f32[N] or int"])

    def _tensor(self, parameter: Parameter, shape: Node, layout: Node) -> Parameter:
        dims = tuple(self._dimension(node) for node in shape)
        groups = [node for node in shape if node.kind == "group"]
        if len(groups) > 1:
            raise ShapeError("a shape can have only one `*` group", groups[1].span)
        if len(dims) > limits.RANK:
            raise ShapeError(f"{parameter.name} has more dimensions than the limit of {limits.RANK}", shape.span)
        parameter = parameter._replace(dims=dims)
        if not layout:
            return parameter
        if is_open_layout(layout):
            parameter = parameter._replace(layout_axes=constants.distinct_axes(layout.arguments.children))
        elif layout.name in self.layouts:
            parameter = parameter._replace(layout_axes=self.layouts[layout.name], layout_variable=layout.name)
        else:
            meaning = self.cx.evaluate(layout.base if layout.kind == "index" else layout)
            if not isinstance(meaning, LayoutValue | LayoutDef):
                raise mismatch(layout.text, meaning, "a layout", layout.span, "name one, such as NHWC, without quotes")
            parameter = parameter._replace(layout_axes=meaning.axes, fixed_layout=True)
        axes = parameter.layout_axes or ()
        if len(axes) != len(dims):
            message = f"{parameter.name} has {count(len(dims), 'dimension')}, and {layout.text} has"
            raise LayoutError(f"{message} {count(len(axes), 'axis', 'axes')} ({', '.join(axes)})", layout.span)
        return parameter

    def _dimension(self, node: Node) -> Dimension:
        name = node.identifier.name if node.kind in ("group", "derived") else node.name
        is_size = name and is_size_name(name, self.kernel)
        return Dimension(node.text, name if is_size else None, is_group=node.kind == "group")

    def _default(self, parameter: Parameter, node: Node) -> Hashable:
        """None also stands for a default that depends on the call, through the machine or a type variable."""
        if node.kind == "NONE" and parameter.optional:
            return None
        if node.kind == "NONE" or parameter.kind == "tensor":
            note = f"write {parameter.name}: {parameter.text.removesuffix(' | None')} | None = None"
            problem = "can only default to None"
            if node.kind == "NONE":
                problem = "is not optional, so it cannot default to None"
            raise TileTypeError(f"{parameter.name} {problem}", node.span, notes=[note])
        if any(used.name in self.types for used in names.used_names(node)) and parameter.kind == "const":
            return None
        meaning = self.cx.evaluate(node)
        if parameter.kind == "fn":
            return function_argument(meaning, node.text, node.span)
        value = self.cx.as_value(meaning, node)
        if parameter.kind == "const":
            check_constant(self.cx, value, parameter, node.text)
            if parameter.dtype is DType.f64:
                return numbers.convert(self.cx, value, DType.f64).constant
            return value.constant
        dtype = parameter.dtype
        if value.constant is None:
            raise TileTypeError(f"a default is a constant, and `{node.text}` is {describe(value)}", node.span)
        if isinstance(dtype, DType):
            return numbers.stored(self.cx, value, dtype.compute, parameter.name).constant
        return value.constant


def is_size_name(name: str, kernel: KernelDef) -> bool:
    """A name in a shape is a size, unless the kernel declares it otherwise or it is a top-level constant."""
    definition = kernel.module.definitions.get(name)
    if definition and definition.node.kind == "constant":
        return False
    return name not in kernel.declared_names
