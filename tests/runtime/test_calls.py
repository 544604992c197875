"""What passes between Python and an entry point."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from runtime.support import KERNELS, runner

import tilewright as tw
from tilewright.backends.c.graph.memory import SLACK_BYTES
from tilewright.dsl.types import DType

kernels = tw.compile(
    KERNELS
    + """
kernel pick(x: f32[M], index: i64[N]) -> (y: f32[N]):
    parallel i in tiles(N):
        y[i] = x[index[i]]

kernel show(x: f32[N, M]):
    j = axis(M)
    parallel n in range(N):
        print("row", n, x[n, j], x[n, j] > 2)

kernel last_of_rows(x: u8[N, M]) -> (y: u8[N]):
    parallel i in tiles(N):
        y[i] = x[i, M - 1]
"""
)


def test_pointers_geometry_and_scalars_arrive():
    body = """
        tw_scalar *out = tensors[1];
        for (int i = 0; i < 4; i++) out[i] = scalars[i];
        out[4].i64 = geometry[1];
        out[5].i64 = *(int64_t *)tensors[0];
        out[6].i64 = tw_threads(w);
    """
    run = runner(body, 2, [DType.bool, DType.i32, DType.u64, DType.f32], [1, -(2**40)])
    out = np.zeros(7, np.int64)
    for count in 3, 5:
        tw.set_num_threads(count)
        run([np.arange(10)[::-1], out], [True, -7, 2**64 - 1, 1.5])
        assert out.tolist() == [1, -7, -1, np.float64(1.5).view(np.int64), -(2**40), 9, count]


def test_the_first_failure_wins():
    body = """
        int64_t values[64];
        for (int i = 0; i < 64; i++) values[i] = -i;
        if (scalars[0].i64) tw_fail(w, 1, 64, values), tw_fail(w, 0, 1, values), tw_reserve(w, 0, -1, 1);
    """
    run = runner(body, 0, [DType.bool], failures=[None, lambda values: tw.AssertError(str(values))])
    with pytest.raises(tw.AssertError) as caught:
        run([], [True])
    assert str(caught.value) == str(list(range(0, -64, -1)))
    run([], [False])


def test_buffers():
    body = """
        int64_t *out = tensors[0], count = scalars[1].i64, size = scalars[2].i64;
        unsigned char *data = tw_reserve(w, scalars[0].i64, count, size);
        if (!data) return 1;
        out[0] = (intptr_t)data, out[1] = 0;
        for (int64_t i = 0; i < count * size + TW_SLACK_BYTES; i++) out[1] += data[i], data[i] = 1;
    """
    run = runner(body, 1, [DType.i64] * 3)

    def reserve(*request):
        out = np.zeros(2, np.int64)
        run([out], request)
        return out.tolist()

    address, total = reserve(900, 100, 4)
    assert (address % 64, total) == (0, 0)
    assert reserve(900, 10, 4) == [address, 40 + SLACK_BYTES]
    assert reserve(900, 1000, 4)[1] == 0
    assert len({reserve(slot, 0, 4)[0] % 4096 for slot in range(901, 933)}) == 32
    for count, size in (-1, 4), (-1, 0), (2**62, 4), (2**63 - 1, 1), (2**57, 1):
        with pytest.raises(MemoryError):
            reserve(900, count, size)
    assert reserve(900, 10, 4)[1] == 0


def test_a_failed_allocation_is_a_memory_error_and_large_scratch_works():
    with pytest.raises(MemoryError):
        kernels.ramp_end(2**55, backend="c")
    assert kernels.ramp_end(2**23, backend="c") == 2**23 - 1


def test_offsets_past_two_to_the_31(backend):
    x = np.zeros((3, 2**30 + 5), np.uint8)  # only the pages that are touched take memory
    x[:, -1] = [1, 2, 3]
    assert kernels.last_of_rows(x).tolist() == [1, 2, 3]


def test_many_python_threads_each_get_their_own_results_and_errors():
    tw.set_num_threads(3)

    def work(seed):
        x = np.arange(1000, dtype=np.float32) + seed
        index = np.random.default_rng(seed).integers(0, 1000, 200_000)
        wrong = np.append(index, 7000 + seed)
        for _ in range(5):
            np.testing.assert_array_equal(kernels.pick(x, index, backend="c"), x[index])
            assert kernels.ramp_end(100_000 + seed, backend="c") == 99_999 + seed
            with pytest.raises(tw.BoundsError, match=str(7000 + seed)):
                kernels.pick(x, wrong, backend="c")

    with ThreadPoolExecutor(24) as pool:
        list(pool.map(work, range(24)))


@pytest.mark.parametrize("shape", [(40, 3), (2, 0)])
def test_print_matches_the_interpreter(capsys, shape):
    tw.set_num_threads(3)
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    kernels.show(x, backend="numpy")
    expected = capsys.readouterr().out.split("row")
    kernels.show(x, backend="c")
    assert len(expected) == shape[0] + 1
    assert sorted(capsys.readouterr().out.split("row")) == sorted(expected)


def test_a_stream_may_call_kernels_and_may_fail(monkeypatch):
    class Stream:
        def write(self, text):
            raise BrokenPipeError(kernels.ramp_end(1000, backend="c").item())

    monkeypatch.setattr(sys, "stdout", Stream())
    with pytest.raises(BrokenPipeError, match="999"):
        kernels.show(np.zeros((40, 3), np.float32), backend="c")
