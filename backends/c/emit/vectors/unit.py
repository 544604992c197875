"""The C definitions of one translation unit, made on demand from rules and templates.

A definition has a name and exists once for each `Vec` that uses it. Its text comes from a Python `rule` or from a
section of a `.h` file here, headed `//: name` and perhaps the kinds (`f`, `i`) or types (`f16`) that it serves. In it:

    $V $S        the value's type, and one lane's       $R $E   the vector as it lies in memory, and one element
    $I $U        integers as wide as the value          $M      the type of a bool
    $self        the definition's own C name            $NAME   a constant from `constants.py`
    $name        another definition, for the same type; `$name.i32`, `$name.I` or `$name.V` picks another type,
                 and `$name:u32` passes a type to a rule
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tilewright.backends.c.emit.vectors.constants import named_constant
from tilewright.dsl.types import DType


class Vec(NamedTuple):
    """`lanes` elements of a type that may be narrow. One lane is a plain C scalar."""

    dtype: DType
    lanes: int

    @property
    def value(self) -> Vec:
        """What holds it in a register."""
        return self.of(DType.i32 if self.dtype is DType.bool else self.dtype.compute)

    @property
    def raw(self) -> Vec:
        """What holds it in memory."""
        if self.dtype is DType.bool or (self.dtype.is_float and self.dtype.bits < 32):
            return self.of(DType[f"u{self.dtype.bits}"])
        return self

    @property
    def size(self) -> int:
        """Its bytes in memory."""
        return self.dtype.size * self.lanes

    def of(self, dtype: DType) -> Vec:
        return Vec(dtype, self.lanes)

    def by(self, lanes: int) -> Vec:
        return Vec(self.dtype, lanes)

    def twin(self, kind: str) -> Vec:
        """The `i`, `u` or `f` type that is as wide as the value."""
        return self.of(DType[f"{kind}{self.value.dtype.bits}"])

    def __str__(self) -> str:
        return f"{self.dtype}x{self.lanes}" if self.lanes > 1 else str(self.dtype)


Rule = Callable[..., str]
RULES: dict[str, Rule] = {}

_PRELUDE = """\
#include <stdint.h>

#pragma GCC diagnostic ignored "-Wpsabi" /* no vector is passed between translation units */
#define TW_INLINE static inline __attribute__((always_inline, unused))
#define TW_OUTLINE static __attribute__((noinline, unused))
#ifdef __has_builtin
#define TW_HAS_BUILTIN(name, in_gcc_9) __has_builtin(name)
#else /* gcc 9 cannot be asked */
#define TW_HAS_BUILTIN(name, in_gcc_9) in_gcc_9
#endif
"""
_REFERENCE = re.compile(r"\$(\w+)(?:\.(\w+))?(?::(\w+))?")


def rule(build: Rule) -> Rule:
    """Registers `build(unit, vec, *parameters)`, which gives the text of the definition of the same name."""
    RULES[build.__name__.rstrip("_")] = build
    return build


def function(result: str, parameters: str, *lines: str, inline: bool = True) -> str:
    head = f"{'TW_INLINE' if inline else 'TW_OUTLINE'} {result} $self({parameters})"
    if len(lines) == 1 and len(head) + len(lines[0]) < 90:
        return f"{head} {{ {lines[0]} }}"
    return "\n".join([f"{head} {{", *(line if line.startswith("#") else f"    {line}" for line in lines), "}"])


def from_lanes(vec: Vec, lane: str, ctype: str = "$V") -> str:
    """An expression that builds a vector in registers; `@` in `lane` stands for the lane's number."""
    items = ", ".join(lane.replace("@", str(index)) for index in range(vec.lanes))
    return f"({ctype}){{{items}}}" if vec.lanes > 1 else items


@cache
def _templates() -> dict[str, list[tuple[list[str], str]]]:
    found: dict[str, list[tuple[list[str], str]]] = {}
    for path in sorted(Path(__file__).parent.glob("*.h")):
        for section in path.read_text(encoding="utf-8").split("\n//: ")[1:]:
            heading, _, text = section.partition("\n")
            name, *serves = heading.split()
            found.setdefault(name, []).append((serves, text.strip()))
    return found


def _template(name: str, dtype: DType) -> str | None:
    for serves, text in _templates().get(name, ()):
        if not serves or dtype.name in serves or dtype.kind in serves:
            return text
    return None


class Unit:
    def __init__(self) -> None:
        self._typedefs: dict[str, str] = {}
        self._definitions: dict[str, str] = {}  # each comes after those that it uses

    def ctype(self, vec: Vec) -> str:
        """The C type with exactly these lanes, which are not bool, f16 or bf16."""
        dtype = vec.dtype
        if dtype.is_float:
            scalar = "float" if dtype is DType.f32 else "double"
        else:
            scalar = f"{'u' if dtype.kind == 'u' else ''}int{dtype.bits}_t"
        if vec.lanes == 1:
            return scalar
        name = f"tw_{vec}"
        self._typedefs[name] = f"typedef {scalar} {name} __attribute__((vector_size({vec.size})));"
        return name

    def use(self, name: str, vec: Vec, *parameters: object) -> str:
        """The C name of a definition, which is added if it is new. A template wins over a rule."""
        symbol = "_".join(map(str, ("tw", name, vec, *parameters))).replace("-", "minus")
        if symbol not in self._definitions:
            text = _template(name, vec.dtype) or RULES[name](self, vec, *parameters)
            self._definitions[symbol] = _REFERENCE.sub(lambda match: self._resolve(match, vec, symbol), text)
        return symbol

    def call(self, name: str, vec: Vec, *arguments: str) -> str:
        return f"{self.use(name, vec)}({', '.join(arguments)})"

    def render(self) -> str:
        return "\n".join([_PRELUDE, *self._typedefs.values(), "", *self._definitions.values(), ""])

    def _resolve(self, match: re.Match[str], vec: Vec, symbol: str) -> str:
        name, other, parameter = match.groups()
        if name == "self":
            return symbol
        parameters = [_related(vec, parameter).dtype] if parameter else []
        if other:
            vec = _related(vec, other)
        if len(name) == 1 and name.isupper():
            return self.ctype(_related(vec, name))
        if name.isupper():
            return named_constant(name, vec.value.dtype)
        return self.use(name, vec, *parameters)


def _related(vec: Vec, name: str) -> Vec:
    match name:
        case "V":
            return vec.value
        case "S":
            return vec.value.by(1)
        case "R":
            return vec.raw
        case "E":
            return vec.raw.by(1)
        case "I" | "U":
            return vec.twin(name.lower())
        case "M":
            return vec.of(DType.i32)
    return vec.of(DType[name])
