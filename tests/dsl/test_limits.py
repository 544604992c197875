"""Past a limit comes a clear refusal. Below it, the work grows with the source."""

import sys

import pytest

from tilewright.dsl import limits
from tilewright.dsl.diagnostics import TileError
from tilewright.dsl.module import load_text

HEAD = "kernel f(x: f32[N], n: int) -> (y: f32[N]):\n i = axis(N)\n"


def chain(count, step):
    functions = "".join(f"fn g{n + 1}(v): return {step.format(f'g{n}')}\n" for n in range(count))
    return f"fn g0(v): return v + 1\n{functions}{HEAD} y[i] = g{count}(x[i])\n"


NESTED = {
    "brackets": lambda n: f"{HEAD} y[i] = {'(1 + ' * n}x[i]{')' * n}",
    "calls": lambda n: f"{HEAD} y[i] = {'exp(' * n}x[i]{')' * n}",
    "loads": lambda n: f"{HEAD} y[i] = {'x[i64(' * (n // 2)}i{')]' * (n // 2)}",
    "signs": lambda n: f"{HEAD} y[i] = {'-' * n}x[i]",
    "powers": lambda n: f"{HEAD} y[i] = {'x[i] ** ' * n}2",
    "comparisons": lambda n: f"{HEAD} y[i] = {'x[0] < ' * n}2",
    "ifs": lambda n: HEAD + "".join(f"{' ' * k}if n > {k}:\n" for k in range(1, n)) + " " * n + "y[i] = 1",
    "loops": lambda n: HEAD + "".join(f"{' ' * k}for k in range(n):\n" for k in range(1, n)) + " " * n + "y[i] = 1",
    "elifs": lambda n: HEAD + " if n == 0: y[i] = 0\n" + "".join(f" elif n == {k}: y[i] = {k}\n" for k in range(n)),
}


@pytest.mark.parametrize("kind", NESTED)
def test_nesting(kind, specialise):
    assert specialise(NESTED[kind](limits.NESTING - 6)).name == "f"
    for depth in (limits.NESTING + 2, 600):
        with pytest.raises(TileError, match="limit of 100 levels"):
            load_text(NESTED[kind](depth))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("#" * (limits.SOURCE_CHARACTERS + 1), "limit is 1,000,000"),
        (chain(40, "{0}(v)"), "limit of 32"),
        (chain(30, "{0}({0}(v))"), "limit of 100,000 operations"),
        (f"fn g(h): return h(h)\n{HEAD} y[0] = g(g)", "limit of 32"),
        ("const A = 2 ** 1000\nconst B = A * A", "limit of 1024 bits"),
        (f"const A = {'9' * 400}", "limit of 1024 bits"),
        (f"kernel f(x: f32[{'1, ' * 40}]): pass", "limit of 32"),
        (f"kernel f({''.join(f'p{n}: int, ' for n in range(300))}): pass", "limit of 256"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(source, message):
    with pytest.raises(TileError, match=message):
        load_text(source)


def test_import_depth():
    with pytest.raises(TileError, match="limit of 32"):
        load_text("from m0 import A", imports={f"m{n}": f"from m{n + 1} import A" for n in range(100)})


LONG = {
    "terms": lambda n: f"{HEAD} y[i] = {'x[i] + ' * n}1",
    "tests": lambda n: f"{HEAD} y[i] = {'x[0] > 0 and ' * n}True",
    "variables": lambda n: HEAD + " v0 = n\n" + "".join(f" v{k + 1} = v{k} * v{k} + 1\n" for k in range(n)),
    "branches": lambda n: HEAD + "".join(f" if n > {k}: v{k} = 1\n else: v{k} = 2\n" for k in range(n)),
    "calls": lambda n: HEAD.replace(" f(", " g(") + HEAD + "".join(f" t{k} = g(x, {k})\n" for k in range(n)),
    "constants": lambda n: (
        "const C0 = 0\n"
        + "".join(f"const C{k + 1} = C{k} + 1\nkernel k{k}(): v = C{k}\n" for k in range(n))
        + f"{HEAD} y[0] = C{n}"
    ),
}


@pytest.mark.parametrize("kind", LONG)
def test_work_is_linear(kind, specialise):
    def calls(count):
        total = 0

        def tally(*_):
            nonlocal total
            total += 1

        sys.setprofile(tally)
        try:
            specialise(LONG[kind](count))
        finally:
            sys.setprofile(None)
        return total

    calls(1)
    assert calls(400) < 12 * calls(40)
