"""The cell magic in a real IPython shell, and what help() and type checkers see."""

import inspect
import pydoc
from importlib import resources

import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import tilewright as tw

SOURCE = '''"""Row tools."""
const GAIN = 3
fn triple(v):
    """Three times as much."""
    return GAIN * v
kernel pick[T: float](x: T[N], at: int = 0, f: fn = triple) -> (y: T[1]):
    """Takes one element."""
    y[0] = f(x[at])
'''


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}), colors="nocolor")
    shell.run_cell("%load_ext tilewright\nimport numpy as np", store_history=True).raise_error()
    yield lambda cell: shell.run_cell(cell, store_history=True)
    shell.cleanup()
    InteractiveShell.clear_instance()


def test_a_cell_defines_its_names_and_running_it_again_replaces_them(run, backend):
    run(f"%%tile\n{SOURCE}").raise_error()
    assert run("pick(np.arange(4.0), 2).item(), GAIN").result == (6, 3)
    run(f"%%tile\n{SOURCE.replace('= 3', '= 5')}").raise_error()
    assert run("pick(np.arange(4.0), 2).item()").result == 10


def test_a_named_cell_defines_only_a_module(run):
    run(f"%%tile rows  # tools\n{SOURCE}").raise_error()
    assert run("rows.GAIN, 'pick' in globals()").result == (3, False)


@pytest.mark.parametrize("above", ["", "\n\n"])
@pytest.mark.parametrize(
    "wrong, error, column", [("f(x[ta])", tw.TileTypeError, 16), ("f(x[at]) $", tw.ParseError, 21)]
)
def test_an_error_points_into_the_cell(run, capsys, above, wrong, error, column):
    result = run(f"{above}%%tile\n{SOURCE.replace('f(x[at])', wrong)}")
    line, shown = 9 + len(above), capsys.readouterr().out
    assert type(result.error_in_exec) is error and result.error_in_exec.line == line
    assert shown.startswith(f"Cell In[2]:{line}:{column}: {error.__name__}") and f"{line} |     y[0] = {wrong}" in shown
    assert "Traceback" not in shown


def test_an_error_in_a_later_call_points_into_the_cell_too(run, backend):
    run(f"%%tile\n{SOURCE}")
    error = run("pick(np.ones(2), 5)").error_in_exec
    assert type(error) is tw.BoundsError and str(error).startswith("Cell In[2]:9:")


def test_a_bad_name_is_refused(run, capsys):
    assert not run(f"%%tile two words\n{SOURCE}").success
    assert "takes a name for the module" in capsys.readouterr().err


def test_help(run, capsys):
    module = tw.compile(SOURCE)
    signature = "(x: T[N], at: int = 0, f: fn = 'triple', *, out=None, backend=None) -> (y: T[1])"
    assert str(inspect.signature(module.pick)) == signature
    page = pydoc.render_doc(module.pick, renderer=pydoc.plaintext)
    assert f"pick{signature}" in page and "Takes one element." in page
    page = pydoc.render_doc(module, renderer=pydoc.plaintext)
    assert all(text in page for text in ("Row tools.", "fn triple", "kernel pick[T: float](x", "Takes one element."))
    assert "Three times as much." in pydoc.render_doc(module.triple)
    assert "padding" in inspect.signature(tw.ops.conv2d).parameters
    run(f"%%tile\n{SOURCE}")
    run("pick?")
    assert "Takes one element." in capsys.readouterr().out


def test_the_package_is_marked_as_typed():
    assert resources.files("tilewright").joinpath("py.typed").is_file()
