"""The gradients of random kernels, in f64: the interpreter's against finite differences, and C's against that."""

import re
from random import Random

import numpy as np
from fuzz import families
from fuzz.cases import SCALARS, contents_of, shape_of
from fuzz.memory import Placed
from fuzz.scope import Value

import tilewright as tw
from tilewright.dsl import ir
from tilewright.dsl.gradients.indices import Indices
from tilewright.dsl.ir.verifier import verify

FAMILIES = [
    "anything",
    "products",
    "nested",
    "atomics",
    "fills",
    "stencils",
    "lookups",
    "recurrences",
    "parts",
    "forms",
]
SECOND_ORDER = 0.2  # their share of the programs
STEP = 1e-6
NUMBERS = list((SCALARS | {"huge": 11}).values())

# Finite differences need numbers of a modest size, with no rounding on the way.
_TAMED = {
    r"\b(f32|f16|bf16)\b": "f64",
    r"\binf\b": "7",
    r"\b1e30\b": "3",
    r"\b1e-40\b": "0.3",
    r"\b\d{6,}\b": "13",
}
_SMOOTH = [
    *("tan(tanh({}))", "asin(sin({}) / 2)", "acos(sin({}) / 2)", "atan2({}, 2)", "sinh(sin({}))", "cosh(sin({}))"),
    *("asinh({})", "acosh(2 + sin({}))", "atanh(sin({}) / 2)", "log10(2 + sin({}))", "cbrt(2 + sin({}))"),
    *("hypot({}, 1)", "erfc({})", "erfinv(sin({}) / 2)", "lgamma(2 + sin({}))"),
    *("tanh({})", "sin({})", "cos({})", "sigmoid({})", "erf({})", "atan({})", "exp(tanh({}))", "exp2(sin({}))"),
    *("log1p({} ** 2)", "log(2 + sin({}))", "rsqrt(1 + {} ** 2)", "(1.5 + cos({})) ** 1.7", "asinh({})"),
    "where({0} > 0.1, log({0}), 0.5)",
]


class Smooth:
    """Goes before a family's generator: sizes are small, most values are floats, and nothing is made a whole number."""

    def __init__(self, random):
        super().__init__(random)
        self.main = "f32"

    def between(self, *ranges):
        number = super().between(*ranges)
        if number <= 12:
            return number
        return self.random.randint(65, 70) if self.chance(0.08) else self.random.randint(5, 12)

    def pick(self, *choices):
        if "f32" in choices and self.chance(0.8):
            return "f32"  # as all floats, it becomes f64 in the end
        return super().pick(*choices)

    def limited(self, value, bound):
        return value if value.type[0] == "f" else super().limited(value, bound)

    def expression(self, type, axes, depth):
        value = super().expression(type, axes, depth)
        if type[0] != "f" or value.type != type or not self.chance(0.35):
            return value
        return Value(f"({self.pick(*_SMOOTH).format(f'({value.text})')})", type, value.axes)

    def atomic(self):
        count = len(self.lines)
        super().atomic()
        found = re.match(r" *atomic (\w+)", self.lines[-1]) if len(self.lines) > count else None
        if found and self.chance(0.5):
            self.lines[-1] = self.lines[-1].replace("] += ", f"] {self.pick('*', 'max', 'min')}= ", 1)
            self.arguments = [one._replace(role="mut") if one.name == found[1] else one for one in self.arguments]


def generate(family, seed):
    _, generator, write = families.FAMILIES[family]
    if family == "parts":
        inner = generate(families.choose(seed + 1, [name for name in FAMILIES if name != family]), seed)
        case = generator(Random(seed)).embedded(inner)
        return case._replace(arguments=list(map(_in_f64, case.arguments)))
    case = write(type(generator.__name__, (Smooth, generator), {})(Random(f"gradient {family} {seed}")))
    header, body = case.header, case.body
    for pattern, replacement in _TAMED.items():
        header, body = re.sub(pattern, replacement, header), re.sub(pattern, replacement, body)
    arguments = list(map(_in_f64, case.arguments))
    order = 1 + (Random(f"order {seed}").random() < SECOND_ORDER)
    return case._replace(header=header, body=body, arguments=arguments, sizes=case.sizes[:1], gradient_order=order)


def _in_f64(argument):
    if "f" in argument.dtype:
        return argument._replace(dtype="f64", contents="normal")
    return argument._replace(contents="small") if argument.contents == "awkward" else argument


class Unjudged(Exception):
    """Finite differences say nothing of this program."""


