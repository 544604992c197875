"""Loads a file and its imports, and checks all that they define."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path

from tilewright.dsl import ir, limits, syntax
from tilewright.dsl.check import checker, driver, trials, unused
from tilewright.dsl.check.facts import Facts
from tilewright.dsl.definitions import Constant, ConstantDef, Definition, FunctionDef, KernelDef, LayoutDef, Namespace
from tilewright.dsl.diagnostics import (
    Label,
    ParseError,
    Source,
    Span,
    TileError,
    TileTypeError,
    TileWarning,
    did_you_mean,
    warn_once,
)
from tilewright.dsl.overrides import override
from tilewright.dsl.signature import Choice, Machine, Signature
from tilewright.dsl.syntax import Node
from tilewright.dsl.types import Layout

LIBRARY = (Path(__file__).parent.parent / "ops").resolve()

_MOST_BYTES = 4 * (limits.SOURCE_CHARACTERS + 2)  # in the widest encoding, with a byte order mark and one to spare


class CheckedKernel(KernelDef):
    """A kernel, with what a caller can ask of the checker."""

    module: CheckedModule

    @property
    def signature(self) -> Signature:
        return checker.signature_of(self)

    @cached_property
    def _unused(self) -> list[TileWarning]:
        """For a lazy load, which has not looked. The library's own tests look at its kernels."""
        return [] if self.module.in_library else unused.warnings(self)

    def specialise(self, choice: Choice) -> ir.Kernel:
        kernel, warnings = driver.specialise(self, choice)
        warn_once(self._unused + warnings, self.module.warned)
        return kernel


class CheckedLayout(LayoutDef):
    def instantiate(self, *arguments: int, machine: Machine) -> Layout:
        return driver.instantiate(self, arguments, machine)


_KINDS = {"constant": ConstantDef, "layout": CheckedLayout, "function": FunctionDef, "kernel": CheckedKernel}


class CheckedModule(Namespace):
    def __init__(self, source: Source, tree: Node) -> None:
        super().__init__(source, tree)
        self.doc: str | None = None
        self.imports: dict[str, str] = {}  # the text of every imported file outside the library, by dotted path
        self.constants: Mapping[str, Constant] = {}  # the values that the load put in the place of the text's
        self.in_library = False
        self.facts = Facts(self)
        self.warnings: list[TileWarning] = []  # found at load; those of a generic kernel depend on the call
        self.warned: set[Span] = set()  # the places of the warnings that have been issued

    def warn(self) -> None:
        """Issues the warnings that the load found."""
        warn_once(self.warnings, self.warned)

    def possible_warnings(self) -> list[TileWarning]:
        """The warnings that some call may get. This takes much longer than a load."""
        return trials.possible_warnings(self)

    @cached_property
    def names(self) -> dict[str, CheckedKernel | FunctionDef | CheckedLayout | Constant]:
        """What Python can see: all but the constants that depend on the machine, which have no one value."""
        names: dict[str, CheckedKernel | FunctionDef | CheckedLayout | Constant] = {}
        constants = driver.constant_values(self)
        for name, definition in self.definitions.items():
            if isinstance(definition, CheckedKernel | FunctionDef | CheckedLayout):
                names[name] = definition
            elif name in constants:
                names[name] = constants[name]
        return names


def load_file(
    path: str | os.PathLike[str], lazy: bool = False, constants: Mapping[str, Constant] | None = None
) -> CheckedModule:
    """With `lazy`, a kernel is checked only when it is specialised. An unreadable file is an OSError."""
    path = Path(path)
    if lazy and not constants and path.resolve().parent == LIBRARY:
        return _library_module(path.stem)
    return Loader(path.parent, None, lazy).load(_read(path), (path.stem,), remember=True, constants=constants)


def load_text(
    text: str,
    name: str = "<string>",
    folder: Path | None = None,
    imports: Mapping[str, str] | None = None,
    constants: Mapping[str, Constant] | None = None,
) -> CheckedModule:
    """Imports are read from `imports` if it is given, else from `folder`, which defaults to the current one."""
    source = Source(name, syntax.normalise(text))
    return Loader(folder or Path(), imports, False).load(source, ("",), remember=False, constants=constants)


def _read(path: Path) -> Source:
    with path.open("rb") as file:
        data = file.read(_MOST_BYTES)
    if len(data) == _MOST_BYTES:
        raise ParseError(f"{path} is over the limit of {limits.SOURCE_CHARACTERS:,} characters")
    return Source(str(path), syntax.normalise(syntax.decode(data, str(path))))


@cache
def _library_module(name: str) -> CheckedModule:
    return Loader(LIBRARY, None, True).load(_read(LIBRARY / f"{name}.tile"), (name,), remember=True)


