"""The checks that make a size exact, against Python's own integers."""

import itertools

import pytest

import tilewright as tw
from tilewright.backends.sizes import solve

EDGES = [0, 1, -1, 2, -2, 3, 62, 63, 64, 3037000499, 3037000500, 2**62, -(2**62), 2**63 - 1, -(2**63)]


def run(kernel, *numbers):
    return solve(kernel, {}, dict(zip(kernel.scalars, numbers)))


@pytest.mark.parametrize("formula", ["a + b", "a - b", "a * b", "a // b", "-a", "abs(a)", "a << b", "a ** b"])
def test_overflow_is_found_exactly(specialise, formula):
    kernel = specialise(f"kernel f(a: int, b: int):\n    require ({formula}) % 2 < 2\n")
    for a, b in itertools.product(EDGES, EDGES):
        if ("//" in formula and b == 0) or (formula[2:4] in ("<<", "**") and not 0 <= b <= 64):
            run(kernel, a, min(b, 0))  # these are defined to give 0 or 1
        elif -(2**63) <= eval(formula) < 2**63:
            run(kernel, a, b)
        else:
            with pytest.raises(tw.ShapeError, match="overflows"):
                run(kernel, a, b)


@pytest.mark.parametrize(
    "place", ["-> (y: u8[{}]):\n    pass", ":\n    for _ in range(a // a):\n        scratch t: u8[{}]"]
)
@pytest.mark.parametrize(
    "a, b, message",
    [(2**62, 4, f"overflows: {2**62} * 4 does not fit in i64"), (6, 1, "divides 6 by zero"), (6, 0, None)],
)
def test_the_messages_are_the_same_before_and_during_a_run(place, a, b, message):
    kernel = tw.compile(f"kernel f(a: int, b: int){place.format('a * b // (b - 1)')}\n").f
    if message is None:
        kernel(a, b, backend="numpy")
        return
    with pytest.raises(tw.ShapeError) as error:
        kernel(a, b, backend="numpy")
    assert error.value.message.endswith(message)
