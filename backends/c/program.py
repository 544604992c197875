"""What the compiler hands to the launcher."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from tilewright.dsl import ir
from tilewright.dsl.diagnostics import TileError

Failure: TypeAlias = Callable[[Sequence[int]], TileError]  # from the numbers that C reports
MOST_REPORTED = 64  # of those numbers, as TW_MAX_VALUES in runtime.h


class Program(NamedTuple):
    """One translation unit, to follow `runtime.h`. Its entry point is

        int tw_kernel(tw_worker *worker, void *const *tensors, const int64_t *geometry, const tw_scalar *scalars)

    which returns 0, or not 0 once `tw_stopped` is true.
    """

    source: str
    failures: Sequence[Failure]  # by `tw_fail`'s site, from its values
    prints: Sequence[ir.Print]  # by `tw_print`'s site
