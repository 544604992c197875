"""A pytest plugin for a Python that PyTorch and the like do not support yet: tests that import them are skipped."""

import re

import pytest

_MISSING_PEER = re.compile(r"ModuleNotFoundError: No module named '(torch|onnx|onnxruntime|numba|transformers)'")


def _skipped_without_a_peer(report, path):
    if report.failed and (missing := _MISSING_PEER.search(str(report.longrepr))):
        report.outcome, report.longrepr = "skipped", (str(path), 1, f"needs {missing[1]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _skipped_without_a_peer((yield), collector.path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _skipped_without_a_peer((yield), item.path)
