"""The server's parts without the protocol, on many files: it agrees with `check`, and copes with any keystroke."""

import contextlib
import random
from pathlib import Path

import pytest

from tilewright.dsl import syntax
from tilewright.dsl.check import trials
from tilewright.dsl.diagnostics import ParseError, TileError
from tilewright.dsl.module import LIBRARY, load_file
from tilewright.editor.server import completion, hover, references, symbols
from tilewright.editor.server.checking import Checks, Report
from tilewright.editor.server.workspace import Workspace

TESTS = Path(__file__).parents[1]


def problems(workspace, name, checks=None):
    report = Report(workspace.load(name), checks or Checks())
    while report.step():
        pass
    return [problem.diagnostic for problem in report.problems()]


def summary(diagnostics):
    return {(one.span[1:5], type(one), one.message, one.notes) for one in diagnostics}


def test_the_server_reports_what_check_does():
    paths = [*(TESTS / "errors").glob("*.tile"), *(TESTS / "programs").rglob("*.tile")]
    assert len(paths) > 100
    for path in paths:
        found = problems(Workspace(), str(path))
        try:
            expected = load_file(path).possible_warnings()
        except TileError as error:
            # `check` stops at syntax errors, and shows no warnings beside errors.
            expected = [error, *error.others]
            found = [one for one in found if isinstance(one, ParseError if type(error) is ParseError else TileError)]
        assert summary(found) == summary(expected), path


def test_the_error_of_one_guess_is_not_shown_before_another_has_been_tried():
    source = "kernel f[T: number](mut x: T[1]):\n    x[0] = x[0] & {}\n"  # which fails for every float type
    workspace, checks = Workspace(), Checks()
    for number in (1, 2):
        workspace.unsaved["f.tile"] = source.format(number)
        report = Report(workspace.load("f.tile"), checks)
        while not report.is_believed:
            report.step()
        assert report.problems() == []


def test_an_edit_checks_only_what_it_may_have_changed(monkeypatch):
    source = (
        "const A = 1\nfn one(v):\n    return v + A\n"
        "kernel f(mut x: f32[1]):\n    x[0] = one(x[0])\nkernel g(mut x: f32[1]):\n    x[0] = 2\n"
    )
    workspace, checks, examined = Workspace(), Checks(), []
    examine = trials.examine
    monkeypatch.setattr(trials, "examine", lambda definition: examined.append(definition.name) or examine(definition))
    for text, names in [(source, "A one f g"), ("\n" + source, ""), (source.replace("= 1", "= 3"), "A one f")]:
        workspace.unsaved["f.tile"], examined[:] = text, []
        assert problems(workspace, "f.tile", checks) == [] and examined == names.split()


def keystrokes(text, dice):
    """A file with a stretch that is missing, as while it is typed or after a slip, and the cursor there."""
    start = dice.randrange(len(text))
    stop = dice.choice([len(text), text.index("\n", start), start + 1, start + dice.randrange(40)])
    lines = (text[:start] + dice.choice(["", "", "", "(", "]", '"', ":", "\n", "$", "'''", "\\", " if "])).split("\n")
    return "\n".join(lines) + text[stop:], symbols.Cursor(len(lines), len(lines[-1]) + 1)


@pytest.mark.parametrize("count", [40, pytest.param(1500, marks=pytest.mark.slow)])
def test_every_question_has_an_answer_at_any_keystroke(count):
    paths = [*sorted((TESTS / "programs").glob("*.tile")), LIBRARY / "softmax.tile", LIBRARY / "matmul.tile"]
    dice, workspace, checks = random.Random(count), Workspace(), Checks()
    for _ in range(count):
        path = dice.choice(paths)
        text, cursor = keystrokes(path.read_text(encoding="utf-8"), dice)
        workspace.unsaved = {str(path): text}
        file = workspace.load(str(path))
        cursor = min(cursor, symbols.Cursor(file.source.text.count("\n") + 1, 1))
        report = Report(file, checks)
        while not report.is_believed:
            report.step()
        assert not any("a fault in Tilewright" in problem.diagnostic.message for problem in report.problems()), text
        found = [problem.diagnostic for problem in report.problems() if type(problem.diagnostic) is ParseError]
        assert summary(found) == summary(syntax_errors(file)), text
        hover.hover(file, cursor)
        symbols.definition_at(file, cursor)
        completion.complete(workspace, file, cursor)
        completion.call_at(file, cursor)
        with contextlib.suppress(references.CannotRename):
            references.rename(workspace, file, cursor, "fresh")


@pytest.mark.parametrize("rest", ["const A = 1", "parallel i in tiles(3): pass"])
def test_a_statement_may_begin_with_a_backslash(rest, tmp_path):
    path, workspace = str(tmp_path / "k.tile"), Workspace()
    workspace.unsaved = {path: f"\\\n    {rest}\n"}
    file = workspace.load(path)
    found = [problem.diagnostic for problem in Report(file, Checks()).problems()]
    assert summary(found) == summary(syntax_errors(file)) and len(found) == rest.startswith("parallel")


def syntax_errors(file):
    try:
        syntax.parse(file.source)
    except ParseError as error:
        return [error, *error.others]
    return []
