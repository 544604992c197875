"""Any text gives a module or a TileError, and any module gives valid IR or a TileError.

FUZZ_ROUNDS sets the number of programs of each kind.
"""

import os
import random
import re
from pathlib import Path

import pytest

from tilewright.dsl.diagnostics import TileError
from tilewright.dsl.ir.printer import format_kernel
from tilewright.dsl.ir.verifier import verify
from tilewright.dsl.layouts import BUILTIN_LAYOUTS
from tilewright.dsl.module import CheckedKernel, load_text
from tilewright.dsl.primitives import BINARY_OPERATORS, PRIMITIVES
from tilewright.dsl.signature import Choice
from tilewright.dsl.types import DType

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.TileWarning")

TESTS = Path(__file__).parent.parent
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 300))
TOKEN = re.compile(r"\n *| +|\w+(?:\.\d+)?|[-+*/<>=!]+|.")
ODD_WORDS = ["0", "1", "2", "(-1)", "0.5", "1e999", "0xFFFFFFFFFFFFFFFF", "None", "True", "inf", "NHWC", "()", '"text"']
ODD_WORDS += [*PRIMITIVES, *DType.__members__]


def corpus():
    texts = [path.read_text(encoding="utf-8") for path in sorted(TESTS.glob("programs/**/*.tile"))]
    texts += [path.read_text(encoding="utf-8").partition("#|")[0] for path in sorted(TESTS.glob("errors/*.tile"))]
    meanings = re.findall(r'compile\("""(.*?)"""', (TESTS / "dsl" / "test_meaning.py").read_text(), re.DOTALL)
    return texts + meanings * 8


def mutate(text, rng):
    tokens = TOKEN.findall(text)
    words = [n for n, token in enumerate(tokens) if token[0].isalnum()]
    roll, place = rng.random(), rng.choice(words or [0])
    if roll < 0.65 and words:
        tokens[place] = tokens[rng.choice(words)] if roll < 0.4 else rng.choice(ODD_WORDS)
    elif roll < 0.85:
        lines = text.split("\n")
        lines.insert(rng.randrange(len(lines)), rng.choice(lines))
        del lines[rng.randrange(len(lines))]
        return "\n".join(lines)
    else:
        noise = rng.choice([chr(rng.randrange(0x250)), chr(rng.randrange(0x110000)), rng.choice(tokens), "\n", ""])
        tokens[rng.randrange(len(tokens))] = noise
    return "".join(tokens)


