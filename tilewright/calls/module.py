"""A loaded `.tile` file, and its definitions as Python values."""

from __future__ import annotations

import marshal
import os
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tilewright.backends import cache
from tilewright.calls import settings
from tilewright.calls.constants import plain_constants
from tilewright.calls.identity import identity_of
from tilewright.calls.kernel import Kernel
from tilewright.dsl import ir, syntax
from tilewright.dsl.definitions import FunctionDef
from tilewright.dsl.diagnostics import TileTypeError, did_you_mean
from tilewright.dsl.module import LIBRARY, CheckedKernel, CheckedLayout, CheckedModule, load_file, load_text
from tilewright.dsl.signature import Choice
from tilewright.tensors import layouts
from tilewright.tensors.layouts import Layout

syntax.use_cache(cache.read, cache.write)


def load(path: str | os.PathLike[str], *, lazy: bool = False, constants: Mapping[str, Any] | None = None) -> Module:
    """Parses and checks a `.tile` file. With `lazy`, each kernel is checked at its first call instead.

    `constants` gives other values to the file's top-level constants, as if its text had them.
    """
    if isinstance(path, str) and "\n" in path:
        raise TileTypeError("tw.load takes the path of a file", notes=["for source in a string, use tw.compile"])
    checked = load_file(path, lazy, plain_constants(constants))
    checked.warn()
    return Module(checked)


def compile(source: str, name: str = "<string>", *, constants: Mapping[str, Any] | None = None) -> Module:
    """Parses and checks source text. Errors call it `name`, and its imports are looked for in the current folder."""
    if not isinstance(source, str) or ("\n" not in source and source.endswith(".tile") and " " not in source):
        raise TileTypeError(f"tw.compile takes source text, and got {source!r:.80}", notes=["for a file, use tw.load"])
    checked = load_text(source, name, constants=plain_constants(constants))
    checked.warn()
    return Module(checked)


class _Manual:
    """The `__doc__` of a module, for help(): the file's docstring and its kernels. It is put together on demand."""

    def __get__(self, module: Module | None, owner: type | None = None) -> str:
        if module is None:
            return "Has an attribute for each kernel, fn, layout and constant of a file."
        checked = checked_module(module)
        public = [(name, one) for name, one in checked.definitions.items() if not name.startswith("_")]
        entries = [checked.doc]
        for name, one in public:
            if isinstance(one, CheckedKernel | FunctionDef):
                heading = f"kernel {one.signature.text}" if isinstance(one, CheckedKernel) else f"fn {name}"
                entries.append("\n    ".join([heading, *(one.doc or "").splitlines()]))
        return "\n\n".join(filter(None, entries))


class Module:
    __doc__ = _Manual()

    def __init__(self, checked: CheckedModule) -> None:
        self.__checked = checked  # mangled, so that it hides none of the user's names

    def __getattr__(self, name: str) -> Any:
        if name.startswith(("__", "_Module__")):
            raise AttributeError(name)
        checked = self.__checked
        value: Any = checked.definitions.get(name)
        if isinstance(value, CheckedKernel):
            value = Kernel(_WrittenTemplate(value), name, pickled_as=(getattr, (self, name)))
        elif isinstance(value, FunctionDef):
            value = Function(value, self, name)
        elif isinstance(value, CheckedLayout):
            value = LayoutFamily(value, self, name) if value.parameters else _instantiate(value)
        elif name in checked.names:
            value = checked.names[name]
        else:
            hint = did_you_mean(name, checked.names) or [f"it defines {', '.join(checked.names) or 'nothing'}"]
            raise AttributeError(f"{checked.source.name} does not define {name}: {hint[0]}")
        return vars(self).setdefault(name, value)

    def __dir__(self) -> list[str]:
        return list(self.__checked.names)

    def __reduce__(self) -> tuple[Any, ...]:
        name, text = self.__checked.source
        # As bytes, which a cache tells apart though 1 == 1.0. Version 2 does not depend on which objects are shared.
        constants = marshal.dumps(dict[str, Any](self.__checked.constants), 2)
        if name.endswith(".tile") and Path(name).resolve().parent == LIBRARY:
            return _from_library, (Path(name).name, constants)
        return _from_source, (name, text, tuple(self.__checked.imports.items()), constants)

    def __repr__(self) -> str:
        return f"<tile module {self.__checked.source.name}: {', '.join(self.__checked.names)}>"


def checked_module(module: Module) -> CheckedModule:
    checked: CheckedModule = vars(module)["_Module__checked"]
    return checked


# A worker is sent the same kernel with every task, and should check and plan it once.
@lru_cache(maxsize=64)
def _from_source(name: str, text: str, imports: tuple[tuple[str, str], ...], constants: bytes) -> Module:
    return Module(load_text(text, name, imports=dict(imports), constants=marshal.loads(constants)))


@lru_cache(maxsize=64)
def _from_library(file: str, constants: bytes) -> Module:
    return load(LIBRARY / file, lazy=True, constants=marshal.loads(constants))


class _WrittenTemplate:
    """The `Template` of a kernel that is written in tile source."""

    def __init__(self, definition: CheckedKernel) -> None:
        self.definition = definition
        self.signature = definition.signature

    @cached_property
    def identity(self) -> str:
        return identity_of(self.definition)

    def specialise(self, choice: Choice) -> ir.Kernel:
        return self.definition.specialise(choice)


class Function:
    """A `fn`, to be passed to a kernel that takes one."""

    def __init__(self, definition: FunctionDef, module: Module, name: str) -> None:
        self.__tile_fn__ = definition
        self.__name__ = name
        self.__doc__ = definition.doc
        self._module = module

    def __call__(self, *args: object, **kwargs: object) -> None:
        raise TileTypeError(
            f"{self.__name__} is a fn, which only tile code can call",
            self.__tile_fn__.span,
            notes=[f"call it from a kernel, or pass it to one that takes a fn: activation=mod.{self.__name__}"],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._module, self.__name__)

    def __repr__(self) -> str:
        return f"<fn {self.__name__}>"


class LayoutFamily:
    """A layout with parameters: `mod.Panels[64]` is a layout."""

    def __init__(self, definition: CheckedLayout, module: Module, name: str) -> None:
        self._definition = definition
        self._module = module
        self._name = name

    def __getitem__(self, arguments: int | tuple[int, ...]) -> Layout:
        given = arguments if isinstance(arguments, tuple) else (arguments,)
        integers = all(isinstance(one, int | np.integer) and not isinstance(one, bool) for one in given)
        if not integers or len(given) != len(self._definition.parameters):
            wanted = ", ".join(self._definition.parameters)
            message = f"{self._name}[{wanted}] needs an integer for each parameter, and got {arguments!r}"
            raise TileTypeError(message, self._definition.span)
        return _instantiate(self._definition, *map(int, given))

    __iter__ = None  # or Python would iterate by calling __getitem__ with 0, 1, 2...

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self._module, self._name)

    def __repr__(self) -> str:
        return f"<layout {self._name}[{', '.join(self._definition.parameters)}]>"


def _instantiate(definition: CheckedLayout, *arguments: int) -> Layout:
    return layouts.public(definition.instantiate(*arguments, machine=settings.machine("numpy")))
