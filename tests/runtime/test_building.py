import io
import platform
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from runtime.support import finish, needs_proc, python, runner, script, start

import tilewright as tw
from tilewright.backends.c.runtime import launcher, libraries, run_compiler, toolchain
from tilewright.backends.c.runtime.toolchain import Recipe, find_compiler

CC = str(find_compiler())
STORE_ANSWER = "*(int64_t *)tensors[0] = ANSWER;"


def answer(body=STORE_ANSWER):
    result = np.zeros(1, np.int64)
    runner(body)([result], [])
    return result[0]


@pytest.fixture(autouse=True)
def runtime_from_the_real_compiler():
    answer("")


@pytest.fixture
def builds(tmp_path, monkeypatch, folder):
    """Counts runs of the compiler."""
    log = tmp_path / "runs"
    log.touch()
    monkeypatch.setenv("CC", str(script(tmp_path / "counting cc", f'echo >> "{log}"; exec {CC} "$@"')))
    return lambda: len(log.read_text())


def test_a_warm_process_builds_nothing_and_imports_no_c_parser(builds):
    python("check()")
    assert builds() == 2
    assert (
        python("check(); print({'pycparser', 'tilewright.backends.c.runtime.run_compiler'} & set(sys.modules))")
        == "set()"
    )
    assert builds() == 2


def test_many_processes_build_one_kernel_at_once(folder):
    for process in [start("check()") for _ in range(5)]:
        finish(process)
    assert len(list(folder.glob("*.so"))) == 2
    assert not list(folder.glob("*.tmp"))


def test_many_threads_build_one_kernel_once(builds):
    python("""
        from concurrent.futures import ThreadPoolExecutor
        list(ThreadPoolExecutor(6).map(check, [1000] * 6))
    """)
    assert builds() == 2


def test_damaged_libraries_are_rebuilt(builds, folder):
    python("check()")
    first, second = folder.glob("*.so")
    first.write_bytes(first.read_bytes()[:5000])
    contents = second.read_bytes()
    second.write_bytes(contents[:4096] + bytes(4096) + contents[8192:])
    python("check()")
    python("check()")
    assert builds() == 4


def test_a_killed_build_leaves_nothing_to_load(folder, tmp_path):
    once = tmp_path / "once"
    once.touch()
    text = f"""
        if [ ! -e "{once}" ]; then exec {CC} "$@"; fi
        while [ "$1" != -o ]; do shift; done
        echo half a library > "$2"
        kill -9 $PPID
    """
    environment = {"CC": script(tmp_path / "cc", text), "TMPDIR": tmp_path}
    killed = start("check()", **environment)
    killed.communicate()
    assert killed.returncode == -9
    assert not list(folder.glob("*.so"))
    once.unlink()
    python("check()", **environment)


def test_a_read_only_cache_is_read_and_new_kernels_still_run(builds, folder):
    python("check()")
    before = sorted(folder.iterdir())
    folder.chmod(0o500)
    python("""
        def refuse(event, arguments):  # root may write anywhere
            creates = event == "open" and arguments[2] & os.O_CREAT
            if creates and os.environ["TILEWRIGHT_CACHE_DIR"] in str(arguments[0]):
                raise PermissionError
        sys.addaudithook(refuse)
        check()
        assert kernels.ramp_end(10) == 9
    """)
    folder.chmod(0o700)
    assert builds() == 3
    assert sorted(folder.iterdir()) == before


def test_no_cache_at_all(folder):
    folder.write_text("a file")
    python("check()")


def test_the_key_covers_source_flags_and_compiler(tmp_path, monkeypatch):
    def key(setting, source="int x;", flags=()):
        monkeypatch.setenv("CC", setting)
        return Recipe("a kernel", source, flags, find_compiler()).key

    one, other = script(tmp_path / "one", "true"), script(tmp_path / "other", "true")
    keys = [key(f"{one}"), key(f"{other}"), key(f"{one} -g"), key(f"{one}", "int y;"), key(f"{one}", flags=("-mavx2",))]
    keys.append(key(f"env {one}"))
    assert key(f"{one}") == keys[0]
    script(one, "true upgraded")
    keys += [key(f"{one}"), key(f"env {one}")]
    assert len(set(keys)) == len(keys)


def test_the_key_covers_the_runtimes_header(folder, monkeypatch):
    header = launcher.runtime_source("runtime.h")
    for value in 1, 2:
        monkeypatch.setattr(launcher, "runtime_source", lambda name, value=value: f"#define ANSWER {value}\n{header}")
        launcher._kernel_library.cache_clear()
        assert answer() == value
    launcher._kernel_library.cache_clear()


def test_the_key_covers_imported_files(folder, tmp_path):
    (tmp_path / "main.tile").write_text("from part import f\nkernel k(x: f32[1]) -> (y: f32[1]):\n    y[0] = f(x[0])\n")
    for factor in 2, 3:
        (tmp_path / "part.tile").write_text(f"fn f(v): return {factor} * v\n")
        assert python(f"print(tw.load({str(tmp_path / 'main.tile')!r}).k(np.ones(1, 'f4'))[0])") == f"{factor}.0"


