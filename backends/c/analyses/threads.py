"""Along which axes a statement outside `parallel` can be cut into tiles, and which loops are only such tiles."""

from __future__ import annotations

from collections import Counter

from tilewright.backends.c.analyses.changes import Changes
from tilewright.backends.c.analyses.races import judge_store
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Check, Graph, Loop, Nest
from tilewright.backends.c.graph.traversal import with_loops, with_places, written
from tilewright.backends.c.graph.values import ONE, Accumulation, Axis, Place, Scan, merged, walk
from tilewright.backends.c.variant import SHORT


def single_threaded(graph: Graph) -> list[Nest]:
    found = with_loops(graph.body)
    return [s for s, loops in found if isinstance(s, Nest) and not any(loop.threaded for loop in loops)]


def tileable_axes(nest: Nest) -> list[Axis]:
    """Once a nest has one reduction at most, and may take its points in any order."""
    core = nest.core
    in_order = core.over if isinstance(core, Scan) else ()
    return [axis for axis in nest.axes if axis.bounded and axis.hint > SHORT and axis not in in_order]


def only_nest(loop: Loop) -> Nest | None:
    """The loop's one statement, if that is a nest which would do the same with the whole ranges as its axes."""
    if len(loop.body) != 1 or not isinstance(nest := loop.body[0], Nest) or nest.kept:
        return None
    variables = {r.variable for r in loop.ranges}
    inside = {symbol for r in loop.ranges for symbol in r.symbols} | variables
    ends = [end for r in loop.ranges for end in (r.start, r.stop)]
    ends += [
        end for axis in merged(nest.axes, nest.all_axes) if axis not in variables for end in (axis.start, axis.stop)
    ]
    if not all(end.bounded and inside.isdisjoint(end.leaves) for end in ends):
        return None
    if not all(r.axis in nest.axes if r.axis else r.step == ONE for r in loop.ranges):
        return None
    is_plain = all(write.root and not write.atomic for write in nest.writes)
    return nest if is_plain and not any(value in inside - variables for value in nest.values()) else None


def whole_statement_axes(graph: Graph) -> dict[Nest, list[Axis]]:
    """Before `fuse`: the axes along which a statement can be cut with all that it computes, and none of it twice."""
    statements = {s: place for s, place, _ in with_places(graph.body) if isinstance(s, Nest | Check)}
    users = Counter(value for s in statements for value in s.values() if isinstance(value, Accumulation))
    changes, found = Changes(graph), {}
    for nest in single_threaded(graph):
        cores = [value for value in nest.values() if isinstance(value, Accumulation)]
        axes = [axis for axis in tileable_axes(nest) if not any(axis in core.over for core in cores)]
        moving = [core for core in cores if set(core.axes) & set(axes)]
        axes = [axis for axis in axes if all(axis in core.axes for core in moving)]
        is_only_user = all(users[core] == 1 for core in moving)
        if axes and is_only_user and _has_independent_points(nest, statements[nest], changes):
            found[nest] = axes if not judge_store(nest, (), graph).unproved else []
    return found


def _has_independent_points(nest: Nest, place: Place, changes: Changes) -> bool:
    targets = written([nest])
    reduced = set(walk(arg for value in nest.values() if isinstance(value, Accumulation) for arg in value.args))

    def is_own(load: Load) -> bool:
        writes = (write for write in nest.writes if write.root is load.memory.root)
        return load not in reduced and all(write.updates(load) and not write.atomic for write in writes)

    if any(memory.kind == "buffer" for memory in targets):  # a variable's tile
        return False
    return all(changes.is_same_at(v, place) and (v.memory.root not in targets or is_own(v)) for v in nest.loads)
