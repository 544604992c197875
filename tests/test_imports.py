"""Data moves one way: text, syntax tree, typed IR, then one of two backends.

Imports inside functions count, and so do those for annotations. Names are given without `tilewright.`.
"""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright as tw

ROOT = Path(__file__).parents[1]
TOP_LEVEL = ("dsl", "backends", "ops")
PUBLIC = "__init__"  # the package itself

IR = ["dsl.ir", "dsl.types", "dsl.diagnostics", "dsl.primitives"]
IR += ["dsl.layouts", "dsl.limits", "dsl.signature"]
GRAPH = [*IR, "backends.c.machine", "backends.c.program", "backends.c.graph"]
SCHEDULE_AS_A_VALUE = [f"backends.c.schedule.{name}" for name in ("value", "decisions", "formulas", "sites")]

# What each part may import besides itself.
MAY_IMPORT = {
    "dsl": [],
    "dsl.syntax": ["dsl.diagnostics", "dsl.limits"],
    "backends": IR,
    "backends.c.machine": IR,
    "backends.c.graph": GRAPH,
    "backends.c.lower": [*GRAPH, "backends.c.variant", "backends.reports"],
    "backends.c.analyses": [*GRAPH, "backends.c.variant"],
    "backends.c.schedule": [*GRAPH, "backends.c.variant", "backends.c.analyses"],
    "backends.c.passes": [*GRAPH, "backends.c.analyses", *SCHEDULE_AS_A_VALUE],
    "backends.c.emit": GRAPH,
    "backends.c.emit.vectors": [*IR, "backends.c.machine", "backends.c.emit.c"],
    "tensors": [*IR, "backends.geometry", "backends.symbols", "backends.c.runtime.openmp"],
    "calls": ["dsl", "backends", "tensors"],
    "cli": ["dsl", "backends", "tensors", "calls", "editor", PUBLIC],
    "editor": ["dsl", "calls"],
    "torch": ["dsl", "backends", "tensors", "calls", "ops", PUBLIC],
    "weights": [*IR, "backends.geometry", "tensors", "ops"],
    "ops": [PUBLIC],
}
# What a part must not import, though the table above would let it.
MUST_NOT_IMPORT = {
    "backends.c": ["backends.interpreter"],
    "backends.interpreter": ["backends.c"],
}
# Folders in which no file, or folder of files, imports another.
INDEPENDENT_FILES = ["backends.c.passes"]
# Imports that are left out of the search for circles.
BACK_EDGES = {
    (PUBLIC, "ops"),  # `tw.ops`, which is imported when it is first used
    (PUBLIC, "weights"),  # likewise
}


def source_files():
    for folder in ("tilewright", *TOP_LEVEL):
        for file in sorted((ROOT / folder).rglob("*.py")):
            parts = file.relative_to(ROOT).with_suffix("").parts
            if folder == "tilewright" and parts[1] in TOP_LEVEL:  # a link
                continue
            yield ".".join(parts).removeprefix("tilewright.").removesuffix(".__init__"), file


def imported_names(file):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module or ''}.{alias.name}" for alias in node.names)


def within(name, *packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


NAMES = {module: set(imported_names(file)) for module, file in source_files()}


def module_of(name):
    """The file that a dotted name comes from."""
    name = name.removeprefix("tilewright").removeprefix(".")
    while name and name not in NAMES:
        name = name.rpartition(".")[0]
    return name or PUBLIC


IMPORTS = {
    module: {module_of(name) for name in names if within(name, "tilewright")} - {module}
    for module, names in NAMES.items()
}


def imports_in(part):
    modules = [module for module in IMPORTS if within(module, part)]
    assert modules, f"there is no {part}"
    return [(module, imported) for module in modules for imported in sorted(IMPORTS[module])]


def test_every_file_has_a_rule():
    assert [module for module in IMPORTS if not within(module, *MAY_IMPORT)] == [PUBLIC, "__main__"]


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_each_part_sees_only_what_comes_before_it(part):
    assert [pair for pair in imports_in(part) if not within(pair[1], part, *MAY_IMPORT[part])] == []


@pytest.mark.parametrize("part", MUST_NOT_IMPORT)
def test_parts_that_stay_apart(part):
    assert [pair for pair in imports_in(part) if within(pair[1], *MUST_NOT_IMPORT[part])] == []


def test_files_that_stay_apart():
    for folder in INDEPENDENT_FILES:
        inside = [pair for pair in imports_in(folder) if pair[0] != folder and within(pair[1], folder)]
        assert [pair for pair in inside if len({name.removeprefix(folder).split(".")[1] for name in pair}) > 1] == []


def test_what_the_backends_share_uses_neither():
    backends = ("backends.c", "backends.interpreter")
    assert [pair for pair in imports_in("backends") if within(pair[1], *backends) > within(pair[0], *backends)] == []


def test_there_are_no_circles():
    graph = {
        module: {one for one in imported if (module, one) not in BACK_EDGES} for module, imported in IMPORTS.items()
    }
    graphlib.TopologicalSorter(graph).prepare()  # its error lists the circle


def test_ops_use_only_public_names():
    used = {name for module, names in NAMES.items() if within(module, "ops") for name in names}
    public = [f"tilewright.{name}" for name in tw.__all__]
    assert [name for name in used if name.startswith("tilewright.") and not within(name, *public)] == []


def test_torch_uses_only_what_the_files_of_ops_share():
    """A name with an underscore inside such a file is that file's own."""
    files = "|".join(module.removeprefix("ops.") for module in NAMES if module.startswith("ops._"))
    for module, file in source_files():
        if within(module, "torch"):
            text = " ".join([file.read_text(encoding="utf-8"), *NAMES[module]])
            assert re.findall(rf"\b(?:{files})\._\w+", text) == [], module


def test_imports_are_absolute_and_only_the_syntax_uses_lark():
    for module, names in NAMES.items():
        for name in names:
            assert not name.startswith(".") and not within(name, *TOP_LEVEL, "grammar"), module
            assert within(module, "dsl.syntax") or not within(name, "lark"), module


def test_importing_the_package_loads_nothing_heavy():
    heavy = {"lark", "cffi", "ml_dtypes", "torch", "pdb", "tilewright.ops", "tilewright.backends.interpreter"}
    script = f"import sys, tilewright; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_the_public_names():
    """A name that is added here can never be taken away again."""
    layouts = "RowMajor ColMajor NCHW NHWC nChw8c nChw16c OIHW HWIO OIhw16i16o"
    errors = "TileError ParseError TileTypeError ShapeError LayoutError BoundsError RaceError AssertError BuildError"
    others = "TileWarning Kernel Layout Module Tensor backend call_on_arrays compare compile empty_like load ops tensor"
    others += " from_storage use_prebuilt load_weights save_weights grad gradcheck"
    assert dir(tw) == sorted(f"{layouts} {errors} {others} replayed tune get_num_threads set_num_threads".split())
    assert all(hasattr(tw, name) for name in dir(tw))
    assert [name for name in dir(tw.ops) if not name.startswith("_")] == sorted(tw.ops.__all__)
