"""`tw.gradcheck`: compares a gradient with finite differences."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tilewright.backends import reports
from tilewright.backends.geometry import Array
from tilewright.calls import binding, settings
from tilewright.calls.arguments import as_taken, check_complete, in_order
from tilewright.calls.gradient import grad
from tilewright.calls.kernel import Kernel
from tilewright.calls.plan import as_tuple
from tilewright.calls.template import Template
from tilewright.dsl import ir
from tilewright.dsl.diagnostics import AssertError, ShapeError, TileTypeError
from tilewright.dsl.gradients.widening import in_f64, narrowest_float
from tilewright.dsl.signature import GRADIENT_PREFIXES, Choice, Parameter
from tilewright.dsl.types import DType
from tilewright.tensors import operands
from tilewright.tensors.tensor import Tensor, data_of, fill, with_data

_STEP = 1e-6  # near the cube root of f64's precision, where rounding and curvature cost about the same
_EACH_ELEMENT = 64  # a tensor up to this size is checked element by element, and so is a sample of a larger one
# Rounding in the loss shows in a difference quotient however small the gradient is. So this much of the largest results
# is added to the scale by which differences are judged.
_SHARE_OF_RESULTS = 1e-2
# Of the tensor's largest gradient, by the narrowest float in the kernel.
_TOLERANCES = {DType.f64: 1e-6, DType.f32: 1e-3, DType.f16: 1e-2, DType.bf16: 5e-2}


class GradientCheck(NamedTuple):
    """The worst difference that a check found, as a share of that tensor's largest gradient."""

    relative: float
    tensor: str = ""
    element: tuple[int, ...] = ()
    gradient: float = 0.0
    difference_quotient: float = 0.0

    def __repr__(self) -> str:
        return f"the gradient agrees with finite differences, to {self.relative:.1e} of its largest value"


def gradcheck(
    kernel: Kernel,
    /,
    *args: Any,
    wrt: str | Iterable[str] | None = None,
    backward: Callable[..., Any] | None = None,
    **kwargs: Any,
) -> GradientCheck:
    """Raises `AssertError`, naming an element, if a gradient of this call differs from finite differences.

    The gradient is `tw.grad(kernel, wrt)`, or else `backward`: a kernel or a function, as `custom_op` takes it. It runs
    in the call's own types. The differences come from a copy of the kernel that computes in f64.
    """
    derived = grad(kernel, wrt)
    with settings.backend(settings.choose_backend(kwargs.pop("backend", None))):
        derived = derived._typed(dict(kwargs))
        call = _Call(kernel._typed(kwargs), args, kwargs, derived)
        targets = [one.gradient_of for one in derived._signature.outputs if one.gradient_of in call.points]
        if backward is None:
            results = as_tuple(derived(**call.arguments, **call.seeds))
            found = {one.gradient_of: result for one, result in zip(derived._signature.outputs, results)}
        else:
            found = _hand_written(backward, call)
        checks = [_check(call, name, found.get(name)) for name in targets]
    return max(checks, default=GradientCheck(0.0))


class _Widened:
    """The template of a kernel that has these types for its type variables, and then f64 for every float."""

    def __init__(self, template: Template, types: tuple[tuple[str, DType], ...]) -> None:
        self.template, self.types = template, types
        self.identity = f"{template.identity} in f64 from {types}"
        own = template.signature
        parameters, outputs = (tuple(map(self._widened, group)) for group in (own.parameters, own.outputs))
        self.signature = own._replace(type_variables=(), parameters=parameters, outputs=outputs)

    def _widened(self, parameter: Parameter) -> Parameter:
        dtype = dict(self.types)[parameter.dtype] if isinstance(parameter.dtype, str) else parameter.dtype
        return parameter._replace(dtype=DType.f64 if dtype and dtype.is_float else dtype)

    def specialise(self, choice: Choice) -> ir.Kernel:
        return in_f64(self.template.specialise(choice._replace(types=self.types)))


