"""A kernel's arguments from the command line, with those that were left out made up."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tilewright.backends.geometry import numpy_dtype
from tilewright.calls import matching
from tilewright.calls.dispatch import MISSING
from tilewright.calls.kernel import Kernel
from tilewright.calls.module import LayoutFamily, Module, checked_module
from tilewright.dsl.diagnostics import ShapeError, TileTypeError, did_you_mean
from tilewright.dsl.module import load_text
from tilewright.dsl.primitives import PRIMITIVES
from tilewright.dsl.signature import Parameter
from tilewright.dsl.types import DType
from tilewright.tensors import layouts, operands, orders, pool
from tilewright.tensors.layouts import Layout
from tilewright.tensors.tensor import Tensor, fill, tensor

_IDENTIFIER = re.compile(r"\b[^\W\d]\w*")
_LARGE = {0: 1024, 1: 65536, 2: 1024, 3: 128, 4: 64}  # by rank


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


class Sample:
    def __init__(
        self,
        module: Module,
        name: str,
        values: Sequence[str],
        shapes: Sequence[str],
        sizes: Sequence[str],
        types: Sequence[str],
        layout_names: Sequence[str],
    ) -> None:
        self.module = module
        self.kernel: Kernel = getattr(module, name)
        self.signature = signature = self.kernel._signature
        self.source = checked_module(module).definitions[name].module  # where the names in its signature live
        self.parameters = {one.name: one for one in signature.parameters}
        self.tensors = {one.name: one for one in signature.parameters if one.kind == "tensor"}
        size_names = list(dict.fromkeys(size for one in self.tensors.values() for size in self._size_names(one)))

        self.shapes = {key: parse_shape(text) for key, text in _pairs("--shape", shapes, self.tensors).items()}
        self.sizes = {key: parse_shape(text) for key, text in _pairs("--size", sizes, size_names).items()}
        self.types = {
            key: operands.element_type(operands.as_dtype(text), key)
            for key, text in _pairs("--type", types, [*dict(signature.type_variables), *self.tensors]).items()
        }
        self.layouts = {
            key: find_layout(text, module)
            for key, text in _pairs(
                "--layout", layout_names, [*dict(signature.layout_variables), *self.tensors]
            ).items()
        }
        named = dict(word.split("=", 1) for word in values if word.partition("=")[0].isidentifier() and "=" in word)
        unnamed = [word for word in values if "=" not in word or word.partition("=")[0] not in named]
        self.values = {
            one.name: self._parse(one, text)
            for one, text in zip(signature.parameters, self.kernel._positional(unnamed, named))
            if one.name in named or signature.parameters.index(one) < len(unnamed)
        }

    def given(self) -> list[Any]:
        """Only what the command line says, and the defaults."""
        arguments = []
        for one in self.signature.parameters:
            value = self.values.get(one.name, MISSING if one.required else one.default)
            if isinstance(value, np.ndarray):
                if dtype := self.types.get(one.name) or self.types.get(str(one.dtype)):
                    value = value.astype(numpy_dtype(dtype))
                if layout := self._layout(one, value.dtype):
                    value = tensor(value, layout.axes).to(layout, backend="numpy")
            arguments.append(value)
        return arguments

    def arguments(self, filled: bool) -> list[Any]:
        """A complete call. Unless `filled`, the tensors that are made up have no memory, and must not be read."""
        failures = []
        # Sizes as large as the kernel's conditions allow, and if possible smaller in its later tensors.
        for largest, shrink in [(2**16, 4), *((2**power, 1) for power in (16, 8, 6, 4, 2, 0))]:
            try:
                arguments = self._make_up(largest, shrink, filled=False)
                self.kernel._plan_only(arguments, {}, "numpy")
            except ShapeError as error:
                failures.append(error)
            else:
                return self._make_up(largest, shrink, filled=True) if filled else arguments
        first = failures[0]
        note = "give sizes with --size N=128 or shapes with --shape x=8,128"
        raise ShapeError(first.message, first.span, first.labels, [*first.notes, note])

    def describe(self, arguments: Sequence[Any]) -> str:
        def shown(value: Any) -> str:
            if not isinstance(value, Tensor | np.ndarray):
                return str(getattr(value, "__name__", getattr(value, "name", value)))
            layout = f" in {value.layout}" if isinstance(value, Tensor) else ""
            return f"{operands.element_type(value.dtype, 'a tensor')}{list(value.shape)}{layout}"

        listed = ", ".join(f"{name}={shown(value)}" for name, value in zip(self.parameters, arguments))
        return f"{self.signature.name}({listed})"

    def _parse(self, parameter: Parameter, text: str) -> Any:
        if text == "None" and parameter.optional:
            return None
        if parameter.kind == "fn":
            return getattr(self.module, text, text)
        if parameter.kind == "tensor":
            try:
                with open(text, "rb") as file:
                    return np.lib.format.read_array(file, allow_pickle=False)
            except (ValueError, EOFError) as error:
                raise TileTypeError(f"{text}, for {parameter.name}, is not a .npy file of numbers: {error}") from None
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        try:
            return int(text, 0)
        except ValueError:
            try:
                return float(text)
            except ValueError:
                raise TileTypeError(f"{parameter.name} needs a number, true or false, and got {text!r}") from None

    def _size_names(self, parameter: Parameter) -> list[str]:
        taken = {*self.parameters, *self.source.definitions, *DType.__members__, *dict(self.signature.type_variables)}
        return [
            name
            for dim in parameter.dims
            for name in _IDENTIFIER.findall(dim.text)
            if name not in taken and (name == dim.name or name not in PRIMITIVES)
        ]

    def _layout(self, parameter: Parameter, dtype: np.dtype[Any]) -> Layout | None:
        chosen = self.layouts.get(parameter.name) or self.layouts.get(parameter.layout_variable or "")
        if chosen or not parameter.fixed_layout:
            return chosen and _listed_like(parameter, chosen)
        written = re.search(r"\]\s+in\s+(\w+)(?:\[(.*)\])?", parameter.text)
        assert written is not None
        found: Layout | LayoutFamily = getattr(Module(self.source), written[1], None) or layouts.BUILTIN[written[1]]
        if isinstance(found, Layout):
            return found
        constants = {name: self.values.get(name, one.default) for name, one in self.parameters.items()}
        types = self.types | {str(parameter.dtype): operands.element_type(dtype, parameter.name)}
        return found[tuple(self._evaluate(re.split(r",(?![^(]*\))", written[2]), constants, types))]

    def _make_up(self, largest: int, shrink: int, filled: bool) -> list[Any]:
        arguments = dict(zip(self.parameters, self.given()))
        types = {name: DType.i64 if bound == "integer" else DType.f32 for name, bound in self.signature.type_variables}
        sizes = dict(self.sizes)
        for name, one in self.tensors.items():
            known = arguments[name] if isinstance(arguments[name], Tensor | np.ndarray) else None
            dtype = self.types.get(name) if known is None else operands.element_type(known.dtype, name)
            if dtype and isinstance(one.dtype, str):
                types[one.dtype] = dtype
            shape = self.shapes.get(name) if known is None else known.shape
            for dim, part in zip(one.dims, matching.dim_slices(one, len(shape))) if shape is not None else ():
                if dim.name and shape is not None and (dim.is_group or len(shape[part]) == 1):
                    sizes.setdefault(dim.name, shape[part])
        types |= {name: dtype for name, dtype in self.types.items() if name in types}

        for name, one in self.parameters.items():
            if one.kind != "tensor" and arguments[name] is MISSING:
                arguments[name] = "identity" if one.kind == "fn" else False if one.dtype is DType.bool else 1
        for at, one in enumerate(self.tensors.values()):
            default = min(_LARGE.get(len(one.dims), 16), largest) // (shrink if at and len(one.dims) > 3 else 1)
            for size in self._size_names(one):
                sizes.setdefault(size, (default,))
        numbers = arguments | {name: size[0] for name, size in sizes.items() if len(size) == 1}

        for name, one in self.tensors.items():
            asked_for = name in self.shapes or name in self.types or name in self.layouts
            if arguments[name] is MISSING or (arguments[name] is None and asked_for):
                shape = self.shapes.get(name)
                if shape is None:
                    formulas = [dim.text for dim in one.dims if dim.name not in sizes]
                    results = iter(self._evaluate(formulas, numbers, types))
                    dims = [sizes[dim.name] if dim.name in sizes else (next(results),) for dim in one.dims]
                    shape = tuple(size for dim in dims for size in dim)
                dtype = self.types.get(name) or (one.dtype if isinstance(one.dtype, DType) else types[str(one.dtype)])
                arguments[name] = _invent(shape, dtype, self._layout(one, numpy_dtype(dtype)), filled)
        return list(arguments.values())

    def _evaluate(self, formulas: Sequence[str], numbers: dict[str, Any], types: dict[str, DType]) -> list[int]:
        """Sizes may call the file's own fns, so the interpreter works them out, in a kernel added to the file."""
        if all(formula.strip().isdecimal() for formula in formulas):
            return list(map(int, formulas))
        known = {name: f"({value})" for name, value in numbers.items() if isinstance(value, int | float)} | types

        def closed(formula: str) -> str:
            return _IDENTIFIER.sub(lambda name: str(known.get(name[0], name[0])), formula)

        body = "".join(f"    sizes[{at}] = {closed(formula)}\n" for at, formula in enumerate(formulas))
        name, text = self.source.source
        probe = f"{text}\nkernel _sample_sizes() -> (sizes: i64[{len(formulas)}]):\n{body}"
        imports = checked_module(self.module).imports
        sizes = Module(load_text(probe, name, imports=imports))._sample_sizes(backend="numpy")
        return [max(int(size), 0) for size in sizes]