def find_fault(case, threads):
    """A verdict's kind and detail. `threads` are the counts at which to call the C backend."""
    kernel, sizes = tw.compile(case.source).k, case.sizes[0]
    declared = [one for one in case.arguments if one.is_input]
    values = [np.array(contents_of(one, sizes), order="C") for one in declared]
    arguments = [*values, *NUMBERS]
    random = np.random.default_rng(0)
    try:
        for order in range(case.gradient_order):
            forward, results = kernel, _results(kernel, arguments)
            if not all(np.abs(result).max(initial=0) < 1e6 for result in results):
                raise Unjudged
            seeds = [random.standard_normal(result.shape) for result in results]
            kernel, before, arguments = tw.grad(kernel), arguments, [*arguments, *seeds]
            try:
                code = kernel._planned(arguments, {}, "numpy")[0].binding.kernel
                verify(code)
                expected = _as_tuple(kernel(*arguments, backend="numpy"))
            except tw.TileError as error:
                if error.message.startswith("bitcast has no gradient"):
                    raise
                return f"the gradient raises {type(error).__name__}", str(error)
            if detail := _difference_from_quotients(forward, before, seeds, expected, random):
                return "wrong gradient", f"of order {order + 1}: {detail}"
    except Unjudged:
        return "refused", "it is not smooth, or not finite"

    first = None
    for count in threads:
        tw.set_num_threads(count)
        placed = [Placed(one, shape_of(one, sizes), value, count != 2) for one, value in zip(declared, values)]
        try:
            found = _as_tuple(kernel(*(one.value() for one in placed), *arguments[len(placed) :], backend="c"))
        except tw.LayoutError:  # the kernel reshapes what this layout does not allow
            raise
        except tw.TileError as error:
            return f"C raises {type(error).__name__}", str(error)
        found = [np.array(gradient) for gradient in found]
        for output, want, got in zip(kernel._signature.outputs, expected, found):
            scale = np.abs(want[np.isfinite(want)]).max(initial=1)
            if got.shape != want.shape or not np.allclose(got, want, rtol=0, atol=1e-7 * scale, equal_nan=True):
                return "wrong value", f"{output.name} with {count} threads"
        first = first or found
        if not _scatters(code) and not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(first, found)):
            return "bits vary", f"with {count} threads"
    return "agreed", ""


def _as_tuple(returned):
    return returned if isinstance(returned, tuple) else (returned,)


def _is_float(value):
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"


def _results(kernel, arguments):
    copies = [value.copy() if isinstance(value, np.ndarray) else value for value in arguments]
    outputs = _as_tuple(kernel(*copies, backend="numpy"))
    changed = [value for one, value in zip(kernel._signature.parameters, copies) if one.mutable]
    return [result for result in (*outputs, *changed) if _is_float(result)]


def _difference_from_quotients(kernel, arguments, seeds, gradients, random):
    """Along one random direction in all the tensors, and then in each to say which is wrong."""
    centre = _results(kernel, arguments)
    noise = 1e-8 * sum(np.abs(seed * result).sum() for seed, result in zip(seeds, centre))
    places = [at for at, value in enumerate(arguments) if _is_float(value)]
    directions = {at: random.standard_normal(arguments[at].shape) for at in places}

    def quotient(moving, step):
        moved = [
            np.asarray(value + step * directions[at]) if at in moving else value for at, value in enumerate(arguments)
        ]
        return sum(np.sum(seed * (new - old)) for seed, new, old in zip(seeds, _results(kernel, moved), centre)) / step

    def compare(moving):
        terms = [gradient * directions[at] for at, gradient in zip(places, gradients) if at in moving]
        claimed, size = sum(map(np.sum, terms)), sum(np.nansum(np.abs(term)) for term in terms)
        left, right = quotient(moving, -STEP), quotient(moving, STEP)
        if not abs(left - right) <= 1e-3 * abs(right) + noise:  # a kink, a jump or a NaN
            raise Unjudged
        if not abs(claimed - (left + right) / 2) <= abs(left - right) + 1e-6 * min(size, 1e9) + noise + 1e-8:
            return f"{claimed}, not {(left + right) / 2}"
        return ""

    if not compare(places):
        return ""
    names = [one.name for one in kernel._signature.parameters]
    return "; ".join(f"by {names[at]}: {detail}" for at in places if (detail := compare([at]))) or "by all"


def _scatters(code):
    """Whether threads add through an index that depends on data, which may be in any order."""
    indices = Indices(code.prologue, code.body)
    atomics = (one for one in ir.statements(code.body) if isinstance(one, ir.Store) and one.atomic and not one.alone)
    return any(map(indices.depends_on_data, atomics))
