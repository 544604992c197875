"""Drops a `relayout` that would change nothing, or whose result is only copied again."""

from __future__ import annotations

from tilewright.backends.c.graph.addresses import joined
from tilewright.backends.c.graph.algebra import Rewrite, value_of
from tilewright.backends.c.graph.memory import Load, Memory
from tilewright.backends.c.graph.statements import Allocate, Block, Graph, Loop, Nest, Nothing
from tilewright.backends.c.graph.traversal import loads_in, rewrite_values, with_places
from tilewright.backends.c.graph.values import Place, Poly, Value


def drop_copies(graph: Graph) -> None:
    for statement, place, block in list(with_places(graph.body)):
        index = place[-1]
        if isinstance(statement, Allocate) and _is_copy_into(block, index + 2, statement.memory):
            copy = block[index + 2]  # after the fill
            assert isinstance(copy, Loop) and copy.copies
            target, source = copy.copies
            if _is_needless(graph, block, (*place[:-1], index + 2), target, source):
                block[index : index + 3] = [Nothing(statement.span) for _ in range(3)]
                _redirect(graph, target, source)


def _is_copy_into(block: Block, index: int, memory: Memory) -> bool:
    loop = block[index] if index < len(block) else None
    return isinstance(loop, Loop) and loop.copies is not None and loop.copies[0] is memory


def _is_needless(graph: Graph, block: Block, place: Place, target: Memory, source: Memory) -> bool:
    for statement, later, _ in with_places(graph.body):
        is_after = later[: len(place)] > place
        if is_after and isinstance(statement, Nest) and any(w.root in (target, source.root) for w in statement.writes):
            return False
    loads = loads_in(graph.body).get(target, [])
    following = block[place[-1] + 1 : place[-1] + 2]
    is_passed_on = any(isinstance(s, Loop) and s.copies and s.copies[1] is target for s in following)
    return (is_passed_on and len(loads) == 1) or _placement(source) == _placement(target)


def _placement(memory: Memory) -> list[object]:
    def spelt_out(stride: Poly) -> Poly:
        return _spelt_out(stride, memory.root)

    return [[(strand.blocks, *map(spelt_out, strand.strides)) for strand in joined(dim.strands)] for dim in memory.dims]


def _spelt_out(poly: Poly, memory: Memory) -> Poly:
    """Without the variables that the memory's allocation sets."""
    defined = dict[Value, Poly](memory.definitions)
    return poly.map(lambda atom: value_of(_spelt_out(defined[atom], memory)) if atom in defined else atom)


def _redirect(graph: Graph, target: Memory, source: Memory) -> None:
    """Makes whatever reads `target`, or a view of it, read `source`."""
    stand_ins = {target: source}

    def stand_in(memory: Memory) -> Memory:
        if memory.root is target and memory not in stand_ins:
            dims = []
            for dim in memory.dims:
                strands = [s._replace(strides=tuple(_spelt_out(p, target) for p in s.strides)) for s in dim.strands]
                dims.append(dim._replace(strands=tuple(strands)))
            stand_ins[memory] = Memory(memory.name, source.dtype, source.kind, dims, source)
        return stand_ins.get(memory, memory)

    def rule(value: Value) -> Value | None:
        if isinstance(value, Load) and value.memory.root is target:
            return rewrite.reload(value, stand_in(value.memory), value.indices, value.guards)
        return None

    rewrite = Rewrite(rule)
    rewrite_values(graph.body, rewrite)
    for statement, _, _ in with_places(graph.body):
        if isinstance(statement, Loop) and statement.copies:
            statement.copies = statement.copies[0], stand_in(statement.copies[1])
