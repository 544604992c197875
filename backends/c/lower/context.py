"""Where lowering has got to, and what each of the IR's variables, axes and tensors has become."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from tilewright.backends.c.graph.memory import Memory
from tilewright.backends.c.graph.statements import Block, Declare, Graph, Nest, Statement, Write
from tilewright.backends.c.graph.values import ONE, Axis, Place, Poly, Symbol, Value, merged, product
from tilewright.backends.c.lower.arguments import Arguments
from tilewright.backends.c.lower.parts import Part
from tilewright.backends.c.lower.usage import Usage
from tilewright.backends.c.variant import Variant
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import Span


class SourceAxis(NamedTuple):
    """An IR axis. One that runs over a `*B` group becomes an axis for each strand, so that no index is divided."""

    axes: tuple[Axis, ...]
    coordinate: Poly
    start: Poly
    stop: Poly


class Context:
    def __init__(self, kernel: ir.Kernel, variant: Variant, graph: Graph) -> None:
        self.graph = graph
        self.arguments = Arguments(kernel, variant, graph)
        self.usage = Usage(kernel)

        self.names: dict[ir.Var, Value] = {}
        self.cells: dict[ir.Var, Memory | Symbol] = {}
        self.source_axes: dict[ir.Axis, SourceAxis] = {}
        self.memories: dict[ir.Tensor, Memory] = {}
        self.views: dict[object, Memory] = {}  # equal views are one memory, so that their indices can be compared
        self.parts: dict[Memory, Part] = {}  # by the memory that holds their bounds
        self.strand_extents: dict[Poly, tuple[Poly, ...]] = {}  # of each grouped dimension, by its extent
        self.tiles: dict[Value, Axis] = {}  # by the symbol for its stop

        self.block: Block = graph.body
        self.path: Place = ()  # of that block
        self.in_parallel = False
        self.loop_variables: list[tuple[str, tuple[Poly, ...]]] = []  # for messages: a number, or a start and a stop
        self.known: ChainMap[object, Value] = ChainMap()  # loads and reductions that the current block can see
        self.versions: dict[Memory | Symbol, int] = {}  # a new one after each write
        self._versions = itertools.count(1)

    @property
    def here(self) -> Place:
        return (*self.path, len(self.block))

    def add(self, statement: Statement) -> None:
        self.block.append(statement)

    @contextmanager
    def inside(self, block: Block, arm: int = 0) -> Iterator[None]:
        """Builds a block of the statement that was just added."""
        saved = self.block, self.path, self.known, self.loop_variables, self.in_parallel
        self.path = (*self.path, len(self.block) - 1, arm)
        self.block, self.known, self.loop_variables = block, self.known.new_child(), list(self.loop_variables)
        yield
        self.block, self.path, self.known, self.loop_variables, self.in_parallel = saved

    def assume(self, facts: Iterable[Poly]) -> None:
        self.graph.facts.add(self.here, facts)

    def changed(self, target: Memory | Symbol) -> None:
        self.versions[target.root if isinstance(target, Memory) else target] = next(self._versions)

    def write(self, span: Span, axes: tuple[Axis, ...], write: Write) -> None:
        while isinstance(write.target, Memory) and (part := self.parts.get(write.target)):
            write = write._replace(target=part.source, indices=part.in_source(write.indices))
        self.add(Nest(span, axes, [write]))
        self.changed(write.target)

    def define(self, span: Span, symbol: Symbol, value: Value) -> Symbol:
        """Computes a scalar here, once."""
        self.add(Declare(span, symbol))
        self.write(span, (), Write(symbol, (), value))
        symbol.place, symbol.definition = self.here, value
        return symbol

    def axes(self, axes: Sequence[ir.Axis]) -> tuple[Axis, ...]:
        return merged(*(self.source_axes[axis].axes for axis in axes))

    def adopt(self, tensor: ir.Tensor, memory: Memory) -> None:
        self.memories[tensor] = memory
        for dim in memory.dims:
            extents = tuple(strand.extent for strand in dim.strands)
            if len(extents) > len(self.strand_extents.get(dim.extent, (ONE,))) and product(extents) == dim.extent:
                self.strand_extents[dim.extent] = extents
