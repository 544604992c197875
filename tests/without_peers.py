"""A pytest plugin for a Python that PyTorch and the like do not support yet: files that import them are skipped."""

import re

import pytest

_MISSING_PEER = re.compile(r"ModuleNotFoundError: No module named '(torch|onnx|onnxruntime|numba|transformers)'")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.failed and (missing := _MISSING_PEER.search(str(report.longrepr))):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, f"needs {missing[1]}")
    return report
