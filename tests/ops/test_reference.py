"""The op reference, and the kernels that it tells users to import."""

import pickle
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch_reference import assert_close, rand

import tilewright as tw
from tilewright import ops

ROOT = Path(__file__).parents[2]
REFERENCE = runpy.run_path(str(ROOT / "tools" / "op_reference.py"))
PAGE = REFERENCE["PAGE"].read_text()
IMPORTS = re.findall(r"In tile code: `(.*)`", PAGE)

USER_KERNELS = """
from ops.padding import REFLECT

kernel images(x: f32[N, C, H, W], w: f32[C, C, 3, 3], c: f32[C]) -> (y: f32[N, C, 2, 2]):
    a = relu(batch_norm(conv2d(pad(x, 1, 1, 1, 1, REFLECT), w), c, sigmoid(c)))
    b = add(max_pool2d(a, 2, 2, 2, 2), avg_pool2d(silu(group_norm(a, 2)), 2, 2, 2, 2))
    y = adaptive_avg_pool2d(interpolate(leaky_relu(b), 5, 5, bilinear=True), 2, 2)

kernel text(ids: i64[H, L], table: f32[V, D]) -> (loss: f32[H, L]):
    x = layer_norm(embedding(ids, table))
    attended = scaled_dot_product_attention(x, rms_norm(x), gelu(x), causal=True)
    loss = cross_entropy(linear(mul(attended, tanh(x)), table), ids)
"""
USER_SCRIPT = """
import pathlib, pickle, sys
sys.path.insert(0, "installed")
import tilewright as tw
assert pathlib.Path(tw.__file__).resolve().is_relative_to(pathlib.Path("installed").resolve())
mod, calls = tw.load("user.tile"), pickle.load(sys.stdin.buffer)
results = [[getattr(mod, name)(*args, backend=on) for on in ("numpy", "c")] for name, *args in calls]
pickle.dump(results, sys.stdout.buffer)
"""


def images(x, w, c):
    a = F.batch_norm(F.conv2d(F.pad(x, (1, 1, 1, 1), "reflect"), w), c, c.sigmoid()).relu()
    b = F.max_pool2d(a, 2) + F.avg_pool2d(F.silu(F.group_norm(a, 2)), 2)
    return F.adaptive_avg_pool2d(F.interpolate(F.leaky_relu(b), 5, mode="bilinear"), 2)


def text(ids, table):
    x = F.layer_norm(table[ids], table.shape[1:])
    attended = F.scaled_dot_product_attention(x, F.rms_norm(x, table.shape[1:], eps=1e-6), F.gelu(x), is_causal=True)
    return F.cross_entropy(F.linear(attended * x.tanh(), table).mT, ids, reduction="none")


def test_the_page_is_current():
    assert REFERENCE["page"]() == PAGE, "docs/ops.md is out of date: run `make reference`"


def test_the_example_runs(backend):
    (example,) = re.findall(r"(?s)```python\n(.*?)```", PAGE)
    namespace = {}
    exec(example, namespace)
    assert namespace["y"].shape == (2, 4)


def test_the_public_kernels_are_those_of_the_ops():
    helpers = {name for name in ops.__all__ if name.startswith(("prepack_", "quantize_")) or name.endswith("_shape")}
    assert {name.removesuffix("_rows") for name in REFERENCE["public_kernels"]()} == set(ops.__all__) - helpers


@pytest.mark.parametrize("line", IMPORTS)
def test_each_op_and_kernel_is_documented(line):
    name = line.split()[-1]
    _, _, docstring = getattr(tw.compile(f"{line}\n"), name).__doc__.partition("\n\n")
    assert docstring and getattr(ops, name.removesuffix("_rows")).__doc__


@pytest.mark.slow
def test_a_users_file_calls_the_library_of_an_installed_wheel(tmp_path):
    source = tmp_path / "source"
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "dist", "site", "build")
    shutil.copytree(ROOT, source, symlinks=True, ignore=junk)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    subprocess.run(build, check=True)
    shutil.unpack_archive(*tmp_path.glob("*.whl"), tmp_path / "installed", "zip")
    shutil.rmtree(source)

    (tmp_path / "user.tile").write_text("\n".join([*IMPORTS, USER_KERNELS]))
    ids = (rand(2, 9) * 100).astype("int64") % 11
    calls = {images: (rand(2, 6, 8, 8), rand(6, 6, 3, 3), rand(6)), text: (ids, rand(11, 8))}
    request = pickle.dumps([(function.__name__, *arguments) for function, arguments in calls.items()])
    done = subprocess.run([sys.executable, "-c", USER_SCRIPT], input=request, cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    for (function, arguments), results in zip(calls.items(), pickle.loads(done.stdout), strict=True):
        for result in results:
            assert_close(result, function(*map(torch.from_numpy, arguments)))