class Loader:
    """One load. A file is known by its path from the first file's folder, as a tuple of names.

    The language server replaces the public methods, so as to read unsaved files and to go on after an error.
    """

    def __init__(self, folder: Path, texts: Mapping[str, str] | None, lazy: bool) -> None:
        self.folder = folder
        self.texts = texts
        self.lazy = lazy
        self.in_library = texts is None and os.path.realpath(folder) == str(LIBRARY)
        self.loaded: dict[tuple[str, ...], CheckedModule] = {}
        self.loading: list[tuple[str, ...]] = []

    def load(
        self, source: Source, path: tuple[str, ...], remember: bool, constants: Mapping[str, Constant] | None = None
    ) -> CheckedModule:
        module = CheckedModule(source, syntax.parse(source, remember))
        module.constants, module.in_library = constants or {}, self.in_library
        override(module.tree, module.constants)
        errors = self.define_names(module, path)
        if not self.lazy:
            found, module.warnings = trials.check_module(module, module.facts)
            errors += found
        if errors:
            errors[0].others = tuple(errors[1 : limits.REPORTED_ERRORS])
            raise errors[0]
        return module

    def define_names(self, module: CheckedModule, path: tuple[str, ...]) -> list[TileError]:
        """Gives an error for each name that is defined twice."""
        places: dict[str, Span] = {}
        errors: list[TileError] = []

        def define(name: Node, definition: Definition) -> None:
            if module.definitions.setdefault(name.name, definition) is not definition:
                labels = [Label(name.span, ""), Label(places[name.name], "the first definition")]
                errors.append(TileTypeError(f"{name.name} is defined twice", name.span, labels, ["rename one of them"]))
            places.setdefault(name.name, name.span)

        self.loading.append(path)
        for node in module.tree:
            if node.kind == "import":
                for name, definition in self.imported_names(node, path, module):
                    define(name, definition)
            elif node.kind == "STRING":
                module.doc = module.doc or node.value.strip()
            else:
                define(node.identifier, _KINDS[node.kind](node, module))
        self.loading.pop()
        return errors

    def imported_names(
        self, node: Node, importer: tuple[str, ...], module: CheckedModule
    ) -> Iterator[tuple[Node, Definition]]:
        other = self._find(node.first, importer, module)
        for item in node.imported:
            yield item.alias or item.identifier, self._imported(other, node.first, item.identifier)

    def library_module(self, name: str) -> CheckedModule:
        return _library_module(name)

    def read(self, path: Path) -> Source:
        return _read(path)

    def _find(self, written: Node, importer: tuple[str, ...], module: CheckedModule) -> CheckedModule:
        names = tuple(part.name for part in written)
        if (names[0] == "ops" and len(names) > 1) or self.in_library:
            known = sorted(path.stem for path in LIBRARY.glob("*.tile"))
            if len(names) > 2 or names[-1] not in known:
                notes = did_you_mean(names[-1], known) or [f"it has {', '.join(f'ops.{name}' for name in known)}"]
                raise TileTypeError(f"the library has no {written.text}", written.span, notes=notes)
            return self.library_module(names[-1])
        path = importer[:-1] + names
        if path in self.loading:
            cycle = " -> ".join(".".join(step) for step in (*self.loading[self.loading.index(path) :], path))
            note = "move what they share into a file of its own"
            raise TileTypeError(f"these files import each other: {cycle}", written.span, notes=[note])
        if len(self.loading) > limits.IMPORT_DEPTH:
            raise TileTypeError(f"imports nest more deeply than the limit of {limits.IMPORT_DEPTH}", written.span)
        if path not in self.loaded:
            self.loaded[path] = self.load(self._source(path, written), path, remember=self.texts is None)
        other = self.loaded[path]
        module.imports |= {".".join(path): other.source.text, **other.imports}
        return other

    def _source(self, path: tuple[str, ...], written: Node) -> Source:
        file = Path(*path[:-1], f"{path[-1]}.tile")
        try:
            if self.texts is None:
                return self.read(self.folder / file)
            return Source(str(file), syntax.normalise(self.texts[".".join(path)]))
        except (OSError, KeyError) as error:
            missing = isinstance(error, FileNotFoundError | KeyError)
            reason = f"there is no {file} beside this file" if missing else f"{file} cannot be read: {error}"
            note = "only .tile files can be imported; the library's are ops.conv, ops.matmul and so on"
            raise TileTypeError(f"cannot import {written.text}: {reason}", written.span, notes=[note]) from None

    def _imported(self, other: CheckedModule, written: Node, name: Node) -> Definition:
        hides = written.first.name == "ops" and len(written.children) > 1 and not self.in_library
        if name.name not in other.definitions:
            public = [known for known in other.definitions if not known.startswith("_")]
            notes = did_you_mean(name.name, public) or [f"it defines {', '.join(public) or 'nothing'}"]
            raise TileTypeError(f"{written.text} does not define {name.name}", name.span, notes=notes)
        if hides and name.name.startswith("_"):
            note = "copy its source into your own file"
            raise TileTypeError(f"{name.name} is private to the library", name.span, notes=[note])
        return other.definitions[name.name]
