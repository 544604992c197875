"""Derives the coefficients of a series in backends/c/emit/vectors/functions.h. Needs mpmath.

    python tools/fit_polynomial.py f32 6 'exp(x)' --weight 'exp(-x)' --range -0.3466 0.3466 --first 1

prints the six terms, from the constant up, that make the greatest `weight * error` least.
"""

from __future__ import annotations

import argparse

import mpmath
import numpy as np

WORKING_BITS = 300
POINTS = 400  # at which the error is measured; many for each term of the longest series
LAWSON_ROUNDS = 100  # the greatest error is then within a few percent of the best
REFINEMENTS = 3  # each fits what the last one left, so that doubles suffice for the solver
TYPES = {"f32": np.float32, "f64": np.float64}


def fit(points: list, wanted: list, weights: list, terms: list[float], count: int, dtype: type) -> list[float]:
    """Extends `terms` to `count`. Each new term is rounded to `dtype` before the higher ones are fitted again."""
    terms = list(terms)
    powers = mpmath.matrix([[w * x**power for power in reversed(range(count))] for x, w in zip(points, weights)])
    # Powers are too alike for a solver in doubles. The first k columns of `basis` span the k highest of them.
    basis, triangle = mpmath.qr(powers, mode="skinny")
    basis = np.array(basis.tolist(), float)
    while len(terms) < count:
        free = count - len(terms)
        higher = mpmath.zeros(free, 1)  # from the highest power down
        for _ in range(REFINEMENTS):
            error = weighted_error(points, wanted, weights, [*terms, *reversed(list(higher))])
            higher += mpmath.lu_solve(triangle[:free, :free], list(minimax(basis[:, :free], error)))
        terms.append(float(dtype(higher[free - 1])))
    return terms


def weighted_error(points: list, wanted: list, weights: list, terms: list) -> np.ndarray:
    return np.array([w * (y - mpmath.polyval(terms[::-1], x)) for x, y, w in zip(points, wanted, weights)], float)


def minimax(basis: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Lawson's method: least squares, with ever more emphasis on the worst points."""
    emphasis = np.ones(len(wanted))
    for _ in range(LAWSON_ROUNDS):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis * root[:, None], wanted * root)[0]
        emphasis *= np.abs(basis @ solution - wanted) + np.finfo(float).tiny
        emphasis /= emphasis.max()
    return solution


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("type", choices=TYPES)
    parser.add_argument("count", type=int, help="the number of terms")
    parser.add_argument("function", help="a Python expression of x, with mpmath's functions")
    parser.add_argument("--weight", default="1", help="likewise: how much an error at x matters")
    parser.add_argument("--range", type=float, nargs=2, required=True)
    parser.add_argument("--first", type=float, nargs="+", default=[], help="terms that must have these values")
    options = parser.parse_args()

    mpmath.mp.prec = WORKING_BITS
    low, high = options.range
    chebyshev = np.cos(np.pi * (np.arange(POINTS) + 0.5) / POINTS)
    points = [mpmath.mpf(x) for x in (low + high) / 2 + (high - low) / 2 * chebyshev]
    wanted = [eval(options.function, vars(mpmath), {"x": x}) for x in points]
    weights = [eval(options.weight, vars(mpmath), {"x": x}) for x in points]
    dtype = TYPES[options.type]
    terms = fit(points, wanted, weights, options.first, options.count, dtype)

    suffix = "f" if dtype is np.float32 else ""
    print(", ".join(str(dtype(term)) + suffix for term in terms))
    print(f"greatest weighted error: {np.abs(weighted_error(points, wanted, weights, terms)).max():.3g}")


if __name__ == "__main__":
    main()
