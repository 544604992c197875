"""The language server, through the protocol."""

import re
from pathlib import Path
from urllib.parse import unquote, urlparse

import pytest
from editor.client import Editor, Refused

from tilewright.cli import main

HELPERS = '''\
# How much louder.
const GAIN = 2

fn twice(v, by=GAIN):
    """Doubles a value."""
    return by * v
'''
SOURCE = """\
from helpers import twice
from ops.softmax import softmax as soft

fn square(s):
    return s * s

kernel f(x: f32[N, C, H, W] in NHWC, flag: const bool = True) -> (y: f32[N, C]):
    parallel n in range(N), c in tiles(C):
        h, w = axis(H), axis(W)
        row = sum(square(x[n, c, h, w]), w)
        if flag:
            y[n, c] = twice(sum(row, h), by=3)
        else:
            peak = max(row, h)
            y[n, c] = copysign(peak, -1)

kernel g[T: float](a: T[R, K]) -> (b: T[R, K]):
    b = soft(a)
"""


@pytest.fixture(scope="module")
def server():
    editor = Editor()
    yield editor
    editor.quit()


@pytest.fixture
def editor(server):
    yield server
    for uri in list(server.texts):
        server.close(uri)


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "my kernels é"
    folder.mkdir()
    (folder / "helpers.tile").write_text(HELPERS)
    return folder


@pytest.fixture
def uri(editor, folder):
    return editor.write((folder / "f.tile").as_uri(), SOURCE)


def path_of(uri):
    return Path(unquote(urlparse(uri).path))


def text_at(editor, location):
    """The rest of the line."""
    text, start = editor.texts.get(location["uri"]) or path_of(location["uri"]).read_text(), location["range"]["start"]
    return text.split("\n")[start["line"]][start["character"] :]


def first_lines(diagnostics):
    return [(one["range"]["start"]["line"] + 1, one["message"].split("\n")[0]) for one in diagnostics]


def test_errors_come_and_go(editor, uri):
    assert editor.diagnostics(uri) == []
    editor.write(uri, SOURCE.replace("max(row,", "max(rows,"))
    [found] = editor.diagnostics(uri)
    assert found["range"] == {"start": editor.position(uri, "§rows"), "end": editor.position(uri, "rows§")}
    assert found["message"] == "rows is not defined\nnote: did you mean `row`?" and found["severity"] == 1
    editor.write(uri, "\n\n" + editor.texts[uri])
    assert first_lines(editor.diagnostics(uri)) == [(16, "rows is not defined")]
    editor.write(uri, SOURCE)
    assert editor.diagnostics(uri) == []


def test_a_warning_that_only_some_types_get(editor):
    source = "kernel f[T: float](x: T[N]) -> (y: T[N]):\n    s = 0.1\n    i = axis(N)\n    y[i] = x[i] * s\n"
    [found] = editor.diagnostics(editor.write("untitled:Untitled-1", source), until=bool)
    assert found["severity"] == 2 and "f64" in found["message"]


def test_an_edit_of_a_fn_reaches_its_callers(editor, uri):
    assert editor.diagnostics(uri) == []
    editor.write(uri, SOURCE.replace("s * s", "s & s"))
    [found] = editor.diagnostics(uri)
    assert found["range"]["start"]["line"] == 4
    assert text_at(editor, found["relatedInformation"][-1]["location"]).startswith("square(x[")


def test_a_half_written_file_has_all_its_errors_and_no_others(editor, uri):
    half = SOURCE.replace("copysign(peak, -1)", "copysign(peak,").replace("soft(a)", "soft(aa)")
    editor.write(uri, half.replace("axis(W)", "axis(V)"))
    found = sorted(first_lines(editor.diagnostics(uri)))
    assert [line for line, _ in found] == [9, 15, 18] and "is not closed" in found[1][1]


def test_an_import_is_read_from_the_editor_and_else_from_disk(editor, uri, folder):
    assert editor.diagnostics(uri) == []
    helpers = editor.write((folder / "helpers.tile").as_uri(), HELPERS.replace("by * v", "by * (v"))
    [found] = editor.diagnostics(uri, until=bool)
    assert first_lines([found]) == [(1, "helpers.tile:6:17: this `(` is not closed")]
    assert found["relatedInformation"][0]["location"]["uri"] == helpers
    editor.close(helpers)
    editor.diagnostics(uri, until=lambda found: found == [])

    (folder / "helpers.tile").unlink()
    editor.tell("workspace/didChangeWatchedFiles", changes=[{"uri": helpers, "type": 3}])
    [(line, message)] = first_lines(editor.diagnostics(uri, until=bool))
    assert line == 1 and "there is no helpers.tile" in message
    editor.write(helpers, HELPERS)
    editor.diagnostics(uri, until=lambda found: found == [])


