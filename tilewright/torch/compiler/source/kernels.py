"""Writes tile source. Each access is a view with a dimension for each atom, so views of the graph leave no trace, and
layers that differ only in their sizes get the same text."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import tilewright as tw
from tilewright.torch.compiler import sizes
from tilewright.torch.compiler.indices import Atom, Axis, Division, Guarded, Index, Indirect
from tilewright.torch.compiler.nodes import Node, find_all
from tilewright.torch.compiler.sizes import Size
from tilewright.torch.compiler.source.loops import Access, Loops
from tilewright.torch.compiler.steps import Task, View
from tilewright.torch.compiler.values import ELEMENT_TYPES, Apply, Parameter, Reduce

_AXIS_NAMES = "ijklmnpqrt"
_MOST_TILED = 3  # innermost axes; the others are plain ranges, unless some operand is contiguous along them
_NAMED_OPERATIONS = 3  # in a kernel's name
_SCALAR_TYPES = {"f": "f64", "b": "bool"}  # by the first letter of the name; the others are sizes
_NAMELESS = {"where", *ELEMENT_TYPES.values()}


def kernel_task(loops: Loops) -> Task:
    writer = _KernelWriter(loops)
    kernel, source = _define("kernel", writer.text(), writer.lines)
    operands = {name: view for name, view in writer.views.items() if name not in writer.results}
    return Task(kernel, dict(operands), tuple(writer.views[name] for name in writer.results), writer.scalars, source)


def activation(formula: Node) -> tuple[Any, str]:
    """A `fn` of `v`, and its source."""
    writer = _Writer()
    result = writer.name(formula)
    lines = [*writer.lines, f"return {result}"]
    return _define("fn", "\n    ".join(["(v):", *lines]), lines)


def with_helpers(source: str) -> str:
    helpers = _helpers()
    is_needed = any(f"{name}(" in source for name in re.findall(r"^fn (\w+)", helpers, re.MULTILINE))
    return f"{source}\n{helpers}" if is_needed else source


@cache
def _helpers() -> str:
    return Path(__file__).with_name("helpers.tile").read_text(encoding="utf-8")


def _define(keyword: str, text: str, lines: Sequence[str]) -> tuple[Any, str]:
    called = [name for name in dict.fromkeys(re.findall(r"(\w+)\(", " ".join(lines))) if name not in _NAMELESS]
    name = "_".join([*called[:_NAMED_OPERATIONS], hashlib.sha256(text.encode()).hexdigest()[:6]])
    source = f"{keyword} fused_{name}{text}\n"
    return _load(source, f"fused_{name}"), source


@lru_cache(maxsize=4096)
def _load(source: str, name: str) -> Any:
    return getattr(tw.compile(with_helpers(source), f"<{name}>"), name)


class _Writer:
    """Gives each operation a line and a variable."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._names: dict[Node, str] = {}

    def name(self, node: Node) -> str:
        if node not in self._names:
            text = self.spell(node)
            if not re.fullmatch(r"\w+|\w+\([-+.\w]+\)", text) or (isinstance(node, Apply) and node.operands):
                self.lines.append(f"v{len(self.lines)} = {text}")
                text = f"v{len(self.lines) - 1}"
            self._names[node] = text
        return self._names[node]

    def spell(self, node: Node) -> str:
        assert isinstance(node, Apply)
        return node.form.format(*map(self.name, node.operands))


