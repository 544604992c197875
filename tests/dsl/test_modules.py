"""Imports, constants, layouts and signatures, as the API sees them."""

import itertools
import math
import random
import re
from pathlib import Path

import pytest

from tilewright.dsl.diagnostics import LayoutError, TileError, TileTypeError
from tilewright.dsl.ir.printer import format_kernel
from tilewright.dsl.layouts import BUILTIN_LAYOUTS, format_layout
from tilewright.dsl.module import load_file, load_text
from tilewright.dsl.signature import Choice
from tilewright.dsl.types import DType

PROGRAMS = Path(__file__).parent.parent / "programs"

MACHINE = Choice().machine


@pytest.mark.parametrize("path", sorted(PROGRAMS.glob("rejected/*.tile")), ids=lambda path: path.stem)
def test_rejected_programs_fail_on_their_marked_line(path):
    lines = enumerate(path.read_text().splitlines(), 1)
    [mark] = [(number, found[1]) for number, line in lines if (found := re.search(r"# error: (\w+)", line))]
    with pytest.raises(TileError) as error:
        load_file(path)
    assert (error.value.line, type(error.value).__name__) == mark


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / f"{name}.tile").write_text(text)


def test_a_module_travels_as_source_with_its_imports(tmp_path):
    main = "from sub.a import scale as times\nconst K = 5\nkernel f() -> (y: i64[1]):\n    y[0] = times(K)\n"
    write(tmp_path, {"main": main, "sub/a": "from b import K\nfn scale(v): return K * v\n", "sub/b": "const K = 3\n"})
    module = load_file(tmp_path / "main.tile")
    assert sorted(module.imports) == ["sub.a", "sub.b"]
    again = load_text(module.source.text, imports=module.imports)
    assert "y[0] = 15" in format_kernel(again.names["f"].specialise(Choice()))


def test_import_cycles_are_errors_and_diamonds_are_not(tmp_path):
    write(tmp_path, {"a": "from b import B\nfrom c import C\n", "b": "from c import C\nconst B = C\n"})
    write(tmp_path, {"c": "const C = 1\n"})
    assert load_file(tmp_path / "a.tile").names == {"B": 1, "C": 1}
    write(tmp_path, {"c": "from a import B\nconst C = 1\n"})
    with pytest.raises(TileTypeError, match="a -> b -> c -> a"):
        load_file(tmp_path / "a.tile")


def test_the_library_hides_its_private_names(tmp_path, monkeypatch):
    write(
        tmp_path,
        {"demo": "from parts import _half\nfn half(v): return _half(v)\n", "parts": "fn _half(v): return v / 2\n"},
    )
    monkeypatch.setattr("tilewright.dsl.module.LIBRARY", tmp_path)
    module = load_text("from ops.demo import half\nconst H = half(3)\n")
    assert (module.names["H"], module.imports) == (1.5, {})
    with pytest.raises(TileTypeError, match="private"):
        load_text("from ops.parts import _half\n")
    with pytest.raises(TileTypeError, match="did you mean `demo`"):
        load_text("from ops.demos import half\n")


def test_a_lazy_module_checks_a_kernel_on_first_use(tmp_path):
    write(tmp_path, {"lazy": "kernel f():\n    v = missing\n"})
    module = load_file(tmp_path / "lazy.tile", lazy=True)
    with pytest.raises(TileTypeError, match="missing is not defined"):
        module.names["f"].specialise(Choice())


def test_constants():
    module = load_text("const A = B * 2\nconst B = cdiv(7, 2)\nconst T = [[1, B], [0.5, -1]]\nconst W = lanes(f32)\n")
    assert module.names == {"A": 8, "B": 4, "T": ((1.0, 4.0), (0.5, -1.0))}
    with pytest.raises(TileTypeError, match="in terms of itself"):
        load_text("const A = B\nconst B = A\n")


def test_signature():
    module = load_file(PROGRAMS / "matmul.tile")
    signature = module.names["dense"].signature
    x, _, bias, activation = signature.parameters
    assert signature.text.startswith("dense(x: f32[*B, K], w: f32[K, N], bias: f32[N] | None = None, activation: fn")
    assert (x.dtype, x.dims) == (DType.f32, (("*B", "B", True), ("K", "K", False)))
    assert (bias.optional, bias.required, activation.kind, activation.default) == (True, False, "fn", "identity")
    assert module.names["matmul"].signature.type_variables == (("T", "float"),)


@pytest.mark.parametrize("layout", BUILTIN_LAYOUTS.values(), ids=BUILTIN_LAYOUTS)
def test_a_layout_prints_as_its_declaration(layout):
    assert load_text(f"layout {format_layout(layout)}").names[layout.name].instantiate(machine=MACHINE) == layout


def test_a_layout_with_parameters_is_proved_for_each_use():
    nested = load_text("layout Nested[A, B](r, c) = [c // A, c % A // B, r, c % B]").names["Nested"]
    assert nested.instantiate(16, 4, machine=MACHINE).blocks(1) == (4, 4)
    assert nested.instantiate(1, 1, machine=MACHINE) == BUILTIN_LAYOUTS["ColMajor"]
    for arguments in [(16, 5), (0, 4), (16,), (16, 4.0), (2**40, 2**40)]:
        with pytest.raises(LayoutError):
            nested.instantiate(*arguments, machine=MACHINE)


def test_the_proof_agrees_with_counting():
    rng = random.Random(0)
    accepted = 0
    for _ in range(400):
        digits = [(rng.choice([1, 1, 2, 3, 6]), rng.choice([None, 2, 3, 6])) for _ in range(rng.randint(1, 3))]
        places = [tuple(c // d % (m or 10**9) for d, m in digits) for c in range(216)]
        is_exact = len(set(places)) == 216 == math.prod(len(set(column)) for column in zip(*places))
        order = ", ".join(f"c // {d}" + (f" % {m}" if m else "") for d, m in digits)
        try:
            load_text(f"layout Random(c) = [{order}]")
        except LayoutError:
            # Residues of coprime moduli also tell elements apart, but are not blocks.
            moduli = [m for _, m in digits if m]
            assert not is_exact or any(math.gcd(a, b) == 1 for a, b in itertools.combinations(moduli, 2)), order
        else:
            assert is_exact, order
            accepted += 1
    assert accepted > 10