def test_files_that_import_each_other(editor, uri, folder):
    editor.write((folder / "helpers.tile").as_uri(), "from f import square\n" + HELPERS)
    [found] = editor.diagnostics(uri, until=bool)
    assert "import each other: f -> helpers -> f" in found["message"]


@pytest.mark.parametrize(
    ("marked", "shown"),
    [
        ("§row = ", "row: f32[c, h]"),
        ("max(row§,", "row: f32[c, h]"),
        ("(§x[n", "x: f32[N, C, H, W] in NHWC"),
        ("x§[n, c, h", "x: f32[N, C, H, W] in NHWC"),
        ("x[n, c, h, §w]", "w: i64[w]"),
        ("§peak =", "peak: f32[c]"),
        ("return §s", "s: f32[c, h, w]"),
        ("s §* s", "f32[c, h, w]"),
        ("soft(§a)", "Here `f32[R, K]`, if `T` is `f32`. It takes any layout."),
        ("= §twice", "fn twice(v, by=GAIN)\n```\nDoubles a value."),
        ("§by=3", "by"),
        ("= §soft(", "kernel softmax["),
        ("§max(", "max(v, axis, ...)\n```\nthe largest"),
        ("§copysign", "copysign(v, sign)"),
        ("§NHWC", "[n, h, w, c]"),
    ],
)
def test_hover(editor, uri, marked, shown):
    assert shown in editor.at("hover", uri, marked)["contents"]["value"]


@pytest.mark.parametrize(
    ("marked", "file", "text"),
    [
        ("max(§row", "f.tile", "row = sum"),
        ("axis(§H)", "f.tile", "H, W] in"),
        ("sum(squ§are", "f.tile", "square(s):"),
        ("= §twice", "helpers.tile", "twice(v, by"),
        ("§by=3", "helpers.tile", "by=GAIN"),
        ("from §helpers", "helpers.tile", "# How much"),
        ("= §soft(", "softmax.tile", "softmax["),
        ("§copysign", "prelude.tile", "copysign("),
    ],
)
def test_go_to_definition(editor, uri, marked, file, text):
    found = editor.at("definition", uri, marked)
    assert path_of(found["uri"]).name == file and text_at(editor, found).startswith(text)


def test_questions_are_answered_inside_a_half_written_statement(editor, uri):
    editor.write(
        uri, SOURCE.replace("max(row, h)", "max(twice(row) + * square(").replace("fn square(s)", "fn square(s")
    )
    assert "f32[N, C, H, W] in NHWC" in editor.at("hover", uri, "(§x[n")["contents"]["value"]
    assert "f32[c, h]" in editor.at("hover", uri, "twice(§row)")["contents"]["value"]
    assert text_at(editor, editor.at("definition", uri, "* §square(")).startswith("square(s:")


def typing(editor, uri, old, new):
    """Replaces a piece of the source, and gives the new piece with its cursor."""
    editor.write(uri, SOURCE.replace(old, new.replace("§", "")))
    return new


@pytest.mark.parametrize(
    ("old", "new", "offered", "withheld"),
    [
        ("max(row, h)", "max(ro§", "row h x N flag twice square soft sum f32 pi NHWC", "ro s a softmax GAIN"),
        ("    b = soft(a)", "    b = so§", "a R T soft", "row x"),
        ("\nkernel g", "    §\nkernel g", "x y parallel", "row n"),
        ("\nkernel g", "        §\nkernel g", "row n peak", "a"),
        ("\nkernel g", "\nker§\nkernel g", "kernel fn from", "x sum"),
        ("max(row, h)", "c.§", "start stop", "row"),
        ("by=3)", "§\n        pass", "by= row", "flag="),
        ("from helpers import twice", "from h§", "helpers ops", "f row"),
        ("from helpers import twice", "from helpers import twice, §", "GAIN", "twice sum"),
        ("from helpers import twice", "from ops.c§", "conv softmax", "helpers"),
        ("from helpers import twice", "from ops.conv import §", "conv2d", "_dense"),
        ("max(row, h)", "max(row, h)  # ro§", "", "row"),
    ],
)
def test_completion(editor, uri, old, new, offered, withheld):
    labels = {item["label"] for item in editor.at("completion", uri, typing(editor, uri, old, new))["items"]}
    assert labels >= set(offered.split()) and not labels & set(withheld.split())


