import pickle
import threading
from contextlib import suppress

import numpy as np
import pytest

import tilewright as tw
from tilewright.tensors import pool

F32 = np.dtype(np.float32)


def test_large_buffers_are_aligned_and_reused_once_every_view_is_gone():
    first = pool.empty((300, 301), F32)
    address, view = first.ctypes.data, first[5:].T.view(np.int32)
    assert address % 64 == 0 and first.flags.writeable and first.flags.c_contiguous
    del first
    second = pool.empty((300, 301), F32)
    assert not np.shares_memory(second, view)
    del view
    assert pool.empty((301, 300), F32).ctypes.data == address


def test_the_pool_is_bounded():
    small = pool.Pool(max_bytes=1 << 20, max_buffers=4)
    for size in (40_000, 400_000, 2 << 20):
        arrays = [small.take((size // 4,), F32, size) for _ in range(8)]
        assert len({array.ctypes.data for array in arrays}) == 8
        assert len(small.buffers) <= 4
        assert small.held_bytes == sum(buffer.size for buffer in small.buffers) <= 1 << 20


def test_threads_never_get_the_same_buffer():
    intact = []

    def work(number):
        for _ in range(300):
            array = pool.empty((20_000,), F32)
            array[:] = number
            intact.append((array == number).all())

    threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(intact) == 1200 and all(intact)


def test_a_recycled_buffer_shows_nothing_of_its_last_use():
    own = pool.Pool()
    first = own.take((4596,), F32, 4 * 4596)
    first[:] = 777
    address = first.ctypes.data
    first.flags.writeable = first.base.flags.writeable = False
    del first
    second = own.take((4097,), F32, 4 * 4097)
    second[:] = 0
    assert second.ctypes.data == address and not second.base.any()


OUTPUTS = tw.compile("""
layout Panels(r, c) = [c // 8, r, c % 8]
kernel fill(x: f32[R, C], fail: bool) -> (y: f32[R, C] in Panels, z: f32[R, C]):
    parallel r in tiles(R), c in tiles(C):
        y[r, c] = x[r, c] if x[r, c] > 0
        z[r, c] = x[r, c] if x[r, c] > 0
    assert not fail
""")


@pytest.mark.parametrize("fail", [False, True])
def test_no_way_out_of_a_result_shows_an_earlier_one(backend, fail):
    secret = np.float32(777.125)
    with suppress(tw.AssertError):
        OUTPUTS.fill(np.full((300, 16), secret), fail)
    blocked, plain = OUTPUTS.fill(np.zeros((300, 15), np.float32), False)
    views = [blocked, blocked.transpose(), blocked.to(tw.ColMajor), blocked.split(0, (2, 150)), np.from_dlpack(plain)]
    assert not any(np.asarray(view).any() for view in views)
    assert secret.tobytes() not in pickle.dumps((blocked, plain), pickle.HIGHEST_PROTOCOL)


def test_a_result_that_lives_on_in_an_export_is_not_recycled(backend):
    x = np.ones((300, 16), np.float32)
    exports = [export(OUTPUTS.fill(x, False)[1]) for export in (np.from_dlpack, memoryview, pickle.PickleBuffer)]
    OUTPUTS.fill(2 * x, False)
    assert all((np.asarray(export) == 1).all() for export in exports)
