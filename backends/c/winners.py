"""What the tuner has found, for this process and, through the cache, for later ones on the same kind of CPU."""

from __future__ import annotations

import os
import pickle
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from tilewright.backends import cache
from tilewright.backends.c.machine import Target
from tilewright.backends.c.machine.detection import cpu_name
from tilewright.backends.c.memo import key_of, places_of
from tilewright.backends.c.variant import Variant, classify
from tilewright.backends.geometry import Geometry
from tilewright.dsl import ir

if TYPE_CHECKING:
    from tilewright.backends.c.schedule.value import Draft, Schedule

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
    places: str  # the schedule names lines, as they were then
    turns: tuple[int, ...]  # for each of its entries, how many choices the compiler had made before


def build_for(call: Call) -> Build:
    """The winner for these very sizes; or else the newest for their class; or else what the heuristics propose."""
    variant, geometry = classify(call.kernel, call.geometries, call.sizes)
    winners = [one for one in _winners(_key(call, variant))[::-1] if one.cpu == cpu_name()]
    own = [one for one in winners if one.numbers == _numbers(call, variant, geometry)]
    winner = next(iter(own + [one for one in winners if not one.exact]), None)
    if winner is None:
        return Build(variant, geometry, None)
    variant, geometry = classify(call.kernel, call.geometries, call.sizes, winner.exact)
    if winner.places == places_of(call.kernel):
        return Build(variant, geometry, winner.schedule)
    from tilewright.backends.c.moved import moved_schedule

    return Build(variant, geometry, moved_schedule(call.kernel, variant, call.target, winner.schedule, winner.turns))


def keep(call: Call, exact: bool, draft: Draft) -> None:
    """Keeps the decisions that were given to a draft that explores."""
    from tilewright.backends.c.moved import with_turns

    variant, geometry = classify(call.kernel, call.geometries, call.sizes)
    key = _key(call, variant)
    schedule, turns = with_turns(draft)
    winner = _Winner(cpu_name(), _numbers(call, variant, geometry), exact, schedule, places_of(call.kernel), turns)
    winners = _winners(key)
    others = [one for one in winners if (one.cpu, one.numbers) != (winner.cpu, winner.numbers)]
    winners[:] = [*others, winner][-_MOST_WINNERS:]
    cache.write(key, pickle.dumps(winners))


def _key(call: Call, variant: Variant) -> str:
    return f"tuned {key_of(call.kernel, variant, call.target)}"


def _numbers(call: Call, variant: Variant, geometry: list[int]) -> list[ir.Number]:
    return [*geometry, *(call.sizes.get(var, 0) for var, _ in variant.sizes)]


def _winners(key: str) -> list[_Winner]:
    """Oldest first."""
    return _read(key, os.environ.get("TILEWRIGHT_CACHE_DIR"))


@lru_cache(maxsize=4096)
def _read(key: str, _cache_setting: str | None) -> list[_Winner]:
    """Unpickling is as safe as loading the cache's libraries: only its user can write there."""
    entry = cache.read(key)
    return pickle.loads(entry) if entry else []
