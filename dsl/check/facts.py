"""What a load has learnt about each stretch of a file, as an editor asks for it.

A load only keeps what its trials found each node to mean. All other work waits for the first question.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

from tilewright.dsl import layouts
from tilewright.dsl.check import names, scopes
from tilewright.dsl.check.context import Context
from tilewright.dsl.check.values import LayoutValue, Meaning, TensorRef, Value, describe, type_text
from tilewright.dsl.definitions import Definition, Namespace
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.primitives import Primitive
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType, Layout


class Fact(NamedTuple):
    """About one name or expression. In code that the load did not reach, only `definition` is known."""

    span: Span
    text: str = ""  # `f32[i, j]`, `f32[N, C] in RowMajor`, `a kernel`, or a builtin's usage and meaning
    dtype: DType | None = None  # None for a literal, which takes the type that it meets
    axes: tuple[str, ...] = ()  # a tile's axes, a tensor's sizes, or a layout's axes
    layout: Layout | None = None  # None where only the call can tell
    definition: Span | None = None  # the name that defines this one, perhaps in another file
    assumed: tuple[tuple[str, DType], ...] = ()  # the type variables, as the load guessed them


class _Trial(NamedTuple):
    meanings: dict[Node, Meaning]
    assumed: tuple[tuple[str, DType], ...]


class Facts:
    def __init__(self, module: Namespace) -> None:
        self._module = module
        self._trials: dict[Definition, _Trial] = {}

    def keep(self, cx: Context) -> None:
        """Keeps what a trial has learnt."""
        root = cx.frames[0]
        assumed = tuple(
            (name, binding.meaning)
            for name, binding in root.scopes[0].items()
            if binding.fixed and isinstance(binding.meaning, DType)
        )
        self._trials[root.definition] = _Trial(cx.learnt, assumed)

    def at(self, line: int, column: int) -> Fact | None:
        """About the innermost name or expression at this place, counted from 1."""
        around = _nodes_around(self._module.tree, line, column)
        # A kernel's own trial comes first. A fn has none, and is known as its first caller uses it.
        trials = [trial for root, trial in self._trials.items() if root.node in around]
        trials += self._trials.values()
        for node in reversed(around):
            if fact := self._about(node, trials):
                return fact
        return None

    def uses(self, definition: Span) -> list[Span]:
        """Every name in this file that has this definition, in the order of the source."""
        found = [node.span for node, place in self.places.items() if place == definition]
        return sorted(found, key=lambda span: (span.line, span.column))

    @cached_property
    def places(self) -> dict[Node, Span]:
        """For each name in this file, the place of the name that defines it."""
        return scopes.resolve(self._module)

    def _about(self, node: Node, trials: list[_Trial]) -> Fact | None:
        fact = Fact(node.span, definition=self.places.get(node))
        for trial in trials:
            if node in trial.meanings:
                return _described(fact._replace(assumed=trial.assumed), trial.meanings[node])
        definition = self._module.definitions.get(node.name)
        if definition and definition.span == fact.definition:
            return _described(fact, definition)
        if fact.definition:
            return fact
        if node.name in names.BUILTINS:
            return _described(fact, names.BUILTINS[node.name])
        return None


def _nodes_around(tree: Node, line: int, column: int) -> list[Node]:
    """From the outermost inwards."""
    around = [tree]
    while inner := next((child for child in around[-1] if child.span.contains(line, column)), None):
        around.append(inner)
    return around


def _described(fact: Fact, meaning: Meaning) -> Fact:
    match meaning:
        case Value():
            axes = tuple(axis.name for axis in meaning.axes)
            if meaning.weak:
                return fact._replace(text=describe(meaning), axes=axes)
            return fact._replace(text=type_text(meaning.dtype, meaning.axes), dtype=meaning.dtype, axes=axes)
        case TensorRef():
            sizes = tuple(map(_size_text, meaning.sizes))
            layout = meaning.layout.layout if meaning.layout else None
            text = f"{meaning.dtype}[{', '.join(sizes)}]"
            if layout:
                text += f" in {layouts.layout_name(layout)}"
            return fact._replace(text=text, dtype=meaning.dtype, axes=sizes, layout=layout)
        case LayoutValue():
            text = layouts.format_layout(meaning.layout) if meaning.layout else describe(meaning)
            return fact._replace(text=text, axes=meaning.axes, layout=meaning.layout)
        case DType():
            return fact._replace(text=describe(meaning), dtype=meaning)
        case Primitive():
            return fact._replace(text=f"{meaning.usage}: {meaning.doc}")
    return fact._replace(text=describe(meaning))


def _size_text(size: Value) -> str:
    if size.axis:
        return size.axis.name
    if size.constant is not None:
        return str(size.constant)
    return size.size_name or "_"
