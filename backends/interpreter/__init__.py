"""The meaning of the language: one NumPy operation for each operation on tiles, or on each piece of a large one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from tilewright.backends import numbers, watches
from tilewright.backends.geometry import Array, Geometry, Runner
from tilewright.backends.interpreter.machine import Machine
from tilewright.backends.interpreter.memory import Memory
from tilewright.backends.interpreter.watching import WatchingMachine
from tilewright.dsl import ir

__all__ = ["prepare"]


def prepare(kernel: ir.Kernel, geometries: Sequence[Geometry], sizes: Mapping[ir.Var, ir.Number]) -> Runner:
    def run(arrays: Sequence[Array], scalars: Sequence[ir.Number]) -> None:
        watch = watches.CURRENT.get()
        machine = Machine(kernel) if watch == watches.Watch() else WatchingMachine(kernel, watch)
        with np.errstate(all="ignore"):
            for var, number in (*sizes.items(), *zip(kernel.scalars, scalars)):
                machine.values[var] = numbers.scalar(number, var.dtype)
            for tensor, geometry, array in zip(kernel.tensors, geometries, arrays):
                machine.bind(tensor, Memory.over(tensor, geometry, array))
            machine.run(kernel.body)

    return run
