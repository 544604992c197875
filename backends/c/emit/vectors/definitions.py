"""The C definitions of one translation unit. Each is made when first used, once for each type and parameter.

Its text comes from a template, or from a Python rule where it depends on the number of lanes. Both may use the `$`
notation that `templates.py` explains.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import TypeAlias

from tilewright.backends.c.emit import c
from tilewright.backends.c.emit.vectors import instructions, templates
from tilewright.backends.c.emit.vectors.constants import name_part, named_constant
from tilewright.backends.c.emit.vectors.statements import first_available
from tilewright.backends.c.emit.vectors.templates import Parameter
from tilewright.backends.c.emit.vectors.vec import SEGMENT_BYTES, Vec
from tilewright.dsl.types import DType

Rule: TypeAlias = Callable[..., str]  # from the definitions, a `Vec` and any parameter, to the text of a definition

_NAME_PART = re.compile(r"\$\{(\w+)\}")
_REFERENCE = re.compile(r"\$(\w+)(?:\.(\w+))?(?::(\w+))?")


class Definitions:
    def __init__(self, rules: Mapping[str, Rule], wide_rules: Mapping[str, Rule], in_halves: Rule) -> None:
        self._rules, self._wide_rules, self._in_halves = rules, wide_rules, in_halves
        self._typedefs: dict[str, str] = {}
        self._texts: dict[str, str] = {}  # each comes after those that it uses

    def ctype(self, vec: Vec) -> str:
        """The C type with exactly these lanes, which are not bool, f16 or bf16."""
        scalar = _scalar_ctype(vec.dtype)
        if vec.lanes == 1:
            return scalar
        name = f"tw_{vec}"
        if vec.is_wide:
            self._typedefs[name] = f"typedef struct {{ {self.ctype(vec.half)} low, high; }} {name};"
        else:
            self._typedefs[name] = f"typedef {scalar} {name} __attribute__((vector_size({vec.size})));"
        return name

    def use(self, name: str, vec: Vec, parameter: Parameter | None = None) -> str:
        """The C name of a definition, which is added if it is new."""
        symbol = f"tw_{name}_{vec}" if parameter is None else f"tw_{name}_{vec}_{parameter}"
        if symbol not in self._texts:
            text = self.text(name, vec, parameter)
            self._texts[symbol] = _REFERENCE.sub(lambda match: self._resolve(match, symbol, vec, parameter), text)
        return symbol

    def call(self, name: str, vec: Vec, *arguments: c.Operand) -> c.Expr:
        """A math function of scalars runs the code of the narrowest vector, and so gives the same bits."""
        if vec.lanes == 1 and templates.is_math_function(name, vec.dtype):
            whole = vec.by(SEGMENT_BYTES // vec.dtype.size)
            return self.call(name, whole, *(self.call("splat", whole, argument) for argument in arguments))[0]
        return c.call(self.use(name, vec), *arguments)

    def render(self) -> str:
        return "\n".join([templates.prelude(), *self._typedefs.values(), "", *self._texts.values(), ""])

    def text(self, name: str, vec: Vec, parameter: Parameter | None) -> str:
        """A definition, with its `$` references still in it."""
        is_wide = templates.is_wide(vec, parameter)
        rules = self._wide_rules if is_wide else self._rules
        conditional = [] if is_wide else instructions.alternatives(name, vec, parameter)
        portable = []
        for template in templates.find(name, vec, parameter):
            text = _NAME_PART.sub(lambda match: name_part(match[1], vec, str(parameter)), template.text)
            if template.condition:
                conditional.append((template.condition, text))
            else:
                portable.append(text)
        if portable:
            return first_available(conditional, portable[0])
        if name in rules:
            parameters = [] if parameter is None else [parameter]
            return first_available(conditional, rules[name](self, vec, *parameters))
        if is_wide:
            return self._in_halves(self, vec, name, parameter)
        raise LookupError(f"no template or rule in backends/c/emit/vectors defines {name} for {vec}")

    def _resolve(self, match: re.Match[str], symbol: str, vec: Vec, own_parameter: Parameter | None) -> str:
        """What `$name.other:word` stands for, in the definition of `symbol`."""
        name, other, word = match.groups()
        if name == "self":
            return symbol
        parameter = _parameter(word, vec, own_parameter) if word else None
        if other == "to":
            other = str(own_parameter)
        if other:
            vec = related(vec, other)
        if name in _TYPE_LETTERS:
            return self.ctype(related(vec, name).value)
        if name.isupper():
            return c.show(named_constant(name, vec))
        return self.use(name, vec, parameter)


_TYPE_LETTERS: dict[str, Callable[[Vec], Vec]] = {
    "V": lambda vec: vec.value,
    "S": lambda vec: vec.value.by(1),
    "R": lambda vec: vec.raw,
    "E": lambda vec: vec.raw.by(1),
    "I": lambda vec: vec.twin("i"),
    "U": lambda vec: vec.twin("u"),
    "F": lambda vec: vec.twin("f"),
    "M": lambda vec: vec.of(DType.bool).value,
    "P": lambda vec: vec.promoted,
    "H": lambda vec: vec.half,
    "B": lambda vec: vec.viewed_as(DType.i8),
    "W": lambda vec: vec.of(DType[f"{vec.dtype.kind}{vec.dtype.bits * 2}"]),
    "N": lambda vec: vec.of(DType[f"{vec.dtype.kind}{vec.dtype.bits // 2}"]),
    "D": lambda vec: related(vec, "W").half,
}


def related(vec: Vec, word: str) -> Vec:
    """The type that a letter, `u16` or `u16x8` names."""
    if word in _TYPE_LETTERS:
        return _TYPE_LETTERS[word](vec)
    dtype, _, lanes = word.partition("x")
    return vec.of(DType[dtype]).by(int(lanes or vec.lanes))


def _parameter(word: str, vec: Vec, own_parameter: Parameter | None) -> Parameter | None:
    if word in ("to", "op"):
        return own_parameter
    if word.isdigit():
        return int(word)
    if word in _TYPE_LETTERS or word in DType.__members__:
        return related(vec, word).dtype
    return word


def _scalar_ctype(dtype: DType) -> str:
    if dtype.is_float:
        return "float" if dtype is DType.f32 else "double"
    return f"uint{dtype.bits}_t" if dtype.kind == "u" else f"int{dtype.bits}_t"
