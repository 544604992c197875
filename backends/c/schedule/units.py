"""Picks the dot unit for a product, and the reduced axis along which its operands go into words."""

from __future__ import annotations

import math
from typing import NamedTuple

from tilewright.backends.c.analyses.access import Access
from tilewright.backends.c.analyses.products import can_read_vectors, operands
from tilewright.backends.c.analyses.units import Fit, packable_axes, product_fits
from tilewright.backends.c.analyses.words import word_axis
from tilewright.backends.c.graph.memory import Load
from tilewright.backends.c.graph.statements import Nest
from tilewright.backends.c.graph.values import Axis, Poly, likely_points
from tilewright.backends.c.machine import Target
from tilewright.backends.c.variant import MIDDLE, SHORT

_LEAST_GAIN = 1.2  # that repays putting the operands in words
_SHIFTED = 0.9  # of a unit's speed; the sums of the other operand take the rest
_REGISTERS_TO_WIDEN = 32  # with 16, widening in the microkernel spills, and a widened copy is 1.25x as fast
_TILE_WORDS = 16  # that a matrix unit takes at a step


class UnitChoice(NamedTuple):
    fit: Fit
    axis: Axis
    speed: float  # beside f32


def best_unit(nest: Nest, vector: Axis, rows: tuple[Axis, ...], target: Target) -> UnitChoice | None:
    core = nest.core
    assert core is not None
    operand, other = operands(nest, vector)
    fits = product_fits(core, other, operand, target)
    if not fits:
        return None
    assert isinstance(operand, Load)
    has_few_rows = likely_points(rows) <= SHORT
    widens_in_place = likely_points(rows) <= MIDDLE or target.registers >= _REGISTERS_TO_WIDEN
    choices = []
    for axis in packable_axes(core, other, operand):
        for fit in fits:
            unit, counted = fit.unit, word_axis(axis, fit.unit.steps)
            words = fit.words(axis, Poly.of(counted))[1].lifted(operand)
            depth = [counted if one is axis else one for one in core.over]
            is_ready = words is not None and can_read_vectors(words, vector, depth, target.panel_width(core.dtype))
            if (has_few_rows or vector.hint <= SHORT) and (unit.flushes or (unit.is_matrix and not is_ready)):
                continue  # checking or packing the operand would take longer than the product
            if has_few_rows and not is_ready and _is_contiguous(operand, vector):
                continue  # it is streamed as it lies
            step = unit.steps * (_TILE_WORDS if unit.is_matrix else 1)
            filled = axis.hint / (step * math.ceil(axis.hint / step))
            speed = unit.speed * filled * (_SHIFTED if fit.shift else 1)
            if speed >= _LEAST_GAIN or (is_ready and widens_in_place):
                choices.append((speed, is_ready, UnitChoice(fit, axis, speed)))
    return max(choices, key=lambda choice: choice[:2])[2] if choices else None


def _is_contiguous(operand: Load, axis: Axis) -> bool:
    return operand.memory.is_arranged and Access.of(operand).is_contiguous(axis)