def test_cc_may_hold_arguments(monkeypatch):
    for value in 3, 4:
        monkeypatch.setenv("CC", f"{CC} -g '-DANSWER=1 + {value}'")
        assert answer() == 1 + value


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86's features")
def test_the_target_and_not_cc_chooses_the_instructions(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TARGET", "generic")
    monkeypatch.setenv("CC", f"{CC} -march=native")
    assert answer("\n#ifndef __SSE3__\n*(int64_t *)tensors[0] = 1;\n#endif") == 1


def test_two_cpus_share_a_library_only_if_cc_cannot_have_tuned_it(tmp_path, monkeypatch):
    def keys(setting):
        monkeypatch.setenv("CC", setting)
        for cpu in "one", "another":
            monkeypatch.setattr(toolchain, "_describe_cpu", lambda cpu=cpu: cpu)
            yield Recipe("a kernel", "int x;", (), find_compiler()).key

    binary = shutil.which("true")
    assert len(set(keys(binary))) == 1
    assert len(set(keys(f"{binary} -mcpu=native"))) == 2
    assert len(set(keys(str(script(tmp_path / "cc", 'exec cc "$@" -march=native'))))) == 2


@needs_proc
def test_a_process_outlives_the_files_of_its_cache(folder, tmp_path):
    code = """
        import glob
        check()
        assert os.environ["TILEWRIGHT_CACHE_DIR"] not in open("/proc/self/maps").read()
        for path in glob.glob(os.environ["TILEWRIGHT_CACHE_DIR"] + "/*.so") * (os.environ["WARM"] == "1"):
            os.truncate(path, 0)  # to a mapping, as when another machine removes a file from a network disk
        check()
    """
    (temporary := tmp_path / "temporary").mkdir()
    for warm in 0, 1:
        python(code, TMPDIR=temporary, WARM=warm)
    assert not list(temporary.iterdir())


def test_with_no_folder_to_write_in_a_warm_cache_still_runs(monkeypatch, folder):
    body = "*(int64_t *)tensors[0] = 17;"
    answer(body)
    launcher._kernel_library.cache_clear()
    monkeypatch.setattr(libraries, "unused_paths", lambda suffix: [str(folder / "missing" / "copy.so")])
    assert answer(body) == 17


def test_a_missing_temporary_folder_is_passed_over(monkeypatch, folder):
    monkeypatch.setenv("TMPDIR", str(folder / "missing"))
    assert answer("*(int64_t *)tensors[0] = 18;") == 18


def test_a_host_that_ignores_sigchld_can_build(folder):
    python("signal.signal(signal.SIGCHLD, signal.SIG_IGN); check()")


def test_fast_math_in_cc_is_undone(monkeypatch):
    monkeypatch.setenv("CC", f"{CC} -ffast-math")
    assert answer("volatile double zero = 0; double x = zero / zero; *(int64_t *)tensors[0] = x != x;") == 1
    assert np.float32(1e-40) * np.float32(1) > 0


def test_with_no_compiler_the_error_names_the_ways_out_and_the_interpreter_works(tmp_path, folder):
    code = """
        sys.modules["ziglang"] = None
        try:
            check()
        except tw.BuildError as error:
            print(error)
        with tw.backend("numpy"):
            check(100)
    """
    message = python(code, CC=None, PATH=tmp_path)
    for words in "no C compiler", "gcc", "clang", "CC", "ziglang", 'backend="numpy"':
        assert words in message


@pytest.mark.parametrize(
    ("setting", "words"),
    [("no-such-cc -O1", "'no-such-cc', which was not found"), ("cc 'x", "not a command"), ("true", "could not build")],
)
def test_a_bad_cc_is_named(monkeypatch, folder, setting, words):
    monkeypatch.setenv("CC", setting)
    with pytest.raises(tw.BuildError, match=words):
        answer()


def test_the_compilers_output_goes_to_a_log(folder):
    with pytest.raises(tw.BuildError) as caught:
        answer("undeclared_name += 1;")
    assert "undeclared_name" not in str(caught.value)
    log = Path(re.search(r"output is in (.*\.log)", str(caught.value))[1])
    assert "undeclared_name" in log.read_text().partition("---- source ----")[0]


def test_a_kernel_that_crashes_the_optimiser_is_built_with_less_of_it(monkeypatch, tmp_path, folder):
    crash = "echo 'internal compiler error. Please submit a full bug report'; exit 1"
    text = f'case "$*" in *-O1) exec {CC} "$@";; esac; {crash}'
    monkeypatch.setenv("CC", str(script(tmp_path / "crashing cc", text)))
    assert answer("*(int64_t *)tensors[0] = 7;") == 7


def test_a_library_that_cannot_be_loaded(folder):
    with pytest.raises(tw.BuildError, match=r"cannot load|could not build"):
        answer("extern void defined_nowhere(void); defined_nowhere();")


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_slow_build_tells_only_a_terminal(folder, monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(run_compiler, "PATIENCE_SECONDS", 0)
    assert answer(f"*(int64_t *)tensors[0] = {int(is_terminal)};") == is_terminal
    assert ("compiling a kernel" in stream.getvalue()) == is_terminal


@pytest.mark.parametrize("name", ["gcc", "clang"])
def test_each_compiler_builds_the_runtime(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    python("check()", CC=name)


@pytest.mark.slow
def test_ziglang_stands_in_for_a_compiler(tmp_path):
    package = pytest.importorskip("ziglang")

    python("check()", CC=None, PATH=tmp_path, PYTHONPATH=Path(package.__file__).parents[1])
