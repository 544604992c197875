import threading

import numpy as np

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
        arrays = [small.empty((size // 4,), F32) for _ in range(8)]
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
