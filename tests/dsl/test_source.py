"""Source as people save it, and the parser's cache."""

import codecs
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

from tilewright.dsl.diagnostics import ParseError, ShapeError, Source
from tilewright.dsl.ir.printer import format_kernel
from tilewright.dsl.module import load_file, load_text
from tilewright.dsl.signature import Choice
from tilewright.dsl.syntax import parse
from tilewright.dsl.syntax.tree import FIELDS

PROGRAMS = Path(__file__).parent.parent / "programs"
SOURCE = '''# Größen
kernel f(
    x: f32[Länge],  # a comment
) -> (y: f32[Länge]):
    """Doubles."""
    parallel i in tiles(Länge):

  # a comment need not line up
        y[i] = 2 * \\
            x[i]
'''

SAVED_AS = {
    "crlf": SOURCE.replace("\n", "\r\n").encode(),
    "cr": SOURCE.replace("\n", "\r").encode(),
    "bom": codecs.BOM_UTF8 + SOURCE.encode(),
    "utf-16": SOURCE.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": codecs.BOM_UTF16_BE + SOURCE.encode("utf-16-be"),
    "utf-16 without a mark": SOURCE.encode("utf-16-le"),
    "utf-16 big-endian without a mark": SOURCE.encode("utf-16-be"),
    "utf-32": SOURCE.encode("utf-32"),
    "tabs": SOURCE.replace("    ", "\t").encode(),
    "one space": SOURCE.replace("    ", " ").encode(),
    "no last newline": SOURCE.rstrip().encode(),
    "a last comment": (SOURCE + "    # the end").encode(),
    "trailing blanks": (SOURCE.replace(":\n", ": \t\n") + "\n   ").encode(),
    "decomposed accents": SOURCE.replace("ä", "a\u0308", 1).encode(),
    "a margin": "".join("    " + line for line in SOURCE.splitlines(keepends=True)).encode(),
}


def ir_text(module):
    return format_kernel(module.names["f"].specialise(Choice()))


@pytest.mark.parametrize("form", SAVED_AS)
def test_every_form_gives_the_same_kernel(form, tmp_path):
    path = tmp_path / "mes noyaux à moi.tile"
    path.write_bytes(SAVED_AS[form])
    assert ir_text(load_file(path)) == ir_text(load_text(SOURCE))
    assert load_file(path).names["f"].signature.doc == "Doubles."


@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        ("\n\n# Größen\n".encode("latin-1"), "UTF-8"),
        (codecs.BOM_UTF8 + "\r\n\r\n# Größen\n".encode("latin-1"), "UTF-8"),
        ("\n\n# Grö".encode("utf-16")[:-1], "UTF-16"),
    ],
)
def test_bytes_that_are_not_text_are_refused_at_their_place(data, encoding, tmp_path):
    path = tmp_path / "latin.tile"
    path.write_bytes(data)
    with pytest.raises(ParseError, match=f"this is not {encoding} text") as error:
        load_file(path)
    assert (error.value.line, error.value.span.column) == (3, 5)


def test_the_fields_of_the_tree_are_those_of_the_grammar():
    rare = "from a import b as c\nfn f(v):\n    while v[0].start: assert -v\n    atomic v[0] += [1]\n"
    rare += "    atomic v[0] max= v[1:]\n    require v\nconst C = 1\n"
    texts = [rare, *(path.read_text(encoding="utf-8") for path in PROGRAMS.glob("*.tile"))]
    nodes = [node for text in texts for node in parse(Source("", text)).walk() if node.kind in FIELDS]
    assert {node.kind for node in nodes} == set(FIELDS)
    for node in nodes:
        assert [getattr(node, field) for field in FIELDS[node.kind]] == node.children


@pytest.mark.parametrize("text", ["", "\n\n", "# nothing", '"""Only a docstring."""'])
def test_a_file_may_define_nothing(text):
    assert load_text(text).names == {}


@pytest.mark.parametrize(
    "name",
    [
        "kernel",
        "fn",
        "layout",
        "const",
        "scratch",
        "mut",
        "parallel",
        "unchecked",
        "atomic",
        "int",
        "sum",
        "static",
        "volatile",
        "π",
    ],
)
def test_soft_keywords_builtins_and_c_keywords_are_names(name):
    source = f"kernel f(mut {name}: f32[N]):\n    for k in range(N):\n        pass\n    {name}[0] = {name}[1]\n"
    assert f"{name}[0] = {name}[1]" in ir_text(load_text(source))


def test_number_literals_are_pythons():
    texts = [
        "0",
        "1_000",
        "0xFF",
        "0xe+1",
        "0b101",
        "0o17",
        "1.",
        ".5",
        "1e3",
        "1E-3",
        "1_0.5e+1",
        "-2 ** 2",
        "2 ** -1",
    ]
    values = [0, 1000, 255, 15, 5, 15, 1.0, 0.5, 1000.0, 0.001, 105.0, -4, 0.5]
    module = load_text("".join(f"const C{n} = {text}\n" for n, text in enumerate(texts)))
    assert list(map(repr, module.names.values())) == list(map(repr, values))


@pytest.mark.parametrize("gap", ["\n", "  # why\n\n    # and more\n    "])
def test_a_line_may_break_anywhere_in_brackets(gap):
    words = "mut x : f32 [ const ] , n : const int = 2 , g : fn = abs , mut : f32 = 1 ,"
    source = "kernel f({}):\n    i = axis(const)\n    x[i] = g(x[i]) * n * mut\n"
    broken = source.format(words.replace(" ", gap))
    assert ir_text(load_text(broken)) == ir_text(load_text(source.format(words)))


def test_errors_pickle_with_their_others():
    with pytest.raises(ShapeError) as error:
        load_text("const A = [[1], []]\nconst B = C\n")
    copy = pickle.loads(pickle.dumps(error.value))
    assert (type(copy), copy.line, len(copy.others), str(copy)) == (ShapeError, 1, 1, str(error.value))


def test_the_cache_spares_lark_and_survives_damage(tmp_path):
    script = """
import pathlib, sys
from tilewright.dsl import module, syntax
folder = pathlib.Path(sys.argv[1])
def read(key): return (folder / key).read_bytes() if (folder / key).exists() else None
syntax.use_cache(read, lambda key, data: (folder / key).write_bytes(data))
print(len(module.load_file(sys.argv[2]).names), "lark" in sys.modules, module.load_text("const A = 1").names)
"""

    def run():
        command = [sys.executable, "-c", script, tmp_path, PROGRAMS / "rows.tile"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    assert run() == "5 True {'A': 1}"
    assert run() == "5 False {'A': 1}"
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-9])
    assert run() == "5 True {'A': 1}"


def test_one_load_reports_the_syntax_errors_of_every_definition():
    source = (
        "fn a(v):\n    return v @ v\n    v @ v\nconst B = (1\nfn c(v): return v\nkernel d(v):\n    pass\nconst E = $\n"
    )
    with pytest.raises(ParseError) as error:
        load_text(source)
    assert [one.line for one in (error.value, *error.value.others)] == [2, 4, 6, 8]
    with pytest.raises(ParseError) as error:
        load_text("const A = $\n" * 100)
    assert len(error.value.others) == 19
