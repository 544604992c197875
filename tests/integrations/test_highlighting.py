"""The Pygments lexer and the TextMate grammar, each under its real tokenizer."""

import json
import re
import shutil
from pathlib import Path

import pytest
from babi.highlight import Grammars, highlight_line
from pygments import lexers, token

from tilewright.dsl.check.names import TYPES
from tilewright.dsl.layouts import BUILTIN_LAYOUTS
from tilewright.dsl.primitives import BINARY_OPERATORS, PRIMITIVES

ROOT = Path(__file__).parents[2]
GRAMMAR = (ROOT / "grammar/tile.lark").read_text()
KEYWORDS = set(re.findall(r'"([A-Za-z]+)"', GRAMMAR))
SOFT_KEYWORDS = re.findall(r"\w+", re.search(r"// (.*) are keywords only before a name", GRAMMAR)[1].replace("and", ""))
SOURCES = sorted([*ROOT.glob("ops/*.tile"), *ROOT.glob("tests/programs/*.tile")])

# Each kind of text, as Pygments and TextMate call it. The first that fits counts.
KINDS = [
    ("type", [token.Keyword.Type], ("support.type",)),
    ("keyword", [token.Keyword, token.Operator.Word], ("keyword.control", "keyword.operator.word", "storage")),
    ("keyword", [], ("constant.language",)),
    ("builtin", [token.Name.Builtin], ("support",)),
    ("definition", [token.Name.Function, token.Name.Class], ("entity.name",)),
    ("number", [token.Number], ("constant.numeric",)),
    ("string", [token.String], ("string",)),
    ("comment", [token.Comment], ("comment",)),
    ("operator", [token.Operator], ("keyword.operator",)),
    ("error", [token.Error], ("invalid",)),
]


def by_pygments(text):
    for _, found, piece in lexers.get_lexer_by_name("tile").get_tokens_unprocessed(text):
        yield piece, next((kind for kind, types, _ in KINDS if any(found in one for one in types)), None)


@pytest.fixture(scope="module")
def by_textmate(tmp_path_factory):
    [entry] = json.loads((ROOT / "editors/package.json").read_text())["contributes"]["grammars"]
    folder = tmp_path_factory.mktemp("grammars")
    shutil.copy(ROOT / "editors" / entry["path"], folder / f"{entry['scopeName']}.json")
    compiler = Grammars(str(folder)).compiler_for_file("example.tile", "")

    def tokenize(text):
        state = compiler.root_state
        for number, line in enumerate(text.splitlines(keepends=True)):
            state, regions = highlight_line(compiler, state, line, first_line=number == 0)
            for start, end, scopes in regions:
                kinds = (kind for kind, _, names in KINDS if any(scope.startswith(names) for scope in scopes))
                yield line[start:end], next(kinds, None)

    return tokenize


@pytest.fixture(params=["pygments", "textmate"])
def marked(request, by_textmate):
    """Gives the kind of each highlighted piece of a text."""
    tokenize = by_pygments if request.param == "pygments" else by_textmate
    return lambda text: {piece: kind for piece, kind in tokenize(f"{text}\n") if kind}


def test_pygments_finds_the_lexer_by_file_name():
    assert lexers.get_lexer_for_filename("conv.tile").name == "Tilewright"


def test_every_keyword_of_the_grammar(marked):
    assert {"kernel", "while", "None", *SOFT_KEYWORDS} <= KEYWORDS
    for word in KEYWORDS:
        following = {"unchecked": "parallel", "continue": ""}.get(word, "name")
        assert marked(f"{word} {following}")[word] == "keyword"
        assert marked(f"{word}_ x{word} {word}2 {word}é") == {}


def test_soft_keywords_are_names_elsewhere(marked):
    assert marked("unchecked name") == marked("continue name") == {}
    for word in [*SOFT_KEYWORDS, "unchecked"]:
        assert word not in marked(f"for {word} in x: y[{word}] = {word} if {word} else {word}")


def test_every_builtin_type_layout_and_operator(marked):
    for name in PRIMITIVES:
        assert marked(f"{name}(v)") == {name: "builtin"} and marked(f"my_{name}(v) [{name}]") == {}
    for names, kind in (
        (TYPES, "type"),
        (BUILTIN_LAYOUTS, "builtin"),
        ([*BINARY_OPERATORS, "->", "//=", "~"], "operator"),
    ):
        for name in names:
            assert marked(f"a {name} b") == {name: kind}


def test_a_signature_and_numbers(marked):
    found = marked("kernel größe[T: float, L: layout(n, c)](f: fn):  # if\n 1e-5 0xFF .5 1_000 x1")
    kinds = {"kernel": "keyword", "größe": "definition", "float": "type", "layout": "type", "fn": "type"}
    assert found == kinds | {"# if": "comment"} | dict.fromkeys(["1e-5", "0xFF", ".5", "1_000"], "number")
    assert set(marked('"""if\n# 1 \\""" for\n""" \'# "\'').values()) == {"string"}


def test_the_two_agree_on_real_programs(by_textmate):
    assert len(SOURCES) > 10
    for path in SOURCES:
        text = path.read_text()
        first, second = (
            [(letter, kind) for piece, kind in tokenize(text) for letter in piece if not letter.isspace()]
            for tokenize in (by_pygments, by_textmate)
        )
        assert first == second, path
