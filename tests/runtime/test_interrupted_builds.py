"""Builds that meet Ctrl-C, the death of their process, or a fork."""

import signal
import time
from pathlib import Path

import pytest
from runtime.support import PATIENCE, finish, needs_proc, python, script, start

from tilewright.backends.c.runtime.toolchain import find_compiler

CC = str(find_compiler())
GEVENT = "from gevent import monkey; monkey.patch_all()"


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.fixture
def temporary(tmp_path):
    (tmp_path / "temporary").mkdir()
    return tmp_path / "temporary"


@needs_proc
@pytest.mark.parametrize(
    ("first", "call", "stop"),
    [
        ("", "check()", signal.SIGINT),
        ("", "check()", signal.SIGKILL),
        ("", "threading.Thread(target=check, daemon=True).start(); time.sleep(1000)", signal.SIGINT),
        (GEVENT, "check()", signal.SIGINT),
        (GEVENT, "import gevent; gevent.spawn(check).join()", signal.SIGINT),
    ],
    ids=["ctrl-c", "killed", "thread", "gevent", "greenlet"],
)
def test_no_part_of_the_compiler_is_left_running(folder, tmp_path, temporary, first, call, stop):
    if first:
        pytest.importorskip("gevent")
    (pids := tmp_path / "pids").touch()
    # As gcc does, it leaves the work to a child.
    compiler = script(tmp_path / "cc", f'touch "$TMPDIR/cc.s"; sleep {2 * PATIENCE} & echo $$ $! >> "{pids}"; wait')
    code = f"signal.signal(signal.SIGINT, signal.default_int_handler); {call}"
    with start(code, first, CC=compiler, TMPDIR=temporary) as process:
        wait_until(lambda: len(pids.read_text().split()) == 4)  # a kernel's and the runtime's
        time.sleep(0.1)
        process.send_signal(stop)
        errors = process.communicate(timeout=PATIENCE)[1]
    assert stop == signal.SIGKILL or "KeyboardInterrupt" in errors
    wait_until(lambda: all(map(has_ended, pids.read_text().split())))
    if (call, stop) == ("check()", signal.SIGINT):
        assert not list(temporary.iterdir())


def test_a_child_forked_in_mid_build_neither_hangs_nor_spoils_it(folder, tmp_path, temporary):
    started, go = tmp_path / "started", tmp_path / "go"
    text = f'touch "{started}"; while [ ! -e "{go}" ]; do sleep 0.01; done; exec {CC} "$@"'
    code = f"""
        from concurrent.futures import ThreadPoolExecutor
        building = ThreadPoolExecutor().submit(check)
        while not os.path.exists("{started}"):
            time.sleep(0.01)

        if not (leaver := os.fork()):
            sys.exit()  # runs all that Python does at exit
        os.waitpid(leaver, 0)

        read_end, write_end = os.pipe()
        if not (stayer := os.fork()):
            os.read(read_end, 1)  # holds every file that the parent had open, until the parent's build is over
            check()
            os._exit(0)
        open("{go}", "w").close()
        building.result()
        os.write(write_end, b"!")
        assert os.waitpid(stayer, 0)[1] == 0
    """
    python(code, CC=script(tmp_path / "cc", text), TMPDIR=temporary)
    assert not list(temporary.iterdir())


def test_under_gevent_other_tasks_run_during_a_build_and_real_threads_can_build(folder):
    pytest.importorskip("gevent")
    code = """
        import gevent
        building = gevent.spawn(check)
        turns = 0
        while not building.ready():
            gevent.sleep(0.001)
            turns += 1
        building.get()
        print(turns > 1, gevent.get_hub().threadpool.apply(kernels.ramp_end, [10]))
    """
    assert finish(start(code, GEVENT)) == "True [9]"
