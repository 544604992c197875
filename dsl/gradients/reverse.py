"""Reverse-mode differentiation of statements.

A block runs forwards once more, with a new variable for each assignment, and then backwards. The reverse of a loop or
an `if` treats its own body in the same way. So values are computed again inside their tile, and are not stored.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from tilewright.dsl import ir
from tilewright.dsl.gradients.activity import Activity
from tilewright.dsl.gradients.adjoints import Adjoint, Adjoints
from tilewright.dsl.gradients.indices import Indices
from tilewright.dsl.gradients.queries import index_axes, reads, stores, structure
from tilewright.dsl.gradients.recording import Recording, counted, record, trip_body
from tilewright.dsl.gradients.replay import Replay
from tilewright.dsl.gradients.tapes import AnyLoop, trip_number
from tilewright.dsl.gradients.terms import Terms, scratch_like


class Task(NamedTuple):
    """What holds for all the blocks of one kernel."""

    activity: Activity
    indices: Indices
    seeds: Mapping[ir.Tensor, ir.Tensor]  # the given gradient of each result
    varied: set[ir.Var]  # those of the gradient's variables that stand for a varied one


def reverse(task: Task, block: ir.Block, gradients: Mapping[ir.Tensor, ir.Tensor]) -> ir.Block:
    """Code that adds to the gradient of each input."""
    replay = Replay(task.activity.roots, adjoints=dict(gradients))
    return tuple(_Sweep(task, replay).run(block, {}).code)


class _Sweep:
    """One block, forwards and then backwards."""

    def __init__(self, task: Task, replay: Replay) -> None:
        self.task = task
        self.activity = task.activity
        self.replay = replay
        self.adjoints = Adjoints(task.varied)
        self.code = self.adjoints.code
        self.steps: list[Callable[[], None]] = []
        self.known: dict[Hashable, ir.Var] = {}

    def run(self, block: ir.Block, seeds: Mapping[ir.Var, Adjoint]) -> Adjoints:
        """`seeds` has the adjoints of variables as the block ends. Those of outer variables are left in the result."""
        own = [statement.tensor for statement in block if isinstance(statement, ir.Alloc)]
        last_writes = {root: at for at, one in enumerate(block) for root in self.replay.roots.written([one])}
        for at, statement in enumerate(block):
            if isinstance(statement, ir.If | AnyLoop):
                self.compound(statement, own, [tensor for tensor in own if last_writes.get(tensor, -1) >= at])
            elif isinstance(statement, ir.Assign):
                self.assignment(statement)
            else:
                self.code += self.replay.statement(statement)
                self.other(statement)
        for var, seed in seeds.items():
            self.adjoints.add(Terms(seed.value.span).read(self.replay.names[var]), seed)
        for step in reversed(self.steps):
            step()
        return self.adjoints

    def define(self, var: ir.Var, value: ir.Expr) -> ir.Var:
        new = self.replay.names.new_var(var)
        self.code.append(ir.Assign(value.span, new, value))
        if var in self.activity.varied:
            self.task.varied.add(new)
        return new

    # Simple statements

    def assignment(self, statement: ir.Assign) -> None:
        names, value = self.replay.names, self.replay.value(statement)
        if isinstance(value, ir.Read) and statement.value.axes == statement.var.axes:
            names[statement.var] = value.var
            return
        operation = names.expr(statement.value)
        load = statement.value if isinstance(statement.value, ir.Load) else None
        # Equal values share one adjoint, so that a tile which is loaded twice is added to once.
        key = structure(operation), tuple(names[axis] for axis in statement.var.axes)
        can_share = not isinstance(operation, ir.Detach) and (
            load is None or self.replay.roots[load.tensor].role in ("input", "table")
        )
        if can_share and key in self.known:
            names[statement.var] = self.known[key]
            return
        var = self.known[key] = self.define(statement.var, value)
        target = self.replay.adjoints.get(load.tensor) if load else None

        def step() -> None:
            adjoint = self.adjoints.take(var)
            if adjoint and isinstance(operation, ir.Load):
                self.adjoints.through_load(operation, adjoint, target)
            elif adjoint:
                result = Terms(statement.span).read(var)
                self.adjoints.through(operation, result, adjoint, statement.var in self.activity.in_an_arm)

        self.steps.append(step)

    def other(self, statement: ir.Stmt) -> None:
        replay = self.replay
        match statement:
            case ir.Alloc(tensor=tensor) if self.activity.is_active(tensor):
                replay.adjoints[tensor] = self.adjoint_of(tensor, Terms(statement.span))
            case ir.View(tensor=tensor) if statement.source in replay.adjoints:
                view, source = replay.names.node(statement), replay.adjoints[statement.source]
                replay.adjoints[tensor] = replace(view.tensor, name=source.name, dtype=source.dtype, layout=None)
                self.code.append(replace(view, tensor=replay.adjoints[tensor], source=source))
            case ir.Store() if statement.tensor in replay.adjoints:
                self.steps.append(partial(self.reverse_store, statement, replay.names.node(statement)))
            case ir.Custom() if any(map(self.activity.is_active, statement.outputs)):
                self.steps.append(partial(self.reverse_custom, statement, replay.fork()))

    def adjoint_of(self, tensor: ir.Tensor, terms: Terms) -> ir.Tensor:
        """A result's is the given gradient itself, unless the reverse would change that."""
        seed, block, roots = self.task.seeds.get(tensor), self.activity.block, self.replay.roots
        views = [one for one in ir.statements(block) if isinstance(one, ir.View) and roots[one.tensor] is tensor]
        if seed is not None and not any(view.strict for view in views):
            is_cleared = any(self.clears(store) for store in stores(block) if roots[store.tensor] is tensor)
            if not is_cleared and tensor not in roots.loaded(block):
                return seed
        adjoint = scratch_like(self.replay.names[tensor], f"d{tensor.name}", tensor.dtype.compute)
        self.code.append(ir.Alloc(terms.span, adjoint))
        if seed is not None:
            self.code.append(terms.copy(adjoint, seed))
        return adjoint

    def clears(self, store: ir.Store) -> bool:
        """Whether the store hides an earlier value, which must then get no gradient."""
        return store.atomic is None and self.task.indices.may_overwrite(store)

    def reverse_store(self, written: ir.Store, store: ir.Store) -> None:
        terms, target = Terms(store.span), self.replay.adjoints[written.tensor]
        if self.adjoints.wants(store.value):
            name = f"d{store.value.var.name}" if isinstance(store.value, ir.Read) and store.value.var.name else ""
            value = self.adjoints.named(terms.load_if(target, store.indices, store.condition), name)
            is_given = target in self.task.seeds.values() and store.condition is None
            self.adjoints.add(store.value, Adjoint(value, not is_given), index_axes(store))
        if self.clears(written):
            zero = terms.number(0, target.dtype.compute)
            self.code.append(ir.Store(store.span, target, store.indices, zero, store.condition))

    def reverse_custom(self, custom: ir.Custom, replay: Replay) -> None:
        terms, names = Terms(custom.span), replay.names
        given_values: list[ir.Expr] = []
        for output, seed in zip(custom.outputs, custom.seeds):
            if isinstance(output, ir.Var) and isinstance(seed, ir.Var):
                adjoint = self.adjoints.take(names[output])
                value = adjoint.value if adjoint else terms.number(0, seed.dtype)
                self.code.append(ir.Assign(custom.span, names.new_var(seed), value))
                given_values.append(terms.read(names[seed]))
            elif isinstance(output, ir.Tensor) and isinstance(seed, ir.Tensor):
                given = replay.adjoints.get(output)
                if given and given.dtype is seed.dtype:
                    names[seed] = given
                    continue
                names[seed] = copy = scratch_like(names[output], seed.name, seed.dtype)
                self.code += [ir.Alloc(custom.span, copy), *([terms.copy(copy, given)] if given else [])]
        self.code += (rule := replay.block(custom.rule))
        for argument, gradient in zip(custom.inputs, custom.gradients):
            if isinstance(argument, ir.Expr) and isinstance(gradient, ir.Expr):
                self.adjoints.through_rule(names.expr(argument), names.expr(gradient), given_values, rule)
            elif isinstance(gradient, ir.Tensor) and isinstance(argument, ir.Tensor) and argument in replay.adjoints:
                self.code.append(terms.copy(replay.adjoints[argument], names[gradient], "add"))

    # Loops and branches

    def compound(self, statement: ir.If | AnyLoop, own: list[ir.Tensor], changing: list[ir.Tensor]) -> None:
        before = self.replay.fork()
        recording = record(statement, self.replay, changing, self.code)
        carried = [var for var in before.carried(statement) if var in self.activity.varied]
        ends = {var: self.replay.names[var] for var in carried}
        self.task.varied.update(ends.values())
        inside = replace(
            before, finished=before.finished.union(own), taped={**before.taped, **recording.loads}, asserts=False
        )

        def step() -> None:
            seeds = {var: adjoint for var, end in ends.items() if (adjoint := self.adjoints.take(end))}
            if not seeds and not any(store.tensor in inside.adjoints for store in stores([statement])):
                return
            if isinstance(statement, ir.If):
                self.reverse_branch(statement, inside, seeds)
            elif isinstance(statement, ir.Loop) and statement.parallel:
                self.reverse_parallel(statement, inside)
            else:
                self.reverse_sequential(statement, inside, recording, seeds)

        self.steps.append(step)

    def reverse_branch(self, branch: ir.If, replay: Replay, seeds: Mapping[ir.Var, Adjoint]) -> None:
        terms, totals = Terms(branch.span), _Totals(self.adjoints, Terms(branch.span))
        arms = [totals.closed(_Sweep(self.task, replay.fork()).run(arm, seeds)) for arm in ir.blocks(branch)]
        totals.around([ir.If(terms.span, replay.names.expr(branch.condition), arms[0], arms[1])])

    def reverse_parallel(self, loop: ir.Loop, replay: Replay) -> None:
        terms = Terms(loop.span)
        nest = [loop]
        while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], ir.Loop) and inner.parallel:
            nest.append(inner)
        headers = [replay.names.new_header(one.ranges[0]) for one in nest]
        replay.trips.update((one, trip_number(terms, header)) for one, header in zip(nest, headers))
        totals = _Totals(self.adjoints, terms, is_shared=True)
        body = totals.closed(_Sweep(self.task, replay).run(nest[-1].body, {}))
        for one, header in reversed(list(zip(nest, headers))):
            body = (replace(one, ranges=(header,), body=body),)
        totals.around(list(body))

    def reverse_sequential(
        self, loop: AnyLoop, replay: Replay, recording: Recording, seeds: Mapping[ir.Var, Adjoint]
    ) -> None:
        terms, first = Terms(loop.span), replay.fork().names
        # The adjoint of a sum that only grows is the same in every trip. Any other is carried backwards.
        active = [var for var in recording.carried if self.activity.is_active(var)]
        steady = {var: seeds[var] for var in active if var in seeds and _only_grows(var, loop)}
        cells: dict[ir.Var, ir.Var] = {}
        for var in active:
            if not _only_grows(var, loop):
                cells[var] = ir.Var(f"d{var.name}", var.dtype, first[var].axes)
                start = seeds[var].value if var in seeds else terms.number(0, var.dtype)
                self.code.append(ir.Assign(loop.span, cells[var], start))

        assert recording.trips is not None
        has_order = bool(cells) or any(store.tensor in replay.adjoints for store in stores([loop]))
        around = counted(loop, replay, recording.trips, backwards=has_order)
        sweep = _Sweep(self.task, replay)
        starts = {
            var: sweep.define(var, terms.load(tape.tensor, replay.at(tape, terms)))
            for var, tape in recording.carried.items()
        }
        later = {var: Adjoint(sweep.adjoints.named(terms.read(cell))) for var, cell in cells.items()}
        inner = sweep.run(trip_body(loop), steady | later)
        for var, start_of_trip in starts.items():
            adjoint = inner.take(start_of_trip)
            if var in cells:
                inner.code.append(
                    ir.Assign(loop.span, cells[var], adjoint.value if adjoint else terms.number(0, var.dtype))
                )
        totals = _Totals(self.adjoints, terms)
        totals.around(list(around(totals.closed(inner))))
        for var, adjoint in (steady | {var: Adjoint(terms.read(cell)) for var, cell in cells.items()}).items():
            self.adjoints.add(terms.read(first[var]), adjoint)


