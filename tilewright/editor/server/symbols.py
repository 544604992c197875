"""What is at the cursor, which names are in scope there, and where each name is defined."""

from __future__ import annotations

from typing import NamedTuple

from tilewright.dsl.check import names, prelude
from tilewright.dsl.definitions import Definition
from tilewright.dsl.diagnostics import Source, Span
from tilewright.dsl.syntax.tokens import Token
from tilewright.editor.server.workspace import File, name_of
from tilewright.editor.statements import Statement, unclosed


class Cursor(NamedTuple):
    """Stands before the character at this line and column, which count as in a Span."""

    line: int
    column: int

    def follows(self, token: Token) -> bool:
        return (token.end_line, token.end_column) <= self

    def touches(self, token: Token) -> bool:
        return (token.line, token.column) <= self <= (token.end_line, token.end_column)


def statement_at(file: File, cursor: Cursor) -> Statement | None:
    """The statement that the cursor is in, or that typing there would continue."""
    before = [one for one in file.parsed.statements if one.line <= cursor.line]
    if before and (cursor.line <= before[-1].end_line or unclosed(before[-1].tokens)):
        return before[-1]
    return None


def token_at(file: File, cursor: Cursor) -> Token | None:
    """The token after the cursor, or a name that ends at it."""
    statement = statement_at(file, cursor)
    touched = [token for token in statement.tokens if cursor.touches(token)] if statement else []
    names = [token for token in touched if token.kind == "name"]
    return next(iter(names or [token for token in touched if not cursor.follows(token)]), None)


def locals_at(file: File, cursor: Cursor) -> dict[str, Span]:
    """The names of the routine around the cursor that are in scope there, with their definitions."""
    defined: dict[int, dict[str, Span]] = {}
    for node, place in file.module.facts.places.items():
        definition = file.module.definitions.get(node.name)
        if node.span == place and not (definition and definition.span == place):
            defined.setdefault(place.line, {})[node.name] = place

    current = statement_at(file, cursor)
    scopes: list[tuple[int, dict[str, Span]]] = []  # each with the indent of the statement that starts it
    for statement in file.parsed.statements:
        if statement.line > cursor.line:
            break
        if not statement.code:
            continue
        scopes = [scope for scope in scopes if scope[0] < statement.indent]
        if not scopes or _is_loop(statement):
            scopes.append((statement.indent, {}))
        for line in range(statement.line, statement.end_line + 1):
            scopes[-1][1].update(defined.get(line, {}))
    if current is None:
        margin = file.source.text.split("\n")[cursor.line - 1][: cursor.column - 1]
        scopes = [scope for scope in scopes if scope[0] < max(len(margin.expandtabs()), cursor.column - 1)]
    return {name: place for _, names in scopes for name, place in names.items()}


def _is_loop(statement: Statement) -> bool:
    first, *rest = statement.code
    return first.text in ("for", "while") or (
        first.text in ("parallel", "unchecked") and bool(rest) and rest[0].kind == "name"
    )


def definitions_of_names(file: File) -> dict[Token, Span]:
    """For each name in a file that has a definition, its place. Builtins have none."""
    if file.name_places is not None:
        return file.name_places
    places = {(node.span.line, node.span.column, node.name): place for node, place in file.module.facts.places.items()}
    found = file.name_places = {}
    for statement in file.parsed.statements:
        code = statement.code
        for at, token in enumerate(code):
            if token.kind != "name":
                continue
            place = places.get((token.line, token.column, name_of(token)))
            if place is None and _is_cut_off(file, statement, at):
                definition = file.module.definitions.get(name_of(token))
                place = locals_at(file, Cursor(token.line, token.column)).get(name_of(token))
                place = place or (definition.span if definition else None)
            if place:
                found[token] = place
    return found


def _is_cut_off(file: File, statement: Statement, at: int) -> bool:
    """Whether this is a variable in a half-written statement, and so perhaps not in the tree."""
    if statement.line not in file.parsed.damaged:
        return False
    code = statement.code
    is_attribute = at > 0 and code[at - 1].text == "."
    is_keyword = bool(unclosed(code[:at])) and [token.text for token in code[at + 1 : at + 2]] == ["="]
    return not is_attribute and not is_keyword


def owner_of(file: File, place: Span) -> Definition:
    """The top-level definition that holds a place, in this file or one that it imports."""
    owner = file.files[place.source.name].definition_at(place.line)
    assert owner
    return owner


def definition_at(file: File, cursor: Cursor) -> Span | None:
    token = token_at(file, cursor)
    if token in (found := definitions_of_names(file)):
        return found[token]
    for path, other in file.imported_files.items():
        if token and path.span.contains(token.line, token.column):
            return Span(other.source, 1, 1, 1, 1)
    if token and name_of(token) in names.BUILTINS and (written := prelude.load().definitions.get(name_of(token))):
        return written.span._replace(source=Source(str(prelude.PATH), written.span.source.text))
    return None
