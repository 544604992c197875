"""What the tuner has found, for this process and, through the cache, for later ones on the same kind of CPU."""

from __future__ import annotations

import pickle
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from tilewright.backends import cache
from tilewright.backends.c.machine import Target
from tilewright.backends.c.machine.detection import cpu_name
from tilewright.backends.c.memo import key_of
from tilewright.backends.c.variant import Variant, classify
from tilewright.backends.geometry import Geometry
from tilewright.dsl import ir

if TYPE_CHECKING:
    from tilewright.backends.c.schedule.value import Schedule

_MOST_WINNERS = 64  # of one variant; a call that is planned looks through them all


class Call(NamedTuple):
    kernel: ir.Kernel
    geometries: Sequence[Geometry]
    sizes: Mapping[ir.Var, ir.Number]
    target: Target


class Build(NamedTuple):
    """How a call is compiled, and the geometry that it then runs with."""

    variant: Variant
    geometry: list[int]
    schedule: Schedule | None


class _Winner(NamedTuple):
    cpu: str
    numbers: list[ir.Number]  # of the call that was tuned
    exact: bool  # it was built for those alone
    schedule: Schedule


def build_for(call: Call) -> Build:
    """The winner for these very sizes; or else the newest for their class; or else what the heuristics propose."""
    variant, geometry = classify(call.kernel, call.geometries, call.sizes)
    winners = [one for one in _winners(key_of(call.kernel, variant, call.target))[::-1] if one.cpu == cpu_name()]
    own = [one for one in winners if one.numbers == _numbers(call, variant, geometry)]
    winner = next(iter(own + [one for one in winners if not one.exact]), None)
    if winner is None:
        return Build(variant, geometry, None)
    return Build(*classify(call.kernel, call.geometries, call.sizes, winner.exact), winner.schedule)


def keep(call: Call, exact: bool, schedule: Schedule) -> None:
    variant, geometry = classify(call.kernel, call.geometries, call.sizes)
    key = key_of(call.kernel, variant, call.target)
    winner, winners = _Winner(cpu_name(), _numbers(call, variant, geometry), exact, schedule), _winners(key)
    others = [one for one in winners if (one.cpu, one.numbers) != (winner.cpu, winner.numbers)]
    winners[:] = [*others, winner][-_MOST_WINNERS:]
    cache.write(f"tuned {key}", pickle.dumps(winners))


def _numbers(call: Call, variant: Variant, geometry: list[int]) -> list[ir.Number]:
    return [*geometry, *(call.sizes.get(var, 0) for var, _ in variant.sizes)]


@lru_cache(maxsize=4096)
def _winners(key: str) -> list[_Winner]:
    """Oldest first. Unpickling is as safe as loading the cache's libraries: only its user can write there."""
    entry = cache.read(f"tuned {key}")
    return pickle.loads(entry) if entry else []