def _listed_like(parameter: Parameter, layout: Layout) -> Layout:
    """Shapes are given in the parameter's order, so binding by name must not move any axis."""
    named = matching.layout_axes(parameter)
    if layout.is_positional:
        return Layout(named if named and len(named) == 2 else ("_0", "_1"), layout.order, layout.name)
    axes = named or tuple((dim.name or "").lower() for dim in parameter.dims)
    return Layout(axes, layout.order_for(axes), layout.name) if sorted(axes) == sorted(layout.axes) else layout


def _invent(shape: tuple[int, ...], dtype: DType, layout: Layout | None, filled: bool) -> Any:
    if layout and len(layout.axes) != len(shape):
        raise ShapeError(f"{layout} has {len(layout.axes)} axes, and the shape {shape} has {len(shape)}")
    order = layout.order if layout else orders.plain_order(range(len(shape)))
    element, stored = numpy_dtype(dtype), orders.storage_shape(order, shape)
    pool.check_size(stored, element.itemsize)
    if filled:
        storage = pool.empty(stored, element)
    else:
        strands = orders.dense_strands(orders.plain_order(range(len(stored))), stored)
        storage = as_strided(np.zeros(1, element), stored, [one.strides[0] * element.itemsize for one in strands])
    data = storage.transpose([at for places in orders.digit_places(order) for at in places])
    made = Tensor(data, shape, layout.axes if layout else (), order, layout)
    if filled:  # integers are often indices, for which only 0 is sure to be valid
        random = np.random.default_rng(0)
        fill(made, random.standard_normal(shape, np.float32) if dtype.is_float else np.zeros(shape, element))
    return made if layout else data
