"""Gives a gradient a loop of its own where the tiles of the forward loop would share its elements.

So a product's gradients are products, a convolution's are convolutions, and a stencil's is a stencil.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from tilewright.dsl import ir
from tilewright.dsl.gradients.edges import Addition, Unknown
from tilewright.dsl.gradients.formulas import Formulas, NoFormula
from tilewright.dsl.gradients.indices import Indices
from tilewright.dsl.gradients.inversion import Gather
from tilewright.dsl.gradients.queries import (
    allocated,
    index_axes,
    is_addition,
    loads,
    mentions,
    reads,
    stores,
    variable_of,
)
from tilewright.dsl.gradients.rewriting import Names, replace_statements, with_operands

_MOST_INLINED = 32  # loads that one stage of a stencil may become


def split_off_gathers(body: ir.Block, indices: Indices) -> ir.Block:
    def change(statement: ir.Stmt) -> Sequence[ir.Stmt] | None:
        return _split(statement, indices) if isinstance(statement, ir.Loop) and statement.parallel else None

    return replace_statements(body, change)


def _split(loop: ir.Loop, indices: Indices) -> list[ir.Stmt]:
    formulas = Formulas(loop, indices)
    moved: dict[ir.Store, list[ir.Stmt]] = {}
    plain_sums: dict[ir.Store, list[ir.Stmt]] = {}
    for own in _shared_additions(loop, indices):
        # One loop for all additions to a tensor if that can be, and otherwise one for each.
        groupings = [[own]]
        if len(own) > 1:
            groupings.append([[store] for store in own])
        for groups in groupings:
            with suppress(NoFormula):
                gathers = [Gather([_addition(store, formulas) for store in group], indices) for group in groups]
                code = [statement for gather in gathers for statement in gather.statements()]
                if formulas.variables.isdisjoint(reads(code)) and not _uses_axes(code, formulas):
                    chosen = plain_sums if all(map(_is_plain_sum, gathers)) else moved
                    chosen |= {store: [] for store in own} | {own[0]: code}
                    break
    if not moved:
        return [loop]
    moved |= plain_sums
    after = [statement for code in moved.values() for statement in code]
    return [*formulas.keeping(after, replace_statements(loop.body, lambda one: () if one in moved else None)), *after]


def _shared_additions(loop: ir.Loop, indices: Indices) -> list[list[ir.Store]]:
    """For each tensor that the loop only adds to, and whose elements are not all added to by one point."""
    by_root: dict[ir.Tensor, list[ir.Store]] = {}
    for store in stores([loop]):
        by_root.setdefault(indices.roots[store.tensor], []).append(store)
    inner, loaded, found = allocated([loop]), indices.roots.loaded([loop]), []
    for root, own in by_root.items():
        if root in loaded or own[0].tensor in inner or any(store.tensor is not own[0].tensor for store in own):
            continue
        if not all(is_addition(store) and store.condition is None for store in own):
            continue
        is_owned = indices.owned(own, loop).issuperset(map(variable_of, loop.ranges))
        if not is_owned or any(map(indices.repeating_axes, own)):
            found.append(own)
    return found


def _addition(store: ir.Store, formulas: Formulas) -> Addition:
    path = formulas.indices.paths[store]
    unknowns: list[Unknown] = []
    for statement in path[path.index(formulas.loop) :]:
        if not isinstance(statement, ir.Loop) or any(isinstance(one, ir.Break) for one in ir.statements((statement,))):
            raise NoFormula
        unknowns += map(variable_of, statement.ranges)
    axes = index_axes(store)
    tiles = {one for one in unknowns if isinstance(one, ir.Axis) and one not in axes}
    unknowns = [*(one for one in unknowns if one not in tiles), *(axis for axis in axes if axis not in unknowns)]
    value = formulas.of_sum(store.value, tiles)
    indices = tuple(map(formulas.of, store.indices))

    reduced = [axis for part in ir.expressions(value) if isinstance(part, ir.Reduce | ir.Dot) for axis in part.over]
    parts = [part for formula in (value, *indices) for part in ir.expressions(formula)]
    outer_tiles = [axis for part in parts if isinstance(part, ir.Read) for axis in part.axes]
    is_gathered = any(isinstance(part, ir.Load) for index in indices for part in ir.expressions(index))
    if is_gathered or not set(axes).isdisjoint([*reduced, *outer_tiles]):
        raise NoFormula
    return Addition(
        type(store)(store.span, store.tensor, indices, value, None, "add"),
        {one: formulas.limits(one) for one in unknowns},
        {axis: formulas.limits(axis) for axis in ir.union(reduced) if axis in formulas.unknowns},
    )


def _uses_axes(code: list[ir.Stmt], formulas: Formulas) -> bool:
    """Whether a limit was written with the bounds of one of the old loop's axes."""
    return any(isinstance(node, ir.Bound) and node.axis in formulas.unknowns for node in ir.walk(tuple(code)))


