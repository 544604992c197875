"""How each kind of case is called, and what it must give."""

import numpy as np
from fuzz import in_order, references
from fuzz.cases import DTYPES, SCALARS, shape_of

import tilewright as tw
from tilewright import ops

# An op's error, relative to its largest result.
TOLERANCES = {"f16": 2e-3, "bf16": 1.6e-2, "f32": 2e-5, "f64": 1e-12}


class KernelSubject:
    """Results are dictionaries that go by the arguments' names."""

    repeats_its_bits = True

    def __init__(self, case):
        self.case = case
        self.kernel = tw.compile(case.source).k

    def call(self, values, sizes, backend="c"):
        """Gives the results that are not among `values`."""
        inputs = [values[one.name] for one in self.case.arguments if one.is_input]
        out = tuple(values[one.name] for one in self.case.arguments if not one.is_input)
        self.kernel(*inputs, *SCALARS.values(), out=out or None, backend=backend)
        return {}

    def expected(self, inputs, sizes):
        """The results that the C backend may give, if any, and the error that it may raise, if any."""
        values = self._start(inputs, sizes)
        try:
            self.call(values, sizes, backend="numpy")
        except tw.BoundsError as error:
            return None, error
        except tw.RaceError as error:
            if not self.case.in_order:
                raise
            return self.in_order(inputs, sizes), error
        return self._written(values), None

    def in_order(self, inputs, sizes):
        values = self._start(inputs, sizes)
        exec(self.case.in_order, vars(in_order) | SCALARS | sizes | values)
        return self._written(values)

    def _start(self, inputs, sizes):
        """Plain arrays, on which the interpreter is quickest."""
        outputs = (one for one in self.case.arguments if not one.is_input)
        values = {one.name: np.zeros(shape_of(one, sizes), DTYPES[one.dtype]) for one in outputs}
        return values | {name: np.array(array, order="C") for name, array in inputs.items()}

    def _written(self, values):
        return {one.name: values[one.name] for one in self.case.arguments if one.role != "in"}

    def agree(self, name, expected, actual):
        """Element by element."""
        if any(one.name == name and one.role == "rough" for one in self.case.arguments):
            return np.isclose(actual, expected, rtol=1e-3, atol=1e-30)
        return actual == expected


class OpSubject:
    """The one result is called y."""

    repeats_its_bits = False  # an op may cut up its work by the number of threads

    def __init__(self, case):
        self.case = case
        self.dtype = case.arguments[0].dtype

    def call(self, values, sizes):
        result = eval(self.case.call, {"ops": ops} | sizes | values)
        return {} if "y" in values else {"y": np.asarray(result)}

    def expected(self, inputs, sizes):
        wide = {name: one if one.dtype.kind in "bi" else one.astype(np.float64) for name, one in inputs.items()}
        return {"y": eval(self.case.reference, vars(references) | sizes | wide)}, None

    def agree(self, name, expected, actual):
        largest = np.abs(expected[np.isfinite(expected)].astype(np.float64)).max(initial=0)
        # Inputs are near 1, so a few results that cancel are still as far off as sums near 1 would be.
        if expected.size < 16:
            largest = max(largest, 1)
        return np.abs(actual.astype(np.float64) - expected) <= TOLERANCES.get(self.dtype, 0) * largest
