"""Pickles, and a real Dask cluster on this machine's loopback interface."""

import copy
import os
import pickle
import shutil
import subprocess
import sys

import dask.array as da
import dask_stack
import ml_dtypes
import numpy as np
import psutil
import pytest
from dask.base import tokenize
from dask.sizeof import sizeof
from scipy import ndimage

import tilewright as tw
from tilewright import ops

FILES = {
    "main.tile": """
from parts.outer import shifted
from ops.softmax import softmax
layout Panels[B](r, c) = [c // B, r, c % B]

kernel weights(x: f32[R, C]) -> (y: f32[R, C]):
    scratch t: f32[R, C]
    parallel r in tiles(R), c in tiles(C):
        t[r, c] = shifted(x[r, c])
    y = softmax(t)
""",
    "parts/outer.tile": "from inner import GAIN\nfn shifted(v): return GAIN * v + 1\n",
    "parts/inner.tile": "const GAIN = 3\n",
}
X = np.random.default_rng(0).normal(size=(5, 7)).astype(np.float32)
WEIGHTS = np.exp(3 * X) / np.exp(3 * X).sum(1, keepdims=True)


@pytest.fixture
def module(tmp_path):
    """Its files are gone by the time that a test sees it."""
    (tmp_path / "source/parts").mkdir(parents=True)
    for name, text in FILES.items():
        (tmp_path / "source" / name).write_text(text)
    loaded = tw.load(tmp_path / "source/main.tile")
    shutil.rmtree(tmp_path / "source")
    return loaded


@pytest.fixture(scope="module")
def client():
    with dask_stack.local_cluster(workers=2, threads=3) as client:
        yield client


def test_another_process_builds_for_its_own_cpu(module, tmp_path):
    image, filters = np.resize(X, (1, 5, 6, 6)), np.resize(X, (20, 5, 3, 3))
    blocked = tw.tensor(X, "rc").to(module.Panels[4], backend="numpy")
    packed = ops.prepack_linear(X, backend="numpy"), ops.prepack_conv2d(filters, backend="numpy")
    script = """
import pickle, sys
from tilewright import ops
kernel, fn, blocked, (matrix, filters), x, image = pickle.load(sys.stdin.buffer)
results = kernel(blocked), ops.linear(x, matrix, activation=fn), ops.conv2d(image, filters), blocked.layout
pickle.dump(results, sys.stdout.buffer)
"""
    sent = pickle.dumps((module.weights, module.shifted, blocked, packed, X, image))
    environment = os.environ | {"TILEWRIGHT_TARGET": "generic", "TILEWRIGHT_BACKEND": "c"}
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, input=sent, stdout=subprocess.PIPE, cwd=tmp_path, env=environment, check=True)
    weights, product, convolved, layout = pickle.loads(done.stdout)
    windows = np.lib.stride_tricks.sliding_window_view(image, (3, 3), (2, 3))
    np.testing.assert_allclose(weights, WEIGHTS, atol=1e-6)
    np.testing.assert_allclose(product, 3 * X @ X.T + 1, atol=1e-4)
    np.testing.assert_allclose(convolved, np.einsum("nchwrs,ocrs->nohw", windows, filters), atol=1e-4)
    assert layout == module.Panels[4]


def test_a_kernel_that_arrives_again_is_the_same_kernel(module):
    arrived = pickle.loads(pickle.dumps(module.weights))
    assert pickle.loads(pickle.dumps(module.weights)) is arrived is pickle.loads(pickle.dumps(arrived))
    assert copy.deepcopy(module).weights is arrived


def test_dask_tells_kernels_apart_by_their_source():
    one, same, other = (tw.compile(f"fn f(v): return v + {number}").f for number in (1, 1, 2))
    assert tokenize(one, ensure_deterministic=True) == tokenize(same) != tokenize(other)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_tensor_keeps_its_type_axes_and_layout(protocol):
    values = np.resize(X, (2, 3, 4, 9)).astype(ml_dtypes.bfloat16)
    tensor = tw.tensor(values, "nhwc").to(tw.nChw8c, backend="numpy")
    arrived = pickle.loads(pickle.dumps(tensor, protocol))
    assert (arrived.axes, arrived.layout, arrived.dtype) == (tuple("nhwc"), tw.nChw8c, values.dtype)
    assert np.array_equal(arrived, values)


def test_the_example_matches_one_process_and_scipy(client):
    images = dask_stack.discs(3, 50)
    lazy = dask_stack.edges(da.from_array(images, chunks=(2, 1, 30, 20)))
    found = lazy.compute()
    assert lazy.shape == found.shape == (3, 2, 50, 50)
    np.testing.assert_allclose(found, dask_stack.edge_finder()(images), rtol=0, atol=2e-6)
    slopes = [ndimage.correlate(images, taps[None], mode="constant") for taps in dask_stack.FILTERS]
    np.testing.assert_allclose(found, np.tanh(np.abs(np.concatenate(slopes, 1))), rtol=0, atol=2e-6)


def test_each_worker_is_a_process_with_the_threads_asked_for(client):
    assert list(client.run(tw.get_num_threads).values()) == [3, 3]
    assert len({os.getpid(), *client.run(os.getpid).values()}) == 3


def test_a_kernel_is_a_task_and_its_errors_come_home(client, module):
    np.testing.assert_allclose(client.submit(module.weights, X, backend="numpy").result(), WEIGHTS, atol=1e-6)
    with pytest.raises(tw.ShapeError, match=r"main.tile:6:(.|\n)*kernel weights") as caught:
        client.submit(module.weights, X[0]).result()
    assert caught.value.line == 6


def test_the_cluster_listens_only_on_loopback(client):
    processes = map(psutil.Process, [os.getpid(), *client.run(os.getpid).values()])
    listening = [one for process in processes for one in process.net_connections() if one.status == "LISTEN"]
    assert {one.laddr.ip for one in listening} == {"127.0.0.1"}


def test_dask_sees_the_memory_of_a_tensor():
    image = tw.tensor(np.ones((1, 3, 100, 100), np.float32), "nchw")
    sizes = [sizeof(one) for one in (image, image.to(tw.nChw8c, backend="numpy"), image.broadcast_to((9, 3, 100, 100)))]
    assert sizes == pytest.approx([120_000, 320_000, 120_000], abs=200)
