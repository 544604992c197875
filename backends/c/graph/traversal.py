"""Ways through the statements of a graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tilewright.backends.c.graph.algebra import Rewrite
from tilewright.backends.c.graph.loops import Alias
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import (
    Allocate,
    Block,
    Check,
    Declare,
    Loop,
    Nest,
    Product,
    Statement,
    Transpose,
    Write,
)
from tilewright.backends.c.graph.values import Place, Value, walk

_S = TypeVar("_S", bound=Statement)
_T = TypeVar("_T")


def with_loops(block: Block, loops: tuple[Loop, ...] = ()) -> Iterator[tuple[Statement, tuple[Loop, ...]]]:
    """Every statement in program order, with the loops around it."""
    for statement in block:
        yield statement, loops
        for inner in statement.blocks:
            yield from with_loops(inner, (*loops, statement) if isinstance(statement, Loop) else loops)


def with_places(block: Block, path: Place = ()) -> Iterator[tuple[Statement, Place, Block]]:
    """Every statement in program order, with its place and the block that holds it."""
    for index, statement in enumerate(block):
        yield statement, (*path, index), block
        for arm, inner in enumerate(statement.blocks):
            yield from with_places(inner, (*path, index, arm))


def every(kind: type[_S], block: Block) -> list[_S]:
    return [statement for statement, _ in with_loops(block) if isinstance(statement, kind)]


def blocks(block: Block) -> list[Block]:
    return [block, *(inner for statement, _ in with_loops(block) for inner in statement.blocks)]


def replace_each(kind: type[_S], block: Block, replacement: Callable[[_S], Block]) -> None:
    """Replaces the statements of one kind, inner ones first. What replaces them is not looked into."""
    result: Block = []
    for statement in block:
        for inner in statement.blocks:
            replace_each(kind, inner, replacement)
        result += replacement(statement) if isinstance(statement, kind) else [statement]
    block[:] = result


def rewrite_values(block: Block, rewrite: Rewrite) -> None:
    """Only nests and checks load, or have values with axes."""
    for statement, _ in with_loops(block):
        if isinstance(statement, Nest | Check):
            statement.rewrite(rewrite)


def writes_in(block: Block) -> list[Write]:
    writes: list[Write] = []
    for statement, _ in with_loops(block):
        nest = statement.nest if isinstance(statement, Product) else statement
        if isinstance(nest, Nest):
            writes += nest.writes + nest.kept
        elif isinstance(statement, Transpose):
            writes.append(statement.write)
    return writes


def written(block: Block) -> set[Memory]:
    """The memories that a block writes, by their roots."""
    return {write.root for write in writes_in(block) if write.root}


def loads_in(block: Block) -> dict[Memory, list[Load]]:
    """The loads of the nests and the checks of a block, by their roots."""
    roots = [value for write in writes_in(block) for value in write.results + write.index_atoms]
    roots += [value for check in every(Check, block) for value in check.operands()]
    found: dict[Memory, list[Load]] = {}
    for value in walk(roots):
        if isinstance(value, Load):
            found.setdefault(value.memory.root, []).append(value)
    return found


def declared_in(block: Block) -> set[Value | Memory]:
    """The variables and the memories that exist only inside a block."""
    found: set[Value | Memory] = set()
    for statement, _ in with_loops(block):
        if isinstance(statement, Declare):
            found.add(statement.symbol)
        elif isinstance(statement, Allocate):
            found.update([statement.memory, *(symbol for symbol, _ in statement.memory.definitions)])
        elif isinstance(statement, Alias):
            found.add(statement.memory)
        elif isinstance(statement, Loop):
            found.update(symbol for r in statement.ranges for symbol in r.symbols)
            found.update(atom for r in statement.ranges if r.picked for atom in r.step.atoms)
    return found


def distinct_names(named: Iterable[tuple[_T, str]]) -> dict[_T, str]:
    """A name for each thing. The second and the third that want `i` get `i#2` and `i#3`."""
    counts: Counter[str] = Counter()
    names = {}
    for thing, name in named:
        counts[name] += 1
        names[thing] = name if counts[name] == 1 else f"{name}#{counts[name]}"
    return names
