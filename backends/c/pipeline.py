"""The passes from IR to C, in order."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.backends.c.emit.kernel import emit
from tilewright.backends.c.graph.algebra import fresh_values
from tilewright.backends.c.graph.statements import Graph
from tilewright.backends.c.machine import Target
from tilewright.backends.c.passes.build import build
from tilewright.backends.c.passes.fills import drop_fills
from tilewright.backends.c.passes.fuse import fuse
from tilewright.backends.c.passes.prefetch import add_prefetches
from tilewright.backends.c.passes.staging import stage
from tilewright.backends.c.passes.sweeps import sweep_rows
from tilewright.backends.c.passes.tiling import choose_tiles
from tilewright.backends.c.passes.vectorise import vectorise
from tilewright.backends.c.program import Program
from tilewright.backends.c.variant import Variant
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import BuildError

PASSES: dict[str, Callable[[Graph], None]] = {
    "fills": drop_fills,  # needs each load's place in the source, which fusion forgets
    "fuse": fuse,  # leaves nests with one reduction at most
    "vectorise": vectorise,  # needs all buffers; gives them strides
    "sweep": sweep_rows,  # needs the vector axes
    "tiles": choose_tiles,  # needs the vector axes and the costs; fixes the alignment of tiles
    "prefetch": add_prefetches,  # needs the order of each loop's ranges
    "stage": stage,  # needs that alignment, to know which accesses are contiguous
}


def lower(
    kernel: ir.Kernel,
    variant: Variant,
    target: Target,
    observe: Callable[[str, Graph], None] = lambda *_: None,
    line_directives: bool = False,
) -> Program:
    """`observe` sees the graph as it is built and after each pass."""
    try:
        with fresh_values():
            graph = build(kernel, variant, target)
            observe("graph", graph)
            for name, run in PASSES.items():
                run(graph)
                observe(name, graph)
            return emit(graph, line_directives)
    except RecursionError:
        note = "each range of a loop is one level: use fewer, or raise the limit with `sys.setrecursionlimit`"
        raise BuildError(f"`{kernel.name}` nests too deeply for the C backend", kernel.span, notes=[note]) from None
