"""What a file defines. Each definition keeps its syntax and its module, and is checked anew wherever it is used."""

from __future__ import annotations

import inspect
from functools import cached_property
from typing import Any, TypeAlias

from tilewright.dsl.diagnostics import Source, Span
from tilewright.dsl.signature import Machine, Signature
from tilewright.dsl.syntax import Node

Constant: TypeAlias = "bool | int | float | tuple[Constant, ...]"  # a `const`, as Python sees it


class Namespace:
    """The top-level names of one file."""

    def __init__(self, source: Source, tree: Node) -> None:
        self.source = source
        self.tree = tree
        self.definitions: dict[str, Definition] = {}  # imports included

    @property
    def own_definitions(self) -> list[Definition]:
        return [definition for definition in self.definitions.values() if definition.module is self]


class Prelude(Namespace):
    """The file of the builtins that are written in the language."""


class Definition:
    def __init__(self, node: Node, module: Namespace) -> None:
        self.node = node
        self.module = module
        self.name: str = node.identifier.name
        self.span: Span = node.identifier.span

    def __repr__(self) -> str:
        return f"<{self.node.kind} {self.name}>"


class ConstantDef(Definition):
    def __init__(self, node: Node, module: Namespace) -> None:
        super().__init__(node, module)
        self.values: dict[Machine | None, Any] = {}  # the checker's, for each machine


class LayoutDef(Definition):
    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.node.parameters)

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.node.axes)


class Routine(Definition):
    """A definition with a body."""

    @property
    def body(self) -> Node:
        return self.node.body

    @property
    def doc(self) -> str | None:
        statement = self.body.first
        if statement.kind == "effect" and statement.expression.kind == "STRING":
            return inspect.cleandoc(statement.expression.value)
        return None

    @property
    def text(self) -> str:
        """The source of the whole definition."""
        last = max(node.span.end_line for node in self.body.walk() if not node.children)
        lines = self.span.source.text.split("\n")
        # Closing brackets are not in the tree, and may have lines of their own.
        while last < len(lines) and lines[last].lstrip().startswith((")", "]")):
            last += 1
        return "\n".join(lines[self.span.line - 1 : last])


class FunctionDef(Routine):
    pass


class KernelDef(Routine):
    known_signature: Signature | None = None  # once the checker has read it

    @cached_property
    def declarations(self) -> dict[str, Node]:
        """The syntax of each parameter and output."""
        return {node.identifier.name: node for node in (*self.node.parameters, *self.node.outputs)}

    @cached_property
    def declared_names(self) -> frozenset[str]:
        """Those of its generics, parameters and outputs."""
        return frozenset(self.declarations).union(node.identifier.name for node in self.node.generics)