@pytest.mark.parametrize(
    ("new", "label", "active"),
    [
        ("clamp(§", "clamp(v, low, high)", "v"),
        ("clamp(x[n, c, 0, 0], abs(1), §", "clamp(v, low, high)", "high"),
        ("clamp(1, twice(row§), 2)", "twice(v, by=GAIN)", "v"),
        ("twice(by=§", "twice(v, by=GAIN)", "by=GAIN"),
        ("sum(row, h, w, c§", "sum(v, axis, ...)", "..."),
        ("g(\n                §", "g(a: T[R, K]) -> (b: T[R, K])", "a: T[R, K]"),
    ],
)
def test_signature_help(editor, uri, new, label, active):
    found = editor.at("signatureHelp", uri, typing(editor, uri, "max(row, h)", new))
    [signature] = found["signatures"]
    assert (signature["label"], signature["parameters"][found["activeParameter"]]["label"]) == (label, active)


def renamed(editor, uri, marked, name):
    """The new text of each file that changes."""
    changes = editor.at("rename", uri, marked, newName=name)["changes"]
    texts = {one: editor.texts.get(one) or path_of(one).read_text() for one in changes}
    return {path_of(one).name: editor.edited(texts[one], edits) for one, edits in changes.items()}


def word(old, new, text):
    return re.sub(rf"\b{old}\b", new, text)


@pytest.mark.parametrize(
    ("marked", "old"), [("max(§row", "row"), ("axis(§H)", "H"), ("= §soft(", "soft"), ("[§T:", "T")]
)
def test_rename_in_one_file(editor, uri, marked, old):
    assert renamed(editor, uri, marked, "größe") == {"f.tile": word(old, "größe", SOURCE)}


def test_rename_reaches_files_that_are_not_open(editor, uri, folder):
    aliased = "from helpers import twice as two\nconst A = two(1, by=2)\n"
    unrelated = "fn twice(by):\n    return by\n"
    (folder / "aliased.tile").write_text(aliased)
    (folder / "unrelated.tile").write_text(unrelated)
    texts = {"f.tile": SOURCE, "helpers.tile": HELPERS, "aliased.tile": aliased}
    for marked, old in (("= §twice", "twice"), ("§by=3", "by")):
        assert renamed(editor, uri, marked, "more") == {name: word(old, "more", text) for name, text in texts.items()}
    uses = editor.at("references", uri, "= §twice", context={"includeDeclaration": False})
    assert sorted(text_at(editor, use)[:4] for use in uses) == ["twic", "twic", "twic", "two", "two("]


def test_rename_reaches_a_half_written_statement(editor, uri):
    half = SOURCE.replace("max(row, h)", "max(h + , row")
    assert renamed(editor, editor.write(uri, half), "§row = ", "line") == {"f.tile": word("row", "line", half)}


@pytest.mark.parametrize(
    ("marked", "name", "reason"),
    [
        ("§row = ", "peak", "already used, on line 14"),
        ("§row = ", "square", "already used"),
        ("fn §square", "N", "already used"),
        ("§by=3", "v", "already used, on line 4 of helpers.tile"),
        ("§row = ", "sum", "is a builtin"),
        ("§row = ", "for", "cannot be a name"),
        ("§row = ", "a b", "cannot be a name"),
        ("§max(", "most", "not defined in your files"),
        ("import §softmax", "smooth", "belongs to the library"),
    ],
)
def test_a_rename_that_would_change_the_meaning_is_refused(editor, uri, marked, name, reason):
    with pytest.raises(Refused, match=reason):
        editor.at("rename", uri, marked, newName=name)


VARIED = """\
kernel double(x: f32[N]) -> (y: f32[N]):
    gradient(backward)
    i = axis(N)
    y[i] = 2 * x[i]

kernel backward(dy: f32[N]) -> (dx: f32[N]):
    dx = double(dy)

kernel top(cache: f32[L, N], first: int, gain: const float = 0.5) -> (most: f32):
    for layer in range(cache.shape[0]):
        if layer == 1:
            continue
        part = cache[layer, first:]
        k = axis(part.shape[0])
        atomic most max= gain * max(cumsum(part[k], k, reverse=True), k)
"""


def test_slices_options_and_gradients(editor):
    uri = editor.write("untitled:varied", VARIED)
    assert editor.diagnostics(uri) == [] and formatting(editor, uri) == []
    for marked, shown in [("§part =", "part: f32["), ("cache.§shape[0]", "tuple of 2"), ("§gain *", "const float")]:
        assert shown in editor.at("hover", uri, marked)["contents"]["value"]
    assert editor.at("hover", uri, "§max=") is None
    assert "reverse=" in [item["label"] for item in editor.at("completion", uri, "§reverse")["items"]]
    for marked, old in [("§first:]", "first"), ("(§backward)", "backward"), ("§most max", "most")]:
        assert renamed(editor, uri, marked, "other") == {"varied": word(old, "other", VARIED)}
    for marked in ("§x[i]", "§dx = "):
        with pytest.raises(Refused, match="by name"):
            editor.at("rename", uri, marked, newName="other")


