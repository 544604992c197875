"""A kernel, and what the command line says of its arguments."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tilewright.backends.geometry import Array, numpy_dtype
from tilewright.calls import matching
from tilewright.calls.arguments import by_name, default_of
from tilewright.calls.kernel import Kernel
from tilewright.calls.module import LayoutFamily, Module, checked_module
from tilewright.cli import files
from tilewright.dsl.diagnostics import TileTypeError, did_you_mean
from tilewright.dsl.module import CheckedKernel, load_text
from tilewright.dsl.primitives import PRIMITIVES
from tilewright.dsl.signature import Parameter
from tilewright.dsl.types import DType
from tilewright.tensors import layouts, operands
from tilewright.tensors.layouts import Layout
from tilewright.tensors.tensor import Tensor, tensor

_IDENTIFIER = re.compile(r"\b[^\W\d]\w*")
_NUMBERS = (int, float, np.number, np.bool_)
_FIXED_LAYOUT = re.compile(r"\]\s+in\s+(?P<name>\w+)(?:\[(?P<arguments>.*)\])?")  # f32[K, N] in Panels[2 * lanes(T)]
_COMMA_OUTSIDE_A_CALL = re.compile(r",(?![^(]*\))")


def parse_shape(text: str) -> tuple[int, ...]:
    sizes = [size.strip() for size in re.split("[,x]", text.strip("()[] ")) if size.strip()]
    if not all(size.isdecimal() for size in sizes):
        raise TileTypeError(f"a shape is written like 1,3,4,4, and got {text!r}")
    return tuple(map(int, sizes))


def find_layout(text: str, module: Module | None) -> Layout:
    name, bracket, arguments = text.partition("[")
    found = getattr(module, name, None) or layouts.BUILTIN.get(name)
    if isinstance(found, LayoutFamily):
        return found[parse_shape(arguments)]
    if isinstance(found, Layout) and not bracket:
        return found
    notes = did_you_mean(name, layouts.BUILTIN) or [f"the built-in ones are {', '.join(layouts.BUILTIN)}"]
    raise TileTypeError(f"there is no layout {text}", notes=notes)


def _pairs(option: str, words: Sequence[str], names: Collection[str]) -> dict[str, str]:
    pairs = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or name not in names:
            raise TileTypeError(f"{option} takes NAME=VALUE, with one of ({', '.join(names)}), and got {word!r}")
        pairs[name] = value
    return pairs


def _parse_number(text: str) -> bool | int | float | None:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    with suppress(ValueError):
        return int(text, 0)
    with suppress(ValueError):
        return float(text)
    return None


class Sample:
    """The words after the kernel's name, and those of `--shape`, `--size`, `--type` and `--layout`, once parsed."""

    def __init__(
        self,
        kernel: Kernel,
        module: Module,
        values: Sequence[str] = (),
        shapes: Sequence[str] = (),
        sizes: Sequence[str] = (),
        types: Sequence[str] = (),
        layout_names: Sequence[str] = (),
    ) -> None:
        """The words may name the fns and layouts of `module`, which need not hold the kernel."""
        self.kernel = kernel
        self.module = module
        self.signature = signature = kernel._signature
        # The names in an imported kernel's signature are those of its own file.
        definition = checked_module(module).definitions.get(kernel.__name__)
        self._scope = definition.module if isinstance(definition, CheckedKernel) else checked_module(module)
        self.parameters = {one.name: one for one in signature.parameters}
        self.tensors = {one.name: one for one in signature.parameters if one.kind == "tensor"}

        size_names = dict.fromkeys(size for one in self.tensors.values() for size in self.size_names(one))
        typed = _pairs("--type", types, [*dict(signature.type_variables), *self.tensors])
        laid_out = _pairs("--layout", layout_names, [*dict(signature.layout_variables), *self.tensors])
        self.shapes = {key: parse_shape(text) for key, text in _pairs("--shape", shapes, self.tensors).items()}
        self.sizes = {key: parse_shape(text) for key, text in _pairs("--size", sizes, size_names).items()}
        self.types = {key: operands.element_type(operands.as_dtype(text), key) for key, text in typed.items()}
        self.layouts = {key: find_layout(text, module) for key, text in laid_out.items()}
        self.values = {name: self._parse(self.parameters[name], text) for name, text in self._assign(values).items()}

    def given(self) -> list[Any]:
        """Only what the command line says, and the defaults."""
        arguments = []
        for one in self.signature.parameters:
            value = self.values.get(one.name, default_of(one))
            if isinstance(value, np.ndarray):
                value = self._converted(one, value)
                if layout := self.layout(one, value.dtype):
                    value = tensor(value, layout.axes).to(layout, backend="numpy")
            arguments.append(value)
        return arguments

    def describe(self, arguments: Sequence[Any]) -> str:
        def shown(value: Any) -> str:
            if not isinstance(value, Tensor | np.ndarray):
                return str(getattr(value, "__name__", getattr(value, "name", value)))
            layout = f" in {value.layout}" if isinstance(value, Tensor) else ""
            return f"{operands.element_type(value.dtype, 'a tensor')}{list(value.shape)}{layout}"

        listed = ", ".join(f"{name}={shown(value)}" for name, value in zip(self.parameters, arguments))
        return f"{self.signature.name}({listed})"

    def size_names(self, parameter: Parameter) -> list[str]:
        taken = {*self.parameters, *self._scope.definitions, *DType.__members__, *dict(self.signature.type_variables)}
        return [
            name
            for dim in parameter.dims
            for name in _IDENTIFIER.findall(dim.text)
            if name not in taken and (name == dim.name or name not in PRIMITIVES)
        ]

    def layout(self, parameter: Parameter, dtype: np.dtype[Any]) -> Layout | None:
        """The layout that an option or the parameter's type asks for."""
        chosen = self.layouts.get(parameter.name) or self.layouts.get(parameter.layout_variable or "")
        if chosen:
            return _listed_like(parameter, chosen)
        written = _FIXED_LAYOUT.search(parameter.text)
        if not parameter.fixed_layout or written is None:
            return None
        name = written["name"]
        found: Layout | LayoutFamily = getattr(Module(self._scope), name, None) or layouts.BUILTIN[name]
        if isinstance(found, Layout):
            return found
        constants = {name: self.values.get(name, one.default) for name, one in self.parameters.items()}
        types = self.types | {str(parameter.dtype): operands.element_type(dtype, parameter.name)}
        return found[tuple(self.evaluate(_COMMA_OUTSIDE_A_CALL.split(written["arguments"]), constants, types))]

    def evaluate(self, formulas: Sequence[str], numbers: Mapping[str, Any], types: Mapping[str, DType]) -> list[int]:
        """Sizes may call the file's own fns, so the interpreter works them out, in a kernel added to the file."""
        if all(formula.strip().isdecimal() for formula in formulas):
            return list(map(int, formulas))
        known = {name: f"({value})" for name, value in numbers.items() if isinstance(value, _NUMBERS)}
        known |= {name: str(dtype) for name, dtype in types.items()}

        def closed(formula: str) -> str:
            return _IDENTIFIER.sub(lambda name: known.get(name[0], name[0]), formula)

        body = "".join(f"    sizes[{at}] = {closed(formula)}\n" for at, formula in enumerate(formulas))
        name, text = self._scope.source
        probe = f"{text}\nkernel _sample_sizes() -> (sizes: i64[{len(formulas)}]):\n{body}"
        imports = checked_module(self.module).imports
        sizes = Module(load_text(probe, name, imports=imports))._sample_sizes(backend="numpy")
        return [max(int(size), 0) for size in sizes]

    def _assign(self, words: Sequence[str]) -> dict[str, str]:
        """The text for each parameter that has one."""
        in_order: list[str] = []
        named: dict[str, str] = {}
        for word in words:
            name, equals, text = word.partition("=")
            if not equals or not name.isidentifier() or self._is_file_name(word):
                in_order.append(word)
            elif name in named:
                raise TileTypeError(f"{self.signature.name} got two values for {name}")
            else:
                named[name] = text
        values = by_name(self.signature, in_order, named)
        return {name: values[name] for name in self.parameters if name in values}

    def _is_file_name(self, word: str) -> bool:
        """Tells a file such as `seed=3.npy` from NAME=VALUE."""
        name, _, text = word.partition("=")
        if not files.exists(word):
            return False
        if name not in self.parameters:
            return True
        if files.exists(text):
            notes = [f"write ./{word} for the first, or {name}=./{text} for the second"]
            raise TileTypeError(f"{word} is a file, and so is {text}", notes=notes)
        return _parse_number(text) is None

    def _parse(self, parameter: Parameter, text: str) -> Any:
        if text == "None" and parameter.optional:
            return None
        if parameter.kind == "fn":
            return getattr(self.module, text, text)
        if parameter.kind == "tensor":
            return files.read(text, parameter.name)
        if (number := _parse_number(text)) is not None:
            return number
        if not files.exists(text):
            raise TileTypeError(f"{parameter.name} needs a number, true or false, and got {text!r}")
        array = files.read(text, parameter.name)
        if array.ndim:
            raise TileTypeError(f"{parameter.name} needs one number, and {text} has the shape {array.shape}")
        return array[()]

    def _converted(self, parameter: Parameter, array: Array) -> Array:
        if dtype := self.types.get(parameter.name) or self.types.get(str(parameter.dtype)):
            if array.dtype.kind not in "biuf":  # `astype` would read text as numbers, and drop imaginary parts
                operands.element_type(array.dtype, parameter.name)
            return array.astype(numpy_dtype(dtype))
        if parameter.dtype is DType.bf16 and array.dtype == np.float32:  # which is how `run` saves bf16
            narrow = array.astype(numpy_dtype(DType.bf16))
            if np.array_equal(narrow.astype(np.float32), array, equal_nan=True):
                return narrow
        return array


def _listed_like(parameter: Parameter, layout: Layout) -> Layout:
    """Shapes are given in the parameter's order, so binding by name must not move any axis."""
    named = matching.layout_axes(parameter)
    if layout.is_positional:
        return Layout(named if named and len(named) == 2 else ("_0", "_1"), layout.order, layout.name)
    axes = named or tuple((dim.name or "").lower() for dim in parameter.dims)
    return Layout(axes, layout.order_for(axes), layout.name) if sorted(axes) == sorted(layout.axes) else layout
