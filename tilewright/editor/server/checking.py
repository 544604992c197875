"""Finds what `tilewright check` finds, a trial at a time, in just the definitions that an edit may have changed."""

from __future__ import annotations

import logging
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tilewright.dsl.check import prelude, references, trials
from tilewright.dsl.definitions import Definition, Routine
from tilewright.dsl.diagnostics import Diagnostic, Span, TileError, TileWarning
from tilewright.editor.server.workspace import File, names_in

_PRELUDE = str(prelude.PATH.resolve())
_REMEMBERED = 2048  # versions of definitions in which nothing was found
# A trial can fail through its guesses alone. The errors of a kernel that has not been seen before are believed after
# this many trials, which is enough to change each guess of the library's kernels once.
_TRIALS_TO_BELIEVE = 16


class Problem(NamedTuple):
    diagnostic: Diagnostic
    span: Span | None  # where to show it in the open file, which for a mistake in another is a call or an import


class Uses(NamedTuple):
    """All that checking a definition can read: itself, and the definitions that it names, directly or not."""

    definitions: list[Definition]
    meaning: Hashable  # the same as long as no text of theirs changes
    places: Hashable  # the same as long as they do not move either
    is_sure: bool  # whether the others are all whole
    names_itself: bool


def uses(root: Definition, files: dict[str, File]) -> Uses:
    found, meaning = [root], set()
    is_sure, names_itself = True, False
    for user in found:  # which grows
        file = files[user.span.source.name]
        text = file.texts[user]
        meaning.add((file.name, text))
        is_sure &= user is root or user.name not in file.unsure
        for name in names_in(text) - {user.name}:
            is_sure &= name not in file.unsure
            if used := file.module.definitions.get(name):
                meaning.add((file.name, f"{name} is {used.name} of {used.span.source.name}"))
                names_itself |= used is root
                if used not in found:
                    found.append(used)
    names_itself |= files[root.span.source.name].texts[root].count(root.name) > 1 or not root.name.isascii()
    # A note may offer any name of the file.
    places = frozenset((one.name, one.node.span.line) for one in found), frozenset(root.module.definitions)
    return Uses(found, (root.name, root.span.source.name, frozenset(meaning)), places, is_sure, names_itself)


class _Examination:
    """The trials of one definition, which may go on over several edits of others."""

    def __init__(self, definition: Definition, used: Uses, best_guesses: dict[Hashable, trials.Guesses]) -> None:
        self.places = used.places
        self.errors: list[TileError] = []
        self.warnings: list[TileWarning] = []
        self.steps = 0
        self.has_passed = False
        self.is_believed = False  # whether further trials are unlikely to change the errors
        self.is_over = False
        self._steps = self._run(definition, best_guesses)
        self._span = definition.span

    @property
    def is_clean(self) -> bool:
        return not self.errors and not self.warnings

    def step(self) -> None:
        self.steps += 1
        try:
            self.is_over = not next(self._steps, False)
        except Exception as fault:  # which must not stop the checking of everything else
            logging.getLogger(__name__).exception("checking failed")
            self.errors = [TileError(f"this cannot be checked, through a fault in Tilewright: {fault!r}", self._span)]
            self.is_over = True
        self.is_believed |= self.is_over

    def _run(self, definition: Definition, best_guesses: dict[Hashable, trials.Guesses]) -> Iterator[bool]:
        """The guesses that did best on an earlier version give the errors until a load's own trials have an answer."""
        name = (definition.span.source.name, definition.name)
        earlier = best_guesses.get(name)
        if earlier:
            self.errors, self.is_believed = next(trials.examine(definition, earlier)).errors, True
            yield True
        best = None
        for count, found in enumerate(trials.examine(definition), 1):
            if found.trial and (best is None or len(found.trial.errors) < len(best.errors)):
                best = found.trial
            if best and (found.has_passed or count == _TRIALS_TO_BELIEVE):
                best_guesses[name] = best.guesses
            if found.has_passed or found.trial is None or not earlier:
                self.errors, self.warnings, self.has_passed = found.errors, found.warnings, found.has_passed
            self.is_believed |= found.trial is None or name in best_guesses
            yield True


