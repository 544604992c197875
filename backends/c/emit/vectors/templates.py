"""Reads the `.h` files here. They are cut into templates, each of which is one whole C definition under a heading:

    //: abs f
    TW_INLINE $V $self($V a) { return $from_bits($bits(a) & ~$SIGN); }

A heading is a name, and then whatever limits the template's use, in this order:

    bound:max|min          only for these values of the parameter
    f i32 64bit            only for these kinds (f, i, u), types or widths of element
    in scalar 16B 32B      only for scalars, for any `vector`, or for vectors of so many bytes
    if defined(__AVX__)    only if the preprocessor finds this true, and has the CPU's builtins that the template calls

Templates with an `if` are tried in order. Last comes the first template without one or, failing that, a Python rule.
A vector of several registers takes only templates that are `in wide`; without one, `wide.py` does it in halves.

In the text, a `$` stands for a type, a name or a number, and never for a longer expression:

    $V $S       the value's type, and one lane's         $R $E   the vector as it lies in memory, and one element
    $I $U $F    signed, unsigned and float, as wide      $M      the type of a bool
    $P $H       the promoted type, and half the lanes    $B $D   the same bytes as i8, and in lanes twice as wide
    $W $N       lanes twice as wide, and half as wide
    $self       the definition's own C name              $NAME   a number from `constants.py`
    $name       another definition, for the same type    ${name} a part of a builtin's name, from `constants.py`

`$name.i32`, `$name.I` and `$V.u16x8` are for another type. `$name:u32`, `$name:6` and `$name:max` pass a parameter.
A definition's own parameter is written `to` if it is a type, and `op` if it is a name.
"""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from tilewright.backends.c.emit.vectors.vec import Vec
from tilewright.dsl.types import DType

Parameter: TypeAlias = DType | int | str

_FOLDER = Path(__file__).parent
MATH_FILES = ("functions.h", "trigonometry.h", "error_functions.h")


class Template(NamedTuple):
    """An empty list or condition sets no limit."""

    parameters: list[str]
    types: list[str]
    shapes: list[str]
    condition: str
    text: str
    file: str

    def serves(self, vec: Vec, parameter: Parameter | None) -> bool:
        types = {vec.dtype.kind, vec.dtype.name, f"{vec.dtype.bits}bit"}
        shapes = {"vector", f"{vec.value.size}B"} if vec.lanes > 1 else {"scalar"}
        if is_wide(vec, parameter):
            if "wide" not in self.shapes:
                return False
            shapes = {"wide"}
        limits = ((self.parameters, {str(parameter)}), (self.types, types), (self.shapes, shapes))
        return all(not allowed or not given.isdisjoint(allowed) for allowed, given in limits)


def is_wide(vec: Vec, parameter: Parameter | None) -> bool:
    """Whether a definition's type, or the type that is its parameter, takes several registers."""
    return vec.is_wide or (isinstance(parameter, DType) and vec.of(parameter).is_wide)


def find(name: str, vec: Vec, parameter: Parameter | None = None) -> list[Template]:
    return [template for template in _templates().get(name, ()) if template.serves(vec, parameter)]


def is_math_function(name: str, dtype: DType) -> bool:
    """Whether it is in one of `MATH_FILES`, whose templates are written for vectors of floats only."""
    return dtype.is_float and any(template.file in MATH_FILES for template in _templates().get(name, ()))


@cache
def prelude() -> str:
    return (_FOLDER / "prelude.h").read_text(encoding="utf-8")


@cache
def _templates() -> dict[str, list[Template]]:
    found: dict[str, list[Template]] = {}
    for path in sorted(_FOLDER.glob("*.h")):
        for section in path.read_text(encoding="utf-8").split("\n//: ")[1:]:
            heading, _, text = section.partition("\n")
            heading, _, condition = heading.partition(" if ")
            heading, _, shapes = heading.partition(" in ")
            title, *types = heading.split()
            name, *parameters = re.split("[:|]", title)
            template = Template(parameters, types, shapes.split(), condition, text.strip(), path.name)
            found.setdefault(name, []).append(template)
    return found
