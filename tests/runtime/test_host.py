"""The runtime as a guest in somebody else's process."""

import signal

import numpy as np
import pytest
from runtime.support import TESTS, finish, needs_proc, python, start

import tilewright as tw


def test_after_fork_even_while_another_thread_holds_the_pool():
    python("""
        check()
        kernels.spin(np.zeros(2, np.int64))
        flags = np.ones(2, np.int64)
        threading.Thread(target=kernels.spin, args=[flags], daemon=True).start()
        for _ in range(3):
            if (child := os.fork()) == 0:
                signal.signal(signal.SIGALRM, signal.default_int_handler)
                check()
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                try:
                    kernels.spin(np.ones(2, np.int64))
                except KeyboardInterrupt:
                    os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            check()
    """)  # and the process ends cleanly, with that kernel still running


def test_taking_turns_with_pytorch_and_its_floating_point_mode():
    pytest.importorskip("torch")
    python("""
        import torch
        torch.set_num_threads(2)
        x = torch.arange(1 << 20, dtype=torch.float32)
        for _ in range(20):
            assert torch.equal(torch.from_numpy(kernels.twice((x * 3).numpy())), x * 6)

        tiny = np.full(1 << 22, 1e-40, np.float32)
        for flush in False, True, False:
            torch.set_flush_denormal(flush)
            before = (tiny[:1] * 2).view(np.int32)
            for _ in range(5):
                assert (kernels.twice(tiny).view(np.int32) == before).all()
            assert (tiny[:1] * 2).view(np.int32) == before
    """)


@needs_proc
def test_printing_and_signals_need_no_memory_that_is_both_writable_and_executable():
    code = """
        import ctypes
        ctypes.CDLL(None).prctl(65, 1, 0, 0, 0)  # PR_SET_MDWE: Linux refuses such memory from here on
        before = open("/proc/self/maps").read().count("rwx")  # some builds of ctypes have made a page already
        tw.compile("kernel say(n: int):\\n    print(n)\\n").say(7)
        kernels.spin(np.zeros(2, np.int64))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            kernels.spin(np.ones(2, np.int64))
        except KeyboardInterrupt:
            print(open("/proc/self/maps").read().count("rwx") > before)
    """
    assert python(code) == "7\nFalse"


def test_ctrl_c_stops_a_kernel_under_gevent():
    pytest.importorskip("gevent")
    code = """
        import gevent
        kernels.spin(np.zeros(2, np.int64))
        signal.signal(signal.SIGALRM, signal.default_int_handler)

        def interrupted():
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                kernels.spin(np.ones(2, np.int64))
            except KeyboardInterrupt:
                return "stopped"

        print(interrupted(), gevent.spawn(interrupted).get())
    """
    assert python(code, first="from gevent import monkey; monkey.patch_all()") == "stopped stopped"


def test_ctrl_c_works_when_another_thread_made_the_first_call():
    python("""
        first = threading.Thread(target=kernels.spin, args=[np.zeros(2, np.int64)])
        first.start(), first.join()
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(0))
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        kernels.spin(np.ones(2, np.int64))
    """)


def test_the_same_bits_at_any_thread_count():
    matmul = tw.load(TESTS / "programs" / "matmul.tile").matmul
    a, b = np.random.default_rng(0).standard_normal((2, 301, 301), np.float32)
    results = set()
    for count in 1, 2, 3, 8:
        tw.set_num_threads(count)
        results.add(matmul(a, b, backend="c").tobytes())
    assert len(results) == 1
    np.testing.assert_allclose(np.frombuffer(results.pop(), np.float32), (a @ b).ravel(), atol=1e-3)


@needs_proc
def test_idle_threads_sleep_and_wake_again():
    python("""
        def others():
            tasks = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            try:
                return [open(f"/proc/self/task/{task}/status").read() for task in sorted(tasks)]
            except OSError:
                return []

        tw.set_num_threads(4)
        check()
        # Three helpers asleep, whose counts of context switches have stopped, and nobody else.
        while True:
            before = others()
            time.sleep(0.2)
            if len(before) == 3 and all("(sleeping)" in status for status in before) and others() == before:
                break
        check()

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        kernels.spin(np.zeros(2, np.int64))
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            kernels.spin(np.ones(2, np.int64))
        except KeyboardInterrupt:
            pass
    """)