class Checks:
    """What is known of each version of each definition."""

    def __init__(self) -> None:
        self._clean: OrderedDict[Hashable, None] = OrderedDict()
        self._examinations: dict[Hashable, _Examination] = {}
        self._best_guesses: dict[Hashable, trials.Guesses] = {}

    def examination(self, definition: Definition, used: Uses) -> _Examination | None:
        """None if nothing is to be found."""
        if used.meaning in self._clean:
            self._clean.move_to_end(used.meaning)
            return None
        known = self._examinations.get(used.meaning)
        # One that has moved is good only while it has found nothing, since what it finds has the old places.
        if known is None or (known.places != used.places and not known.is_clean):
            known = self._examinations[used.meaning] = _Examination(definition, used, self._best_guesses)
        return known

    def forget_all_but(self, reports: list[Report]) -> None:
        """An examination holds a whole load in memory."""
        needed = {used.meaning for report in reports for used in report.used.values()}
        for meaning, examination in list(self._examinations.items()):
            if examination.is_over and examination.is_clean:
                self._clean[meaning] = None
            if meaning in self._clean or meaning not in needed:
                del self._examinations[meaning]
        while len(self._clean) > _REMEMBERED:
            self._clean.popitem(last=False)


class Report:
    """The problems of one open file and of all that it imports."""

    def __init__(self, root: File, checks: Checks) -> None:
        self.root = root
        self.used: dict[Definition, Uses] = {}
        self._checks = checks
        self._recursion: dict[File, list[TileError]] = {}
        for file in root.files.values():
            self._recursion[file] = []
            # A load, too, trusts the library. The prelude has builtins of its own.
            if (file is root or not file.in_library) and file.name != _PRELUDE:
                used = {one: uses(one, root.files) for one in file.module.own_definitions}
                circular = [one for one in used if used[one].names_itself]
                if any(references.recursion_errors(circular)):
                    self._recursion[file] = list(references.recursion_errors(list(used)))
                else:
                    self.used |= {one: used[one] for one in used if used[one].is_sure}

    def _examinations(self) -> Iterator[tuple[Definition, _Examination]]:
        for definition, used in self.used.items():
            if examination := self._checks.examination(definition, used):
                yield definition, examination

    def _unfinished(self) -> list[_Examination]:
        """An imported file's warnings are not shown, so there one trial that passes is enough."""
        return [
            examination
            for definition, examination in self._examinations()
            if not examination.is_over and (definition.module is self.root.module or not examination.has_passed)
        ]

    @property
    def is_believed(self) -> bool:
        return all(examination.is_believed for examination in self._unfinished())

    def step(self) -> bool:
        """Runs the most urgent trial, and says whether there was one."""
        unfinished = self._unfinished()
        if unfinished:
            min(unfinished, key=lambda one: (one.is_believed, one.has_passed, one.steps)).step()
        return bool(unfinished)

    def problems(self) -> list[Problem]:
        found: dict[File, list[TileError]] = {file: list(errors) for file, errors in self._recursion.items()}
        warnings: dict[Span, TileWarning] = {}
        for definition, examination in self._examinations():
            file = self.root.files[definition.span.source.name]
            if definition.name in file.unsure:
                found[file] += _before_damage(examination.errors, definition, file)
                continue
            found[file] += examination.errors
            # Beside an error, a warning is most often its echo: the name that was misspelt is now unused.
            for warning in examination.warnings if file is self.root and not examination.errors else ():
                warnings.setdefault(_without_text(warning.span), warning)

        problems = [Problem(error, error.span) for error in self.root.errors]
        for path, files in self.root.imports.items():
            errors = [error for error, place in self.root.failed_imports.items() if place is path]
            for file in files:
                errors += [*file.errors, *file.failed_imports, *_distinct(found[file])]
            problems += [Problem(error, self._place(error) or path.span) for error in errors]
        shown = {_line(problem.diagnostic) for problem in problems}
        own = [error for error in _distinct(found[self.root]) if _line(error) not in shown or self._is_here(error.span)]
        return problems + [Problem(one, self._place(one)) for one in (*own, *warnings.values())]

    def _is_here(self, span: Span | None) -> bool:
        return span is not None and span.source.name == self.root.name

    def _place(self, diagnostic: Diagnostic) -> Span | None:
        span = diagnostic.span
        while span and not self._is_here(span):
            span = span.caller
        return span


def _before_damage(errors: list[TileError], definition: Definition, file: File) -> list[TileError]:
    """The errors of a half-written definition that cannot come from what was cut out of it."""
    damage = min((line for line in file.parsed.damaged if line >= definition.node.span.line), default=0)
    if not isinstance(definition, Routine):
        return []
    lines = range(definition.body.first.span.line, damage)
    return [one for one in errors if one.span and one.span.source.name == file.name and one.span.line in lines]


def _without_text(span: Span) -> Span:
    """Findings come from different versions of a file, in which their places are the same."""
    return span._replace(source=span.source._replace(text=""), caller=None)


def _line(diagnostic: Diagnostic) -> Hashable:
    return (diagnostic.span.source.name, diagnostic.span.line) if diagnostic.span else diagnostic


def _distinct(errors: list[TileError]) -> list[TileError]:
    """The first on each line, as in a load."""
    return list({_line(error): error for error in reversed(errors)}.values())[::-1]
