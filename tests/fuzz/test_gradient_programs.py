"""A few of the programs whose gradients the fuzzer checks, and that it notices a wrong one."""

from unittest import mock

import pytest
from fuzz import gradients
from fuzz.judge import judge

from tilewright.dsl.primitives import APPLY_OPS

pytestmark = pytest.mark.filterwarnings("ignore::tilewright.TileWarning")


def verdicts(family, seeds):
    with mock.patch("fuzz.judge.THREADS", ()):  # the interpreter alone
        return [judge(gradients.generate(family, seed)) for seed in seeds]


@pytest.mark.parametrize("family", gradients.FAMILIES)
def test_the_interpreters_gradients_agree_with_finite_differences(family):
    assert [verdict for verdict in verdicts(family, range(2)) if verdict.is_fault] == []


def test_c_agrees_with_the_interpreter():
    found = (judge(gradients.generate("products", seed)) for seed in range(20))
    assert next(verdict.kind for verdict in found if verdict.kind != "refused") == "agreed"


def test_a_wrong_slope_is_found():
    with mock.patch.dict(APPLY_OPS, add=APPLY_OPS["add"]._replace(slopes=("1", "0.9"))):
        assert "wrong gradient" in [verdict.kind for verdict in verdicts("stencils", range(4))]
