import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from tilewright.cli import main

PROGRAMS = Path(__file__).parents[1] / "programs"
KERNELS = [
    (file.name, name)
    for file in sorted(PROGRAMS.glob("*.tile"))
    for name in re.findall(r"(?m)^kernel (\w+)", file.read_text())
]


def test_check_reports_every_file(cli):
    assert cli("check rows.tile conv.tile") == ""
    errors = cli("check rejected/missing_colon.tile rows.tile absent.tile rejected/racing_sum.tile", 1)
    assert re.search(r"(?s)missing_colon.tile:\d+:\d+: ParseError.*absent.tile.*RaceError", errors)


def test_the_exit_status_of_a_real_process():
    file = PROGRAMS / "rejected" / "float_index.tile"
    done = subprocess.run([sys.executable, "-m", "tilewright", "check", file], capture_output=True, text=True)
    assert done.returncode == 1 and "TileTypeError" in done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize("file, kernel", KERNELS)
def test_emit_needs_no_options(cli, file, kernel):
    assert f"kernel {kernel}" in cli(f"emit {file} {kernel} --stage ir")
    assert "tw_kernel" in cli(f"emit {file} {kernel}")


def test_emit_takes_types_layouts_and_constants(cli):
    plain = cli("emit conv.tile conv2d --stage ir")
    chosen = cli("emit conv.tile conv2d --stage ir --type T=f64 --layout L=nChw16c stride=77 --size R=3")
    assert all(word in chosen and word not in plain for word in ("f64", "nChw16c", "77"))
    assert "tanh" in cli("emit matmul.tile dense --stage ir activation=tanh --shape bias=7")


def test_sizes_are_made_up_to_fit_formulas_and_conditions(cli):
    Path("k.tile").write_text("""
const PAD = 2
layout P[B](k, n) = [n // B, k, n % B]
kernel k[T: float](x: T[G * K, N + PAD] in P[2 * lanes(T)], z: T[N], G: int):
    require N <= 64, "too long"
""")
    assert re.match(r"k\(x=f32\[192, 66\] in P\[\d+\], z=f32\[64\], G=3\)", cli("explain k.tile k G=3"))


def test_run(cli, backend):
    x, gain = np.arange(6, dtype=np.float32).reshape(2, 3), np.ones(3, np.float32)
    np.save("x.npy", x)
    np.save("gain.npy", gain)
    cli("run rows.tile rms_norm x.npy -o y.npy gain=gain.npy eps=0.5")
    np.testing.assert_allclose(np.load("y.npy"), x / np.sqrt((x * x).mean(1, keepdims=True) + 0.5), rtol=1e-6)
    cli("run rows.tile best x.npy -o both.npz")
    assert np.load("both.npz")["index"].tolist() == [2, 2]
    assert "value: float32[2]\n[2. 5.]" in cli("run rows.tile best x.npy")


def test_a_layout_never_moves_the_axes_of_a_file(cli):
    Path("k.tile").write_text("kernel k(x: f32[C, R], z: f32[N, H, W, C]) -> (y: i64[1]):\n    y[0] = 10 * R + H")
    np.save("x.npy", np.zeros((2, 3), np.float32))
    np.save("z.npy", np.zeros((1, 4, 5, 2), np.float32))
    assert "[34]" in cli("run k.tile k x.npy z.npy --layout x=ColMajor --layout z=nChw8c --backend numpy")


def test_run_saves_mut_tensors(cli):
    np.save("values.npy", np.ones(2, np.float32))
    np.save("places.npy", np.array([2, 0]))
    np.save("y.npy", np.zeros(3, np.float32))
    cli("run indexing.tile scatter values.npy places.npy y.npy -o new.npy --backend numpy")
    assert np.load("new.npy").tolist() == [1, 0, 1] and not np.load("y.npy").any()


def test_bench_and_explain(cli):
    printed = cli("bench rows.tile rms_norm --shape x=2,3,40 --seconds 0")
    assert printed.startswith("rms_norm(x=f32[2, 3, 40], gain=f32[40], eps=1e-06)") and "median of" in printed
    assert "dot(a[i, k], b[k, j], k)" in cli("explain matmul.tile matmul")


def test_emit_and_explain_from_python():
    matmul, a = tw.load(PROGRAMS / "matmul.tile").matmul, np.zeros((100, 100))
    assert "double" in matmul.emit(a, a) and "f64" in matmul.emit(a, b=a, stage="ir")
    assert "dot(a[i, k], b[k, j], k)" in matmul.explain(a, a, out=a.T)


def test_layout_picture(cli):
    rows = cli("layout Panels[2] --file matmul.tile --shape 2,3").splitlines()
    assert "6 elements and 2 of padding" in rows[1]
    assert [cell for row in rows[4:] for cell in row.split()[2:]] == [
        "0,0",
        "0,1",
        "1,0",
        "1,1",
        "0,2",
        ".",
        "1,2",
        ".",
    ]
    assert cli("layout nChw16c --shape 64,64,224,224").endswith("more\n")


def test_cache(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    cli("check rows.tile")
    assert str(tmp_path) in cli("cache info") and ": 0 entries" not in cli("cache info")
    assert "removed" in cli("cache clear") and ": 0 entries" in cli("cache info")


@pytest.mark.parametrize(
    "line, message",
    [
        ("emit rows.tile silu", "has no kernel silu: it has best"),
        ("emit rows.tile softmax --stage last", "the stages are ir"),
        ("emit rows.tile softmax --shape z=1", "one of (x)"),
        ("emit rows.tile softmax --shape x=big", "a shape is written like"),
        ("emit rows.tile softmax --type T=f8x", "not an element type"),
        ("emit rows.tile rms_norm eps=small", "needs a number"),
        ("emit rows.tile swiglu --shape x=4,5", "ShapeError"),
        ("run rows.tile softmax", "needs a value for x"),
        ("run rows.tile softmax absent.npy", "absent.npy"),
        ("run rows.tile softmax conv.tile", "not a .npy or .npz file"),
        ("run rows.tile best -o one.npy", "once for each"),
        ("layout nchw8", "did you mean `nChw8c`"),
        ("layout NHWC --shape 1,2", "(n, c, h, w)"),
    ],
)
def test_mistakes(cli, line, message):
    assert message in cli(line, 1)


def test_errors_go_by_their_public_names(cli):
    assert cli("run matmul.tile matmul", 1).startswith("tilewright: TileTypeError: matmul needs a value for a and b")


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert re.fullmatch(r"tilewright \d+\.\d+\S*\n", capsys.readouterr().out)
