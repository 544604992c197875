"""Does an elementwise definition in halves, for vectors of several registers. `wide.h` has the other definitions."""

from __future__ import annotations

import re

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors.definitions import Definitions, related
from tilewright.backends.c.emit.vectors.lanes import halves
from tilewright.backends.c.emit.vectors.statements import function, returns
from tilewright.backends.c.emit.vectors.templates import Parameter
from tilewright.backends.c.emit.vectors.vec import Vec
from tilewright.dsl.types import DType

# Only a gather may take a pointer, since both of its halves start from the same one.
_BASE = r"const \S+ \*p, (?=\$V.i32 offsets)"
_TYPE = r"\$[\w.]+"
_ELEMENTWISE_HEAD = re.compile(rf"TW_\w+ ({_TYPE}) \$self\(((?:{_BASE})?{_TYPE} \w+(?:, {_TYPE} \w+)*)\)")


def in_halves(definitions: Definitions, vec: Vec, name: str, parameter: Parameter | None) -> str:
    """The result and the parameters are those of the definition for half as many lanes."""
    head = _ELEMENTWISE_HEAD.search(definitions.text(name, vec.half, parameter))
    if head is None:
        raise LookupError(f"{name} is not elementwise, and has no template for {vec}, which takes several registers")
    return split(definitions, vec, name, parameter, head[1], head[2])


def split(
    definitions: Definitions, vec: Vec, name: str, parameter: Parameter | None, result: str, operands: str
) -> str:
    arguments = []
    for operand in operands.split(", "):
        reference, *_, word = operand.replace("*", "").split()
        if reference in ("$S", "const"):
            arguments.append([c.expression(c.Token(word))] * 2)
        else:
            arguments.append(halves(definitions, _named(reference, vec, parameter), c.Token(word)))
    parts = [c.call(definitions.use(name, vec.half, parameter), *half) for half in zip(*arguments)]
    return function(result, operands, returns(definitions.call("join", _named(result, vec, parameter), *parts)))


def _named(reference: str, vec: Vec, parameter: Parameter | None) -> Vec:
    """The type that `$V` or `$I.to` names. A bool stays one, for its halves may be masks of wider lanes."""
    letter, _, other = reference.removeprefix("$").partition(".")
    if other:
        vec = related(vec, str(parameter) if other == "to" else other)
    if letter == "M" or (letter == "V" and vec.dtype is DType.bool):
        return vec.of(DType.bool)
    return related(vec, letter)
