"""Copies the statements of the forward kernel into its gradient, where they run again.

Scratch is written for real only by the pass over the block that made it. Each pass over an inner block finds it
*finished*: it leaves out the stores, and where a later store would have changed what a load gives, reads a tape.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import AssertError
from tilewright.dsl.gradients.queries import Roots, assigned
from tilewright.dsl.gradients.rewriting import Names
from tilewright.dsl.gradients.tapes import AnyLoop, Dimension, Tape, trip_number
from tilewright.dsl.gradients.terms import Terms
from tilewright.dsl.types import DType


@dataclass(frozen=True)
class Replay:
    """What the forward kernel's names mean at one place in the gradient, and what running it there must do."""

    roots: Roots
    names: Names = field(default_factory=Names)
    adjoints: dict[ir.Tensor, ir.Tensor] = field(default_factory=dict)
    trips: dict[AnyLoop, ir.Expr] = field(default_factory=dict)
    finished: frozenset[ir.Tensor] = frozenset()
    taped: Mapping[ir.Stmt, Tape] = field(default_factory=dict)  # loads that read a tape instead
    recorded: Mapping[ir.Stmt, Tape] = field(default_factory=dict)  # loads that fill one
    measured: Mapping[Dimension, ir.Var] = field(default_factory=dict)  # in a dry run, the greatest sizes so far
    asserts: bool = True  # false where they have been tested already

    def fork(self) -> Replay:
        return replace(self, names=Names(self.names), adjoints=dict(self.adjoints), trips=dict(self.trips))

    def carried(self, statement: ir.Stmt) -> list[ir.Var]:
        """The variables from outside that a loop or an `if` sets."""
        return [var for var in dict.fromkeys(assigned([statement])) if var in self.names]

    def carry(self, statement: ir.Stmt) -> list[ir.Stmt]:
        """Gives the statement its own copies of the variables that it changes, so that the old values last."""
        terms, code = Terms(statement.span), []
        for var in self.carried(statement):
            old = terms.read(self.names[var])
            code.append(ir.Assign(statement.span, self.names.new_var(var), old))
        return list(code)

    def at(self, tape: Tape, terms: Terms) -> tuple[ir.Expr, ...]:
        return tape.indices(terms, self.names, self.trips)

    def value(self, assignment: ir.Assign | ir.Size) -> ir.Expr:
        if tape := self.taped.get(assignment):
            terms = Terms(assignment.span)
            return terms.load(tape.tensor, self.at(tape, terms))
        return self.names.expr(assignment.value)

    def block(self, block: ir.Block) -> ir.Block:
        return tuple(copy for statement in block for copy in self.statement(statement))

    def statement(self, statement: ir.Stmt) -> list[ir.Stmt]:
        names, terms = self.names, Terms(statement.span)
        match statement:
            case ir.Assign() | ir.Size():
                value = self.value(statement)
                var = names[statement.var] if statement.var in names else names.new_var(statement.var)
                code: list[ir.Stmt] = [replace(statement, var=var, value=value)]
                if tape := self.recorded.get(statement):
                    code.append(ir.Store(statement.span, tape.tensor, self.at(tape, terms), terms.read(var)))
                return code
            case ir.DefineAxis():
                axis = names.new_axis(statement.axis)
                return [names.node(statement), *self._measure(terms, statement.axis, terms.extent(axis))]
            case ir.Alloc() | ir.View():
                names.new_tensor(statement.tensor)
            case ir.Store() if self.roots[statement.tensor] in self.finished:
                return []
            case ir.Require() if statement.error is AssertError and not self.asserts:
                return []
            case ir.If():
                then, otherwise = (self.fork().block(arm) for arm in (statement.then, statement.otherwise))
                return [ir.If(statement.span, names.expr(statement.condition), then, otherwise)]
            case ir.Loop() | ir.Forever():
                return self.fork()._loop(statement, terms)
            case ir.Custom():
                inner = self.fork()
                for seed in statement.seeds:
                    if isinstance(seed, ir.Var):
                        inner.names.new_var(seed)
                    else:
                        inner.names.new_tensor(seed)
                rule = inner.block(statement.rule)
                return [replace(inner.names.node(statement), rule=rule)]
        return [names.node(statement)]

    def _loop(self, loop: AnyLoop, terms: Terms) -> list[ir.Stmt]:
        if isinstance(loop, ir.Forever):
            count, trip = ir.Var("trips", DType.i64), ir.Var("trip", DType.i64)
            self.trips[loop] = terms.read(trip)
            counting = (
                ir.Assign(loop.span, trip, terms.read(count)),
                ir.Assign(loop.span, count, terms.add(terms.read(trip), 1)),
                *self._measure(terms, loop, terms.read(count)),
            )
            return [
                ir.Assign(loop.span, count, terms.const(0)),
                ir.Forever(loop.span, counting + self.block(loop.body)),
            ]
        own = loop.ranges[0]
        header = self.names.new_header(own)
        self.trips[loop] = trip_number(terms, header)
        body = self._measure(terms, loop, terms.add(self.trips[loop], 1))
        if isinstance(own, ir.Tiles) and isinstance(header, ir.Tiles):
            body += self._measure(terms, own, terms.sub(terms.bound(header.axis, "stop"), header.start))
        copy = replace(loop, ranges=(header,), body=(*body, *self.block(loop.body)))
        return [replace(copy, parallel=False, unchecked=False) if self.measured else copy]

    def _measure(self, terms: Terms, dimension: Dimension, size: ir.Expr) -> list[ir.Stmt]:
        most = self.measured.get(dimension)
        return [ir.Assign(terms.span, most, terms.op("maximum", terms.read(most), size))] if most else []
