"""Checks a module at load, rejecting just what is wrong for every call.

There is one set of rules, and it needs concrete types. So a load makes trials: each guesses the type variables, the
optional arguments and the compile-time tests, and leaves layouts and `const` values unknown. One that passes is enough.
"""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

from tilewright.dsl import limits
from tilewright.dsl.check import constants, entry, references, unused
from tilewright.dsl.check.checker import Checker, signature_of
from tilewright.dsl.check.context import Context, Exhausted, Refused
from tilewright.dsl.check.facts import Facts
from tilewright.dsl.check.values import Undecided
from tilewright.dsl.definitions import ConstantDef, Definition, FunctionDef, KernelDef, LayoutDef, Namespace, Routine
from tilewright.dsl.diagnostics import Span, TileError, TileWarning

# These bound the time that a wrong kernel takes to load. A right one nearly always passes its first trial.
_MOST_TRIALS = 64
_MOST_STEPS = 50_000  # no further trial starts after so many nodes
_MOST_ERRORS = 4 * limits.REPORTED_ERRORS  # leaves room for those that turn out to be duplicates
_MOST_LAYOUT_SAMPLES = 256
_USUAL_BLOCKS = range(2, 129)

Guesses = Mapping[Hashable, int]  # the option for each question, where it is not the first


class Findings(NamedTuple):
    """What is wrong with one definition, going by the trials so far."""

    errors: list[TileError]
    warnings: list[TileWarning]
    trial: Context | None = None  # the one that has just ended
    has_passed: bool = False  # whether any trial has


def check_module(module: Namespace, facts: Facts) -> tuple[list[TileError], list[TileWarning]]:
    """Also leaves what it learns in `facts`."""
    own = module.own_definitions
    errors = list(references.recursion_errors(own))
    if errors or not own:
        return errors, []
    warnings: list[TileWarning] = []
    shared = Checker(own[0], guesses={})  # so that each constant is evaluated once
    try:
        for definition in own:
            if isinstance(definition, KernelDef):
                errors += _check_kernel(definition, facts, warnings)
            else:
                errors += _check_other(definition, shared)
            if isinstance(definition, Routine):
                warnings += unused.warnings(definition)
            if len(errors) >= _MOST_ERRORS:
                break
    except Exhausted as limit:
        errors.append(limit.error)
    return distinct(errors), warnings


def distinct(errors: list[TileError]) -> list[TileError]:
    """One for each line. A mistake in a callee is found again by each caller, and one in a name by each pass."""
    unique: dict[Hashable, TileError] = {}
    for error in errors:
        unique.setdefault((error.span.source, error.span.line) if error.span else error, error)
    return sorted(unique.values(), key=_line_in_module)


def _line_in_module(error: TileError) -> int:
    span = error.span
    while span and span.caller:
        span = span.caller
    return span.line if span else 0


def _check_kernel(kernel: KernelDef, facts: Facts, warnings: list[TileWarning]) -> list[TileError]:
    for found in _examine_kernel(kernel, {}):
        if found.trial and not found.trial.errors:
            facts.keep(found.trial)
            if not signature_of(kernel).type_variables:  # or they would hold only for the types that were guessed
                warnings += found.warnings
            break
    return found.errors


def examine(definition: Definition, first_guesses: Guesses | None = None) -> Iterator[Findings]:
    """What is known of one definition after each trial, so that an editor need not wait for the last."""
    found = Findings([], [])
    always = unused.warnings(definition) if isinstance(definition, Routine) else []
    try:
        if not isinstance(definition, KernelDef):
            yield Findings(_check_other(definition, Checker(definition, guesses={})), always)
            return
        for found in _examine_kernel(definition, first_guesses or {}):
            yield found._replace(warnings=always + found.warnings)
    except Exhausted as limit:
        # Other guesses may pass a limit. That is an error for the calls that make them.
        if not found.has_passed:
            yield Findings([limit.error], [])


