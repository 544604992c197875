"""What a name or an expression is, as Markdown."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Iterator

from tilewright.dsl import layouts
from tilewright.dsl.check import names, trials
from tilewright.dsl.check.facts import Fact
from tilewright.dsl.check.values import LayoutValue
from tilewright.dsl.definitions import Definition, KernelDef, Routine
from tilewright.dsl.diagnostics import Span
from tilewright.dsl.primitives import Primitive
from tilewright.dsl.syntax import Node
from tilewright.dsl.syntax.tokens import Token, one_line
from tilewright.dsl.types import DType
from tilewright.editor.formatter.wrapping import wrap
from tilewright.editor.server.checking import uses
from tilewright.editor.server.symbols import Cursor, definitions_of_names, owner_of, token_at
from tilewright.editor.server.workspace import File, name_of

_SEARCH_SECONDS = 0.04  # for a trial that reaches the cursor, which may stand in an arm that few calls take
_MOST_LINES = 20  # of a definition's header, which may be a long table


def hover(file: File, cursor: Cursor) -> tuple[str, Span] | None:
    token = token_at(file, cursor)
    if token is None or token.kind in ("comment", "string", "keyword"):
        return None
    span, name = file.span_of(token), name_of(token)
    if place := definitions_of_names(file).get(token):
        owner = owner_of(file, place)
        if owner.span == place:
            return _about_definition(file, owner), span
        return _about_local(file, token, place, owner), span
    for path, other in file.imported_files.items():
        if path.span.contains(token.line, token.column):
            return other.module.doc or other.name, path.span
    if token.kind == "name" and not _is_attribute(file, token):
        is_operator = span.line_text[span.column - 1 :].startswith(("max=", "min="))
        return (about_builtin(name), span) if name in names.BUILTIN_NAMES and not is_operator else None
    fact = _typed(file, Cursor(token.line, token.column))
    return (_markdown(fact.text, _assumptions(fact)), fact.span) if fact else None


def about_builtin(name: str) -> str:
    meaning = names.BUILTINS.get(name)
    if isinstance(meaning, Primitive):
        return _markdown(meaning.usage, meaning.doc)
    if isinstance(meaning, DType):
        return _markdown(str(meaning), f"An element type. `{name}(v)` is a cast.")
    if isinstance(meaning, LayoutValue) and meaning.layout:
        return _markdown(layouts.format_layout(meaning.layout), "A layout, from its outermost axis to its innermost.")
    return _markdown(name, "A float constant.")


def documentation(definition: Definition) -> str:
    """A routine's docstring, or else the comment above the definition."""
    if isinstance(definition, Routine) and definition.doc:
        return definition.doc
    above = definition.span.source.text.split("\n")[: definition.node.span.line - 1]
    comment = list(itertools.takewhile(lambda line: line.startswith("#"), reversed(above)))
    return "\n".join(line.removeprefix("#").strip() for line in reversed(comment))


def header(file: File, definition: Definition) -> list[Token]:
    """The code of a definition without its body."""
    home = file.files[definition.span.source.name]
    code = next(one.code for one in home.parsed.statements if one.line == definition.node.span.line)
    if not isinstance(definition, Routine):
        return code
    body = definition.body.span
    code = [token for token in code if (token.line, token.column) < (body.line, body.column)]
    return code[:-1] if code[-1].text == ":" else code


def _about_definition(file: File, definition: Definition) -> str:
    if definition.node.span.line in file.files[definition.span.source.name].parsed.damaged:
        lines = [one_line(" ".join(token.text for token in header(file, definition)))]
    else:
        lines = wrap(header(file, definition), 0)
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 1 :] = ["    ..."]
    return _markdown("\n".join(lines), documentation(definition))


def _about_local(file: File, token: Token, place: Span, owner: Definition) -> str:
    fact = _typed(file, Cursor(token.line, token.column), exactly=True)
    if fact is None and place.source.name == file.name:
        fact = _typed(file, Cursor(place.line, place.column), exactly=True)
    declaration = _declaration(owner, place)
    if declaration and declaration.kind == "parameter":
        return _about_parameter(declaration, fact, is_output=declaration in owner.node.outputs.children)
    if declaration and (declaration.kind == "generic" or not fact):
        return _markdown(declaration.text, f"A parameter of `{owner.name}`.")
    if fact is None:
        return _markdown(token.text, "Its type is not known here.")
    return _markdown(f"{token.text}: {fact.text}", _assumptions(fact))


def _about_parameter(declaration: Node, fact: Fact | None, is_output: bool) -> str:
    notes = []
    if fact and declaration.type.element.name in dict(fact.assumed):
        notes.append(f"Here `{fact.text}`, if {_guesses(fact)}.")
    if declaration.type.shape and not declaration.type.layout:
        notes.append("It is row-major." if is_output else "It takes any layout.")
    return _markdown(declaration.text, " ".join(notes))


def _declaration(owner: Definition, place: Span) -> Node | None:
    """The parameter, output or generic whose name is at this place."""
    if isinstance(owner, KernelDef):
        declared = [*owner.node.generics, *owner.declarations.values()]
    else:
        declared = owner.node.formals.children if isinstance(owner, Routine) else []
    return next((node for node in declared if node.identifier.span == place), None)


def _is_attribute(file: File, token: Token) -> bool:
    return file.source.text.split("\n")[token.line - 1][: token.column - 1].rstrip().endswith(".")


def _typed(file: File, cursor: Cursor, exactly: bool = False) -> Fact | None:
    """Runs trials until one reaches the cursor. If `exactly`, only what starts there counts, and nothing around it."""
    facts = file.module.facts

    def known() -> Fact | None:
        fact = facts.at(*cursor)
        if fact and fact.text and (not exactly or fact.definition):
            return fact
        return None

    if fact := known():
        return fact
    deadline = time.process_time() + _SEARCH_SECONDS
    for findings in _trials_reaching(file, cursor):
        if findings.trial:
            facts.keep(findings.trial)
        if (fact := known()) or time.process_time() > deadline:
            break
    return fact


def _trials_reaching(file: File, cursor: Cursor) -> Iterator[trials.Findings]:
    """A fn has no trials of its own, and is known as the kernels of its file use it."""
    around = file.definition_at(cursor.line)
    kernels = [one for one in file.module.own_definitions if isinstance(one, KernelDef)]
    if around in kernels:
        kernels = [one for one in kernels if one is around]
    else:
        kernels = [one for one in kernels if around in uses(one, file.files).definitions]
    pending = deque(map(trials.examine, kernels))
    while pending:  # a trial of each in turn
        examination = pending.popleft()
        if findings := next(examination, None):
            yield findings
            pending.append(examination)


def _guesses(fact: Fact) -> str:
    return " and ".join(f"`{name}` is `{dtype}`" for name, dtype in fact.assumed)


def _assumptions(fact: Fact) -> str:
    return f"If {_guesses(fact)}." if fact.assumed else ""


def _markdown(code: str, prose: str) -> str:
    return f"```tile\n{code}\n```\n{prose}".rstrip()
