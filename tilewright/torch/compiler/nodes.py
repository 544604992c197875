"""What indices and expressions have in common: equal ones are one object, and one function rewrites them all."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakValueDictionary

N = TypeVar("N", bound="Node")

_NODES: WeakValueDictionary[tuple[Any, ...], Any] = WeakValueDictionary()
_LOCK = threading.RLock()


class _Interned(type):
    def __call__(cls, *fields: Any) -> Any:
        key = (cls, *fields)
        with _LOCK:
            node = _NODES.get(key)
            if node is None:
                node = _NODES[key] = super().__call__(*fields)
        return node


class Node(metaclass=_Interned):
    @property
    def children(self) -> tuple[Any, ...]:
        return ()

    def rebuilt(self, children: list[Any]) -> Any:
        """The same operation on other children, simplified."""
        raise NotImplementedError

    @cached_property
    def parts(self) -> dict[Node, None]:
        """All the nodes below this one, each after its children."""
        found: dict[Node, None] = {}
        for child in self.children:
            found |= child.parts
            found[child] = None
        return found

    def find(self, kind: type[N]) -> list[N]:
        """This node and those below it that are of a class."""
        return [node for node in (*self.parts, self) if isinstance(node, kind)]


def find_all(roots: Iterable[Node], kind: type[N]) -> list[N]:
    return list(dict.fromkeys(node for root in roots for node in root.find(kind)))


def rewriter(replace: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A function that rewrites a node. `replace` gives what takes a part's place, or None to look inside it."""
    done: dict[Node, Any] = {}

    def rewrite(node: Any) -> Any:
        if node not in done:
            result = replace(node)
            if result is None:
                children = [rewrite(child) for child in node.children]
                result = node if tuple(children) == node.children else node.rebuilt(children)
            done[node] = result
        return done[node]

    return rewrite
