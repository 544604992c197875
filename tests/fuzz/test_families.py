"""The generators write valid programs, and those reach what they are meant to."""

import numpy as np
import pytest
from fuzz.cases import contents_of
from fuzz.families import FAMILIES, generate
from fuzz.judge import judge
from fuzz.paths import PATHS
from fuzz.subjects import KernelSubject

import tilewright as tw

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.TileWarning")


@pytest.mark.parametrize("family", FAMILIES)
def test_programs_follow_from_their_seed_and_are_well_typed(family):
    for seed in range(40 if family == "anything" else 8):
        case = generate(family, seed)
        assert case == generate(family, seed)
        if not family.startswith("ops"):
            assert tw.compile(case.source).k


@pytest.mark.slow
def test_every_path_is_reached():
    missing = set(PATHS)
    families = ("products", "narrow", "terms", "transposes", "atomics", "rounded", "long", "stencils", "lookups")
    families += ("resampled", "totals", "deep")
    for seed in range(30):
        for family in families:
            verdict = judge(generate(family, seed), lower_only=True)
            assert verdict.kind == "lowered", verdict.detail
            missing -= verdict.paths
            if not missing:
                return
    pytest.fail(f"no program took {missing}")


def test_running_in_order_is_what_the_interpreter_does_without_a_race():
    raced = []
    for seed in range(25):
        case = generate("races", seed)
        subject, sizes = KernelSubject(case), case.sizes[-1]
        inputs = {one.name: contents_of(one, sizes) for one in case.arguments if one.is_input}
        expected, error = subject.expected(inputs, sizes)
        raced.append(error is not None)
        if not error:
            np.testing.assert_equal(subject.in_order(inputs, sizes), expected)
    assert 5 <= sum(raced) <= 20
