"""Text to a tree with source spans. The only package that imports Lark, and only when it has text to parse."""

from __future__ import annotations

import marshal
import os
from functools import cache

from tilewright.dsl import limits
from tilewright.dsl.diagnostics import ParseError, Source
from tilewright.dsl.syntax import store
from tilewright.dsl.syntax.store import use_cache
from tilewright.dsl.syntax.text import decode, normalise
from tilewright.dsl.syntax.tree import Node

__all__ = ["Node", "decode", "normalise", "parse", "use_cache"]


def parse(source: Source, remember: bool = False) -> Node:
    """With `remember`, the tree is cached: importing Lark costs more than all the rest of a load."""
    if len(source.text) > limits.SOURCE_CHARACTERS:
        raise ParseError(
            f"{source.name} has {len(source.text):,} characters, and the limit is {limits.SOURCE_CHARACTERS:,}",
            notes=["split it into files and import them, and pass large tables as tensors"],
        )
    key = store.key("tree", _parser_text(), source.text) if remember else None
    if key and (saved := store.read(key)):
        return Node(marshal.loads(saved), source)

    from tilewright.dsl.syntax.parser import parse_packed

    packed = parse_packed(source)
    if key:
        store.write(key, marshal.dumps(packed))
    return Node(packed, source)


@cache
def _parser_text() -> str:
    with open(os.path.join(os.path.dirname(__file__), "parser.py"), encoding="utf-8") as file:
        return file.read()
