"""Proposes which integer dots become instructions of a dot unit inside ordinary loops."""

from __future__ import annotations

from tilewright.backends.c.analyses.access import Access
from tilewright.backends.c.analyses.chains import Chain, chains, over_pairs
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Graph, Nest
from tilewright.backends.c.graph.values import ONE, ZERO, Accumulation, Value, likely_points, walk, without
from tilewright.backends.c.schedule.costs import UNROLLED_ROWS_OF_PANELS
from tilewright.backends.c.schedule.decisions import Chains
from tilewright.backends.c.schedule.sites import core_names, sites
from tilewright.backends.c.schedule.value import Draft
from tilewright.backends.c.variant import MIDDLE, SHORT
from tilewright.dsl.types import DType

_NONE = Chains((), (), ())
_LONGEST_CHAIN = 128  # elements; a longer dot repays the call of a microkernel


def propose_chains(graph: Graph, draft: Draft) -> None:
    for nest, site in sites(Nest, graph).items():
        cores = [value for value in nest.values() if isinstance(value, Accumulation)]
        inner = set(walk(arg for core in cores for arg in core.args))
        found = [chain for core in cores if (chain := next(chains(core, graph), None))]
        grouped = [one.core for one in found if (one.core in inner or _rows(one) <= SHORT) and _is_group(one, graph)]
        long = [one.core for one in found if one.core not in grouped and _is_streamed(one)]
        paired = [
            core for core in cores if _has_no_microkernel(core) and over_pairs(core, graph.target.lanes(DType.f32))
        ]
        if found or paired:
            names = core_names(nest)
            proposal = Chains(names.of_each(grouped), names.of_each(long), names.of_each(paired))
            draft.choose(site, proposal, bool(paired), usual=_NONE, others=[_NONE])


def _has_no_microkernel(core: Accumulation) -> bool:
    sides = (without(a.axes, b.axes) for a, b in zip(core.args, core.args[::-1]))
    return any(all(axis.fixed for axis in rows) and likely_points(rows) <= UNROLLED_ROWS_OF_PANELS for rows in sides)


def _rows(chain: Chain) -> int:
    return likely_points(without(chain.broadcast.axes, chain.vector.axes))


def _loads(value: Value) -> list[Access]:
    return [Access.of(load) for load in walk([value]) if isinstance(load, Load)]


def _is_group(chain: Chain, graph: Graph) -> bool:
    """Whether it is short, and its words are adjacent across the results."""
    if not 0 < (chain.axis.fixed or 0) <= _LONGEST_CHAIN:
        return False
    words = chain.fit.words(chain.axis, ZERO)[1].lifted(chain.vector)
    lanes = graph.target.lanes(chain.core.dtype)
    columns = without(chain.vector.axes, chain.broadcast.axes)
    return words is not None and any(all(a.stride(c, lanes) == ONE for a in _loads(words)) for c in columns)


def _is_streamed(chain: Chain) -> bool:
    """Whether a few rows meet an operand that a microkernel would have to transpose."""
    is_along_rows = all(access.is_contiguous(chain.axis) for access in _loads(chain.vector))
    return is_along_rows and chain.axis.hint > MIDDLE and _rows(chain) <= SHORT