@pytest.mark.parametrize(("threads", "flags"), [(1, [1]), (3, [1, 1, 1])])
def test_ctrl_c_stops_an_endless_kernel(threads, flags):
    code = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        flags = np.array({flags})

        def announce():
            while flags[0] == 1:
                time.sleep(0.001)
            os.write(1, b"running\\n")

        threading.Thread(target=announce).start()
        try:
            kernels.spin(flags)
        except KeyboardInterrupt:
            check()
            print("stopped", signal.getsignal(signal.SIGINT) is signal.default_int_handler)
    """
    process = start(code, TILEWRIGHT_NUM_THREADS=threads)
    assert process.stdout.readline() == "running\n"
    process.send_signal(signal.SIGINT)
    assert finish(process) == "stopped True"


def test_ctrl_c_stops_a_statement_of_very_many_short_sums():
    code = """
        distances = tw.compile('''
        kernel k(a: u8[M, D], mut y: u8[M, M]):
            parallel _ in range(1):
                i, j, d = axis(M), axis(M), axis(D)
                y[i, j] = 1 | sum(abs(a[i, d] - a[j, d]), d)
        ''').k
        a, y = np.zeros((30_000, 120), np.uint8), np.zeros((30_000, 30_000), np.uint8)
        signal.signal(signal.SIGALRM, lambda *_: y[0, 0] and signal.default_int_handler(0, None))
        signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
        try:
            distances(a, y)
        except KeyboardInterrupt:
            signal.setitimer(signal.ITIMER_REAL, 0)
        print(y[0, 0], y[-1, -1])
    """
    assert finish(start(code)) == "1 0"


def test_the_hosts_handler_decides_even_while_the_caller_waits_for_a_helper():
    code = """
        from runtime.support import runner

        task = '''
            static void task(tw_worker *w, const void *env) {
                if (w->is_caller) while (!__atomic_load_n((int *)env, __ATOMIC_RELAXED)) continue;
                else while (!tw_stopped(w)) __atomic_store_n((int *)env, 1, __ATOMIC_RELAXED);
            }'''
        run = runner("tw_parallel(w, task, tensors[0], 2, 2);", before=task)
        check()
        calls = []

        def handler(*_):
            check()
            calls.append(1)
            if len(calls) == 3:
                raise TimeoutError("third")
            signal.setitimer(signal.ITIMER_REAL, 0.05)

        signal.signal(signal.SIGALRM, handler)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            run([np.zeros(1, np.int32)], [])
        except TimeoutError as error:
            print(error)
    """
    assert python(code) == "third"


@needs_proc
def test_large_buffers_are_given_back():
    python("""
        from runtime.support import runner

        task = '''
            static void task(tw_worker *w, const void *env) {
                char *data = tw_reserve(w, 0, 100 << 20, 1);
                for (int i = 0; i < 100 << 20; i += 4096) data[i] = 1;
                __atomic_fetch_add((int *)env, 1, __ATOMIC_RELAXED);
                while (__atomic_load_n((int *)env, __ATOMIC_RELAXED) < 2) continue;
            }'''
        run = runner("tw_parallel(w, task, tensors[0], 2, 2);", before=task)
        before = resident_megabytes()
        run([np.zeros(1, np.int32)], [])
        assert resident_megabytes() < before + 20
    """)


@needs_proc
@pytest.mark.parametrize("calls", [50_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_calls_leak_nothing(calls):
    python(f"""
        def work(calls):
            for n in range(calls):
                kernels.ramp_end(10 + n % 3)
                if n % 100 == 0:
                    try:
                        kernels.ramp_end(2**55)
                    except MemoryError:
                        pass
            return resident_megabytes(), sys.getallocatedblocks(), len(os.listdir("/proc/self/fd"))

        before, after = work(5000), work({calls})
        assert after[0] < before[0] + 1 and after[1] < before[1] + 200 and after[2] == before[2], (before, after)
    """)