class _Totals:
    """Adds up what the runs of an inner block give to the adjoints of variables from outside it."""

    def __init__(self, outer: Adjoints, terms: Terms, is_shared: bool = False) -> None:
        self.outer = outer
        self.terms = terms
        self.is_shared = is_shared  # the iterations of a `parallel` cannot assign a variable, so they share scratch
        self.totals: dict[ir.Var, ir.Var | ir.Tensor] = {}

    def closed(self, inner: Adjoints) -> ir.Block:
        terms = self.terms
        for var in list(inner.terms):
            adjoint, name = inner.take(var), f"d{var.name}" if var.name else ""
            assert adjoint is not None
            if self.is_shared:
                self.totals[var] = total = ir.Tensor(name or "total", var.dtype, var.axes, "scratch")
                inner.code.append(ir.Store(terms.span, total, self._everywhere(var), adjoint.value, None, "add"))
            else:
                cell = self.totals.setdefault(var, ir.Var(name, var.dtype, var.axes))
                assert isinstance(cell, ir.Var)
                inner.code.append(ir.Assign(terms.span, cell, terms.add(terms.read(cell), adjoint.value)))
        return tuple(inner.code)

    def around(self, statements: list[ir.Stmt]) -> None:
        terms, code = self.terms, self.outer.code
        for total in self.totals.values():
            if isinstance(total, ir.Var):
                code.append(ir.Assign(terms.span, total, terms.number(0, total.dtype)))
            else:
                code.append(ir.Alloc(terms.span, total))
        code += statements
        for var, total in self.totals.items():
            if isinstance(total, ir.Var):
                self.outer.add(terms.read(var), Adjoint(terms.read(total)))
            else:
                self.outer.add(terms.read(var), Adjoint(self.outer.named(terms.load(total, self._everywhere(var)))))

    def _everywhere(self, var: ir.Var) -> tuple[ir.Expr, ...]:
        return tuple(map(self.terms.coord, var.axes))


def _only_grows(var: ir.Var, loop: AnyLoop) -> bool:
    """Whether the loop does nothing with the variable but `var += term` and `var -= term`."""
    updates = [one.value for one in ir.statements(loop.body) if isinstance(one, ir.Assign) and one.var is var]
    for value in updates:
        match value:
            case ir.Apply(op="add" | "sub", args=(ir.Read(var=first), _)) if first is var:
                continue
        return False
    return reads([loop]).count(var) == len(updates)
