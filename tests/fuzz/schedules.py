"""Compiles with a schedule that is a few random steps from the proposed one, as the tuner may."""

import functools
from contextlib import nullcontext
from random import Random
from unittest import mock

from tilewright.backends.c import winners
from tilewright.backends.c.pipeline import compile_kernel
from tilewright.backends.c.schedule.neighbours import neighbours
from tilewright.backends.c.schedule.value import Draft, Schedule
from tilewright.backends.c.variant import classify

MOST_STEPS = 4
EXACT_SIZES = 0.15  # their share of the schedules; each new size is then a build


def random_schedules(seed):
    """A context in which every kernel gets one. A seed of 0 leaves the compiler alone."""
    exact = Random(seed).random() < EXACT_SIZES

    @functools.cache
    def walk(kernel, variant, target):
        random, schedule = Random(f"walk {seed}"), Schedule()
        for _ in range(random.randint(1, MOST_STEPS)):
            draft = Draft(schedule, explores=True)
            compile_kernel(kernel, variant, target, draft)
            by_kind = {}  # or the many tile sizes would crowd out the rest
            for one in neighbours(draft):
                by_kind.setdefault(type(one.entries[-1].decision), []).append(one)
            schedule = random.choice(random.choice(list(by_kind.values())))
        return schedule

    def build_for(call):
        variant, geometry = classify(call.kernel, call.geometries, call.sizes, exact)
        return winners.Build(variant, geometry, walk(call.kernel, variant, call.target))

    return mock.patch.object(winners, "build_for", build_for) if seed else nullcontext()