def formatting(editor, uri):
    options = {"tabSize": 8, "insertSpaces": False}
    return editor.ask("textDocument/formatting", textDocument={"uri": uri}, options=options)


def test_formatting(editor, uri):
    assert formatting(editor, uri) == []
    messy = SOURCE.replace(", ", ",").rstrip()
    assert editor.edited(messy, formatting(editor, editor.write(uri, messy))) == SOURCE
    assert formatting(editor, editor.write(uri, messy + "(")) is None


def test_the_outline(editor, uri):
    found = editor.ask("textDocument/documentSymbol", textDocument={"uri": uri})
    assert [one["name"] for one in found] == ["square", "f", "g"]


def test_explain_puts_its_notes_on_their_lines_until_the_next_edit(editor, uri):
    def actions(marked):
        place = dict.fromkeys(["start", "end"], editor.position(uri, marked))
        return editor.ask(
            "textDocument/codeAction", textDocument={"uri": uri}, range=place, context={"diagnostics": []}
        )

    assert actions("§s * s") == []
    [action] = actions("§row = ")
    text = editor.ask("workspace/executeCommand", command=action["command"], arguments=action["arguments"])
    notes = {one["range"]["start"]["line"] + 1: one["message"] for one in editor.diagnostics(uri, until=bool)}
    assert text.startswith("f(x=f32[") and notes[7].startswith("f(x=f32[") and "threads share" in notes[8]
    assert editor.diagnostics(editor.write(uri, SOURCE + "\n")) == []


ACCENTED = """\
# A page break \f and a line separator \u2028 end no line.
kernel f(𠮷: f32[N]) -> (größe: f32[N]):
    parallel i in tiles(N):
        é = 𠮷[i] * 𠮷[i]
        größe[i] = 𠮷[i] + é + oops
"""
AS_SAVED = {
    "clean": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text.split("\n", 1)[1],
    "tabs": lambda text: text.replace("    ", "\t"),
    "margin": lambda text: re.sub(r"(?m)^", "  ", text),
    "no last line end": lambda text: text.rstrip(),
    "accent apart": lambda text: text.replace("+ é", "+ e\u0301"),
}


def agrees_with_the_commands(editor, path, text, capsys):
    uri = editor.write(path.as_uri(), text)
    path.write_bytes(text.encode())
    [found] = editor.diagnostics(uri)
    assert found["range"] == {"start": editor.position(uri, "§oops"), "end": editor.position(uri, "oops§")}
    assert main(["check", str(path)]) == 1
    assert re.search(
        rf":{found['range']['start']['line'] + 1}:\d+: TileTypeError: oops is not", capsys.readouterr().err
    )

    assert "f32[i]" in editor.at("hover", uri, "𠮷[i] + §" + text.split("𠮷[i] + ")[1][:3])["contents"]["value"]
    assert editor.at("definition", uri, "§größe[i]")["range"]["start"] == editor.position(uri, "§größe:")
    assert renamed(editor, uri, "* §𠮷", "x") == {path.name: text.replace("𠮷", "x")}
    assert renamed(editor, uri, "§é =", "v") == {path.name: re.sub("é|e\u0301", "v", text)}
    assert main(["format", str(path)]) == 0
    assert editor.edited(text, formatting(editor, uri)).encode() == path.read_bytes()


@pytest.mark.parametrize("form", AS_SAVED)
def test_files_as_people_save_them(editor, folder, form, capsys):
    agrees_with_the_commands(editor, folder / "f.tile", AS_SAVED[form](ACCENTED), capsys)


def test_an_editor_that_counts_bytes(folder, capsys):
    editor = Editor({"general": {"positionEncodings": ["utf-8"]}})
    try:
        assert editor.encoding == "utf-8"
        agrees_with_the_commands(editor, folder / "f.tile", ACCENTED, capsys)
    finally:
        editor.quit()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_closed_file_s_byte_order_mark_takes_no_column(editor, uri, folder, encoding):
    (folder / "helpers.tile").write_bytes("fn twice(𠮷, by):\r\n\treturn by * 𠮷".encode(encoding))
    editor.write(uri, SOURCE)
    assert editor.at("definition", uri, "§by=3")["range"]["start"] == {"line": 0, "character": 13}
