"""What can be typed at the cursor, and the signature of the call around it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from tilewright.dsl.check import names, signatures
from tilewright.dsl.check.values import LayoutValue
from tilewright.dsl.definitions import Definition, FunctionDef, KernelDef
from tilewright.dsl.diagnostics import TileError
from tilewright.dsl.module import LIBRARY
from tilewright.dsl.primitives import Primitive
from tilewright.dsl.syntax.tokens import Token, one_line
from tilewright.dsl.types import DType
from tilewright.editor.server.hover import about_builtin, documentation, header
from tilewright.editor.server.symbols import Cursor, locals_at, statement_at
from tilewright.editor.server.workspace import RESERVED_WORDS, File, Workspace, name_of
from tilewright.editor.statements import unclosed

Kind = Literal["Variable", "Function", "Constant", "Struct", "TypeParameter", "Keyword", "Module", "Property"]

_KINDS: dict[str, Kind] = {"kernel": "Function", "function": "Function", "layout": "Struct", "constant": "Constant"}
_TOP_LEVEL = ("kernel", "fn", "layout", "const", "from")
_ATTRIBUTES = {"start": "an axis's first coordinate", "stop": "one past an axis's last", "shape": "a tensor's sizes"}
_CLOSED_STRING = re.compile(r"""(?s)(["']).*\1""")


class Completion(NamedTuple):
    label: str
    kind: Kind
    detail: str = ""
    documentation: str = ""  # Markdown


class Call(NamedTuple):
    name: str
    parameters: list[str]
    result: str  # what follows the parameters
    documentation: str
    active: int = 0


def complete(workspace: Workspace, file: File, cursor: Cursor) -> list[Completion]:
    """The likeliest first. The editor picks those that match what is typed."""
    statement = statement_at(file, cursor)
    tokens = statement.tokens if statement else []
    if any(_is_inside_text(token, cursor) for token in tokens):
        return []
    before = [token for token in tokens if token.is_code and cursor.follows(token)]
    if before and before[-1].kind == "number" and cursor.touches(before[-1]):
        return []
    if before and before[-1].kind in ("name", "keyword") and cursor.touches(before[-1]):
        before.pop()  # the word that is being typed
    words = [name_of(token) for token in before]

    if words[:1] == ["from"]:
        return list(_in_import(workspace, file, words[1:]))
    if not before and (statement.indent if statement else cursor.column - 1) == 0:
        return [Completion(word, "Keyword") for word in _TOP_LEVEL]
    if words[-1:] == ["."]:
        return [Completion(name, "Property", meaning) for name, meaning in _ATTRIBUTES.items()]
    found: dict[str, Completion] = {}
    for one in _anywhere(file, cursor, before):
        found.setdefault(one.label, one)
    return list(found.values())


def _is_inside_text(token: Token, cursor: Cursor) -> bool:
    if token.kind not in ("comment", "string") or not cursor.touches(token) or cursor == (token.line, token.column):
        return False
    return not (cursor.follows(token) and _CLOSED_STRING.fullmatch(token.text))


def _anywhere(file: File, cursor: Cursor, before: list[Token]) -> Iterator[Completion]:
    for name, place in reversed(locals_at(file, cursor).items()):
        if (place.line, place.end_column) != cursor:  # or the word that is being typed would offer itself
            yield Completion(name, "Variable")
    call = call_at(file, cursor)
    if call and before and before[-1].text in ("(", ","):
        # Of a builtin's arguments, only an option has a name.
        named = [one for one in call.parameters if call.name in file.module.definitions or "=" in one]
        yield from (Completion(f"{_parameter_name(one)}=", "Property", one) for one in named)
    yield from (_of_definition(file, name, one) for name, one in file.module.definitions.items())
    for name in names.BUILTIN_NAMES:
        meaning = names.BUILTINS.get(name)
        if isinstance(meaning, Primitive):
            yield Completion(name, "Function", meaning.usage, meaning.doc)
        elif isinstance(meaning, DType):
            yield Completion(name, "TypeParameter", "an element type")
        else:
            yield Completion(
                name, "Struct" if isinstance(meaning, LayoutValue) else "Constant", "", about_builtin(name)
            )
    if before and before[0].text == "kernel":
        yield from (Completion(name, "TypeParameter", "a class of types") for name in signatures.TYPE_CLASSES)
    yield from (Completion(word, "Keyword") for word in sorted(RESERVED_WORDS))


def _of_definition(file: File, name: str, definition: Definition) -> Completion:
    detail = one_line(" ".join(token.text for token in header(file, definition)))
    return Completion(name, _KINDS[definition.node.kind], detail, documentation(definition))


def _in_import(workspace: Workspace, file: File, words: list[str]) -> Iterator[Completion]:
    """`words` are those between `from` and the cursor."""
    path = [word for word in words[: words.index("import") if "import" in words else None] if word != "."]
    if not all(word.isidentifier() for word in path):
        return
    is_library = path[:1] == ["ops"] and words[1:2] == ["."]
    place = LIBRARY.joinpath(*path[1:]) if is_library else file.folder.joinpath(*path)
    if "import" in words:
        if words[-1] not in ("import", ",", "("):
            return
        try:
            other = workspace.load(f"{place}.tile")
        except (OSError, TileError):
            return
        for name, definition in other.module.definitions.items():
            if name not in words[words.index("import") :] and not (is_library and name.startswith("_")):
                yield _of_definition(other, name, definition)
    elif words and words[-1] != ".":
        yield Completion("import", "Keyword")
    else:
        yield from (Completion(name, "Module") for name in _modules(workspace, file, place))
        if not words:
            yield Completion("ops", "Module")


def _modules(workspace: Workspace, file: File, folder: Path) -> list[str]:
    unsaved = [Path(name) for name in workspace.unsaved if Path(name).parent == folder.resolve()]
    files = {path.stem for path in (*folder.glob("*.tile"), *unsaved) if str(path.resolve()) != file.name}
    folders = {path.parent.name for path in folder.glob("*/*.tile")}
    return sorted(name for name in files | folders if name.isidentifier())


def call_at(file: File, cursor: Cursor) -> Call | None:
    """The innermost call around the cursor whose callee is known."""
    statement = statement_at(file, cursor)
    before = [token for token in statement.code if cursor.follows(token)] if statement else []
    after = statement.code[len(before) :] if statement else []
    opened = unclosed(before)
    for at in reversed(opened):
        is_header = at == 2 and before[0].text in ("kernel", "fn", "layout")
        if at == 0 or before[at].text != "(" or before[at - 1].kind != "name" or is_header:
            continue
        name = name_of(before[at - 1])
        if name not in locals_at(file, cursor) and (call := _signature(file, name)):
            return call._replace(active=_active(call, before[at + 1 :], after))
    return None


def _signature(file: File, name: str) -> Call | None:
    definition = file.module.definitions.get(name)
    if isinstance(definition, KernelDef):
        outputs = ", ".join(node.text for node in definition.node.outputs)
        parameters = [node.text for node in definition.node.parameters]
        return Call(name, parameters, f" -> ({outputs})" if outputs else "", documentation(definition))
    if isinstance(definition, FunctionDef):
        return Call(
            name, [one_line(f"({node.text})")[1:-1] for node in definition.node.formals], "", documentation(definition)
        )
    builtin = None if definition else names.BUILTINS.get(name)
    if isinstance(builtin, Primitive):
        return Call(name, re.findall(r"[^(), ]+", builtin.usage)[1:], "", builtin.doc)
    if isinstance(builtin, DType):
        return Call(name, ["v"], "", f"`v` as `{builtin}`")
    return None


def _parameter_name(parameter: str) -> str:
    return re.split("[:=?]", parameter)[0].split()[-1]


def _active(call: Call, before: list[Token], after: list[Token]) -> int:
    """Which parameter is being given. `before` starts after the call's bracket. Past the last means none."""
    commas = [at for at, token in enumerate(before) if token.text == "," and not unclosed(before[:at])]
    argument = [*before[commas[-1] + 1 if commas else 0 :], *after]
    if [token.text for token in argument[1:2]] == ["="]:
        known = [_parameter_name(parameter) for parameter in call.parameters]
        return known.index(name_of(argument[0])) if name_of(argument[0]) in known else len(known)
    if "..." in call.parameters:
        return min(len(commas), call.parameters.index("..."))
    return len(commas)
