"""Inlines a call of one kernel from another."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.dsl import layouts
from tilewright.dsl.check import (
    builtins,
    constants,
    functions,
    gradients,
    memory,
    numbers,
    parts,
    precision,
    signatures,
    sizes,
    slices,
    views,
)
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.shapes import Given, Solver
from tilewright.dsl.check.values import LayoutValue, Meaning, TensorRef, Value, count, mismatch
from tilewright.dsl.definitions import KernelDef
from tilewright.dsl.diagnostics import LayoutError, ShapeError, Span, TileTypeError
from tilewright.dsl.signature import Parameter
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType, Layout

KINDS = {"const": "a `const` parameter", "fn": "a `fn` parameter"}


def inline(
    cx: Context, kernel: KernelDef, arguments: Sequence[Node], span: Span, targets: Sequence[TensorRef | None]
) -> Meaning:
    """`targets` are the tensors that the results are about to fill."""
    if not isinstance(cx.frame.definition, KernelDef):
        raise TileTypeError(f"only a kernel can call the kernel {kernel.name}", span)
    if cx.in_parallel():
        note = "call it before the `parallel`, on tensors; or make it a `fn`, which works on tiles"
        raise TileTypeError(f"the kernel {kernel.name} cannot be called inside `parallel`", span, notes=[note])
    signature = cx.signature_of(kernel)
    defaults = {parameter.name: not parameter.required for parameter in signature.parameters}
    variables = dict(signature.type_variables)
    named_types = [one for one in arguments if one.kind == "keyword" and one.identifier.name in variables]
    if len({one.identifier.name for one in named_types}) < len(named_types):
        raise TileTypeError(f"{kernel.name} got two values for one type variable", span)
    arguments = [one for one in arguments if one not in named_types]
    nodes = functions.match_arguments(kernel.name, defaults, arguments, span, signature.text)
    parameters = {parameter.name: parameter for parameter in signature.parameters}
    given = {name: _argument(cx, parameters[name], node) for name, node in nodes.items()}
    call = _Call(cx, kernel, nodes, given, span)
    call.types = {one.identifier.name: builtins.element_type(cx, one.source) for one in named_types}
    return call.run(targets)


def _argument(cx: Context, parameter: Parameter, node: Node) -> Meaning:
    """For a tensor that may have no dimensions, `x[l]` is a part even if it is one element."""
    if parameter.kind == "tensor" and all(dimension.is_group for dimension in parameter.dims):
        binding = cx.frame.find(node.base.name) if node.kind == "index" else None
        if binding and isinstance(binding.meaning, TensorRef):
            return slices.part(cx, cx.tensor(node.base), node)
    return functions.held(cx, cx.evaluate(node))


def run_body(cx: Context, kernel: KernelDef) -> None:
    """Checks the body of a kernel whose parameters and outputs are bound."""

    def call_rule(rule: KernelDef, given: dict[str, Meaning], name: Node) -> Meaning:
        return _Call(cx, rule, dict.fromkeys(given, name), given, cx.span(name)).run(())

    gradients.run_with_rule(cx, kernel, call_rule)


def declared_layout(cx: Context, parameter: Parameter, declaration: Node) -> LayoutValue | None:
    """The layout that a tensor's `in` clause fixes or names by a variable."""
    if parameter.fixed_layout or parameter.layout_variable:
        return constants.as_layout(cx, declaration.type.layout)
    return None


def element_type(cx: Context, parameter: Parameter) -> DType:
    binding = cx.frame.find(parameter.dtype) if isinstance(parameter.dtype, str) else None
    dtype = binding.meaning if binding else parameter.dtype
    assert isinstance(dtype, DType)
    return dtype


