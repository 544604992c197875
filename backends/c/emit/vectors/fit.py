"""Derives `coefficients.py`. Needs mpmath; the compiler never imports this.

python -m tilewright.backends.c.emit.vectors.fit > backends/c/emit/vectors/coefficients.new
"""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np

mp = import_module("mpmath")
mp.mp.prec = 300

Curve = Callable[[Any], Any]


def rounded(value: Any, precision: int) -> float:
    with mp.workprec(precision):
        return float(+value)


def fit(curve: Curve, weight: Curve, low: float, high: float, terms: int, precision: int) -> list[float]:
    """The polynomial with the least greatest `weight * error`. Terms are rounded in turn, and the rest fitted again."""
    nodes = [mp.mpf(x) for x in (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(400) + 0.5) / 400)]
    wanted, weights = [curve(x) for x in nodes], np.array([float(weight(x)) for x in nodes])
    basis = np.vander(np.array(nodes, dtype=float) / high, terms, increasing=True) * weights[:, None]
    found = [mp.mpf(0)] * terms
    for first in range(terms):
        for _ in range(1 if first else 3):  # each pass fits what the last one left, so doubles suffice
            error = weights * [float(y - mp.polyval(found[::-1], x)) for x, y in zip(nodes, wanted)]
            for power, step in enumerate(_minimax(basis[:, first:], error), first):
                found[power] += mp.mpf(step) / mp.mpf(high) ** power
        found[first] = mp.mpf(rounded(found[first], precision))
    return [float(term) for term in found]


def _minimax(basis: Any, wanted: Any) -> Any:
    """Lawson's method: least squares, with ever more emphasis on the worst points."""
    emphasis = np.ones(len(wanted))
    for _ in range(100):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], wanted * root)[0]
        emphasis *= np.abs(basis @ solution - wanted) + 1e-300
        emphasis /= emphasis.max()
    return solution


def series(bits: int) -> dict[str, list[float]]:
    wide, precision = bits == 64, 53 if bits == 64 else 24

    def fitted(curve: Curve, weight: Curve, low: float, high: float, terms: tuple[int, int]) -> list[float]:
        return fit(curve, weight, low, high, terms[wide], precision)

    root, edge, angle = mp.sqrt, 0.3466, 0.8**2
    exp = [1.0, *fitted(lambda r: mp.expm1(r) / r, lambda r: r / mp.exp(r), -edge, edge, (5, 11))]
    found = {
        "exp": exp,
        "lowered_exp": [term / 2**precision for term in exp],
        "exp2": [1.0, *fitted(lambda r: (2**r - 1) / r, lambda r: r / 2**r, -0.5, 0.5, (5, 11))],
        "expm1": fitted(lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r), -edge, edge, (5, 10)),
        "log": fitted(lambda z: (2 * mp.atanh(root(z)) / root(z) - 2) / z, lambda z: z, 0, 0.02944, (3, 7)),
        "sin": fitted(lambda z: (mp.sinc(root(z)) - 1) / z, lambda z: z, 0, angle, (3, 6)),
        "cos": fitted(lambda z: (mp.cos(root(z)) - 1) / z, lambda z: z, 0, angle, (4, 7)),
    }
    if not wide:
        found["erf"] = fitted(lambda x: mp.log(mp.erfc(x)) / x + 1, lambda x: x * mp.erfc(x) / mp.erf(x), 0, 4, (9, 0))
    return found


def half_pi(*precisions: int) -> tuple[float, ...]:
    pieces: list[float] = []
    for precision in precisions:
        pieces.append(rounded(mp.pi / 2 - mp.fsum(pieces), precision))
    return tuple(pieces)


def main() -> None:
    print('"""Written by `fit.py`."""\n\n# fmt: off\n# Polynomials by name and bits, from the constant term up.')
    print("SERIES: dict[tuple[str, int], tuple[float, ...]] = {")
    for bits in (32, 64):
        for name, terms in series(bits).items():
            rows = (", ".join(map(repr, terms[start : start + 4])) for start in range(0, len(terms), 4))
            print(f'    ("{name}", {bits}): (', *(f"        {row}," for row in rows), "    ),", sep="\n")
    print(
        "}\n\n# By whether multiply-add is fused, and bits: the greatest angle served, and pieces that sum to pi / 2."
    )
    print("HALF_PI: dict[tuple[bool, int], tuple[float, tuple[float, ...]]] = {")
    # Unfused, all pieces but the last are so short that their multiples are exact.
    for key, limit, precisions in (
        ((True, 32), 2.0**17, (24, 24, 24)),
        ((True, 64), 2.0**30, (53, 53, 53)),
        ((False, 32), 2.0**12, (12, 12, 12, 12, 24)),
        ((False, 64), 2.0**20, (33, 33, 33, 53)),
    ):
        print(f"    {key}: (\n        {limit},\n        {half_pi(*precisions)},\n    ),")
    print("}")


if __name__ == "__main__":
    main()
