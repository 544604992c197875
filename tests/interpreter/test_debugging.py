import os
import pty
import re
import subprocess
import sys

import numpy as np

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


def debug(folder, *commands, **environment):
    """Types the commands into a real terminal, and returns all that it showed."""
    (folder / "k.tile").write_text(SOURCE)
    ours, theirs = pty.openpty()
    environment = {**os.environ, "PYTHONBREAKPOINT": "", "TERM": "dumb", "HOME": str(folder), **environment}
    command = [sys.executable, "-c", SCRIPT]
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
    shown = debug(tmp_path, "step", "step", "quit")
    assert stops(shown) == [9, 2, 10] and "BdbQuit" in shown


def test_breakpoints_set_in_pdb(tmp_path):
    assert stops(debug(tmp_path, "break 8", "continue", "continue", "continue")) == [9, 8, 9]


def test_pythonbreakpoint_0_turns_it_off(tmp_path):
    assert debug(tmp_path, PYTHONBREAKPOINT="0") == "[[1.0, 3.0], [5.0, 7.0]]\n"


def test_print_shows_axes(capsys):
    tw.compile("""
kernel k(x: f32[N]):
    i = axis(N)
    print("x is", x[i], N, x[0] / 10, N > 1)
""").k(np.array([1, 2], np.float32), backend="numpy")
    assert capsys.readouterr().out == "x is f32[i] [1., 2.] 2 0.1 True\n"
