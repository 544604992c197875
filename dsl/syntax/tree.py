"""The syntax tree. A node's kind and children are those of its rule in the grammar, and `FIELDS` names them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from tilewright.dsl.diagnostics import Source, Span
from tilewright.dsl.syntax.tokens import one_line

# (kind, value, children, line, column, end line, end column): plain data, which marshals quickly.
Packed: TypeAlias = tuple[str, Any, tuple["Packed", ...], int, int, int, int]

# The children of each rule that has a fixed number, in order: a call has `node.callee` and `node.arguments`. The other
# rules are lists, but for `if`, `import` and chains of operators, which `Node` has properties for.
FIELDS = {
    # Definitions
    "imported": ("identifier", "alias"),
    "constant": ("identifier", "source"),
    "layout": ("identifier", "parameters", "axes", "order"),
    "function": ("identifier", "formals", "body"),
    "formal": ("identifier", "default"),
    "kernel": ("identifier", "generics", "parameters", "outputs", "body"),
    "generic": ("identifier", "bound", "axes"),
    "parameter": ("mutable", "identifier", "const", "type", "optional", "default"),
    "type": ("element", "shape", "layout"),
    "group": ("identifier",),
    "derived": ("identifier", "source"),
    # Statements
    "while": ("condition", "body"),
    "for": ("ranges", "body"),
    "parallel": ("unchecked", "ranges", "body"),
    "range": ("identifier", "source"),
    "assign": ("target", "source", "condition"),
    "update": ("target", "operator", "source", "condition"),
    "atomic": ("target", "operator", "source", "condition"),
    "extreme": ("identifier",),
    "declare": ("target", "type", "source"),
    "scratch": ("target", "type"),
    "require": ("condition", "message"),
    "assert": ("condition", "message"),
    "return": ("result",),
    "effect": ("expression",),
    # Expressions
    "fallback": ("load", "default"),
    "unary": ("operator", "operand"),
    "is_none": ("operand", "negated", "none"),
    "call": ("callee", "arguments"),
    "keyword": ("identifier", "source"),
    "index": ("base", "indices"),
    "slice": ("start", "stop"),
    "attribute": ("base", "identifier"),
    "table": ("items",),
}


class Node:
    """A rule or a token. An optional part that is not there is a false node without children.

    A token's kind is its terminal, such as NAME, and its `value` is the name, number, string or operator.
    """

    __slots__ = ("_children", "_packed", "_walked", "kind", "name", "span", "value")

    def __init__(self, packed: Packed, source: Source) -> None:
        self.kind, self.value, self._packed, line, column, end_line, end_column = packed
        self.span = Span(source, line, column, end_line, end_column)
        self.name: str = self.value if self.kind == "NAME" else ""  # if this node is just a name
        self._children: list[Node] | None = None
        self._walked: list[Node] | None = None

    @property
    def children(self) -> list[Node]:
        # Unpacked on use: a process runs few of a library's kernels.
        if self._children is None:
            self._children = [Node(child, self.span.source) for child in self._packed]
        return self._children

    def __bool__(self) -> bool:
        return self.kind != ""

    def __iter__(self) -> Iterator[Node]:
        return iter(self.children)

    if TYPE_CHECKING:  # for the properties that are added below

        def __getattr__(self, field: str) -> Node: ...

    @property
    def first(self) -> Node:
        """The first item of a list, the first operand of a chain, or the path of an `import`."""
        return self.children[0]

    @property
    def links(self) -> list[tuple[str, Node]]:
        """The rest of a chain such as `a + b - c`: each operator, with the operand after it."""
        return [(operator.value, operand) for operator, operand in zip(self.children[1::2], self.children[2::2])]

    @property
    def arms(self) -> list[tuple[Node, Node]]:
        """The test and the block of an `if`, and those of each `elif`."""
        return list(zip(self.children[:-1:2], self.children[1::2]))

    @property
    def otherwise(self) -> Node:
        """The `else` block of an `if`."""
        return self.children[-1]

    @property
    def imported(self) -> list[Node]:
        """The names that an `import` lists."""
        return self.children[1:]

    @property
    def text(self) -> str:
        """The source of this node on one line. Messages in the IR quote it, so it is the same however it is spaced."""
        span = self.span
        lines = list(_lines(span.source.text)[span.line - 1 : span.end_line])
        lines[-1] = lines[-1][: span.end_column - 1]
        lines[0] = lines[0][span.column - 1 :]
        if self.kind == "slice":  # whose colon, outside brackets, would be spaced as a type's
            return one_line("[" + "\n".join(lines) + "]")[1:-1]
        return one_line("\n".join(lines))

    def walk(self) -> list[Node]:
        """This node and all below it, in source order. The list is kept, since a load walks each body many times."""
        if self._walked is None:
            walked, pending = [], [self]
            while pending:
                walked.append(pending.pop())
                pending += reversed(walked[-1].children)
            self._walked = walked
        return self._walked


def _field(name: str) -> property:
    positions = {kind: fields.index(name) for kind, fields in FIELDS.items() if name in fields}
    return property(lambda node: node.children[positions[node.kind]])


for _name in {name for fields in FIELDS.values() for name in fields}:
    setattr(Node, _name, _field(_name))


@lru_cache(maxsize=8)
def _lines(text: str) -> tuple[str, ...]:
    return tuple(text.split("\n"))
