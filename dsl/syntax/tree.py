"""The syntax tree. A node's kind and children are those of its rule in the grammar."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeAlias

from tilewright.dsl.diagnostics import Source, Span

# (kind, value, children, line, column, end line, end column): plain data, which marshals quickly.
Packed: TypeAlias = tuple[str, Any, tuple["Packed", ...], int, int, int, int]


class Node:
    """A rule or a token. An optional part that is not there is a false node without children.

    A token's kind is its terminal, such as NAME, and its `value` is the name, number, string or operator.
    """

    __slots__ = ("_children", "_packed", "kind", "span", "value")

    def __init__(self, packed: Packed, source: Source) -> None:
        self.kind, self.value, self._packed = packed[:3]
        self.span = Span(source, *packed[3:])
        self._children: list[Node] | None = None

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

    def __getitem__(self, index: int) -> Node:
        return self.children[index]

    @property
    def name(self) -> str:
        """The name, if this node is just a name."""
        return self.value if self.kind == "NAME" else ""

    @property
    def text(self) -> str:
        """The source of this node on one line, without comments."""
        span = self.span
        lines = list(_lines(span.source.text)[span.line - 1 : span.end_line])
        lines[-1] = lines[-1][: span.end_column - 1]
        lines[0] = lines[0][span.column - 1 :]
        if len(lines) == 1:
            return lines[0]
        return " ".join(line.partition("#")[0].strip(" \t\\") for line in lines)

    def walk(self) -> Iterator[Node]:
        """This node and all below it, in source order."""
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending.extend(reversed(node.children))


@lru_cache(maxsize=8)
def _lines(text: str) -> tuple[str, ...]:
    return tuple(text.split("\n"))
