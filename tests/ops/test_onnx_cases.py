"""The single-node cases of the onnx package, and what docs/onnx.md says of them."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx_adapter import OPERATORS, LeftOut, run

import tilewright as tw

PAGE = Path(__file__).parents[2] / "docs" / "onnx.md"


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):  # other operators' cases overflow on purpose
        every = collect_testcases(None)
    graphs = [(case, case.model.graph.node) for case in every if "_expanded" not in case.name]
    return [(case, nodes[0]) for case, nodes in graphs if len(nodes) == 1 and nodes[0].op_type in OPERATORS]


def outcomes(operators):
    """Checks each case. Gives its name with None, or with the reason why it is left out."""
    for case, node in cases():
        if node.op_type in operators:
            ((inputs, outputs),) = case.data_sets
            try:
                result = run(node, inputs)
            except LeftOut as reason:
                yield case.name, str(reason)
            else:
                assert (result.dtype, result.shape) == (outputs[0].dtype, outputs[0].shape), case.name
                np.testing.assert_allclose(result, outputs[0], case.rtol, case.atol, err_msg=case.name)
                yield case.name, None


@pytest.mark.parametrize("on", ["numpy", pytest.param("c", marks=pytest.mark.slow)])
@pytest.mark.parametrize("operator", OPERATORS)
def test_cases_pass_or_are_left_out_for_a_documented_reason(operator, on):
    with tw.backend(on):
        reasons = {reason for _, reason in outcomes([operator])}
    assert all(reason is None or f"| {reason} |" in PAGE.read_text() for reason in reasons)


def test_the_docs_give_the_count_and_name_each_case_left_out():
    page = PAGE.read_text()
    if f"onnx {onnx.__version__}" not in page:
        pytest.skip(f"the docs count the cases of another version than onnx {onnx.__version__}")
    with tw.backend("numpy"):
        reasons = dict(outcomes(OPERATORS))
    assert f"{list(reasons.values()).count(None)} of the {len(reasons)} cases" in page
    for reason in set(reasons.values()) - {None}:
        names = sorted(name.removeprefix("test_") for name in reasons if reasons[name] == reason)
        assert f"| {reason} | {len(names)} | {', '.join(f'`{name}`' for name in names)} |" in page
