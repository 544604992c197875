"""Finds the edges in a stack of images, in overlapping chunks on a Dask cluster.

python examples/dask_stack.py --workers 2 --threads 1
"""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin
from numpy.typing import NDArray

import tilewright as tw
from tilewright import ops

Array = NDArray[np.float32]

# No worker sees this text in a file: it arrives in the pickle of `squash`.
SOURCE = """
fn squash(v):
    return tanh(abs(v))
"""
SOBEL = np.outer([1, 2, 1], [-1, 0, 1]).astype(np.float32)
FILTERS = np.stack([SOBEL, SOBEL.T])[:, None]  # [2, 1, 3, 3]


class KernelThreads(WorkerPlugin):
    """Sets the threads of each worker's kernels. Unlike `client.run`, a plugin also reaches workers that join later."""

    def __init__(self, count: int) -> None:
        self.count = count

    def setup(self, worker: object) -> None:
        tw.set_num_threads(self.count)


@contextmanager
def local_cluster(workers: int, threads: int) -> Iterator[Client]:
    """Each worker is a process that runs one task at a time, and spreads it over `threads` threads."""
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=workers, threads_per_worker=1, **loopback) as cluster, Client(cluster) as client:
        client.register_plugin(KernelThreads(threads))
        yield client


def edge_finder() -> partial[Any]:
    """Takes `[n, 1, h, w]` and gives `[n, 2, h, w]`. It pickles, with its packed weight and its tile code."""
    weight = ops.prepack_conv2d(FILTERS, padding=1)
    return partial(ops.conv2d, weight=weight, padding=1, activation=tw.compile(SOURCE).squash)


def edges(stack: da.Array) -> da.Array:
    """Each chunk borrows a rim of one pixel from its neighbours. At the image's border, conv2d pads by itself."""
    depth = {2: 1, 3: 1}
    chunks = list(da.overlap.overlap(stack, depth, "none").chunks)
    chunks[1] = (len(FILTERS),)
    meta = np.empty((0, 0, 0, 0), np.float32)
    return stack.map_overlap(edge_finder(), depth=depth, boundary="none", chunks=tuple(chunks), meta=meta)


def discs(count: int, size: int) -> Array:
    """Noisy pictures of a disc that grows."""
    rows, columns = np.ogrid[:size, :size]
    radii = np.linspace(size / 8, size / 2, count).reshape(-1, 1, 1, 1)
    inside = np.hypot(rows - size / 2, columns - size / 2) < radii
    return (inside + np.random.default_rng(0).normal(0, 0.02, inside.shape)).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="for each worker's kernels")
    args = parser.parse_args()

    images = discs(8, 500)
    with local_cluster(args.workers, args.threads) as client:
        stack = da.from_array(images, chunks=(4, 1, 200, 200))
        found = edges(stack).compute()
        threads = list(client.run(tw.get_num_threads).values())
    difference = np.abs(found - edge_finder()(images)).max()
    print(f"{stack.npartitions} chunks on workers with {threads} threads gave the shape {found.shape}")
    print(f"largest difference from one process: {difference:.2g}")


if __name__ == "__main__":
    main()
