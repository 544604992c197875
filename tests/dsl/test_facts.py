"""What a module can tell an editor about each place in its source."""

import re

import pytest

from tilewright.dsl.layouts import BUILTIN_LAYOUTS
from tilewright.dsl.module import load_text
from tilewright.dsl.types import DType

HELPERS = "# Helpers\nfn twice(v, by=2):\n    return by * v\n"
SOURCE = """\
from helpers import twice as double
const GAIN = 1.5
layout Panels[B](k, n) = [n // B, k, n % B]
fn square(s):
    return s * s
fn unused(u):
    return tanh(u) + GAIN
kernel outer(a: f64[R, S] in RowMajor) -> (b: f64[R, S]):
    b, _ = inner(a, flag=True)
kernel inner[T: float](x: T[N, C] in RowMajor, flag: const bool) -> (y: T[N, C], z: T[D = 2 * C]):
    scratch packed: i32[N, 4] in Panels[2]
    parallel r in tiles(N):
        c = axis(C)
        row = x[r, c]
        total = sum(square(row), c)
        if flag:
            total += GAIN
        else:
            total = double(total, by=3)
        y[r, c] = row / total
    for r in range(N):
        packed[r, 0] = 7
"""


@pytest.fixture(scope="module")
def facts():
    return load_text(SOURCE, imports={"helpers": HELPERS}).facts


def place(marked):
    """The line and column of the `§` in a piece of the source."""
    assert SOURCE.count(marked.replace("§", "")) == 1
    before = SOURCE[: SOURCE.index(marked.replace("§", "")) + marked.index("§")].split("\n")
    return len(before), len(before[-1]) + 1


@pytest.mark.parametrize(
    ("marked", "text"),
    [
        ("§row = x", "f32[r, c]"),
        ("§total = sum", "f32[r]"),
        ("sum§(square", "f32[r]"),
        ("row §/ total", "f32[r, c]"),
        ("= x§[r, c]", "f32[r, c]"),
        ("= §x[r, c]", "f32[N, C] in RowMajor"),
        ("§a: f64", "f64[R, S] in RowMajor"),
        ("scratch §packed", "i32[N, 4] in Panels[2]"),
        ("parallel §r", "i64[r]"),
        ("for §r", "i64"),
        ("x: T[§N", "i64"),
        ("return §s", "f64[r, c]"),  # as its first caller uses it
        ("+= §GAIN", "a float"),
        ("= §inner(", "a kernel"),
        ("in §Panels", "a layout"),
        ("§tanh", "tanh(v): the hyperbolic tangent"),
    ],
)
def test_the_type_at_a_place(marked, text, facts):
    assert facts.at(*place(marked)).text == text


def test_a_fact_is_data_too(facts):
    tile, tensor = facts.at(*place("row §/ total")), facts.at(*place("= §x[r, c]"))
    assert (tile.dtype, tile.axes, tile.layout) == (DType.f32, ("r", "c"), None)
    assert tile.span.line_text[tile.span.column - 1 : tile.span.end_column - 1] == "row / total"
    assert (tensor.dtype, tensor.axes, tensor.layout) == (DType.f32, ("N", "C"), BUILTIN_LAYOUTS["RowMajor"])


def test_a_fact_says_which_types_were_assumed(facts):
    assert facts.at(*place("§row = x")).assumed == (("T", DType.f32),)
    assert facts.at(*place("§b, _ = inner")).assumed == ()


@pytest.mark.parametrize(
    ("use", "definition"),
    [
        ("row / §total", "§total = sum"),
        ("y[§r, c]", "parallel §r"),
        ("packed[§r, 0]", "for §r"),
        ("range(§N)", "x: T[§N"),
        ("y: §T", "inner[§T"),
        ("§flag=True", "§flag: const"),
        ("= §inner(", "kernel §inner"),
        ("n % §B", "Panels[§B]"),
        # No trial reaches these.
        ("double(§total", "§total = sum"),
        ("tanh(§u)", "unused(§u)"),
        ("(u) + §GAIN", "const §GAIN"),
    ],
)
def test_the_definition_of_a_name(use, definition, facts):
    found = facts.at(*place(use)).definition
    assert (found.line, found.column) == place(definition)


@pytest.mark.parametrize(("use", "column"), [("= §double", 4), ("import §twice", 4), ("§by=3", 13)])
def test_a_definition_in_another_file(use, column, facts):
    found = facts.at(*place(use)).definition
    assert (found.source.name, found.line, found.column) == ("helpers.tile", 2, column)


def test_the_uses_of_a_definition(facts):
    def lines(marked):
        return [span.line for span in facts.uses(facts.at(*place(marked)).definition)]

    assert lines("§total = sum") == [15, 17, 19, 19, 20]
    assert lines("for §r") == [21, 22]


def test_every_name_is_known_and_nothing_else_is(facts):
    keywords = "from import as const layout fn return kernel in scratch parallel if else for helpers float"
    for number, line in enumerate(SOURCE.split("\n"), 1):
        for word in re.finditer(r"\b[A-Za-z]\w*", line):
            assert (facts.at(number, word.start() + 1) is None) == (word[0] in keywords.split()), word[0]
    assert facts.at(100, 1) is None