def _examine_kernel(kernel: KernelDef, first_guesses: Guesses) -> Iterator[Findings]:
    try:
        signature_of(kernel)
    except TileError as error:
        yield Findings([error], [])
        return
    except (Undecided, Refused):
        yield Findings([], [])
        return
    trials = _Trials(kernel, first_guesses)
    name_errors = list(references.name_errors(kernel))
    failures: list[list[TileError]] = []
    warnings: dict[Span, TileWarning] = {}
    has_passed = False
    for cx in trials:
        if cx.errors:
            failures.append(cx.errors)
        else:
            has_passed = True
            for warning in cx.warnings():
                warnings.setdefault(warning.span.place, warning)
        errors = [] if has_passed else _certain_errors(failures, tried_all=False)
        yield Findings(errors + name_errors, list(warnings.values()), cx, has_passed)
    if not has_passed:
        yield Findings(_certain_errors(failures, tried_all=not trials.pending) + name_errors, [])


def _check_other(definition: Definition, shared: Checker) -> list[TileError]:
    try:
        if isinstance(definition, ConstantDef):
            constants.evaluate(shared, definition)
        elif isinstance(definition, LayoutDef):
            _check_layout(definition, shared)
        elif isinstance(definition, FunctionDef):
            return list(references.name_errors(definition))
    except TileError as error:
        return [error]
    except (Undecided, Refused):
        pass
    return []


def _check_layout(definition: LayoutDef, cx: Checker) -> None:
    """A layout with parameters is proved for each use. Here it only has to work for some arguments."""
    written = [node.value for node in definition.node.walk() if node.kind == "NUMBER" and type(node.value) is int]
    rank = len(definition.parameters)
    likely = [16, *written, 4, 64]
    if rank == 1:
        likely += _USUAL_BLOCKS
    sizes = [size for size in dict.fromkeys(likely) if size != 1]  # blocks of one would prove nothing
    first = None
    samples = itertools.chain(((size,) * rank for size in sizes), itertools.product(sizes, repeat=rank))
    for arguments in itertools.islice(samples, _MOST_LAYOUT_SAMPLES if rank else 1):
        try:
            constants.instantiate(cx, definition, arguments, None)
            return
        except TileError as error:
            first = first or error
    assert first
    raise first


class _Trials:
    """Tries the guesses for one kernel, those with the fewest changes from the first guess first."""

    def __init__(self, kernel: KernelDef, first_guesses: Guesses) -> None:
        self.kernel = kernel
        self.pending = deque([first_guesses])

    def __iter__(self) -> Iterator[Context]:
        """The state after each trial that no `require` rules out."""
        steps = 0
        for _ in range(_MOST_TRIALS):
            if not self.pending or steps > _MOST_STEPS:
                return
            cx = Checker(self.kernel, guesses=self.pending.popleft())
            if self._run(cx):
                yield cx
            steps += cx.steps
            self._add_variations(cx)

    def _run(self, cx: Context) -> bool:
        try:
            entry.build(cx, self.kernel, None)
        except TileError as error:
            cx.errors.append(error)
        except Undecided:
            pass
        except Refused:
            return False
        return True

    def _add_variations(self, cx: Context) -> None:
        """Each further trial changes one more guess, later than the last one changed."""
        asked = list(cx.questions)
        start = max((asked.index(question) + 1 for question in cx.guesses if question in cx.questions), default=0)
        for question in asked[start:]:
            self.pending += [{**cx.guesses, question: option} for option in range(1, cx.questions[question])]


def _certain_errors(failures: list[list[TileError]], tried_all: bool) -> list[TileError]:
    """What to report when no trial has passed. `failures` has the errors of each."""
    if not failures:
        return []
    common = [error for error in failures[0] if all(_shares_a_line(error, errors) for errors in failures)]
    if common or not tried_all:
        return common
    return failures[0]


def _shares_a_line(error: TileError, others: list[TileError]) -> bool:
    return any(error.span and other.span and error.span.is_on_line_of(other.span) for other in others)


def possible_warnings(module: Namespace) -> list[TileWarning]:
    """One for each place that gets a warning in any trial that passes."""
    found: dict[Span, TileWarning] = {}
    routines = [definition for definition in module.own_definitions if isinstance(definition, Routine)]
    for routine in routines:
        for findings in examine(routine):
            for warning in findings.warnings:
                found.setdefault(warning.span.place, warning)
    return list(found.values())
