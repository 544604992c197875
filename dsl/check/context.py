"""The state of one pass over one kernel: scopes, the regions around the current statement, and the IR so far."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple, TypeVar

from tilewright.dsl import ir, limits
from tilewright.dsl.check.algebra import Algebra, variables
from tilewright.dsl.check.precision import Roundings
from tilewright.dsl.check.values import (
    Binding,
    Dependencies,
    Meaning,
    TensorRef,
    Unusable,
    Value,
    Variable,
    count,
    mismatch,
    unchanging,
)
from tilewright.dsl.definitions import Definition, KernelDef, Prelude
from tilewright.dsl.diagnostics import ShapeError, Span, TileError, TileTypeError, TileWarning
from tilewright.dsl.signature import Machine, Signature
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import DType

_Option = TypeVar("_Option")


class Exhausted(Exception):
    """A limit was passed, so checking stops altogether."""

    def __init__(self, message: str, span: Span, note: str) -> None:
        self.error = TileTypeError(message, span, notes=[note])


@contextmanager
def within_limits() -> Iterator[None]:
    """Turns a passed limit into an ordinary error, where there is no trial to go on after it."""
    try:
        yield
    except Exhausted as limit:
        raise limit.error from None


class Refused(Exception):
    """A `require` rules out the choices that this trial made."""


class Region:
    """A loop body, or an arm of a run-time `if`."""

    def __init__(self, kind: Literal["if", "while", "for", "parallel"], condition: Value | None = None) -> None:
        self.kind = kind
        self.condition = condition
        self.depends: Dependencies = condition.depends if condition else frozenset()  # of its test or its bounds
        self.variables: list[ir.Var | ir.Axis] = []  # of a `parallel`: those that may take several values
        self.unchecked = False  # an `unchecked parallel`, or a `parallel` inside one
        self.has_break = False
        self.has_continue = False  # so far, so that what follows may be skipped
        self.broken: ir.Var | None = None  # a flag for `break` to set, where one loop is several in the IR
        self.siblings: dict[str, Binding] = {}  # in an `else`, what the arm before it bound


class Return(NamedTuple):
    """One `return` of a fn."""

    span: Span
    result: Meaning
    taken: Value | None  # the test under which it is reached, if that is known before the kernel's body runs


class Frame:
    """One use of a definition."""

    def __init__(self, definition: Definition, caller: Span | None, level: int) -> None:
        self.definition = definition
        self.caller = caller
        self.is_builtin = isinstance(definition.module, Prelude)  # so its places and its names mean nothing to a user
        self.level = level  # regions around the call
        self.scopes: list[dict[str, Binding]] = [{}]
        self.sizes: list[Value] = []  # those with names
        self.returns: list[Return] = []

    def find(self, name: str) -> Binding | None:
        for scope in self.scopes[::-1]:
            if name in scope:
                return scope[name]
        return None


class Context(ABC):
    """With `guesses`, this is a trial at load: what only a call fixes is guessed, or left unknown."""

    def __init__(
        self, root: Definition, machine: Machine | None = None, guesses: Mapping[Hashable, int] | None = None
    ) -> None:
        self.machine = machine
        self.is_trial = guesses is not None
        self.guesses = guesses or {}
        self.gradient_order = 0  # as in a `Choice`
        self.is_stepping = False  # likewise
        self.questions: dict[Hashable, int] = {}  # what was guessed, and among how many options
        self.errors: list[TileError] = []  # a trial goes on after an error
        self.learnt: dict[Node, Meaning] = {}  # in a trial, what each node first meant

        self.frame = Frame(root, None, 0)
        self.frames = [self.frame]
        self.regions: list[Region] = []
        self.stopped = False  # a `break`, `continue` or `return` has ended the current block
        self.nesting = 0
        self.steps = 0
        self.inlined_steps = 0

        self.prologue: list[ir.Stmt] = []
        self.block: list[ir.Stmt] = []
        self.early: set[ir.Var] = set()  # set before the body starts
        self.unknowns: set[ir.Var] = set()  # compile-time values that a trial does not have
        self.output_checks: set[ir.Stmt] = set()
        self.algebra = Algebra()
        self.axis_levels: dict[ir.Axis, int] = {}
        self.unobserved: set[ir.Axis] = set()  # tiles whose size the compiler may still pick
        self.constants: dict[Definition, Meaning] = {}
        self.tables: dict[tuple[ir.Tensor, DType], ir.Tensor] = {}
        self.roundings = Roundings()

    # The checker's recursion goes through these three.

    @abstractmethod
    def evaluate(self, node: Node) -> Meaning: ...

    @abstractmethod
    def run(self, block: Node) -> None: ...

    @abstractmethod
    def signature_of(self, kernel: KernelDef) -> Signature: ...

    def learn(self, node: Node, meaning: Meaning) -> None:
        if self.is_trial:
            self.learnt.setdefault(node, meaning)

    def learn_name(self, name: Node) -> None:
        """For a name that is being bound, and so is not evaluated."""
        if self.is_trial and (binding := self.frame.find(name.name)):
            if isinstance(binding.meaning, Variable):
                self.learn(name, binding.meaning.value)
            elif not isinstance(binding.meaning, Unusable):
                self.learn(name, binding.meaning)

    def value(self, node: Node) -> Value:
        return self.as_value(self.evaluate(node), node)

    def as_value(self, meaning: Meaning, node: Node) -> Value:
        if isinstance(meaning, Value):
            return meaning
        notes = []
        if isinstance(meaning, TensorRef) and node.kind == "index":
            message = f"`{node.text}` is a part of a tensor, with {count(len(meaning.sizes), 'dimension')} left"
            note = "to load a tile, give an index for each dimension; for a whole one, use an axis: c = axis(C)"
            raise ShapeError(message, self.span(node), notes=[note])
        if isinstance(meaning, TensorRef):
            indices = meaning.sample_indices
            notes.append(f"index it to load a tile: {node.text}[{indices}], with an axis for each dimension")
        elif meaning is None and node.name:
            notes.append(f"use it under `if {node.name} is not None:`")
        raise mismatch(node.text, meaning, "a scalar or a tile", self.span(node), *notes)

    def tensor(self, node: Node) -> TensorRef:
        meaning = self.evaluate(node)
        if not isinstance(meaning, TensorRef):
            raise mismatch(node.text, meaning, "a tensor", self.span(node))
        return meaning

    def span(self, node: Node) -> Span:
        if self.frame.is_builtin and self.frame.caller:
            return self.frame.caller
        return node.span._replace(caller=self.frame.caller) if self.frame.caller else node.span

    def warnings(self) -> list[TileWarning]:
        """Once the whole kernel has been checked."""
        return self.roundings.warnings()

    # Names and regions

    @property
    def level(self) -> int:
        return len(self.regions)

    def bind(self, name: str, meaning: Meaning | Variable, fixed: str = "") -> None:
        self.frame.scopes[-1][name] = Binding(meaning, self.level, fixed)

    @property
    def parallel_variables(self) -> Dependencies:
        return frozenset(v for region in self.regions for v in region.variables)

    def in_parallel(self, since: int = 0) -> bool:
        return any(region.kind == "parallel" for region in self.regions[since:])

    @contextmanager
    def region(self, region: Region) -> Iterator[dict[str, Binding]]:
        """Yields the names that are bound inside."""
        frame = self.frame
        self.regions.append(region)
        frame.scopes.append({})
        try:
            yield frame.scopes[-1]
        finally:
            frame.scopes.pop()
            self.regions.pop()
            self.stopped = False

    @contextmanager
    def inside(self, definition: Definition, caller: Span | None) -> Iterator[Frame]:
        if len(self.frames) > limits.CALL_DEPTH:
            message = f"calls nest more deeply than the limit of {limits.CALL_DEPTH}"
            raise Exhausted(message, caller or definition.span, "calls are inlined, so there is no recursion")
        self.frame = Frame(definition, caller, self.level)
        self.frames.append(self.frame)
        try:
            yield self.frame
        finally:
            self.frames.pop()
            self.frame = self.frames[-1]
            self.stopped = False

    def step(self, node: Node) -> None:
        """Counts a node against the limits. The caller lowers `nesting` again when it is done with the node."""
        self.steps += 1
        if self.frame.caller:
            self.inlined_steps += 1
        if self.nesting >= limits.NESTING:
            message = f"this is nested more deeply than the limit of {limits.NESTING} levels"
            raise Exhausted(message, self.span(node), "blocks, brackets, `elif`s and inlined calls all count")
        if self.inlined_steps > limits.INLINED_NODES:
            root = self.frames[0].definition
            message = f"inlining makes {root.name} larger than the limit of {limits.INLINED_NODES:,} operations"
            raise Exhausted(message, root.span, "every call is a copy of its callee; use a loop to repeat work")
        self.nesting += 1

    # Statements

    def emit(self, statement: ir.Stmt) -> None:
        self.block.append(statement)

    @contextmanager
    def collect(self) -> Iterator[list[ir.Stmt]]:
        """Diverts what is emitted into the list that it yields."""
        outer, self.block = self.block, []
        try:
            yield self.block
        finally:
            self.block = outer

    def snapshot(self, value: Value, name: str = "") -> Value:
        """Evaluates a value here and now."""
        var = ir.Var("" if self.frame.is_builtin else name, value.dtype, value.axes)
        self.emit(ir.Assign(value.span, var, value.expr))
        return value._replace(expr=ir.Builder(value.span).read(var), loads=False, depth=1)

    def can_hoist(self, *formulas: ir.Expr | None) -> bool:
        """Whether these could be evaluated in the prologue, and no run-time test guards the current statement."""
        is_reached = all(region.kind in ("for", "parallel") and not region.has_continue for region in self.regions)
        return is_reached and self.is_early(*formulas)

    def is_early(self, *formulas: ir.Expr | None) -> bool:
        return all(formula and self.early.issuperset(variables(formula)) for formula in formulas)

    # Compile-time decisions

    def guess(self, question: Hashable, options: Sequence[_Option]) -> _Option:
        self.questions.setdefault(question, len(options))
        return options[self.guesses.get(question, 0)]

    def unknown(self, name: str, dtype: DType, span: Span) -> Value:
        """A compile-time number or bool that only a call fixes."""
        var = ir.Var(name, dtype)
        self.unknowns.add(var)
        self.early.add(var)
        return unchanging(var, span)._replace(weak=dtype is not DType.bool, exact=True)

    def is_unknown(self, value: Value) -> bool:
        """Whether this is a compile-time value that a trial does not have."""
        if not self.unknowns or not value.formula:
            return False
        used = set(variables(value.formula))
        return bool(used) and used <= self.unknowns

    def decide(self, condition: Value) -> bool | None:
        """The value of a test that is decided at compile time."""
        if condition.constant is not None:
            return bool(condition.constant)
        if condition.formula and self.is_unknown(condition):
            return self.guess(_as_question(condition.formula), (True, False))
        return None


def _as_question(formula: ir.Expr) -> Hashable:
    """The same for the same test, in any trial."""
    parts: list[Hashable] = []
    for expr in ir.expressions(formula):
        match expr:
            case ir.Apply():
                parts.append(expr.op)
            case ir.Cast():
                parts.append(expr.to)
            case ir.Read():
                parts.append(expr.var.name)
            case ir.Const():
                parts.append(repr(expr.value))
    return tuple(parts)
