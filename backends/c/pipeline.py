"""The way from IR to C: lowering, then the passes in order, then the emitter."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.backends.c.emit.kernel import emit
from tilewright.backends.c.graph.algebra import fresh_values
from tilewright.backends.c.graph.statements import Graph
from tilewright.backends.c.lower.statements import lower
from tilewright.backends.c.machine import Target
from tilewright.backends.c.passes.atomics import privatise_atomics
from tilewright.backends.c.passes.bounds import prove_bounds
from tilewright.backends.c.passes.chains import form_chains
from tilewright.backends.c.passes.checks import expand_checks
from tilewright.backends.c.passes.copies import drop_copies
from tilewright.backends.c.passes.fills import drop_fills
from tilewright.backends.c.passes.fuse import fuse
from tilewright.backends.c.passes.gathers import form_gathers
from tilewright.backends.c.passes.join import join_nests
from tilewright.backends.c.passes.merge import merge_stores
from tilewright.backends.c.passes.narrow import narrow
from tilewright.backends.c.passes.pack import pack
from tilewright.backends.c.passes.partition import partition
from tilewright.backends.c.passes.pieces import cut_into_pieces
from tilewright.backends.c.passes.prefetch import add_prefetches
from tilewright.backends.c.passes.products import expand_products
from tilewright.backends.c.passes.races import order_races
from tilewright.backends.c.passes.recurrences import block_recurrences
from tilewright.backends.c.passes.scans import expand_scans
from tilewright.backends.c.passes.scratch import arrange_scratch
from tilewright.backends.c.passes.screen import screen_checks
from tilewright.backends.c.passes.share import share_neighbours
from tilewright.backends.c.passes.simplify import simplify
from tilewright.backends.c.passes.stage import stage
from tilewright.backends.c.passes.storage import place_buffers
from tilewright.backends.c.passes.sweeps import sweep_rows
from tilewright.backends.c.passes.taps import reshape_taps
from tilewright.backends.c.passes.terms import offer_terms
from tilewright.backends.c.passes.threads import choose_threaded, spread_nests, tile_statements
from tilewright.backends.c.passes.tiles import size_tiles
from tilewright.backends.c.passes.transposes import expand_transposes
from tilewright.backends.c.passes.unroll import unroll
from tilewright.backends.c.passes.updates import read_whole_vectors
from tilewright.backends.c.passes.vectorise import vectorise
from tilewright.backends.c.program import Program
from tilewright.backends.c.schedule.chains import propose_chains
from tilewright.backends.c.schedule.loops import propose_loops
from tilewright.backends.c.schedule.operands import propose_operands
from tilewright.backends.c.schedule.pieces import propose_pieces
from tilewright.backends.c.schedule.prefetches import propose_prefetches
from tilewright.backends.c.schedule.recurrences import propose_blocks
from tilewright.backends.c.schedule.registers import propose_register_tiles
from tilewright.backends.c.schedule.scratch import propose_scratch
from tilewright.backends.c.schedule.staging import propose_staging
from tilewright.backends.c.schedule.stencils import propose_sharing, propose_taps
from tilewright.backends.c.schedule.storage import propose_storage
from tilewright.backends.c.schedule.stores import propose_stores
from tilewright.backends.c.schedule.sweeps import propose_sweeps
from tilewright.backends.c.schedule.terms import propose_terms
from tilewright.backends.c.schedule.threads import (
    propose_private_copies,
    propose_statement_tiles,
    propose_threaded,
    propose_threads,
)
from tilewright.backends.c.schedule.tiles import propose_tiles
from tilewright.backends.c.schedule.value import Draft, Schedule
from tilewright.backends.c.schedule.vectors import propose_vectors
from tilewright.backends.c.variant import Variant
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import BuildError

Pass = Callable[[Graph, Draft], None]
Observer = Callable[[str, Graph], None]


def _always(run: Callable[[Graph], None]) -> Pass:
    return lambda graph, draft: run(graph)


def _scheduled(propose: Pass, run: Callable[[Graph, Schedule], None]) -> Pass:
    def step(graph: Graph, draft: Draft) -> None:
        propose(graph, draft)
        run(graph, draft.schedule)

    return step


PASSES: dict[str, Pass] = {
    # These need each load's place in the source, which `fuse` forgets.
    "scratch": _scheduled(propose_scratch, arrange_scratch),
    "copies": _always(drop_copies),  # compares strides; leaves fewer tensors to prove things about
    "fills": _always(drop_fills),  # needs each store in its own place
    "merge": _always(merge_stores),
    "statements": _scheduled(propose_statement_tiles, tile_statements),
    "taps": _scheduled(propose_taps, reshape_taps),
    "share": _scheduled(propose_sharing, share_neighbours),  # needs each load with all of its tests
    "bounds": _always(prove_bounds),
    "simplify": _always(simplify),  # needs loads without a needless `else`
    "chains": _scheduled(propose_chains, form_chains),  # needs sums of products as dots
    "fuse": _scheduled(propose_stores, fuse),  # leaves nests with one reduction at most
    # These work on whole nests.
    "races": _always(order_races),  # needs loads where they happen; after it, any order of a nest's points will do
    "updates": _always(read_whole_vectors),  # `races` would take the extra reads for a race
    "join": _always(join_nests),
    "screen": _always(screen_checks),
    "threaded": _scheduled(propose_threaded, choose_threaded),
    "atomics": _scheduled(propose_private_copies, privatise_atomics),
    "blocks": _scheduled(propose_blocks, block_recurrences),
    "pieces": _scheduled(propose_pieces, cut_into_pieces),  # shrinks buffers before they get their strides
    "threads": _scheduled(propose_threads, spread_nests),  # serves the nests that the passes above have made
    "vectorise": _scheduled(propose_vectors, vectorise),  # needs all buffers; gives them strides
    "sweep": _scheduled(propose_sweeps, sweep_rows),  # needs the vector axes
    "tiles": _scheduled(propose_tiles, size_tiles),  # needs the vector axes and the costs; fixes how tiles are aligned
    "prefetch": _scheduled(propose_prefetches, add_prefetches),  # needs the order of each loop's ranges
    "terms": _scheduled(propose_terms, offer_terms),  # doubles a nest, so it comes after the estimates of work
    "pack": _scheduled(propose_operands, pack),  # needs that alignment, to know which accesses are contiguous
    "stage": _scheduled(propose_staging, stage),  # serves the copies that `pack` makes too
    # These write loops.
    "microkernels": _scheduled(propose_register_tiles, expand_products),  # leaves a nest for each epilogue
    "scans": _always(expand_scans),  # earlier, a mirrored axis would hide the transposes
    "transposes": _always(expand_transposes),
    "checks": _always(expand_checks),
    "partition": _scheduled(propose_loops, partition),
    "unroll": _always(unroll),
    "gathers": _always(form_gathers),  # needs the lanes of each load, and only the edges that are left
    "narrow": _always(narrow),  # serves the offsets of gathers too
    "storage": _scheduled(propose_storage, place_buffers),  # needs the tables that the loops use
}


def compile_kernel(
    kernel: ir.Kernel,
    variant: Variant,
    target: Target,
    draft: Draft | None = None,
    observe: Observer = lambda *_: None,
    line_directives: bool = False,
) -> Program:
    """Whatever the draft leaves open is proposed, so that it ends with the whole schedule.

    `observe` sees the graph as it is built, and after each pass.
    """
    draft = draft or Draft()
    try:
        with fresh_values():
            graph = lower(kernel, variant, target)
            observe("graph", graph)
            for name, step in PASSES.items():
                step(graph, draft)
                observe(name, graph)
            return emit(graph, line_directives)
    except RecursionError:
        note = "each range of a loop is one level: use fewer, or raise the limit with `sys.setrecursionlimit`"
        raise BuildError(f"`{kernel.name}` nests too deeply for the C backend", kernel.span, notes=[note]) from None
