"""Data moves one way: text, syntax tree, typed IR, then one of two backends."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright as tw

ROOT = Path(__file__).parents[1]


def imports(folder):
    """Each file, with the dotted name of everything that it imports anywhere."""
    files = sorted((ROOT / folder).glob("*.py") if folder == "tilewright" else (ROOT / folder).rglob("*.py"))
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file.relative_to(ROOT).as_posix(), alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                prefix = "." * node.level + (node.module or "")
                yield from ((file.relative_to(ROOT).as_posix(), f"{prefix}.{alias.name}") for alias in node.names)


def within(name, *packages):
    return any(name == package or name.startswith(f"{package}.") for package in packages)


IR = [f"tilewright.dsl.{name}" for name in ("ir", "types", "diagnostics", "primitives")]
IR += ["tilewright.dsl.layouts", "tilewright.dsl.limits", "tilewright.dsl.signature"]
PUBLIC = [f"tilewright.{name}" for name in tw.__all__]


@pytest.mark.parametrize(
    "folder, allowed",
    [("dsl", ["tilewright.dsl", "tilewright.grammar"]), ("backends", ["tilewright.backends", *IR]), ("ops", PUBLIC)],
)
def test_each_part_sees_only_what_comes_before_it(folder, allowed):
    own = [(file, name) for file, name in imports(folder) if within(name, "tilewright")]
    own = [(file, name) for file, name in own if (folder, name) != ("ops", "tilewright")]
    assert [(file, name) for file, name in own if not within(name, *allowed)] == []


def test_neither_backend_sees_the_other():
    for file, name in imports("backends"):
        for backend in ("c", "interpreter"):
            assert file.startswith(f"backends/{backend}/") or not within(name, f"tilewright.backends.{backend}"), file


@pytest.mark.parametrize("folder", ["tilewright", "dsl", "backends", "ops"])
def test_imports_are_absolute_and_only_the_syntax_uses_lark(folder):
    for file, name in imports(folder):
        assert not name.startswith(".") and not within(name, "dsl", "backends", "ops", "grammar"), file
        assert file.startswith("dsl/syntax/") or not within(name, "lark"), file


def test_importing_the_package_loads_nothing_heavy():
    heavy = {"lark", "cffi", "ml_dtypes", "torch", "pdb", "tilewright.ops", "tilewright.backends.interpreter"}
    script = f"import sys, tilewright; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def test_the_public_names():
    """A name that is added here can never be taken away again."""
    layouts = "RowMajor ColMajor NCHW NHWC nChw8c nChw16c OIHW HWIO OIhw16i16o"
    errors = "TileError ParseError TileTypeError ShapeError LayoutError BoundsError RaceError AssertError BuildError"
    others = "TileWarning Kernel Layout Module Tensor backend call_on_arrays compare compile empty_like load ops tensor"
    assert dir(tw) == sorted(f"{layouts} {errors} {others} get_num_threads set_num_threads".split())
    assert all(hasattr(tw, name) for name in dir(tw))
    assert [name for name in dir(tw.ops) if not name.startswith("_")] == sorted(tw.ops.__all__)
