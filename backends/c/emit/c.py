"""C expressions as a tree, and the one printer that knows their precedence.

`(a - b) * 4` is `binary("*", binary("-", a, b), 4)`, or `(a - b) * 4` with Python's own operators. A node has no text
until `show` prints a whole expression, so one can never be pasted into another without its parentheses.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

# From the tightest binding to the loosest, as in the C standard.
_LEVELS = (
    "postfix",
    "unary",
    "* / %",
    "+ -",
    "<< >>",
    "< <= > >=",
    "== !=",
    "&",
    "^",
    "|",
    "&&",
    "||",
    "?:",
    "= += -=",
)
_PRECEDENCE = {operator: level for level, operators in enumerate(_LEVELS) for operator in operators.split()}
_POSTFIX, _UNARY, _CONDITIONAL, _ASSIGNMENT = (_PRECEDENCE[name] for name in ("postfix", "unary", "?:", "="))

_ARITHMETIC = {"*", "/", "%", "+", "-"}
_COMPARISONS = {"<", "<=", ">", ">=", "==", "!="}
_BITWISE = {"<<", ">>", "&", "^", "|"}
_TOKEN = re.compile(r'[A-Za-z_]\w*|\.?\d([eEpP][-+]|[\w.])*|"([^"\\\n]|\\.)*"', re.ASCII)


class Expr:
    """The arithmetic operators and indexing build nodes. For the other operators, use `binary` and `unary`."""

    def __add__(self, other: Operand) -> Expr:
        return binary("+", self, other)

    def __sub__(self, other: Operand) -> Expr:
        return binary("-", self, other)

    def __mul__(self, other: Operand) -> Expr:
        return binary("*", self, other)

    def __neg__(self) -> Expr:
        return Unary("-", self)

    def __getitem__(self, index: Operand) -> Expr:
        return Index(self, expression(index))

    def __format__(self, spec: str) -> str:
        raise TypeError("build a node around a C expression, or print a whole one with `show`")

    __iter__ = None  # `__getitem__` would make it an endless sequence


Operand: TypeAlias = Expr | int


@dataclass(frozen=True)
class Token(Expr):
    """An identifier, a number without a sign, or a string literal."""

    text: str

    def __post_init__(self) -> None:
        if not _TOKEN.fullmatch(self.text):
            raise ValueError(f"{self.text!r} is not one token of C")


@dataclass(frozen=True)
class Unary(Expr):
    operator: str
    operand: Expr


@dataclass(frozen=True)
class Binary(Expr):
    operator: str
    left: Expr
    right: Expr


@dataclass(frozen=True)
class Conditional(Expr):
    condition: Expr
    then: Expr
    otherwise: Expr


@dataclass(frozen=True)
class Call(Expr):
    function: str
    arguments: tuple[Expr, ...]


@dataclass(frozen=True)
class Index(Expr):
    array: Expr
    index: Expr


@dataclass(frozen=True)
class Member(Expr):
    record: Expr
    name: str
    through_pointer: bool = False


@dataclass(frozen=True)
class Cast(Expr):
    ctype: str
    operand: Expr


@dataclass(frozen=True)
class Braces(Expr):
    """An initialiser or, with a `ctype`, a compound literal."""

    items: tuple[Expr, ...]
    ctype: str | None = None


def expression(operand: Operand) -> Expr:
    if isinstance(operand, Expr):
        return operand
    if operand < 0:
        return Unary("-", Token(str(-operand)))
    return Token(str(int(operand)))


def unary(operator: str, operand: Operand) -> Expr:
    return Unary(operator, expression(operand))


def binary(operator: str, left: Operand, right: Operand) -> Expr:
    return Binary(operator, expression(left), expression(right))


def chain(operator: str, operands: Iterable[Operand], empty: int) -> Expr:
    """`a + b + c`, for any operator; `empty` if there are no operands."""
    remaining = iter(operands)
    result = expression(next(remaining, empty))
    for operand in remaining:
        result = binary(operator, result, operand)
    return result


def conditional(condition: Expr, then: Operand, otherwise: Operand) -> Expr:
    return Conditional(condition, expression(then), expression(otherwise))


def call(function: str, *arguments: Operand) -> Expr:
    return Call(function, tuple(map(expression, arguments)))


def cast(ctype: str, operand: Operand) -> Expr:
    return Cast(ctype, expression(operand))


def braces(items: Iterable[Operand], ctype: str | None = None) -> Expr:
    """C before 2023 has no empty braces, so no items give `{0}`."""
    return Braces(tuple(map(expression, items)) or (expression(0),), ctype)


def show(operand: Operand) -> str:
    """The text of a whole expression: a statement, a condition or an initial value."""
    match node := expression(operand):
        case Token():
            return node.text
        case Unary():
            # Two minus signs in a row would be a decrement.
            return node.operator + _inside(node.operand, _POSTFIX if isinstance(node.operand, Unary) else _UNARY)
        case Cast():
            return f"({node.ctype}){_inside(node.operand, _UNARY)}"
        case Binary():
            return _show_binary(node)
        case Conditional():
            condition, then = _operand("?:", node.condition, _CONDITIONAL - 1), _inside(node.then, _CONDITIONAL - 1)
            return f"{condition} ? {then} : {_inside(node.otherwise, _CONDITIONAL)}"
        case Call():
            return f"{node.function}({', '.join(map(show, node.arguments))})"
        case Index():
            return f"{_inside(node.array, _POSTFIX)}[{show(node.index)}]"
        case Member():
            return _inside(node.record, _POSTFIX) + ("->" if node.through_pointer else ".") + node.name
        case Braces():
            items = f"{{{', '.join(map(show, node.items))}}}"
            return f"({node.ctype}){items}" if node.ctype else items
    raise AssertionError(node)


def _show_binary(node: Binary) -> str:
    level = _PRECEDENCE[node.operator]
    if level == _ASSIGNMENT:
        return f"{_inside(node.left, _UNARY)} {node.operator} {_inside(node.right, level)}"
    rights = []
    while True:  # not by recursion, since a sum may have thousands of terms
        rights.append(f"{node.operator} {_operand(node.operator, node.right, level - 1)}")
        left = node.left
        if not isinstance(left, Binary) or _precedence(left) != level or _is_confusing(node.operator, left):
            return " ".join([_operand(node.operator, left, level), *reversed(rights)])
        node = left


def _operand(outer: str, node: Expr, loosest: int) -> str:
    return f"({show(node)})" if _is_confusing(outer, node) else _inside(node, loosest)


def _is_confusing(outer: str, operand: Expr) -> bool:
    """Whether people, and so the C compiler's warnings, want parentheses that C does not need."""
    if isinstance(operand, Unary) and operand.operator == "!":
        return outer in _BITWISE or outer in _COMPARISONS
    if not isinstance(operand, Binary):
        return False
    if outer == "?:":
        return operand.operator in _ARITHMETIC or operand.operator in _BITWISE
    if outer in _BITWISE:
        return operand.operator != outer
    if outer in _COMPARISONS:
        return operand.operator not in _ARITHMETIC
    if outer in ("&&", "||"):
        return operand.operator not in _COMPARISONS and operand.operator != outer
    return False


def _inside(node: Expr, loosest: int) -> str:
    """The text of an operand, in parentheses if it binds more loosely than its place allows."""
    return show(node) if _precedence(node) <= loosest else f"({show(node)})"


def _precedence(node: Expr) -> int:
    if isinstance(node, Binary):
        return _PRECEDENCE[node.operator]
    if isinstance(node, Conditional):
        return _CONDITIONAL
    if isinstance(node, Unary | Cast):
        return _UNARY
    return _POSTFIX
