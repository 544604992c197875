"""Writes the loops around each product's microkernels: over chunks of the reduction, panels, and rows.

Tables of offsets flatten the rows and the reduced axes, whatever their layout, so windows, blocks and gathers need no
other code.
"""

from __future__ import annotations

from tilewright.backends.c.graph.statements import Graph, Product
from tilewright.backends.c.graph.traversal import replace_each
from tilewright.backends.c.passes.products.loops import ProductLoops
from tilewright.backends.c.schedule.decisions import RegisterTile
from tilewright.backends.c.schedule.sites import decided
from tilewright.backends.c.schedule.value import Schedule


def expand_products(graph: Graph, schedule: Schedule) -> None:
    tiles = decided(Product, RegisterTile, graph, schedule)
    replace_each(Product, graph.body, lambda found: ProductLoops(found, tiles[found], graph.target).write())