class _Call:
    def __init__(
        self, cx: Context, kernel: KernelDef, nodes: dict[str, Node], given: dict[str, Meaning], span: Span
    ) -> None:
        self.cx, self.kernel, self.span = cx, kernel, span
        self.signature = signature = cx.signature_of(kernel)
        self.declarations = kernel.declarations
        self.usage = f"it is declared as {signature.text}"
        self.nodes, self.given = nodes, given
        self.places = {name: cx.span(node) for name, node in self.nodes.items()}
        self.groups: dict[str, tuple[str, list[Value]]] = {}  # the first argument with each `*B`, and its sizes there
        self.types: dict[str, DType] = {}  # the type variables that the call names
        self.results: list[TensorRef] = []
        self.tensors: dict[str, TensorRef] = {}
        self.caller_sizes = cx.frame.sizes

    def run(self, targets: Sequence[TensorRef | None]) -> Meaning:
        cx, signature = self.cx, self.signature
        parameters = [parameter for parameter in signature.parameters if parameter.kind == "tensor"]
        present = [parameter for parameter in parameters if self._take_tensor(parameter)]
        if len(targets) != len(signature.outputs):
            targets = [None] * len(signature.outputs)
        with cx.inside(self.kernel, self.span):
            self._bind_types(present, targets)
            self._check_overlap(present)
            self.tensors = {p.name: self._grouped(p, self.tensors[p.name]) for p in present}
            self._bind_layout_variables(present)
            for parameter in signature.parameters:
                if parameter.kind != "tensor":
                    self._bind_scalar(parameter)
                elif parameter.name not in self.tensors:
                    cx.bind(parameter.name, None)
            for parameter in present:
                self._check_layout(parameter)

            solver = Solver(cx, self.kernel, self.span)
            shapes = solver.solve(
                [
                    Given(name, position, node, size._replace(size_name=None), self.places[name])
                    for name, ref in self.tensors.items()
                    for position, (node, size) in enumerate(zip(self.declarations[name].type.shape, ref.sizes))
                ]
            )
            for parameter in present:
                name = parameter.name
                ref = self.tensors[name].alias(name, "mut" if parameter.mutable else "input")
                ref.sizes = [size._replace(size_name=shapes[name, n].size_name) for n, size in enumerate(ref.sizes)]
                cx.bind(name, ref, "a tensor" if parameter.mutable else "")
            output_shapes = solver.outputs()
            results: list[Meaning] = [
                self._output(output, output_shapes[output.name], target)
                for output, target in zip(signature.outputs, targets)
            ]
            run_body(cx, self.kernel)
        for result in self.results:
            result.root.touched = True
        for at, (output, result) in enumerate(zip(signature.outputs, self.results)):
            if output.is_scalar:
                results[at] = cx.snapshot(memory.load(cx, result, [], self.span))
        if len(results) == 1:
            return results[0]
        return results or None

    def _take_tensor(self, parameter: Parameter) -> bool:
        name = parameter.name
        meaning = self.given.get(name)
        if meaning is None and parameter.optional:
            return False
        text, place = self.nodes[name].text, self.places[name]
        if not isinstance(meaning, TensorRef):
            advice = "a kernel takes tensors and parts of them, such as x[l] or x[a:b]; a `fn` takes tiles"
            notes = [advice] if isinstance(meaning, Value) else []
            raise mismatch(text, meaning, f"a tensor for {name}", place, *notes, self.usage)
        dtype = parameter.dtype if isinstance(parameter.dtype, DType) else None
        self.tensors[name] = ref = views.whole(self.cx, meaning, place, dtype)
        rank = len(ref.sizes)
        if any(dimension.is_group for dimension in parameter.dims):
            rank_fits = rank >= len(parameter.dims) - 1
        else:
            rank_fits = rank == len(parameter.dims)
        if not rank_fits:
            message = f"{self.kernel.name} takes {name}: {parameter.text}, but `{text}` has {count(rank, 'dimension')}"
            raise ShapeError(message, place, notes=[self.usage, "check the order of the arguments, or use reshape"])
        if parameter.mutable:
            memory.check_writable(ref, place)
        return True

    def _bind_types(self, present: Sequence[Parameter], targets: Sequence[TensorRef | None]) -> None:
        found = self._types_of_tensors(present)
        for variable, kind in self.signature.type_variables:
            allowed = signatures.TYPE_CLASSES[kind]
            dtype = self.types.get(variable) or found.get(variable) or self._open_type(variable, allowed, targets)
            if dtype not in allowed:
                raise TileTypeError(f"{self.kernel.name}'s type {variable}: {kind} cannot be {dtype}", self.span)
            self.cx.bind(variable, dtype, "a type variable")

    def _types_of_tensors(self, present: Sequence[Parameter]) -> dict[str, DType]:
        """Checks each tensor's element type, and gives the type variables that the tensors fix."""
        classes = dict(self.signature.type_variables)
        fixed_by: dict[str, str] = {}  # the first tensor of each type variable
        for parameter in present:
            name, declared = parameter.name, self.types.get(str(parameter.dtype), parameter.dtype)
            dtype = self.tensors[name].dtype
            if not isinstance(declared, str):
                if dtype is not declared:
                    raise self._wrong_type(name, str(declared))
                continue
            first = fixed_by.setdefault(declared, name)
            if dtype is not self.tensors[first].dtype:
                raise self._wrong_type(name, f"{self.tensors[first].dtype}, like {first},")
            if dtype not in signatures.TYPE_CLASSES[classes[declared]]:
                raise self._wrong_type(name, f"{classes[declared]}s")
        return {variable: self.tensors[name].dtype for variable, name in fixed_by.items()}

    def _wrong_type(self, name: str, wanted: str) -> TileTypeError:
        given = f"`{self.nodes[name].text}` holds {self.tensors[name].dtype}"
        message = f"{self.kernel.name} needs {wanted} for {name}, but {given}"
        return TileTypeError(message, self.places[name], notes=[self.usage])

    def _open_type(self, variable: str, allowed: Sequence[DType], targets: Sequence[TensorRef | None]) -> DType:
        """A type that no tensor argument fixes comes from the destination, or else from a scalar."""
        outputs = self.signature.outputs
        hints = [ref.dtype for output, ref in zip(outputs, targets) if ref and output.dtype == variable]
        for parameter in self.signature.parameters:
            if parameter.dtype == variable and isinstance(value := self.given.get(parameter.name), Value):
                hints.append(numbers.settle(self.cx, value).dtype)
        for dtype in hints:
            if dtype in allowed:
                return dtype
        if any(output.dtype == variable for output in outputs):
            notes = [self.usage, f"name it in the call: {variable}={allowed[0]}"]
            raise TileTypeError(f"nothing in this call fixes the type {variable}", self.span, notes=notes)
        return allowed[0]

    def _bind_layout_variables(self, present: Sequence[Parameter]) -> None:
        for variable, axes in self.signature.layout_variables:
            refs = [self.tensors[parameter.name] for parameter in present if parameter.layout_variable == variable]
            known = [ref.layout for ref in refs if ref.layout]
            # The best evidence first: a layout that is known, and among those one that the program states.
            known.sort(key=lambda value: (not value.layout, not value.declared))
            if known and (layout := known[0].layout):
                value = LayoutValue(Layout(axes, layout.order, layout.name), axes, known[0].declared)
            else:
                value = LayoutValue(None if self.cx.is_trial else layouts.row_major(axes), axes, False)
            self.cx.bind(variable, value, "a layout variable")

    def _bind_scalar(self, parameter: Parameter) -> None:
        cx, name = self.cx, parameter.name
        node = self.nodes.get(name) or self.declarations[name].default
        meaning = self.given[name] if name in self.given else cx.evaluate(node)
        place = self.places.get(name) or cx.span(node)
        if meaning is None and parameter.optional:
            pass
        elif parameter.kind == "fn":
            signatures.function_argument(meaning, node.text, place)
        elif not isinstance(meaning, Value) or meaning.axes:
            raise mismatch(node.text, meaning, f"{name}: {parameter.text}", place, self.usage)
        elif parameter.kind == "const":
            signatures.check_constant(cx, meaning, parameter, node.text)
            if parameter.dtype is not DType.bool:
                meaning = numbers.convert(cx, meaning, element_type(cx, parameter))._replace(weak=True)
            meaning = sizes.pinned(cx, meaning)._replace(exact=True, size_name=None)
        else:
            typed = numbers.stored(cx, meaning, element_type(cx, parameter).compute, name)
            own = precision.named(typed, precision.parameter_type(parameter, cx.frame.caller))
            meaning = sizes.pinned(cx, typed)._replace(exact=False, size_name=None, precision=own)
        cx.bind(name, meaning, KINDS.get(parameter.kind, ""))

    def _check_layout(self, parameter: Parameter) -> None:
        name, ref = parameter.name, self.tensors[parameter.name]
        text, place = self.nodes[name].text, self.places[name]
        axes = parameter.layout_axes
        if axes and ref.layout and ref.layout.axes != axes and sorted(ref.layout.axes) == sorted(axes):
            message = f"{self.kernel.name} takes {name} with the axes {', '.join(axes)}"
            raise LayoutError(f"{message}, but `{text}` has {', '.join(ref.layout.axes)}", place, notes=[self.usage])
        wanted = declared_layout(self.cx, parameter, self.declarations[name])
        if not wanted or not wanted.layout:
            return
        found = ref.layout.layout if ref.layout else None
        if found and views.fits(ref, wanted.layout):
            return
        if found:
            both_declared = wanted.declared and ref.layout is not None and ref.layout.declared
            is_wrong = parameter.fixed_layout or both_declared
        else:
            is_wrong = parameter.fixed_layout and not self.cx.is_trial  # in a trial, the call may yet give it
        if is_wrong:
            raise views.wrong_layout(f"{self.kernel.name} takes {name}", wanted.layout, text, found, place)

    def _check_overlap(self, present: Sequence[Parameter]) -> None:
        for changed in (parameter.name for parameter in present if parameter.mutable):
            for other, ref in self.tensors.items():
                if other != changed and ref.root is self.tensors[changed].root:
                    self._require_apart(changed, other)

    def _require_apart(self, changed: str, other: str) -> None:
        """For two arguments that are views or parts of one tensor."""
        first, second, place = self.tensors[changed], self.tensors[other], self.places[other]
        intro, notes = f"{self.kernel.name} changes {changed} in place", ["pass a copy, made with `scratch`"]
        if not first.within and not second.within:
            raise LayoutError(f"{intro}, so it cannot also be given as {other}", place, notes=notes)
        apart = parts.apart(self.cx, first, second, self.span)
        message = [f"{intro}, so it may not overlap {other}"]
        sizes.require(self.cx, apart, place, message, notes=notes, error=LayoutError)

    def _grouped(self, parameter: Parameter, ref: TensorRef) -> TensorRef:
        """The tensor as the callee sees it, with the axes of a `*B` as one."""
        cx, span = self.cx, self.span
        position = next((n for n, dimension in enumerate(parameter.dims) if dimension.is_group), None)
        if position is None:
            return ref
        group, taken = parameter.dims[position].text, len(ref.sizes) - len(parameter.dims) + 1
        members = ref.sizes[position : position + taken]
        first, expected = self.groups.setdefault(group, (parameter.name, members))
        intro = f"{self.kernel.name} needs one shape for {group}, but "
        if len(expected) != taken:
            raise ShapeError(
                f"{intro}it has {count(len(expected), 'axis', 'axes')} in {first} and {taken} in {parameter.name}", span
            )
        for number, (a, b) in enumerate(zip(expected, members)):
            report: list[str | Value] = [f"{intro}its axis {number} is ", a, f" in {first} and "]
            report += [b, f" in {parameter.name}"]
            sizes.require(cx, sizes.equal(cx, a, b, span), span, report)
        if taken == 1:
            return ref
        if ref.part and members is not expected:
            ref = parts.resized(cx, ref, position, expected, span)
        shape = [*ref.sizes[:position], sizes.product(cx, expected, span, group[1:]), *ref.sizes[position + taken :]]
        groups = tuple((taken if n == position else 1, 1) for n in range(len(shape)))
        return views.view(cx, ref, shape, groups, False, span)

    def _output(self, output: Parameter, shape: list[Value], target: TensorRef | None) -> TensorRef:
        """Binds an output, and returns it as the caller sees it."""
        cx, span = self.cx, self.span
        layout = declared_layout(cx, output, self.declarations[output.name])
        outside = []
        for position, (dimension, size) in enumerate(zip(output.dims, shape)):
            if dimension.text in self.groups:
                members = self.groups[dimension.text][1]
                outside += members
                layout = layout and views.spread(layout, position, len(members), output.name, span)
            else:
                outside.append(size._replace(size_name=self._caller_name(size)))
        with cx.collect() as allocation:
            result = views.allocate(cx, output.name, element_type(cx, output), outside, layout, span)
        result.role = "result"
        if target and self._can_fill_directly(target):
            views.check_fill(cx, target, result, f"{self.kernel.name}(...)", span)
            result = target
        else:
            cx.block += allocation
        is_grouped = any(dimension.text in self.groups for dimension in output.dims)
        inside = (self._grouped(output, result) if is_grouped else result).alias(output.name, "output")
        inside.sizes = [size._replace(size_name=own.size_name) for size, own in zip(inside.sizes, shape)]
        inside.is_scalar = output.is_scalar
        cx.bind(output.name, inside, "an output")
        self.results.append(result)
        return result

    def _can_fill_directly(self, target: TensorRef) -> bool:
        """Outputs start as zeros, so one that nothing has used is as good as a new one."""
        repeated = any(region.kind != "if" for region in self.cx.regions[target.root.level :])
        fresh = target.role == "output" and not target.root.touched and not repeated
        return fresh and target not in self.results

    def _caller_name(self, size: Value) -> str | None:
        """The caller's name for a size, if it has just one."""
        same = [own for own in self.caller_sizes if sizes.equal(self.cx, own, size, self.span).constant]
        return same[0].size_name if len(same) == 1 and size.constant is None else None
