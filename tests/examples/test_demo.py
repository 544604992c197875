"""The demo and the tour of layouts, run as a user runs them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name, *args, status=0):
    done = subprocess.run([sys.executable, EXAMPLES / name, *args], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_demo_draws_a_given_photo(tmp_path):
    Image.radial_gradient("L").resize((90, 70)).save(tmp_path / "grey.png")
    printed = run("demo.py", tmp_path / "grey.png", "-o", tmp_path / "demo.png")
    assert [line.split()[0] for line in printed.splitlines()[1:4]] == ["conv2d", "softmax", "matmul"]
    assert "(70, 90, 3)" in printed
    assert np.asarray(Image.open(tmp_path / "demo.png").convert("L")).std() > 10


def test_demo_says_when_it_cannot_read_the_photo(tmp_path):
    assert "cannot read the image" in run("demo.py", tmp_path / "missing.png", status=2)


@pytest.mark.slow
def test_layouts_shows_five_cases():
    printed = run("layouts.py")
    assert printed.count("within") == 12 and "equals the original: True" in printed
    assert "LayoutError: x must be in NCHW" in printed
    assert "classify.tile:5" in printed and "25088 in input and 512 in other" in printed
