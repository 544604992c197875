import os
import pty
import re
import subprocess
import sys

import numpy as np
import pytest

import tilewright as tw

SOURCE = """\
fn double(v):
    twice = v * 2
    return twice

kernel k(x: f32[R, C]) -> (y: f32[R, C]):
    for row in range(R):
        col = axis(C)
        v = x[row, col]
        breakpoint()
        w = double(v)
        y[row, col] = w + 1
"""
SCRIPT = """\
import numpy as np, tilewright as tw
print(tw.load("k.tile").k(np.arange(4, dtype="f").reshape(2, 2), backend="numpy").tolist())
"""


def debug(folder, *commands, source=SOURCE, python=("-c", SCRIPT), **environment):
    """Types the commands into a real terminal, and returns all that it showed."""
    (folder / "k.tile").write_text(source)
    ours, theirs = pty.openpty()
    environment = {**os.environ, "PYTHONBREAKPOINT": "", "TERM": "dumb", "HOME": str(folder), **environment}
    command = [sys.executable, *python]
    process = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, cwd=folder, env=environment)
    os.close(theirs)
    shown, typed = "", 0
    try:
        while chunk := os.read(ours, 4096):
            shown += chunk.decode()
            if shown.count("(Pdb) ") > typed:
                os.write(ours, f"{commands[typed] if typed < len(commands) else 'quit'}\n".encode())
                typed += 1
    except OSError:  # how Linux reports that the other end has closed
        pass
    os.close(ours)
    process.wait()
    return shown.replace("\r", "")


def stops(shown):
    return [int(line) for line in re.findall(r"^> .*k\.tile\((\d+)\)k\(\)", shown, re.MULTILINE)]


def test_breakpoint_shows_the_source_and_the_variables(tmp_path):
    shown = debug(tmp_path, "list", "v", "p row, col, C", "x", "next", "next", "w", "p w", "continue", "p row", "c")
    assert re.search(r" 9 +->\s+breakpoint\(\)", shown) and "kernel k(x: f32[R, C])" in shown
    assert "f32[col = 0:2] [0., 1.]" in shown and "(0, range(0, 2), 2)" in shown
    assert "f32[col = 0:2] [0., 2.]" in shown and "[2., 3.]]" in shown
    assert stops(shown) == [9, 10, 11, 11, 9]
    assert shown.endswith("[[1.0, 3.0], [5.0, 7.0]]\n")


def test_step_enters_a_fn_and_quit_ends_the_call(tmp_path):
    shown = debug(tmp_path, "step", "step", "step", "v + twice", "step", "quit")
    assert stops(shown) == [9, 10, 2, 3, 11] and "f32[col = 0:2] [0., 3.]" in shown and "BdbQuit" in shown


def test_breakpoints_set_in_pdb(tmp_path):
    assert stops(debug(tmp_path, "break k.tile:8", "continue", "continue", "continue")) == [9, 8, 9]


SCORES = """\
const SHIFT = 10

fn double(v):
    return v * 2

kernel k[T: float](x: T[R, C], scale: const int = 3) -> (y: T[R, C]):
    scratch counts: f16[2]
    atomic counts[1] += 5
    parallel i in tiles(R, 2):
        j = axis(C)
        score = x[i, j]
        breakpoint()
        y[i, j] = double(score)
"""


def answers(shown):
    """What each command printed."""
    return dict((part.rstrip("\n") + "\n").split("\n", 1) for part in shown.split("(Pdb) ")[1:])


def test_the_prompt_takes_tile_expressions(tmp_path):
    expected = {
        "max(score, j)": "f32[i = 0:2] [1., 3.]",
        "p sum(double(score) * scale, i, j) + SHIFT": "46.0",
        "pp x[i, 0] - x[0, j]": "[[ 0., -1.],\n",  # by axis, where NumPy would give one row
        "where(j > 0, 1, hypot(3, 4))": "[5., 1.]",
        "x[1, j + 1] else -1": "f32[j = 0:2] [ 3., -1.]",
        "p T(SHIFT), i.stop, x.shape, T": "(10.0, 2, (2, 2), 'f32')",
        "SHIFT": "10",
        "counts[1]": "5.0",
        "p max(score, i).tolist(), score[1].tolist()": "([2.0, 3.0], [2.0, 3.0])",
        "top = argmax(score, j)": "",
        "p top.sum()": "2",
        "sum(x[i, 0], j)": "ShapeError: sum runs over j, but the value lacks that axis",
        "x[2, 0]": "BoundsError",
        "max(scor, j)": "did you mean `score`?",
    }
    shown = debug(tmp_path, *expected, "continue", source=SCORES)
    for command, answer in expected.items():
        assert answer in answers(shown)[command], shown
    assert "***" not in answers(shown)["p top.sum()"]
    assert shown.endswith("[[0.0, 2.0], [4.0, 6.0]]\n")


plain_pdb = pytest.mark.skipif(sys.version_info >= (3, 13), reason="pdb's own `break` takes only .py files")


@plain_pdb
def test_a_break_from_plain_pdb(tmp_path):
    """The kernel has been compiled and recorded by then, and has no breakpoint() of its own."""
    (tmp_path / "run.py").write_text(
        "import numpy as np, tilewright as tw\n"
        'k, x = tw.load("k.tile").k, np.arange(12, dtype="f").reshape(6, 2)\n'
        "for _ in range(4): k(x)\n"
        "breakpoint()\n"
        "print(k(x).sum(), k(x).sum())\n"
    )
    commands = ["tbreak k.tile:13, i.start == 2", "continue", "max(score, j)", "tbreak 4", "continue", "p v + 1", "c"]
    shown = debug(tmp_path, *commands, source=SCORES.replace("breakpoint()", "pass"), python=["run.py"])
    assert stops(shown) == [13, 4], shown
    assert "f32[i = 2:4] [5., 7.]" in shown and "[[5., 6.]," in shown
    assert shown.count("runs on the interpreter") == 1 and shown.endswith("132.0 132.0\n")


@plain_pdb
def test_a_break_before_the_script_starts(tmp_path):
    (tmp_path / "run.py").write_text(SCRIPT)
    source = SOURCE.replace("breakpoint()", "pass")
    commands = ["break k.tile:11", "continue", "p sum(w, col)", "continue", "p sum(w, col)", "continue"]
    shown = debug(tmp_path, *commands, source=source, python=["-m", "pdb", "run.py"])
    assert stops(shown) == [11, 11] and "\n2.0\n" in shown and "\n10.0\n" in shown
    assert "[[1.0, 3.0], [5.0, 7.0]]" in shown


def test_pythonbreakpoint_0_turns_it_off(tmp_path):
    assert debug(tmp_path, PYTHONBREAKPOINT="0") == "[[1.0, 3.0], [5.0, 7.0]]\n"


def test_print_shows_axes(capsys):
    tw.compile("""
kernel k(x: f32[N]):
    i = axis(N)
    print("x is", x[i], N, x[0] / 10, N > 1)
""").k(np.array([1, 2], np.float32), backend="numpy")
    assert capsys.readouterr().out == "x is f32[i] [1., 2.] 2 0.1 True\n"
