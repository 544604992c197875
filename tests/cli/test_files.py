"""`run` reads what NumPy saves, and writes what it is told to."""

import errno
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16, float8_e4m3fn

SOURCE = """
kernel twice[T: number](x: T[*B]) -> (y: T[*B]):
    i = axis(B)
    y[i] = x[i] + x[i]

kernel narrow(x: bf16[N]) -> (y: bf16[N]):
    i = axis(N)
    y[i] = 2 * x[i]

kernel flat(x: f32[R, C]) -> (y: f32[R * C]):
    i = axis(R * C)
    y[i] = reshape(x, R * C)[i]

kernel axpy(x: f32[N], z: f32[N], a: f32 = 1, mut log: f32[N] | None = None) -> (file: f32[N], allow_pickle: f32[N]):
    i = axis(N)
    file[i] = a * x[i] + z[i]
    allow_pickle[i] = x[i]
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
ONES = np.ones(2, np.float32)


@pytest.fixture
def run(cli):
    Path("k.tile").write_text(SOURCE)
    np.save("ones.npy", ONES)
    return lambda line, status=0: cli(f"run k.tile {line} --backend numpy", status)


def save(path, array):
    with open(path, "wb") as file:
        np.save(file, array)


@pytest.mark.parametrize(
    "array",
    [X.astype(">f4"), X.astype(">i2"), X.astype(">f2"), np.asfortranarray(X), np.float64(3), X[:0], X.astype(bfloat16)],
    ids=["big-f32", "big-i16", "big-f16", "fortran", "0-d", "empty", "bf16"],
)
@pytest.mark.parametrize("saver", [np.save, np.savez, np.savez_compressed])
def test_each_kind_of_array(run, array, saver):
    with open("x.data", "wb") as file:
        saver(file, array)
    run("twice x.data -o y.npy")
    assert np.load("y.npy").tolist() == (2 * np.asarray(array, np.float64)).tolist()


def test_big_endian_bf16(run):
    save("little.npy", np.array([1.5, -3], bfloat16))
    data = Path("little.npy").read_bytes()
    Path("x.npy").write_bytes(data[:-4].replace(b"<V2", b">V2") + b"\x3f\xc0\xc0\x40")
    run("narrow x.npy -o y.npy")
    assert np.load("y.npy").tolist() == [3, -6]


def test_the_order_of_a_file_does_not_matter(run):
    save("x.npy", np.asfortranarray(X))
    run("flat x.npy -o y.npy")
    assert np.load("y.npy").tolist() == [0, 1, 2, 3, 4, 5]


def test_bf16_results_read_back(run, backend, cli):
    save("x.npy", np.array([1.5, np.nan, 2**100], bfloat16))
    cli("run k.tile narrow x.npy -o y.npz")
    cli("run k.tile narrow y.npz -o z.npy")
    np.testing.assert_array_equal(np.load("z.npy"), [6, np.nan, 2.0**102])


def test_f32_is_rounded_to_bf16_only_on_request(run):
    save("x.npy", np.array([1 + 2**-12], np.float32))
    assert "must have elements of type bf16" in run("narrow x.npy", 1)
    assert "[2]" in run("narrow x.npy --type x=bf16")


def test_an_archive_gives_the_array_of_the_parameters_name_or_the_chosen_one(run):
    np.savez("all.npz", z=ONES, x=3 * ONES, a=np.float32(10), other=5 * ONES)
    assert "[31. 31.]" in run("axpy all.npz all.npz all.npz")
    assert "[6. 6.]" in run("axpy x=all.npz:other z=all.npz")
    np.savez("two.npz", ONES, ONES)
    assert "it has arr_0, arr_1\nnote: choose one with x=two.npz:arr_0" in run("twice two.npz", 1)


@pytest.mark.parametrize("name", ["seed=3.npy", "x=3.npy", "a=0.5.npy", "lr=0.1,x=2", "größe:1.NPY", "plain"])
def test_any_file_name(run, name):
    save(name, 4 * ONES)
    assert "[5. 5.]" in run(f"axpy {name} ones.npy") and "[5. 5.]" in run(f"axpy z={name} x=ones.npy")


def test_a_word_that_could_be_either_of_two_files(run):
    save("x=ones.npy", 4 * ONES)
    assert "./x=ones.npy for the first" in run("twice x=ones.npy", 1)
    assert "[8. 8.]" in run("twice ./x=ones.npy") and "[2. 2.]" in run("twice x=./ones.npy")


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def archived(array):
    content = io.BytesIO()
    np.savez_compressed(content, x=array)
    return content.getvalue()


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: save("x", np.array([Trap()])), "Object arrays"),
        (lambda: Path("x").write_bytes(archived(np.array([Trap()]))), "Object arrays"),
        (lambda: Path("x").write_bytes(pickle.dumps(Trap())), "not a .npy"),
        (lambda: Path("x").write_bytes(b""), "not a .npy"),
        (lambda: Path("x").write_bytes(Path("ones.npy").read_bytes()[:-1]), "not a .npy"),
        (lambda: Path("x").write_bytes(Path("ones.npy").read_bytes().replace(b"}", b"(")), "not a .npy"),
        (lambda: Path("x").write_bytes(archived(X)[:-30]), "not a .npy"),
        (lambda: save("x", np.ones(2, float8_e4m3fn)), "V1, which kernels cannot use"),
        (lambda: save("x", np.ones(2, [("a", "u1"), ("b", "u1")])), "kernels cannot use"),
        (lambda: save("x", np.ones(2, complex)), "complex128"),
        (lambda: save("x", np.array(["1"])), "U1"),
    ],
)
@pytest.mark.parametrize("option", ["", "--type T=f32"])
def test_files_that_hold_no_numbers(run, make, message, option):
    make()
    assert message in run(f"twice x {option}", 1) and not os.path.exists("unpickled")


def test_results_go_exactly_where_they_are_sent(run):
    Path("first.out.npy").write_text("mine")
    run("axpy ones.npy ones.npy log=None -o first.out -o second.npz")
    run("axpy ones.npy ones.npy -o both.NPZ")
    assert sorted(os.listdir()) == ["both.NPZ", "first.out", "first.out.npy", "k.tile", "ones.npy", "second.npz"]
    assert np.load("first.out").tolist() == [2, 2] and Path("first.out.npy").read_text() == "mine"
    assert list(np.load("second.npz")) == ["allow_pickle"]
    both = {name: array.tolist() for name, array in np.load("both.NPZ").items()}
    assert both == {"file": [2, 2], "allow_pickle": [1, 1]}


def test_a_replaced_file_keeps_its_links_and_permissions(run):
    os.chmod("ones.npy", 0o600)
    os.symlink("ones.npy", "latest")
    run("twice ones.npy -o latest")
    assert os.path.islink("latest") and np.load("ones.npy").tolist() == [2, 2]
    assert os.stat("ones.npy").st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "second, message", [("./y.npy", "are one file"), ("absent/z.npy", "no folder absent"), (".", "is a folder")]
)
def test_a_bad_path_changes_no_file(run, second, message):
    Path("y.npy").write_text("mine")
    assert message in run(f"axpy ones.npy ones.npy -o y.npy -o {second}", 1)
    assert Path("y.npy").read_text() == "mine"


def test_a_full_disk_changes_no_file(run, monkeypatch):
    Path("y.npy").write_text("mine")
    write, written = np.lib.format.write_array, []

    def write_once(file, array, **options):
        if written:
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(write(file, array, **options))

    monkeypatch.setattr(np.lib.format, "write_array", write_once)
    assert "No space" in run("axpy ones.npy ones.npy -o y.npy -o z.npy", 1)
    assert Path("y.npy").read_text() == "mine" and sorted(os.listdir()) == ["k.tile", "ones.npy", "y.npy"]


def test_a_result_can_be_piped(run):
    words = ["run", "k.tile", "twice", "ones.npy", "-o", "/dev/stdout", "--backend", "numpy"]
    piped = subprocess.check_output([sys.executable, "-m", "tilewright", *words])
    assert np.load(io.BytesIO(piped)).tolist() == [2, 2]


def test_a_value_given_twice(run):
    assert "two values for a" in run("axpy ones.npy ones.npy a=1 a=2", 1)
