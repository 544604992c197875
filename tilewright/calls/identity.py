"""Names the code of a kernel or a fn, whatever its path, comments, docstrings and spacing are."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

from tilewright.dsl.definitions import Definition
from tilewright.dsl.syntax import Node


def identity_of(definition: Definition) -> str:
    """A digest of the definition's syntax tree, and of the trees of all that it uses, in any file."""
    digest = hashlib.sha256()
    reached = [definition]
    for current in reached:  # which grows on the way
        for node, child_count in _code(current.node):
            used = current.module.definitions.get(node.value) if node.kind == "NAME" else None
            if used is not None and used not in reached:
                reached.append(used)
            # One name can mean different things in two files, so a use also says which definition it means.
            meaning = None if used is None else reached.index(used)
            digest.update(ascii((node.kind, node.value, child_count, meaning)).encode())
    return digest.hexdigest()


def _code(root: Node) -> Iterator[tuple[Node, int]]:
    """Each node but the docstrings, with the number of its children."""
    pending = [root]
    while pending:
        node = pending.pop()
        children = [child for child in node.children if not _is_docstring(child)]
        yield node, len(children)
        pending += children


def _is_docstring(node: Node) -> bool:
    return node.kind == "effect" and all(child.kind == "STRING" for child in node.children)
