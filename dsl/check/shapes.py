"""Solves a kernel's size names from the sizes of its arguments. One solver serves Python's calls and inlined ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.dsl import ir
from tilewright.dsl.check import names, numbers, signatures, sizes
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import Binding, Unusable, Value, constant, unchanging
from tilewright.dsl.definitions import KernelDef
from tilewright.dsl.diagnostics import ShapeError, Span, TileTypeError
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType


class Given(NamedTuple):
    """One dimension of one argument."""

    parameter: str
    position: int
    node: Node  # as declared
    size: Value
    place: Span  # the argument, or in a call from Python the declaration

    @property
    def origin(self) -> str:
        if self.node.kind == "group":
            return f"{self.parameter}'s {self.node.text}"
        return f"dimension {self.position} of {self.parameter}"


def size_names(node: Node, kernel: KernelDef) -> list[str]:
    """The size names that a dimension uses. What is called, and a type or fn that is passed to it, is not a size."""
    if node.kind == "derived":
        node = node.source
    skipped = set()
    for call in (part for part in node.walk() if part.kind == "call"):
        skipped.add(call.callee)
        for argument in call.arguments:
            if argument.name in names.TYPES or argument.name in kernel.module.definitions:
                skipped.add(argument)
    used = (part.name for part in names.used_names(node) if part not in skipped)
    return list(dict.fromkeys(name for name in used if signatures.is_size_name(name, kernel)))


class Solver:
    """Works in the callee's frame, where it binds each size name as it is found."""

    def __init__(self, cx: Context, kernel: KernelDef, call: Span | None) -> None:
        self.cx, self.kernel, self.call = cx, kernel, call
        self.names: dict[Node, list[str]] = {}  # the size names in each dimension
        self.origins: dict[str, Given | None] = {}
        tensors = [f"{p.name}: {p.text}" for p in cx.signature_of(kernel).parameters if p.kind == "tensor"]
        if len(tensors) > 1:
            tensors = [", ".join(tensors[:-1]), tensors[-1]]
        self.notes = [f"{kernel.name} takes {' and '.join(tensors)}"]

    def solve(self, arguments: Sequence[Given]) -> dict[tuple[str, int], Value]:
        """Returns each dimension in terms of the size names."""
        shapes: dict[tuple[str, int], Value] = {}
        pending = list(arguments)
        while pending:
            # Bare names first, and then whichever dimension has the fewest unknowns.
            ranked = sorted(pending, key=lambda given: (not self._bare(given.node), len(self._unknowns(given.node))))
            for given in ranked:
                if (size := self._settle(given)) is not None:
                    shapes[given.parameter, given.position] = size
            pending = [given for given in pending if (given.parameter, given.position) not in shapes]
            if len(pending) == len(ranked):
                raise self._unsolvable(ranked[0].node)
        self._mark_absent()
        return shapes

    def outputs(self) -> dict[str, list[Value]]:
        """The shape of each output. Binds the derived sizes, in whatever order they need each other."""
        cx = self.cx
        shapes = {node.identifier.name: node.type.shape.children for node in self.kernel.node.outputs}
        found: dict[Node, Value] = {}
        pending = [node for shape in shapes.values() for node in shape]
        first = len(cx.prologue)
        while pending:
            node = next((node for node in pending if not self._unknowns(node)), None)
            if node is None:
                name = self._unknowns(pending[0])[0]
                note = f"use {name} in a parameter's shape, make it an `int` parameter, or derive it: {name} = ..."
                raise ShapeError(f"nothing gives the size {name} a value", cx.span(pending[0]), notes=[note])
            pending.remove(node)
            name = node.identifier.name if node.kind == "derived" else ""
            value = self._evaluate(node)
            subject = f"{self.kernel.name}'s output size `{node.text}`"
            size = sizes.define_size(cx, name, value, cx.span(node), subject)
            found[node] = self._name(node.identifier, size, None) if name else size._replace(size_name=value.size_name)
        cx.output_checks.update(cx.prologue[first:])
        return {output: [found[node] for node in shape] for output, shape in shapes.items()}

    def _bare(self, node: Node) -> str:
        name = node.identifier.name if node.kind == "group" else node.name
        return name if name and signatures.is_size_name(name, self.kernel) else ""

    def _unknowns(self, node: Node) -> list[str]:
        if node not in self.names:
            self.names[node] = size_names(node, self.kernel)
        return [name for name in self.names[node] if not self.cx.frame.find(name)]

    def _name(self, node: Node | str, size: Value, origin: Given | None) -> Value:
        name = node if isinstance(node, str) else node.name
        if isinstance(node, Node) and (self.cx.frame.find(name) or not signatures.is_size_name(name, self.kernel)):
            note = f"`{name} = ...` gives a new name to a derived size; use it bare from then on"
            raise TileTypeError(f"{name} already has a value", self.cx.span(node), notes=[note])
        size = size._replace(size_name=name, exact=True)
        self.cx.bind(name, size, "a size")
        self.cx.frame.sizes.append(size)
        self.origins[name] = origin
        return size

    def _evaluate(self, node: Node) -> Value:
        cx = self.cx
        written = node
        if node.kind == "group":
            written = node.identifier
        elif node.kind == "derived":
            written = node.source
        with cx.collect():
            value = numbers.integer_scalar(cx, cx.value(written), "a size")
        if value.formula is None:
            note = "a size is a short formula of sizes, constants and scalar parameters, without loops or loads"
            raise ShapeError(f"`{written.text}` cannot be computed before the kernel runs", value.span, notes=[note])
        return sizes.pinned(cx, value)

    def _settle(self, given: Given) -> Value | None:
        """Checks a dimension or solves it for its one unknown, if either can be done yet."""
        node = given.node
        unknowns = self._unknowns(node)
        if not unknowns:
            size = self._evaluate(node)
            self._check(given, size)
            return self._name(node.identifier, given.size, given) if node.kind == "derived" else size
        if self._bare(node):
            return self._name(unknowns[0], given.size, given)
        if len(unknowns) > 1 or not self._solve_linear(given, unknowns[0]):
            return None
        return self._name(node.identifier, given.size, given) if node.kind == "derived" else self._evaluate(node)

    def _check(self, given: Given, size: Value) -> None:
        cx, kernel, span = self.cx, self.kernel.name, self.call or given.place
        name = self._bare(given.node)
        if size.constant is None and not name:
            size = sizes.define_size(cx, "", size, span, f"`{given.node.text}`")
        message: sizes.Message
        labels: list[tuple[Span, sizes.Message]]
        if name and (first := self.origins.get(name)):
            message = [f"{kernel} needs one size for {name}, and got ", first.size, " and ", given.size]
            labels = [(one.place, [f"{name} = ", one.size, f", {one.origin}"]) for one in (first, given)]
        else:
            wanted: list[str | Value] = [size] if given.node.kind == "NUMBER" else [f"{given.node.text} = ", size]
            message = [f"{kernel} needs {given.origin} to be ", *wanted, ", and got ", given.size]
            labels = [(given.place, ["this is ", given.size])]
        sizes.require(cx, sizes.equal(cx, size, given.size, span), span, message, labels, self.notes)

    def _solve_linear(self, given: Given, name: str) -> bool:
        cx, span = self.cx, self.call or given.place

        def apply(op: str, *operands: Value) -> Value:
            return numbers.apply(cx, op, operands, span)

        unknown = ir.Var(name, DType.i64)
        probe = unchanging(unknown, span)
        cx.early.add(unknown)
        prologue, cx.prologue = cx.prologue, []
        cx.bind(name, probe._replace(exact=True))
        try:
            assert isinstance(probe.expr, ir.Read)
            line = cx.algebra.linear(self._evaluate(given.node).expr, probe.expr)
        finally:
            cx.prologue = prologue
            del cx.frame.scopes[-1][name]
        if line is None:
            return False

        slope, offset = (Value(formula, formula) for formula in line)
        zero = constant(0, DType.i64, span)
        rest = apply("sub", given.size, offset)
        solution = apply("floordiv", rest, slope)
        problem: list[str | Value] = [
            f"{self.kernel.name} cannot solve {given.node.text} = ",
            given.size,
            f" for {name}",
        ]
        labels: list[tuple[Span, sizes.Message]] = [(given.place, [f"{given.origin} is ", given.size])]
        checks = [(apply("ne", slope, zero), [*problem, ": its factor is 0"])]
        if slope.constant != 1:
            checks.append(
                (apply("eq", apply("mod", rest, slope), zero), [*problem, ": ", rest, " is not a multiple of ", slope])
            )
        if not cx.algebra.never_negative(solution.expr):
            checks.append((apply("ge", solution, zero), [*problem, ": it would be ", solution]))
        for holds, message in checks:
            sizes.require(cx, holds, span, message, labels, self.notes)
        size = sizes.define_size(cx, name, solution, span, name, checked=True)
        self._name(name, size, given)
        self.origins[name] = None
        return True

    def _unsolvable(self, node: Node) -> ShapeError:
        unknowns = self._unknowns(node)
        reason = "it has more than one unknown" if len(unknowns) > 1 else f"it is not linear in {unknowns[0]}"
        note = f"let {unknowns[0]} stand alone in another dimension, or make it an `int` parameter"
        message = f"`{node.text}` cannot be solved for {' and '.join(unknowns)}: {reason}"
        return ShapeError(message, self.cx.span(node), notes=[note])

    def _mark_absent(self) -> None:
        """A size that only an absent argument would give has no value."""
        header = self.kernel.node
        sizes_of_outputs = (dimension for output in header.outputs for dimension in output.type.shape)
        derived = {dimension.identifier.name for dimension in sizes_of_outputs if dimension.kind == "derived"}
        for parameter in header.parameters:
            absent = parameter.identifier.name
            for dimension in parameter.type.shape:
                for name in set(self._unknowns(dimension)) - derived:
                    note = f"use it under `if {absent} is not None:`"
                    reason = Unusable(f"{name} has no value, since {absent} is None", note)
                    self.cx.frame.scopes[-1][name] = Binding(reason, self.cx.level, "a size")
