"""The formatter's style, and what it promises for any file."""

import random
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.dsl import syntax
from tilewright.dsl.diagnostics import Source
from tilewright.dsl.ir.printer import format_kernel
from tilewright.dsl.module import load_text
from tilewright.dsl.signature import Choice
from tilewright.dsl.syntax.tokens import scan
from tilewright.editor.formatter import format_text, wrapping

ROOT = Path(__file__).parents[2]
FILES = sorted((ROOT / "ops").glob("*.tile"))
A, B, C = "a" * 45, "b" * 45, "c" * 45


def in_body(lines):
    return "fn f():\n" + "".join(f"    {line}\n" for line in lines.split("\n"))


@pytest.mark.parametrize(
    ("written", "formatted"),
    [
        ("y [ i,j ]=- x[i]*- 2+~ k", "y[i, j] = -x[i] * -2 + ~k"),
        ("v = g ( a , pad = 1 ) . start", "v = g(a, pad=1).start"),
        ("v=x[i-1]else-1", "v = x[i - 1] else -1"),
        ("v = a ** 2 + x[i]**2 + 2 ** -n + a**g(b)", "v = a**2 + x[i] ** 2 + 2**-n + a ** g(b)"),
        ("acc :f32[i,j]=0", "acc: f32[i, j] = 0"),
        ("atomic  h[k]+=1 if k<N", "atomic h[k] += 1 if k < N"),
        ("atomic h[k]max = v", "atomic h[k] max= v"),
        ("v = x[ l , a : b ][ : ,2 : ].shape[ 0 ]", "v = x[l, a:b][:, 2:].shape[0]"),
        ("v = g(x[a+1:b, :-1, :N-1, g(a):])", "v = g(x[a + 1 : b, :-1, : N - 1, g(a) :])"),
        ("if x[:n]:continue", "if x[:n]:\n    continue"),
        ("v = continue-1", "v = continue - 1"),
        ("kernel , parallel=fn( mut ) , - layout", "kernel, parallel = fn(mut), -layout"),
        ("return(a),( b, )", "return (a), (b,)"),
        ("v = ((a + b))", "v = a + b"),
        ("v = (x[i] else 0) if not(k)", "v = (x[i] else 0) if not (k)"),
        ("if(a>b):return a # big\nelse :pass", "if a > b:\n    return a  # big\nelse:\n    pass"),
        ("print('a#b', 'say \"so\"')", 'print("a#b", \'say "so"\')'),
        ("v = g(a,\n  b) + \\\n c", "v = g(a, b) + c"),
        ("v = g(a, b,)", "v = g(\n    a,\n    b,\n)"),
        ("v = g(\n a,b,\n   c,\n  )", "v = g(\n    a, b,\n    c,\n)"),
        ("v = g(a # one\n , b #two\n # three\n)", "v = g(\n    a,  # one\n    b,  #two\n    # three\n)"),
        (f"v = {A} + {B} * 2 - {C}", f"v = (\n    {A}\n    + {B} * 2\n    - {C}\n)"),
        (f"v = {A}({B}, {C})", f"v = {A}(\n    {B}, {C}\n)"),
        (f"v = g({A}, {B}, {C})", f"v = g(\n    {A},\n    {B},\n    {C},\n)"),
        (f'require {A} < {B}, "{C}"', f'require {A} < {B}, \\\n    "{C}"'),
        (f"for i in {A}, j in {B}, k in {C}: pass", f"for i in {A}, j in {B}, \\\n        k in {C}:\n    pass"),
        (f"v = g({A}, {B})  # {C}", f"v = g({A}, {B})  # {C}"),
        ("v = [1,  20]  # fmt: skip\nw=1", "v = [1,  20]  # fmt: skip\nw = 1"),
        ("# fmt: off\nv  = 1\n# fmt: on\nw  = 1", "# fmt: off\nv  = 1\n# fmt: on\nw = 1"),
    ],
)
def test_a_statement(written, formatted):
    assert format_text(in_body(written)) == in_body(formatted)
    assert format_text(in_body(formatted)) == in_body(formatted)


