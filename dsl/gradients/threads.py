"""Keeps the additions to a gradient in one order, whatever the number of threads.

A range stays parallel if no two of its iterations add to one element. Of the other ranges, one is cut into a
number of *parts* that depends on the sizes alone, each with its own copy of the sum; the rest run in order. Only
where an index depends on data do the threads share an `atomic`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tilewright.dsl import ir
from tilewright.dsl.gradients import tile_sizes
from tilewright.dsl.gradients.indices import Indices
from tilewright.dsl.gradients.queries import allocated, assigned, is_addition, stores, variable_of
from tilewright.dsl.gradients.rewriting import replace_statements
from tilewright.dsl.gradients.tapes import trip_count
from tilewright.dsl.gradients.terms import Clipped, Header, Terms, Update
from tilewright.dsl.types import DType

# Parts times other iterations: enough to share out evenly, and few enough that the copies cost little.
_TASKS = 32
_TASKS_WITH_PRODUCTS = 8  # whose sums are whole matrices


def order_additions(body: ir.Block, indices: Indices) -> ir.Block:
    def change(statement: ir.Stmt) -> Sequence[ir.Stmt] | None:
        if isinstance(statement, ir.Loop) and statement.parallel:
            return _Parallel(statement, indices).rewritten()
        return [_alone(statement, indices)] if isinstance(statement, ir.Store) else None

    return replace_statements(body, change)


def _alone(store: ir.Store, indices: Indices) -> ir.Store:
    """For an addition that no other thread meets. It stays `atomic` only if it may repeat an index itself."""
    if not is_addition(store):
        return store
    if indices.repeating_axes(store):
        return replace(store, alone=True)
    condition = Terms(store.span).inside(store.tensor, store.indices) if isinstance(store, Clipped) else store.condition
    return Update(store.span, store.tensor, store.indices, store.value, condition, "add")


class _Parallel:
    def __init__(self, loop: ir.Loop, indices: Indices) -> None:
        self.loop, self.indices, self.terms = loop, indices, Terms(loop.span)
        self.inner = allocated([loop])
        self.unknowns = indices.unknowns_in([loop])
        self.additions: dict[ir.Tensor, list[ir.Store]] = {}
        for store in filter(is_addition, stores([loop])):
            if indices.roots[store.tensor] not in self.inner:
                self.additions.setdefault(indices.roots[store.tensor], []).append(store)
        self.shared_along: dict[ir.Tensor, list[Header]] = {}
        self.scattered: set[ir.Tensor] = set()
        for root, own in self.additions.items():
            shared = self.unowned(own)
            if shared and any(map(indices.depends_on_data, own)):
                self.scattered.add(root)
            else:
                self.shared_along[root] = shared
        self.moves: dict[ir.Tensor, tuple[ir.Tensor, ir.Expr, list[int]]] = {}  # the copies, the part, the dimensions

    def unowned(self, own: Sequence[ir.Store]) -> list[Header]:
        owned = self.indices.owned(own, self.loop)
        return [header for header in self.loop.ranges if variable_of(header) not in owned]

    def rewritten(self) -> list[ir.Stmt]:
        loop = self.loop
        shared = [one for one in loop.ranges if any(one in headers for headers in self.shared_along.values())]
        if not shared:
            return [replace(loop, body=self.body())]
        is_rectangular = all(self.is_outer(bound) for header in loop.ranges for bound in ir.operands(header))
        if not is_rectangular:
            shared = list(loop.ranges[loop.ranges.index(shared[0]) :])
        owned = [header for header in loop.ranges if header not in shared]
        for cut in shared:
            copied = [root for root, headers in self.shared_along.items() if cut in headers]
            if is_rectangular and all(self.can_copy(root, cut) for root in copied):
                return self.in_parts(owned, [cut, *(header for header in shared if header is not cut)], copied)
        in_order = ir.Loop(loop.span, tuple(tile_sizes.fixed(loop, header) for header in shared), self.body(), False)
        return [replace(loop, ranges=tuple(owned), body=(in_order,)) if owned else in_order]

    def body(self) -> ir.Block:
        def change(statement: ir.Stmt) -> Sequence[ir.Stmt] | None:
            if isinstance(statement, ir.Loop) and statement.parallel and any(map(is_addition, stores([statement]))):
                return [
                    replace(statement, body=replace_statements(statement.body, change), parallel=False, unchecked=False)
                ]
            if isinstance(statement, ir.Store) and self.indices.roots[statement.tensor] not in self.scattered:
                return [self.redirect(_alone(statement, self.indices))]
            return None

        return replace_statements(self.loop.body, change)

    def redirect(self, store: ir.Store) -> ir.Store:
        if store.tensor not in self.moves:
            return store
        copies, number, dims = self.moves[store.tensor]
        return replace(store, tensor=copies, indices=(number, *(store.indices[dim] for dim in dims)))

    def is_outer(self, expr: ir.Expr) -> bool:
        """Whether it can be evaluated before the loop."""
        own = self.unknowns.union(assigned([self.loop]))
        for part in ir.expressions(expr):
            if isinstance(part, ir.Load) or (isinstance(part, ir.Read) and part.var in own):
                return False
            if isinstance(part, ir.Coord | ir.Bound) and part.axis in own:
                return False
        return True

    def can_copy(self, root: ir.Tensor, header: Header) -> bool:
        """Copies pay for a true sum over the range. Tiles that only overlap would copy far more than they touch."""
        own, roots = self.additions[root], self.indices.roots
        if isinstance(header, ir.Range) and not (isinstance(header.step, ir.Const) and header.step.value > 0):
            return False
        has_other_stores = any(roots[store.tensor] is root and store not in own for store in stores([self.loop]))
        if has_other_stores or root in roots.loaded([self.loop]):
            return False
        tensors = {store.tensor for store in own}
        depends = ({one for index in store.indices for one in self.indices.poly(index).depends} for store in own)
        is_sum = any(variable_of(header) not in unknowns for unknowns in depends)
        return is_sum and len(tensors) == 1 and tensors.isdisjoint(self.inner)

    def in_parts(self, owned: list[Header], shared: list[Header], copied: list[ir.Tensor]) -> list[ir.Stmt]:
        terms, loop = self.terms, self.loop
        owned = [tile_sizes.settled(loop, header) for header in owned]
        first, *rest = (tile_sizes.fixed(loop, header) for header in shared)
        step = first.step if isinstance(first, ir.Range) else first.size
        assert step is not None
        # Where a backend picks the tiles, these are about as many as it will have.
        counted = [
            replace(one, size=terms.open_size()) if isinstance(one, ir.Tiles) and not one.size else one for one in owned
        ]
        others = terms.op("maximum", terms.mul(1, *(trip_count(terms, header) for header in counted)), 1)
        tasks = _TASKS_WITH_PRODUCTS if tile_sizes.has_matrix_product(loop) else _TASKS
        steps = terms.op("maximum", terms.cdiv(trip_count(terms, first), terms.cdiv(tasks, others)), 1)
        length = ir.Var("part_length", DType.i64)
        parts = ir.Tiles(ir.Axis("part"), first.start, first.stop, terms.read(length))
        start, stop = terms.limits(parts.axis)
        number = terms.op("floordiv", terms.sub(start, first.start), terms.read(length))

        before: list[ir.Stmt] = [ir.Assign(loop.span, length, terms.mul(steps, step))]
        after: list[ir.Stmt] = []
        for root in copied:
            copies, merge = self.copies(self.additions[root], trip_count(terms, parts), number)
            before.append(ir.Alloc(loop.span, copies))
            after += merge
        in_order = ir.Loop(loop.span, (replace(first, start=start, stop=stop), *rest), self.body(), False)
        # A backend cannot see that the parts differ, so say it where the other stores are proved apart too.
        outer = [store for store in stores([loop]) if self.indices.roots[store.tensor] not in self.inner]
        is_proved = all(self.is_apart(store, outer) for store in outer if not is_addition(store))
        return [*before, ir.Loop(loop.span, (*owned, parts), (in_order,), True, loop.unchecked or is_proved), *after]

    def is_apart(self, store: ir.Store, others: Sequence[ir.Store]) -> bool:
        root = self.indices.roots[store.tensor]
        own = [other for other in others if self.indices.roots[other.tensor] is root]
        return not self.unowned(own) and not self.indices.repeating_axes(store)

    def copies(self, own: list[ir.Store], count: ir.Expr, number: ir.Expr) -> tuple[ir.Tensor, ir.Block]:
        """Sends these additions to a copy for each part. Gives the copies, and what adds them to the tensor."""
        terms, tensor = Terms(own[0].span), own[0].tensor
        columns = list(zip(*(store.indices for store in own)))
        steady = {
            dim: column[0]
            for dim, column in enumerate(columns)
            if self.is_outer(column[0]) and not column[0].axes and len(set(map(self.indices.poly, column))) == 1
        }
        dims = [dim for dim in range(len(columns)) if dim not in steady]
        shape = (count, *(tensor.shape[dim] for dim in dims))
        copies = ir.Tensor(f"{tensor.name}_parts", tensor.dtype.compute, shape, "scratch")
        self.moves[tensor] = copies, number, dims

        part = ir.Axis("part")
        ranges = {dim: terms.open_tiles(f"d{dim}", *terms.limits(tensor.shape[dim])) for dim in dims}
        places = {dim: terms.coord(header.axis) for dim, header in ranges.items()}
        total = terms.sum(terms.load(copies, (terms.coord(part), *places.values())), [part])
        at = tuple((places | steady)[dim] for dim in range(len(columns)))
        inside = terms.every(terms.between(index, *terms.limits(tensor.shape[dim])) for dim, index in steady.items())
        merge = (
            ir.DefineAxis(terms.span, part, terms.const(0), count),
            Update(terms.span, tensor, at, total, inside if steady else None, "add"),
        )
        return copies, (ir.Loop(terms.span, tuple(ranges.values()), merge, True),) if ranges else merge