def _is_plain_sum(gather: Gather) -> bool:
    """Whether it only adds up something as large as its work. A loop of its own would read that from memory again."""
    if len(gather.kept) < len(gather.shape):
        return False
    for store, unknowns, reduced in gather.additions:
        parts = [part for part in ir.expressions(store.value) if isinstance(part, ir.Load)]
        if not any(all(mentions(load, [one]) for one in (*unknowns, *reduced)) for load in parts):
            return False
    return True


def inline_stages(body: ir.Block, indices: Indices) -> ir.Block:
    """Before differentiation: where a tile's scratch only holds a cheap sum of neighbours, its loads compute that sum.

    The tiles of such a stencil overlap, and only without the scratch can its gradient gather.
    """

    def change(loop: ir.Stmt) -> Sequence[ir.Stmt] | None:
        if not isinstance(loop, ir.Loop) or not loop.parallel or not allocated([loop]):
            return None
        formulas, counts = Formulas(loop, indices), Counter(indices.roots[store.tensor] for store in stores([loop]))
        stages: dict[ir.Tensor, tuple[list[ir.Axis], ir.Expr]] = {}
        for store in stores([loop]):
            with suppress(NoFormula):
                if counts[store.tensor] == 1 and indices.homes.get(store.tensor) == indices.paths[store]:
                    stages[store.tensor] = _stage(store, formulas)

        def inlined(expr: ir.Expr) -> ir.Expr:
            if isinstance(expr, ir.Load) and expr.tensor in stages:
                axes, value = stages[expr.tensor]
                return Names(zip(axes, expr.indices)).expr(value)
            return expr

        def replaced(statement: ir.Stmt) -> Sequence[ir.Stmt] | None:
            return [with_operands(statement, inlined)] if isinstance(statement, ir.Assign) else None

        return replace_statements((loop,), replaced)

    return replace_statements(body, change)


def _stage(store: ir.Store, formulas: Formulas) -> tuple[list[ir.Axis], ir.Expr]:
    """For a store that fills all of a tensor, before any load: the axis of each dimension, and the value."""
    indices, tensor = formulas.indices, store.tensor
    axes = [index.axis for index in store.indices if isinstance(index, ir.Coord)]
    if store.atomic or store.condition or len(set(axes)) < len(tensor.shape) or not formulas.is_cheap(store.value):
        raise NoFormula
    if not all(_covers(axis, size, indices) for axis, size in zip(axes, tensor.shape)):
        raise NoFormula
    value = formulas.of(store.value)
    parts = list(ir.expressions(value))
    users = [
        one
        for one in ir.statements((formulas.loop,))
        if isinstance(one, ir.Assign) and tensor in indices.roots.loaded([one])
    ]
    count = len(users) * sum(isinstance(part, ir.Load) for part in parts)
    is_sum = all(
        part.op in ("add", "sub", "mul") for part in parts if isinstance(part, ir.Apply) and part.dtype.is_float
    )
    is_direct = all(load.fallback is None for load in loads(users)) and tensor not in indices.roots.values()
    is_ready = all(indices.order[one] > indices.order[store] for one in users)
    has_tiles = any(isinstance(part, ir.Read) and part.axes for part in parts)
    if not (is_sum and is_direct and is_ready) or has_tiles or count > _MOST_INLINED or tensor.dtype is not value.dtype:
        raise NoFormula
    return axes, value


def _covers(axis: ir.Axis, size: ir.Expr | ir.Axis, indices: Indices) -> bool:
    """Whether an axis runs over all of a dimension."""
    if isinstance(size, ir.Axis):
        return size is axis
    own = indices.ranges[axis]
    if not isinstance(own, ir.DefineAxis):
        return False
    return indices.poly(own.start).constant == 0 and indices.poly(own.stop) == indices.poly(size)
