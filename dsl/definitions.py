"""What a file defines. Each definition keeps its syntax and its module, and is checked anew wherever it is used."""

from __future__ import annotations

import inspect
from functools import cached_property
from typing import TYPE_CHECKING, Any

from tilewright.dsl.diagnostics import Span, warn_once
from tilewright.dsl.signature import Choice, Machine, Signature
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import Layout

if TYPE_CHECKING:
    from tilewright.dsl import ir
    from tilewright.dsl.module import CheckedModule


class Definition:
    def __init__(self, node: Node, module: CheckedModule) -> None:
        self.node = node
        self.module = module
        self.name: str = node[0].name
        self.span: Span = node[0].span

    def __repr__(self) -> str:
        return f"<{self.node.kind} {self.name}>"


class ConstantDef(Definition):
    def __init__(self, node: Node, module: CheckedModule) -> None:
        super().__init__(node, module)
        self.values: dict[Machine | None, Any] = {}  # the checker's, for each machine


class LayoutDef(Definition):
    @property
    def parameters(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.node[1])

    @property
    def axes(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.node[2])

    def instantiate(self, *arguments: int, machine: Machine) -> Layout:
        from tilewright.dsl.check import instantiate

        return instantiate(self, arguments, machine)


class Routine(Definition):
    """A definition with a body."""

    @property
    def body(self) -> Node:
        return self.node[-1]

    @property
    def doc(self) -> str | None:
        first = self.body[0]
        return inspect.cleandoc(first[0].value) if first.kind == "effect" and first[0].kind == "STRING" else None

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
    @cached_property
    def declared_names(self) -> frozenset[str]:
        """Those of its generics, parameters and outputs."""
        _, generics, parameters, outputs, _ = self.node
        return frozenset([node[0].name for node in generics] + [node[1].name for node in (*parameters, *outputs)])

    @cached_property
    def signature(self) -> Signature:
        from tilewright.dsl.check import read_signature

        return read_signature(self)

    def specialise(self, choice: Choice) -> ir.Kernel:
        from tilewright.dsl.check import specialise

        kernel, warnings = specialise(self, choice)
        warn_once(warnings, self.module.warned)
        return kernel
