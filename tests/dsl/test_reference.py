"""docs/language.md says what the code does."""

import re
from pathlib import Path

import pytest

from tilewright.dsl import limits
from tilewright.dsl.check.builtins import SPECIAL_RULES
from tilewright.dsl.layouts import BUILTIN_LAYOUTS
from tilewright.dsl.module import load_text
from tilewright.dsl.primitives import PRIMITIVES
from tilewright.dsl.syntax.store import grammar

PAGE = (Path(__file__).parents[2] / "docs" / "language.md").read_text(encoding="utf-8")


def test_the_grammar_is_the_real_one():
    assert f"```lark\n{grammar()}```" in PAGE


def test_every_special_builtin_has_a_rule_and_every_layout_is_listed():
    assert set(SPECIAL_RULES) == {row.name for row in PRIMITIVES.values() if row.rule == "special"}
    assert all(f"`{name}`" in PAGE for name in BUILTIN_LAYOUTS)


def test_the_limits_are_the_real_ones():
    values = [value for name, value in vars(limits).items() if name.isupper() and name != "REPORTED_ERRORS"]
    assert re.findall(r"\| ([\d,]+) \|", PAGE.partition("## Limits")[2]) == [f"{value:,}" for value in values]


@pytest.mark.parametrize("example", re.findall(r"```tile\n(.*?)```", PAGE, re.DOTALL), ids=lambda text: text[:20])
def test_the_examples_load(example):
    assert load_text(example).names
