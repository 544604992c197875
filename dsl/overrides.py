"""Gives a file's constants other values, as if its text had them.

It changes the syntax tree, so the checker, a kernel's identity and every cache follow without knowing.
"""

from __future__ import annotations

from collections.abc import Mapping

from tilewright.dsl.definitions import Constant
from tilewright.dsl.diagnostics import Span, TileTypeError, did_you_mean
from tilewright.dsl.syntax import Node
from tilewright.dsl.syntax.tree import Packed


def override(tree: Node, constants: Mapping[str, Constant]) -> None:
    own = {node.identifier.name: node for node in tree if node.kind == "constant"}
    for name, value in constants.items():
        if name not in own:
            raise _no_such_constant(tree, name, list(own))
        written = own[name].source
        children = own[name].children
        children[children.index(written)] = Node(_packed(value, written.span), written.span.source)


def _packed(value: Constant, span: Span) -> Packed:
    place = span.line, span.column, span.end_line, span.end_column
    if isinstance(value, tuple):
        items: Packed = ("indices", None, tuple(_packed(item, span) for item in value), *place)
        return "table", None, (items,), *place
    if isinstance(value, bool):
        return str(value).upper(), str(value), (), *place
    return "NUMBER", value, (), *place


def _no_such_constant(tree: Node, name: str, own: list[str]) -> TileTypeError:
    notes = did_you_mean(name, own) or [f"it defines {', '.join(own) or 'none'}"]
    imported = (item for node in tree if node.kind == "import" for item in node.imported)
    if any((item.alias or item.identifier).name == name for item in imported):
        notes = [f"{name} is imported, and only a file's own constants can be set"]
    return TileTypeError(f"{tree.span.source.name} has no constant {name}", notes=notes)
