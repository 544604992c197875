"""Random trees, printed and compiled, evaluate to what the trees mean."""

import operator
import random
import subprocess

import pytest
from c.vector_harness import CC

from tilewright.backends.c.emit import c

TREES = 1500
DEPTH = 5
VARIABLES = {"a": 7, "b": -3, "d": 12, "e": 1, "z": 0}
TABLE = [5, -8, 2, 11]
FIELDS = {"first": 4, "second": -9}
INT_LIMIT = 2**31
# Warnings that a random expression is silly, however it is printed. gcc and clang each know only some of them.
ABOUT_VALUES = ["int-in-bool-context", "bool-operation", "bool-compare", "tautological-compare"]
ABOUT_VALUES += ["constant-logical-operand", "unknown-warning-option"]

PROGRAM = """
#include <stdio.h>
struct pair {{ int first, second; }};
int {variables}, table[] = {table};
struct pair record = {fields};
static int less(int a, int b) {{ return a - b; }}
int main(void) {{
{prints}
}}
"""


class UndefinedError(Exception):
    """C gives the expression no value."""


def quotient(a, b):
    if b == 0:
        raise UndefinedError
    return int(a / b)


def shift(function):
    def shifted(a, b):
        if a < 0 or not 0 <= b < 31:
            raise UndefinedError
        return function(a, b)

    return shifted


NUMERIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "&": operator.and_, "|": operator.or_}
NUMERIC |= {"^": operator.xor, "/": quotient, "%": lambda a, b: a - quotient(a, b) * b}
NUMERIC |= {"<<": shift(operator.lshift), ">>": shift(operator.rshift)}
TESTS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}
TESTS |= {"&&": lambda a, b: a != 0 and b != 0, "||": lambda a, b: a != 0 or b != 0}
UNARY = {"-": operator.neg, "+": operator.pos, "~": operator.invert, "!": operator.not_}
CASTS = {"int": lambda a: a, "unsigned char": lambda a: a % 256, "signed char": lambda a: (a + 128) % 256 - 128}


def leaf(rng):
    if rng.random() < 0.2:
        number = rng.randint(-9, 9)
        return c.expression(number), number
    name = rng.choice(list(VARIABLES))
    return c.Token(name), VARIABLES[name]


def branch(rng, depth):
    (x, a), (y, b) = draw(rng, depth), draw(rng, rng.randint(0, depth))
    if rng.random() < 0.5:
        (x, a), (y, b) = (y, b), (x, a)
    kind = rng.choice(["binary"] * 6 + ["unary", "unary", "cast", "conditional", "call", "element", "member"])
    if kind == "binary":
        symbol, function = rng.choice(list((NUMERIC | TESTS).items()))
        return c.binary(symbol, x, y), function(a, b)
    if kind == "unary":
        symbol, function = rng.choice(list(UNARY.items()))
        return c.unary(symbol, x), function(a)
    if kind == "cast":
        ctype, function = rng.choice(list(CASTS.items()))
        return c.cast(ctype, x), function(a)
    if kind == "conditional":
        condition, holds = draw(rng, depth)
        return c.conditional(condition, x, y), a if holds else b
    if kind == "call":
        return c.call("less", x, y), a - b
    if kind == "element":
        moved, index = c.Token("table") + c.binary("&", x, 1), c.binary("&", y, 1)
        element = TABLE[(a & 1) + (b & 1)]
        listed = c.braces([x, y], "int[]")[index], [a, b][b & 1]
        return rng.choice([(moved[index], element), (c.unary("*", moved + index), element), listed])
    name, address = rng.choice(list(FIELDS)), c.unary("&", c.Token("record"))
    member = rng.choice([c.Member(address, name, through_pointer=True), c.Member(c.unary("*", address), name)])
    return member, FIELDS[name]


def draw(rng, depth):
    """A tree of type int, every part of which C defines, and its value."""
    while depth > 0:
        try:
            tree, value = branch(rng, depth - 1)
        except UndefinedError:
            continue
        if abs(value) < INT_LIMIT:
            return tree, int(value)
    return leaf(rng)


def test_printed_trees_keep_their_meaning(tmp_path):
    rng = random.Random(0)
    cases = [draw(rng, rng.randint(1, DEPTH)) for _ in range(TREES)]
    source = PROGRAM.format(
        variables=", ".join(f"{name} = {value}" for name, value in VARIABLES.items()),
        table=c.show(c.braces(TABLE)),
        fields=c.show(c.braces(FIELDS.values())),
        prints="\n".join(f'printf("%d\\n", {c.show(tree)});' for tree, _ in cases),
    )
    (tmp_path / "trees.c").write_text(source)
    flags = ["-Wall", "-Werror", *(f"-Wno-{warning}" for warning in ABOUT_VALUES)]
    built = subprocess.run([*CC, *flags, "trees.c", "-o", "trees"], cwd=tmp_path, capture_output=True, text=True)
    assert built.returncode == 0, built.stderr[:3000]
    printed = subprocess.run([tmp_path / "trees"], capture_output=True, text=True, check=True).stdout.split()
    for (tree, value), got in zip(cases, printed, strict=True):
        assert int(got) == value, c.show(tree)


def test_assignments_group_from_the_right():
    a, b, d = map(c.Token, "abd")
    assert c.show(c.binary("=", a, c.binary("+=", b, d))) == "a = b += d"
    assert c.show(c.binary("=", a, b) + d) == "(a = b) + d"
    assert c.show(c.conditional(a, b, c.binary("=", d, 1))) == "a ? b : (d = 1)"


@pytest.mark.parametrize("text", ["a + b", "-1", "f(x)", '"a" "b"', ""])
def test_a_token_cannot_hide_an_expression(text):
    with pytest.raises(ValueError, match="not one token"):
        c.Token(text)


def test_an_expression_cannot_be_pasted_into_text():
    with pytest.raises(TypeError):
        _ = f"{c.Token('a') + 1} * 2"


def test_a_sum_of_thousands_of_terms():
    total = c.Token("a")
    for _ in range(3000):
        total = c.binary("-", c.binary("+", total, c.Token("b")), c.Token("d"))
    assert c.show(total) == "a" + " + b - d" * 3000
