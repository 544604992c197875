"""C statements and functions, for the Python rules. Expressions come as trees, and are printed whole."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence

from tilewright.backends.c.emit import c

# The builtins that only some compilers have.
_OPTIONAL_BUILTIN = re.compile(r"__builtin_(?:ia32|aarch64|neon|elementwise|shufflevector)\w*")


def function(result: str, parameters: str, *body: str, inline: bool = True) -> str:
    return _block(f"{'TW_INLINE' if inline else 'TW_OUTLINE'} {result} $self({parameters})", body)


def returns(value: c.Operand) -> str:
    return f"return {c.show(value)};"


def evaluate(call: c.Expr) -> str:
    return f"{c.show(call)};"


def assign(place: c.Expr, value: c.Operand) -> str:
    return evaluate(c.binary("=", place, value))


def declare(ctype: str, name: c.Token, value: c.Operand) -> str:
    space = "" if ctype.endswith("*") else " "
    return f"{ctype}{space}{name.text} = {c.show(value)};"


def when(condition: c.Expr, *body: str) -> str:
    return _block(f"if ({c.show(condition)})", body)


def otherwise(*body: str) -> str:
    return _block("else", body)


def loop(index: c.Token, stop: c.Operand, step: c.Operand, *body: str) -> str:
    test, advance = c.binary("<", index, stop), c.binary("+=", index, step)
    return _block(f"for (int64_t {index.text} = 0; {c.show(test)}; {c.show(advance)})", body)


def first_available(alternatives: Sequence[tuple[str, str]], portable: str) -> str:
    """Code that compiles to the first alternative whose condition holds and whose builtins the compiler has.

    An alternative is a condition for the preprocessor, which may be empty, and its code.
    """
    if not alternatives:
        return portable
    lines: list[str] = []
    for condition, code in alternatives:
        tests = [condition, *map(_has_builtin, dict.fromkeys(_OPTIONAL_BUILTIN.findall(code)))]
        lines += [f"{'#elif' if lines else '#if'} {' && '.join(filter(None, tests))}", code]
    return "\n".join([*lines, "#else", portable, "#endif"])


def _has_builtin(name: str) -> str:
    """gcc 9 cannot be asked. It is trusted with x86's builtins, among which gcc's spelling always comes first."""
    in_gcc_9 = name.startswith("__builtin_ia32_")
    return f"TW_HAS_BUILTIN({name}, {int(in_gcc_9)})"


def _block(head: str, body: Sequence[str]) -> str:
    indented = textwrap.indent("\n".join(body), "    ", lambda line: not line.startswith("#"))
    return f"{head} {{\n{indented}\n}}"
