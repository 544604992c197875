"""Finds every use of a name, in the files that import it too, and decides whether it can be renamed."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tilewright.dsl.check import names
from tilewright.dsl.definitions import KernelDef
from tilewright.dsl.diagnostics import Span, TileError
from tilewright.dsl.syntax.tokens import Token
from tilewright.editor.server.symbols import Cursor, definitions_of_names, owner_of, token_at
from tilewright.editor.server.workspace import RESERVED_WORDS, File, Workspace, name_of

Uses = dict[File, list[Token]]


class CannotRename(Exception):
    """The message is for the user."""


def references(workspace: Workspace, file: File, cursor: Cursor) -> Uses:
    """Its definition included, and under any alias."""
    token = token_at(file, cursor)
    definition = definitions_of_names(file).get(token) if token else None
    if token is None or definition is None:
        return {}
    owner = owner_of(file, definition)
    # Of a routine's own names, other files can see only the parameters.
    others: list[File] = []
    if definition.line <= _header_end(owner.node.span, file):
        others += _possible_users(workspace, file, definition, {name_of(token), _text(definition)})
    found = {}
    for one in (file, *others):
        if tokens := [use for use, place in definitions_of_names(one).items() if _is_same(place, definition)]:
            found[one] = tokens
    return found


def _header_end(definition: Span, file: File) -> int:
    statements = file.files[definition.source.name].parsed.statements
    return next((one.end_line for one in statements if one.line == definition.line), definition.line)


def _text(name: Span) -> str:
    return unicodedata.normalize("NFKC", name.line_text[name.column - 1 : name.end_column - 1])


def _is_same(one: Span, other: Span) -> bool:
    return (one.source.name, one.line, one.column) == (other.source.name, other.line, other.column)


def _possible_users(workspace: Workspace, file: File, definition: Span, spellings: set[str]) -> Iterator[File]:
    """An import can only go down from its file's folder, so importers are beside the definition or above it."""
    folders = [Path(definition.source.name).parent]
    while folders[-1].name.isidentifier() and not file.files[definition.source.name].in_library:
        folders.append(folders[-1].parent)
    paths = [path for folder in {*folders, Path(file.name).parent} for path in folder.glob("*.tile") if path.is_file()]
    for name in sorted({*workspace.unsaved, *file.files, *map(os.path.realpath, paths)} - {file.name}):
        with suppress(OSError, TileError):  # what cannot be read imports nothing
            text = unicodedata.normalize("NFKC", workspace.read(name).text)
            can_reach = name == definition.source.name or re.search(r"(?m)^from\b", text)
            if can_reach and any(re.search(rf"(?<!\w){re.escape(one)}(?!\w)", text) for one in spellings):
                yield workspace.load(name)


def renamable(file: File, cursor: Cursor) -> Token:
    token = token_at(file, cursor)
    if token is None or token.kind != "name":
        raise CannotRename("there is no name here")
    definition = definitions_of_names(file).get(token)
    if definition is None:
        raise CannotRename(f"{token.text} is not defined in your files")
    is_alias = name_of(token) != _text(definition)
    if file.files[definition.source.name].in_library and not file.in_library and not is_alias:
        raise CannotRename(f"{token.text} belongs to the library; import it under another name with `as`")
    owner = owner_of(file, definition)
    if isinstance(owner, KernelDef) and _is_declared(owner, definition) and _is_paired(owner):
        raise CannotRename(f"a kernel and its hand-written gradient match parameters such as {token.text} by name")
    return token


def _is_declared(kernel: KernelDef, place: Span) -> bool:
    return any(node.identifier.span == place for node in kernel.declarations.values())


def _is_paired(kernel: KernelDef) -> bool:
    """Whether it has a hand-written gradient, or is one for a kernel of its file."""
    for other in kernel.module.own_definitions:
        calls = [node for node in other.node.walk() if names.called_name(node) == "gradient"]
        if any(other is kernel or kernel.name in (rule.name for rule in call.arguments) for call in calls):
            return "gradient" not in kernel.module.definitions
    return False


def rename(workspace: Workspace, file: File, cursor: Cursor, written: str) -> Uses:
    """The tokens to replace. An alias and the name that it stands for are renamed apart."""
    token = renamable(file, cursor)
    old, new = name_of(token), unicodedata.normalize("NFKC", written)
    if not written.isidentifier() or new in RESERVED_WORDS:
        raise CannotRename(f"`{written}` cannot be a name")
    definition = definitions_of_names(file)[token]
    owner = owner_of(file, definition)
    alias = _alias_file(file, old)
    found = {}
    for one, uses in references(workspace, file, cursor).items():
        if owner.span == definition and _alias_file(one, old) != alias:
            continue
        if tokens := [use for use in uses if name_of(use) == old]:
            found[one] = tokens
    if new == old:
        return found
    if new in names.BUILTIN_NAMES:
        raise CannotRename(f"{new} is a builtin")
    for one in found:
        for other, place in definitions_of_names(one).items():
            if name_of(other) != new:
                continue
            # A top-level name can also change what a size or a variable of any routine means.
            is_global = new in one.module.definitions and one.name == definition.source.name
            if owner.span == definition or is_global or _is_same(owner_of(one, place).span, owner.span):
                raise CannotRename(f"{new} is already used, on line {other.line} of {Path(one.name).name}")
    return found


def _alias_file(file: File, name: str) -> str | None:
    """The file whose `as` makes this top-level name, if one does."""
    seen = set()
    while file not in seen:
        seen.add(file)
        for node in file.module.tree:
            for item in node.imported if node.kind == "import" else ():
                if item.alias.name == name != item.identifier.name:
                    return file.name
                if item.identifier.name == name and node.first in file.imported_files:
                    file = file.imported_files[node.first]
    return None
