"""A child that is forked while another thread holds a lock of Python's own."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

# `fork_during(call)` forks while a thread stands at `pause()` inside the call. Both processes then finish the call.
PRELUDE = """
import builtins, os, signal, sys, threading
import numpy as np
import tilewright as tw

parent, paused, forked = os.getpid(), threading.Event(), threading.Event()

def pause():
    if os.getpid() == parent:
        paused.set()
        forked.wait()

builtins.pause = pause

def fork_during(call):
    thread = threading.Thread(target=lambda: print(call()))
    thread.start()
    assert paused.wait(60)
    if not (child := os.fork()):
        signal.alarm(100)
        print(call(), flush=True)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    forked.set()
    thread.join()
"""


def python(code, folder):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_a_package_that_was_half_imported(tmp_path):
    (tmp_path / "slow").mkdir()
    (tmp_path / "slow/__init__.py").write_text("import slow.first, slow.second\nTOTAL = first.ONE + second.TWO\n")
    (tmp_path / "slow/first.py").write_text("ONE = 1\n")
    (tmp_path / "slow/second.py").write_text("pause()\nTWO = 2\n")
    assert python("fork_during(lambda: __import__('slow').TOTAL)", tmp_path) == ["3", "3"]


def test_an_import_that_forks_goes_on_in_both_processes(tmp_path):
    (tmp_path / "forking.py").write_text("import os\nchild = os.fork()\nif child: os.waitpid(child, 0)\n")
    assert python("import forking; print(sys.modules['forking'] is forking)", tmp_path) == ["True", "True"]


def test_a_cached_property_that_was_being_computed(tmp_path):
    code = """
    class Paused(tuple):
        def __iter__(self):
            pause()
            return super().__iter__()

    kernel = tw.compile("kernel f(x: f32[N]): pass").f
    kernel._signature = kernel._signature._replace(outputs=Paused())
    fork_during(lambda: list(kernel.__signature__.parameters)[0])
    """
    assert python(code, tmp_path) == ["x", "x"]


@pytest.mark.parametrize(
    "module",
    [
        "tilewright.ops._softmax",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("lark.lexer", "platformdirs.api", "ml_dtypes._finfo")
        ),
    ],
)
def test_a_first_call_that_was_importing(tmp_path, backend, module, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_BACKEND", backend)
    if module.startswith(("lark", "platformdirs")):  # which are needed only to fill the cache, and to find it
        monkeypatch.delenv("TILEWRIGHT_CACHE_DIR", raising=False)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    code = f"""
    def watch(frame, event, argument):
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == {module!r}:
            pause()

    threading.settrace(watch)
    fork_during(lambda: tw.ops.softmax(np.ones(2, np.float32), out=tw.empty_like(np.ones(2), "f32")).tolist()
                + [tw.empty_like(np.ones(1), "bf16").itemsize])
    """
    assert python(code, tmp_path) == ["[0.5, 0.5, 2]"] * 2
