"""Joins a file to its imports, as they stand in the editor, without checking it. This is quick, and never fails."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Iterator
from functools import cached_property, lru_cache
from pathlib import Path

from tilewright.dsl import syntax
from tilewright.dsl.definitions import Definition
from tilewright.dsl.diagnostics import Source, Span, TileError
from tilewright.dsl.module import LIBRARY, CheckedModule, Loader
from tilewright.dsl.syntax import Node
from tilewright.dsl.syntax.tokens import KEYWORDS, SOFT_KEYWORDS, Token, scan
from tilewright.editor.server.recovery import Parsed, recover

RESERVED_WORDS = KEYWORDS | SOFT_KEYWORDS | {"True", "False", "None"}


def name_of(token: Token) -> str:
    """As the parser reads it: an accent is the same whether it is part of its letter or follows it."""
    return unicodedata.normalize("NFKC", token.text)


@lru_cache(maxsize=1024)
def names_in(text: str) -> frozenset[str]:
    return frozenset(name_of(token) for token in scan(text) if token.kind == "name")


class File:
    """One file of one load. Its name is its real path, or its address if it has never been saved."""

    def __init__(self, source: Source, parsed: Parsed, folder: Path, files: dict[str, File]) -> None:
        self.name = source.name
        self.source = source
        self.folder = folder  # in which its imports are looked for
        self.files = files  # all those of the load, by name
        self.parsed = parsed
        self.module = CheckedModule(self.parsed.source, self.parsed.tree)
        self.errors = list(self.parsed.errors)  # of its syntax and its top-level names
        # For the path in each `import`: the file that it names, and all that the load first reached through it.
        self.imported_files: dict[Node, File] = {}
        self.imports: dict[Node, list[File]] = {}
        self.failed_imports: dict[TileError, Node] = {}
        # Top-level names whose definitions are half-written or missing. What uses one cannot be checked.
        self.unsure: set[str] = set()
        self.name_places: dict[Token, Span] | None = None  # once `symbols.py` has found them

        header: list[Token] = []
        for statement in self.parsed.statements if self.parsed.damaged else ():
            if statement.indent == 0 and statement.code:
                header = statement.code
            if statement.line in self.parsed.damaged and header:
                defined = header[1:] if header[0].text == "from" else header[1:2]
                self.unsure.update(name_of(token) for token in defined if token.kind == "name")

    @property
    def in_library(self) -> bool:
        return Path(self.name).parent == LIBRARY

    @cached_property
    def texts(self) -> dict[Definition, str]:
        """The source of each definition, as far as the start of the next."""
        lines = self.module.source.text.split("\n")
        starts = [node.span.line for node in self.module.tree] + [len(lines)]
        stops = dict(zip(self.module.tree, starts[1:]))
        return {
            one: "\n".join(lines[one.node.span.line - 1 : stops[one.node] - 1]) for one in self.module.own_definitions
        }

    def definition_at(self, line: int) -> Definition | None:
        """The definition that this line is in, or follows."""
        before = [node for node in self.module.tree if node.span.line <= line]
        return next((one for one in self.module.own_definitions if before and one.node is before[-1]), None)

    def span_of(self, token: Token) -> Span:
        return Span(self.module.source, token.line, token.column, token.end_line, token.end_column)


class Workspace:
    def __init__(self) -> None:
        self.unsaved: dict[str, str] = {}  # the text of each open file, by name
        # The last version of each file. Keeping older ones would lengthen the garbage collector's pauses.
        self._parsed: dict[str, tuple[Source, Parsed]] = {}

    def parse(self, source: Source) -> Parsed:
        if source.name not in self._parsed or self._parsed[source.name][0] != source:
            self._parsed[source.name] = source, recover(source)
        return self._parsed[source.name][1]

    def read(self, name: str) -> Source:
        if name not in self.unsaved:
            name = os.path.realpath(name)
        if name in self.unsaved:
            return Source(name, syntax.normalise(self.unsaved[name]))
        return Loader(Path(), None, lazy=True).read(Path(name))

    def load(self, name: str, folder: Path | None = None) -> File:
        """Imports are looked for in `folder`, or beside the file."""
        source, loader = self.read(name), _Loader(folder or Path(name).parent, self, {})
        loader.load(source, (Path(name).stem,), remember=False)
        return loader.files[source.name]


class _Loader(Loader):
    def __init__(self, folder: Path, workspace: Workspace, files: dict[str, File]) -> None:
        super().__init__(folder, None, lazy=True)
        self.workspace = workspace
        self.files = files

    def load(self, source: Source, path: tuple[str, ...], remember: bool, constants: object = None) -> CheckedModule:
        if source.name not in self.files:
            file = File(source, self.workspace.parse(source), self.folder.joinpath(*path[:-1]), self.files)
            self.files[source.name] = file
            file.module.in_library = self.in_library
            file.errors += self.define_names(file.module, path)
        return self.files[source.name].module

    def imported_names(
        self, node: Node, importer: tuple[str, ...], module: CheckedModule
    ) -> Iterator[tuple[Node, Definition]]:
        file = self.files[module.source.name]
        known = set(self.files)
        wanted = {(item.alias or item.identifier).name for item in node.imported}
        try:
            file.imported_files[node.first] = self.files[self._find(node.first, importer, module).source.name]
            for name, definition in super().imported_names(node, importer, module):
                wanted.discard(name.name)
                yield name, definition
        except TileError as error:
            file.failed_imports[error] = node.first
            file.unsure.update(wanted)
        file.imports[node.first] = [other for name, other in self.files.items() if name not in known]

    def library_module(self, name: str) -> CheckedModule:
        library = self if self.in_library else _Loader(LIBRARY, self.workspace, self.files)
        return library.load(self.read(LIBRARY / f"{name}.tile"), (name,), remember=False)

    def read(self, path: Path) -> Source:
        return self.workspace.read(str(path))