def test_a_whole_file():
    written = """

  from  ops . conv  import  conv2d  as  c
  const  T=[[1,-2],[3,4]]
  layout P [B] (k,n)=[n//B,k,n%B]
  # About g.
  fn g(v,by = 2) :

  \t\'\'\'One.\x20

  \t  Indented.
  \tTwo.
  \t\'\'\'



  \tif v:
  \t\treturn v
  \t\t# in the arm
  \t# after it
  \treturn by
  \t# at the end
  kernel f [T:float,L:layout(n,c)] (mut x:T[* B,C] in L|None=None,k:const int=-1)->(y:T[P=2*C]):pass
  const  Z=1


"""
    assert (
        format_text(written)
        == '''\
from ops.conv import conv2d as c
const T = [[1, -2], [3, 4]]
layout P[B](k, n) = [n // B, k, n % B]

# About g.
fn g(v, by=2):
    """One.

      Indented.
    Two.
    """

    if v:
        return v
        # in the arm
    # after it
    return by
    # at the end

kernel f[T: float, L: layout(n, c)](mut x: T[*B, C] in L | None = None, k: const int = -1) -> (y: T[P = 2 * C]):
    pass

const Z = 1
'''
    )


@pytest.mark.parametrize("text", ["", "# only a comment\n", '"""Only a docstring."""\n'])
def test_a_file_without_definitions_stays(text):
    assert format_text(text) == text


def test_text_that_does_not_parse_is_an_error():
    with pytest.raises(tw.ParseError, match="is not closed"):
        format_text("fn f(v):\n    return (v\n")


def test_messages_that_quote_the_source_are_the_same_in_the_ir():
    source = (
        "kernel f(x:f32[ 2*N ],k:int)->(y:f32[N-  k]):\n  require (N%2==0)\n  scratch t:f32[N//k]\n"
        "  assert maximum(x[0],\n x[1], # why\n )>0\n  require(" + "+".join(["N"] * 50) + ")>k\n"
    )
    before, after = (load_text(text).names["f"].specialise(Choice()) for text in (source, format_text(source)))
    assert "f requires N % 2 == 0" in format_kernel(before)
    assert format_kernel(before) == format_kernel(after)


def disturbed(text, dice):
    """The same program with other spaces, and with comments and line breaks wherever they may stand."""
    pieces, depth, lines = [], 0, text.split("\n")
    for count, token in enumerate(scan(text)):
        if not lines[token.line - 1][: token.column - 1].strip() and token.is_code:
            pieces.append("\t" * (token.column // 4))
        pieces.append(token.text)
        depth += (token.kind == "opener") - (token.kind == "closer")
        if token.is_code and token.text not in ("max", "min"):
            if depth and dice.random() < 0.05:
                pieces.append(dice.choice(["\n", f" # c{count}\n", f"\n # c{count}\n"]))
            else:
                pieces.append(dice.choice([" ", "  ", "\t"]))
    return "".join(pieces)


def comments(text):
    return " ".join(token.text for token in scan(text) if token.kind == "comment").split()


def quotable(text):
    """Each expression and type, as a message would quote it."""
    nodes = syntax.parse(Source("", text)).walk()
    return [node.text for node in nodes if node.kind in ("comparison", "sum", "product", "call", "index", "type")]


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_comments_and_meaning_stay_and_a_second_run_changes_nothing(path, monkeypatch):
    dice = random.Random(path.name)
    monkeypatch.setattr(wrapping, "WIDTH", dice.choice([30, 60, 120]))
    text = disturbed(path.read_text(encoding="utf-8"), dice)
    formatted = format_text(text)
    assert comments(formatted) == comments(text)
    assert quotable(formatted) == quotable(text)
    assert format_text(formatted) == formatted
