"""A kernel need not come from text, and is known by its code alone."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
from handmade import Scaling

import tilewright as tw
from tilewright.backends.c.export import export
from tilewright.backends.c.machine import TARGETS
from tilewright.cli.export import request_for
from tilewright.cli.inventing import complete_call
from tilewright.cli.samples import Sample

X = np.arange(5, dtype=np.float32)


def test_a_kernel_built_from_ir_runs(backend):
    kernel = tw.Kernel(Scaling(3))
    assert kernel(X).tolist() == [0, 3, 6, 9, 12]
    assert kernel(x=X.astype(np.float64), out=np.empty(5)).tolist() == [0, 3, 6, 9, 12]
    with pytest.raises(tw.ShapeError, match="needs 1 axis"):
        kernel(X[None])


def test_it_travels():
    kernel = tw.Kernel(Scaling(3), "triple")
    for arrived in (pickle.loads(pickle.dumps(kernel)), copy.deepcopy(kernel)):
        assert arrived.__name__ == "triple" and arrived(X, backend="numpy").tolist() == [0, 3, 6, 9, 12]


def test_it_explains_and_compares():
    kernel = tw.Kernel(Scaling(3))
    assert "y[i] = factor * x[i]" in kernel.explain(X) and "kernel scale" in kernel.emit(X, stage="ir")
    assert tw.compare(kernel, X).difference == 0


def test_the_commands_take_it(tmp_path):
    sample = Sample(tw.Kernel(Scaling(3)), tw.compile(""), types=["T=f64"], sizes=["N=7"])
    assert sample.describe(complete_call(sample, filled=False)) == "scale(x=f64[7])"
    source, header = export(request_for(sample, sample.signature.name, TARGETS[-1], []), tmp_path)
    assert "const double *" in header.read_text()
    subprocess.run(["cc", "-fsyntax-only", source], check=True)


def test_pytorch_takes_it():
    import torch

    from tilewright.torch import custom_op

    x = torch.ones(2, requires_grad=True)
    with tw.backend("numpy"):
        y = custom_op(tw.Kernel(Scaling(3)), backward=lambda dy: 3 * dy)(x)
        y.sum().backward()
    assert y.tolist() == x.grad.tolist() == [3, 3]


MAIN = """
from parts import shifted
const UNUSED = 1
kernel f(x: f32[N]) -> (y: f32[N]):
    i = axis(N)
    y[i] = (shifted(x[i]) + 1) * 2
"""
PARTS = "const BY = 3\nfn shifted(v): return v + BY\n"


def identity(folder, old="", new=""):
    assert old in MAIN + PARTS
    folder.mkdir()
    (folder / "main.tile").write_text(MAIN.replace(old, new))
    (folder / "parts.tile").write_text(PARTS.replace(old, new))
    return tw.load(folder / "main.tile").f._template.identity


@pytest.mark.parametrize(
    "old, new, same",
    [
        ("", "", True),
        ("\n", "  # a comment\n\n", True),
        (" + ", "+", True),
        ("    i =", '    """A docstring."""\n    i =', True),
        ("UNUSED = 1", "UNUSED = 2", True),
        ("BY = 3", "BY = 4", False),
        ("v + BY", "v - BY", False),
        ("* 2", "* 2.0", False),
        ("(shifted(x[i]) + 1) * 2", "shifted(x[i]) + 1 * 2", False),
        ("y: f32", "y: f16", False),
    ],
)
def test_the_identity_follows_the_code_and_all_that_it_uses(tmp_path, old, new, same):
    assert (identity(tmp_path / "mine") == identity(tmp_path / "yours", old, new)) == same


def test_the_identity_is_the_same_in_another_process(tmp_path):
    script = "import tilewright as tw; print(tw.load('main.tile').f._template.identity)"
    here = identity(tmp_path / "mine")
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "mine", text=True).strip() == here
