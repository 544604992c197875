"""Kernels on PyTorch's threads. The script has a process of its own, because it forks."""

import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="threads are borrowed only on Linux")

SCRIPT = '''
import ctypes, io, os, signal, sys, threading, time
import numpy as np, torch

SOURCE = """
kernel spread(x: f32[N, K], at: int = 0, talk: bool = False) -> (y: f32[N]):
    parallel i in range(N):
        if talk:
            print(i)
        k = axis(K)
        y[i] = sum(exp(x[i + at, k]), k)
"""
torch.set_num_threads(3)
x = torch.rand(64, 20000)
expected = x.exp().sum(1)


def check():
    import tilewright as tw

    tw.set_num_threads(2)
    kernel = tw.compile(SOURCE).spread
    for _ in range(20):
        assert np.allclose(kernel(x, backend="c").numpy(), expected.numpy(), rtol=1e-4)
    return tw, kernel


def check_in_child():
    if not (child := os.fork()):
        signal.alarm(60)
        check()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0


class Witness(io.StringIO):
    """A kernel prints from whichever thread runs the iteration, and OpenMP knows whether that is one of its own."""

    openmp = ctypes.CDLL(None)

    def write(self, text):
        self.seen.add((bool(self.openmp.omp_in_parallel()), threading.get_native_id()))
        time.sleep(0.001)


def threads_used(kernel, argument):
    time.sleep(0.3)  # an earlier loan has ended by now
    witness = sys.stdout = Witness()
    witness.seen = set()
    kernel(argument, talk=True, backend="c")
    sys.stdout = sys.__stdout__
    return {borrowed for borrowed, _ in witness.seen}, len(witness.seen)


def borrows(kernel, argument):
    return any(threads_used(kernel, argument) == ({True}, 2) for _ in range(30))  # a stall suspends borrowing


check_in_child()  # PyTorch has run in parallel, and Tilewright is not yet imported
tw, kernel = check()
check_in_child()

assert borrows(kernel, x)
assert threads_used(kernel, x.numpy())[0] == {False}
assert torch.equal(kernel(x, backend="c"), torch.from_numpy(kernel(x.numpy(), backend="c")))

try:
    kernel(x, at=1, backend="c")
except tw.BoundsError:
    print("stopped")

callers = [threading.Thread(target=lambda: print(check() and "agreed", end="")) for _ in range(2)]
[one.start() for one in callers], [one.join() for one in callers]

torch.set_num_threads(1)
assert threads_used(kernel, x)[0] == {False}
'''


def test_borrowing_with_forks_errors_and_other_callers():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "stopped\nagreedagreed"), done.stderr