class _KernelWriter(_Writer):
    def __init__(self, loops: Loops) -> None:
        super().__init__()
        self.views: dict[str, View] = {}
        self.scalars: dict[str, Size] = {}
        self._loops = loops
        self._axes = {axis: _AXIS_NAMES[at : at + 1] or f"a{at}" for at, axis in enumerate(loops.axes)}
        self._tensors = {target: f"y{at}" for at, (target, _) in enumerate(loops.stores)}
        self._types: dict[str, str] = {}
        self._free: dict[Node, set[Axis]] = {}
        self.results = [] if loops.is_scatter else list(self._tensors.values())
        for target, value in loops.stores:
            self.lines.append(f"{self._element(target)} = {self.name(value)}")

    def text(self) -> str:
        given = {name: kind for name, kind in self._types.items() if name not in self.results}
        solved = set(re.findall(r"\w+", " ".join(given.values())))
        extents = {name.upper(): axis.extent for axis, name in self._axes.items() if name.upper() not in solved}
        self.scalars |= extents
        parameters = [f"mut {name}: {kind}" if name[0] == "y" else f"{name}: {kind}" for name, kind in given.items()]
        parameters += [f"{name}: {_SCALAR_TYPES.get(name[0], 'int')}" for name in self.scalars]
        signature = f"({', '.join(parameters)})"
        if self.results:
            results = ", ".join(f"{name}: {self._types[name]}" for name in self.results)
            signature += f" -> ({results})"
        lines = [f"{signature}:"]
        depth = 1
        for header in self._headers():
            lines.append("    " * depth + header)
            depth += 1
        axes = [f"{self._axes[axis]} = axis({self._axes[axis].upper()})" for axis in self._loops.reduced]
        return "\n".join([*lines, *("    " * depth + line for line in (*axes, *self.lines))])

    def _headers(self) -> list[str]:
        loops = self._loops
        rows = [axis for axis in loops.axes if axis not in loops.reduced]
        # A scatter may repeat an index along an axis that its target lacks, and takes those in order.
        ordered = [axis for axis in rows if loops.is_scatter and loops.stores[0][0].offset.factor_of(axis) == 0]
        rows = [axis for axis in rows if axis not in ordered]
        tiled = set(rows[-1:] if loops.reduced else rows[-_MOST_TILED:])
        tiled |= {axis for axis in rows for one in find_all(loops.roots, Access) if one.offset.factor_of(axis) == 1}

        def ranges(axes: list[Axis]) -> str:
            kinds = ["tiles" if axis in tiled else "range" for axis in axes]
            return ", ".join(
                f"{self._axes[one]} in {kind}({self._axes[one].upper()})" for one, kind in zip(axes, kinds)
            )

        return [f"{word} {ranges(axes)}:" for word, axes in (("parallel", rows), ("for", ordered)) if axes]

    def spell(self, node: Node) -> str:
        if isinstance(node, Access):
            if not _is_guarded(node.offset):
                return self._element(node)
            nothing = "False" if ELEMENT_TYPES[node.buffer.dtype] == "bool" else "0"
            return f"{self._element(node)} else {nothing}"
        if isinstance(node, Index):
            return self._sum(node) if node.terms else f"i64({self._sum(node)})"
        if isinstance(node, Parameter):
            return self._scalar("b" if sizes.is_condition(node.number) else "f", node.number)
        if not isinstance(node, Reduce):
            return super().spell(node)
        value = self.name(node.operands[0])
        for axis in self._loops.reduced:
            if axis not in self._axes_of(node.operands[0]):  # it is broadcast, and a reduction needs the axis
                value = f"where({self._axes[axis]} >= 0, {value}, {value})"
        return node.form.format(value, axes=", ".join(map(self._axes.__getitem__, self._loops.reduced)))

    def _axes_of(self, node: Node) -> set[Axis]:
        if node not in self._free:
            axes = {node} if isinstance(node, Axis) else set().union(*map(self._axes_of, node.children))
            self._free[node] = axes - set(self._loops.reduced) if isinstance(node, Reduce) else axes
        return self._free[node]

    def _element(self, access: Access) -> str:
        terms = sorted(access.offset.terms, key=lambda term: self._position(term[0]))
        bounds = [atom.bounds for atom, _ in terms]
        index = [self._sum(Index.of(atom) - low) for (atom, _), (low, _) in zip(terms, bounds)]
        name = self._tensors.setdefault(access, f"x{len(self._tensors) - len(self._loops.stores)}")
        if name not in self.views:
            start = sizes.normal(access.offset.constant + sum(low * step for (low, _), (_, step) in zip(bounds, terms)))
            shape = tuple(sizes.normal(high - low + 1) for low, high in bounds)
            self.views[name] = View(access.buffer, start, shape, tuple(step for _, step in terms))
            dims = [self._axes.get(atom, f"{name}_{dim}").upper() for dim, (atom, _) in enumerate(terms)]  # type: ignore[call-overload]
            self._types[name] = f"{ELEMENT_TYPES[access.buffer.dtype]}[{', '.join(dims)}]"
        return f"{name}[{', '.join(index)}]"

    def _position(self, atom: Atom) -> int:
        return max((self._loops.axes.index(axis) for axis in atom.find(Axis)), default=-1)

    def _sum(self, index: Index) -> str:
        terms = sorted(index.terms, key=lambda term: self._position(term[0]))
        parts = [self._atom(atom) + ("" if factor == 1 else f" * {self._integer(factor)}") for atom, factor in terms]
        if index.constant != 0 or not parts:
            parts.append(self._integer(index.constant))
        return " + ".join(parts).replace("+ -", "- ")

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Division):
            dividend = self._sum(atom.index)
            if not dividend.isalnum():
                dividend = f"({dividend})"
            return f"{dividend} {atom.operator} {self._integer(atom.divisor)}"
        if isinstance(atom, Guarded):
            return self.name(atom.index)
        if isinstance(atom, Indirect):
            return self.name(atom.value)
        assert isinstance(atom, Axis)
        return self._axes[atom]

    def _integer(self, size: Size) -> str:
        return self._scalar("s", size) if sizes.is_symbolic(size) else str(size)

    def _scalar(self, prefix: str, size: Size) -> str:
        name = next((name for name, known in self.scalars.items() if known == size), f"{prefix}{len(self.scalars)}")
        self.scalars[name] = size
        return name


def _is_guarded(offset: Index) -> bool:
    """Whether a load may lie outside its view. An index that is loaded from a padded tensor must still be checked."""
    return any(
        isinstance(atom, Guarded) or (isinstance(atom, Division) and _is_guarded(atom.index))
        for atom in offset.children
    )
