"""Proposes each product's register tile."""

from __future__ import annotations

import math

from tilewright.backends.c.analyses.access import Access, accesses, memory_order
from tilewright.backends.c.analyses.products import can_store_directly, is_even_run
from tilewright.backends.c.graph.reductions import is_float_sum
from tilewright.backends.c.graph.statements import Graph, Product
from tilewright.backends.c.graph.values import likely_points, point_count, walk
from tilewright.backends.c.machine import Target
from tilewright.backends.c.schedule.decisions import RegisterTile
from tilewright.backends.c.schedule.sites import axis_names, sites
from tilewright.backends.c.schedule.value import Draft

_NARROW_HEIGHT = 8  # of a tile of one vector, which needs that many sums to hide their latency
_LEAST_RUN = 16  # steps that repay a loop of their own
_SHORT_EPILOGUE = 60  # values; a longer one gains nothing from being unrolled, and slows the C compiler
_LONGEST_RUN = 4096  # twice the longest chunk, so that only a reduction which chunks cannot cut is halved
_CHUNKS_PER_CARRY = 256  # a carry passes over all the partial sums, and then costs under 2% of the shortest chunks


def propose_register_tiles(graph: Graph, draft: Draft) -> None:
    for product, site in sites(Product, graph).items():
        draft.choose(site, _register_tile(product, graph.target), is_float_sum(product.nest.core))


def _register_tile(product: Product, target: Target) -> RegisterTile:
    nest, unit = product.nest, product.unit
    assert nest.vector is not None and nest.core is not None
    dtype, tallest = nest.core.dtype, (unit and unit.tile_rows) or target.tile_rows
    rows = point_count(nest.rows).constant
    heights: tuple[int, ...]
    if unit and unit.is_matrix:
        heights, narrow_height = (tallest,), tallest
    elif rows and rows <= tallest:
        heights, narrow_height = (rows,), rows
    else:
        heights, narrow_height = tuple(range(tallest, 0, -2)), max(tallest, _NARROW_HEIGHT)
    widest = target.tile_vectors
    if nest.vector.most:
        widest = min(widest, math.ceil(nest.vector.most / target.lanes(dtype)))
    row_order = memory_order(nest.rows, [Access.of(product.broadcast), *accesses(nest)])
    epilogue_size = sum(1 for _ in walk(value for write in nest.writes for value in write.results))
    may_run_long = dtype.is_float and math.prod(axis.longest for axis in product.depth[1:]) > _LONGEST_RUN
    return RegisterTile(
        heights=heights,
        widths=tuple(2**power for power in reversed(range(widest.bit_length()))),
        narrow_height=narrow_height,
        rows=axis_names(nest.rows).of_each(row_order),
        run=_run(product),
        direct=can_store_directly(nest, target.panel_width(dtype)),
        cached_bytes=target.l2_bytes // 4,
        unrolls_epilogue=epilogue_size <= _SHORT_EPILOGUE,
        prefetch_rows=2 * heights[0],
        longest_run=_LONGEST_RUN if may_run_long else 0,
        chunks_per_carry=_CHUNKS_PER_CARRY if dtype.is_float else 0,
    )


def _run(product: Product) -> int:
    """The most reduced axes along which both operands move evenly; or all of them, if those make a short run."""
    depth = product.depth
    if product.unit and product.unit.is_matrix:  # it takes no table of steps
        return max(len(depth) - start for start in range(len(depth)) if is_even_run(product, depth[start:]))
    for start in range(len(depth)):
        if is_even_run(product, depth[start:]) and likely_points(depth[start:]) >= _LEAST_RUN:
            return len(depth) - start
    return len(depth)