class _Call:
    """One call of a kernel, and a loss: the sum of its float results, each element with a random weight."""

    def __init__(self, kernel: Kernel, args: tuple[Any, ...], kwargs: Mapping[str, Any], derived: Kernel) -> None:
        self.signature = signature = kernel._signature
        given = as_taken(signature, in_order(signature, args, kwargs))
        check_complete(signature, given)
        self.arguments = dict(zip((one.name for one in signature.parameters), kernel._views(given)))
        choices: list[Choice] = []

        def specialise(choice: Choice) -> ir.Kernel:
            choices.append(choice)
            return kernel._specialise(choice)

        outs = [None] * len(signature.outputs)
        bound = binding.bind(signature, specialise, list(self.arguments.values()), outs, settings.machine("numpy"))
        self.tolerance = _TOLERANCES[narrowest_float(bound.kernel)]
        self.wide = Kernel(_Widened(kernel._template, choices[0].types))
        floats = {tensor.name for tensor in bound.kernel.tensors if tensor.dtype.is_float}
        self.points = {name: np.array(value, np.float64) for name, value in self.arguments.items() if name in floats}

        self.results = self._run(kernel, self.arguments)
        self.random = np.random.default_rng(0)
        self.seeds: dict[str, Any] = {}
        self.weights: dict[str, Array] = {}
        for seed in derived._signature.parameters[len(signature.parameters) :]:
            if seed.gradient_of in floats:
                result = self.results[seed.gradient_of]
                if len(nans := np.argwhere(np.isnan(np.array(result, np.float64)))):
                    element = reports.format_element(seed.gradient_of, nans[0].tolist())
                    raise AssertError(f"{element} is NaN for these arguments, so it has no slope to check", seed.span)
                self.seeds[seed.name] = _like(result, self.random.standard_normal(result.shape).astype(result.dtype))
                self.weights[seed.gradient_of] = np.array(self.seeds[seed.name], np.float64)
        self.wide_arguments = self.arguments | {
            name: _like(self.arguments[name], at) for name, at in self.points.items()
        }
        self.centre = self._run(self.wide, self.wide_arguments)

    def _run(self, kernel: Kernel, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Gives the outputs, and the new values of `mut` arguments, which are left as they were."""
        changed = [one.name for one in self.signature.parameters if one.mutable and arguments[one.name] is not None]
        copies = {name: _like(arguments[name], np.asarray(arguments[name])) for name in changed}
        returned = as_tuple(kernel(*{**arguments, **copies}.values()))
        return copies | {one.name: result for one, result in zip(self.signature.outputs, returned)}

    def slopes(self, name: str, direction: Array) -> list[float]:
        """Of the loss, on both sides of the arguments. At a kink they differ, and any value between is right."""
        slopes = []
        for step in (-_STEP, _STEP):
            moved = _like(self.arguments[name], self.points[name] + step * direction)
            results = self._run(self.wide, self.wide_arguments | {name: moved})
            total = 0.0
            for own, weights in self.weights.items():
                new, old = np.asarray(results[own]), np.asarray(self.centre[own])
                with np.errstate(all="ignore"):
                    change = np.where(new == old, 0, new - old)  # an infinity that stays has no slope
                    total += float(np.sum(weights * change))
            slopes.append(total / step)
        return slopes


def _like(model: Tensor | Array, values: Array) -> Tensor | Array:
    """These values, in their own type and in the layout of another tensor."""
    data = np.zeros_like(data_of(model), values.dtype)
    if not isinstance(model, Tensor):
        data[...] = values
        return data
    result = with_data(model, data)
    fill(result, values)
    return result


def _hand_written(backward: Callable[..., Any], call: _Call) -> dict[str, Any]:
    seeds = dict(zip(call.weights, call.seeds.values()))
    known = {prefix + name: seed for name, seed in seeds.items() for prefix in GRADIENT_PREFIXES}
    known |= call.results | call.arguments
    parameters = inspect.signature(backward).parameters.values()
    for one in parameters:
        if one.name not in known and one.default is one.empty and one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL):
            notes = [f"parameters are matched by name: it may take {', '.join(known)}"]
            raise TileTypeError(f"backward takes {one.name}, which {call.signature.name} cannot supply", notes=notes)
    results = as_tuple(backward(**{one.name: known[one.name] for one in parameters if one.name in known}))
    tensors = [one.name for one in call.signature.parameters if one.kind == "tensor"]
    if isinstance(backward, Kernel):
        targets = {prefix + name: name for name in tensors for prefix in GRADIENT_PREFIXES}
        tensors = [targets.get(one.name, "") for one in backward._signature.outputs]
    return dict(zip(tensors, results))


def _check(call: _Call, name: str, result: Any) -> GradientCheck:
    point = call.points[name]
    if result is None:
        raise TileTypeError(f"backward gives no gradient for {name}", notes=["leave it out with wrt="])
    if isinstance(result, Tensor) and isinstance(argument := call.arguments[name], Tensor):
        result = result.transpose(argument.axes) if sorted(result.axes) == sorted(argument.axes) else result
    gradient = np.array(result if isinstance(result, Tensor) else operands.as_array(result, f"d{name}"), np.float64)
    if gradient.shape != point.shape:
        raise ShapeError(f"the gradient of {name} has the shape {gradient.shape}, and {name} has {point.shape}")
    size = sum(
        np.abs(np.nan_to_num(np.asarray(call.centre[own]), posinf=0, neginf=0)).max(initial=0) for own in call.weights
    )
    largest = np.abs(gradient[np.isfinite(gradient)]).max(initial=0)
    scale = largest + _SHARE_OF_RESULTS * size + np.finfo(np.float64).tiny
    magnitudes = np.where(np.isfinite(point), np.maximum(np.abs(point), 1), 0)

    def compare(places: Array) -> GradientCheck:
        """Along a random direction in some elements."""
        direction = np.zeros(point.shape)
        direction.flat[places] = call.random.choice([-1, 1], len(places)) if len(places) > 1 else 1
        length = float(magnitudes.flat[places].min())
        if not length:
            return GradientCheck(0.0)
        low, high = sorted(slope / length for slope in call.slopes(name, direction * length))
        claimed = float(np.sum(gradient.flat[places] * direction.flat[places]))
        gap = max(low - claimed, claimed - high, 0) if np.isfinite(claimed) else np.inf
        if not np.isfinite([low, high]).all():  # the loss has no slope here
            gap = 0
        element = tuple(map(int, np.unravel_index(places[0], point.shape)))
        return GradientCheck(float(gap / scale / np.sqrt(len(places))), name, element, claimed, (low + high) / 2)

    suspects = np.flatnonzero(magnitudes)
    sample = call.random.permutation(suspects)[:_EACH_ELEMENT]
    checks = [compare(sample[at : at + 1]) for at in range(len(sample))]
    # One direction tests all the other elements at once, and halving finds one that is wrong.
    if len(suspects) > len(sample) and compare(suspects).relative > call.tolerance:
        while len(suspects) > 1:
            suspects = max(np.array_split(suspects, 2), key=lambda half: compare(half).relative)
        checks.append(compare(suspects))
    worst = max(checks, default=GradientCheck(0.0))
    if worst.relative > call.tolerance:
        span = next(one.span for one in call.signature.parameters if one.name == name)
        element = reports.format_element(name, worst.element)
        message = f"the gradient of {element} is {worst.gradient:.6g}, and finite differences give "
        raise AssertError(f"{message}{worst.difference_quotient:.6g}", span)
    return worst