def generate(rng):
    """A kernel that always parses, and whose types are left to chance."""
    variables = ["a", "b"]

    def expr(depth):
        if depth == 0 or rng.random() < 0.2:
            leaves = ["i", "N", "n", "k", "x[i]", "z[0]", "TAPS[n]", "KEYS[i]", "0", "1", "2", "0.5", "i.stop"]
            return rng.choice(leaves + variables * 3 + (ODD_WORDS[:10] if rng.random() < 0.1 else []))
        a, b, c = expr(depth - 1), expr(depth - 1), expr(0)
        name = rng.choice(["abs", "floor", "sqrt", "isnan", "-", "~", "pick", *DType.__members__])
        forms = [f"({a} {rng.choice([*BINARY_OPERATORS, '+', '-', '*', '//'])} {b})"] * 5 + [f"{name}({a})"] * 2
        forms += [f"where({test(0)}, {b}, {c})", f"clamp({a}, {b}, {c})", f"cdiv({a}, {b})"]
        forms += [f"({rng.choice(['x', 'z', 'TAPS', 'KEYS'])}[i64({a})] else ({b}))", f"dot({a}, {b} + i, i)"]
        forms += [f"{rng.choice(['sum', 'max', 'argmin', 'cumsum'])}({a} + i, i)", f"bitcast({a}, {name})"]
        return rng.choice(forms)

    def test(depth):
        plain = ["flag", "n > 0", "N > k", "z[0] > 0", f"{expr(depth)} < {expr(0)} <= {expr(0)}"]
        return (
            f"{rng.choice(plain)} {rng.choice(['and', 'or not'])} {rng.choice(plain)}" if depth else rng.choice(plain)
        )

    def block(indent, in_loop):
        lines = []
        for _ in range(rng.randint(1, 2)):
            name, roll = rng.choice("abcd"), rng.random()
            if roll < 0.4 and indent < 3:
                loops = [f"while {test(0)}:", f"for r in range({expr(0)}), j in tiles(i64(pick(r)), N):"]
                head = rng.choice([f"if {test(rng.randrange(2))}:"] * 2 + loops)
                lines += [" " * indent + head, *block(indent + 1, in_loop or head in loops)]
                if head not in loops and rng.random() < 0.7:
                    lines += [" " * indent + "else:", *block(indent + 1, in_loop)]
                continue
            simple = [f"{name} = {expr(2)}"] * 3 + [f"y[i] = {expr(2)}", f"y[i] += {expr(1)} if {test(0)}"]
            simple += [f"scratch t: f32[{expr(1)}]", f"a, b = b, {expr(1)}", "y = other(x, i64(a))", "breakpoint()"]
            simple += [f"print({expr(1)})", f"assert {test(1)}", "break" if in_loop else f"require {test(0)}"]
            lines.append(" " * indent + rng.choice(simple))
            variables.extend([name] * lines[-1].lstrip().startswith(f"{name} ="))
        return lines

    first, second = rng.choices([*DType.__members__, "f32", "f64", "i64"], k=2)
    return f"""
const TAPS = [0.5, 2]
const KEYS = [1, 300]
fn pick(v):
    if is_odd(v):
        return v
    return 1
fn is_odd(v): return v % 2 == 1
kernel other[T: number](x: T[N], m: int) -> (y: T[N]):
    scratch t: T[m]
kernel f(x: {first}[N], z: {second}[1], n: int, k: const int, flag: const bool) -> (y: {first}[N]):
 i = axis(N)
 a, b = {rng.choice(["0", "0.5", "N", "n", "i", "z[0]", "f64(i)"])}, x[i]
{chr(10).join(block(1, False))}
"""


def any_choice(signature, rng):
    def argument(parameter):
        if parameter.kind == "fn":
            return rng.choice(list(PRIMITIVES))
        return rng.random() < 0.5 if parameter.dtype is DType.bool else rng.choice([0, 1, 2, -1, 2**62])

    return Choice(
        types=tuple(
            (
                name,
                rng.choice(
                    [t for t in DType if (t.is_float and kind != "integer") or (t.is_integer and kind != "float")]
                ),
            )
            for name, kind in signature.type_variables
        ),
        layouts=tuple((name, rng.choice(list(BUILTIN_LAYOUTS.values()))) for name, _ in signature.layout_variables),
        arguments=tuple((p.name, argument(p)) for p in signature.parameters if p.kind in ("const", "fn")),
        absent=frozenset(p.name for p in signature.parameters if p.optional and rng.random() < 0.5),
    )


def count_valid_kernels(text, rng):
    valid = 0
    try:
        module = load_text(text, folder=TESTS / "programs")
        for kernel in module.names.values():
            if isinstance(kernel, CheckedKernel):
                ir = kernel.specialise(any_choice(kernel.signature, rng))
                verify(ir)
                valid += format_kernel(ir).startswith("kernel") and kernel.name != "other"
    except TileError as error:
        assert type(error).__name__ in str(error)
    except Exception as error:
        error.add_note(text)
        raise
    return valid


@pytest.mark.parametrize("kind", ["mutated", "generated"])
def test_any_text_gives_a_module_or_a_tile_error(kind):
    rng, texts = random.Random(0), corpus()
    make = generate if kind == "generated" else lambda rng: mutate(rng.choice(texts), rng)
    assert sum(count_valid_kernels(make(rng), rng) for _ in range(ROUNDS)) > ROUNDS // 50
