"""Each way to install gives the whole package, though git holds no symbolic link."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PARTS = ("grammar", "dsl", "backends", "ops")

USER_SCRIPT = """
import pickle
import numpy as np
import tilewright as tw

softmax = tw.compile("from ops.softmax import softmax").softmax
x, w = np.ones((1, 2, 3, 3), np.float32), np.ones((1, 2, 2, 2), np.float32)
for backend in ("numpy", "c"):
    assert tw.ops.conv2d(x, w, backend=backend).tolist() == [[[[8, 8], [8, 8]]]]
    assert tw.ops.softmax(w, backend=backend).ravel().tolist() == [0.5] * 8
assert softmax(w[0, 0], backend="numpy").tolist() == [[0.5, 0.5]] * 2
assert len(pickle.dumps(tw.ops.relu.__tile_fn__)) < 500, "the library travels by name"
print(tw.__file__)
"""


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def install(target, *what):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index", "--no-compile"]
    run(*pip, "--no-cache-dir", "--disable-pip-version-check", "--target", target, *what)


def run_as_user(cwd, site):
    """Gives the package's folder. Without `site.py`, the Tilewright that runs the tests is out of sight."""
    start = f"import site, sys; site.addsitedir({str(site)!r}); sys.path.append({sysconfig.get_path('purelib')!r})"
    return Path(run(sys.executable, "-S", "-E", "-c", start + USER_SCRIPT, cwd=cwd)).parent


def check_installed(site, checkout):
    expected = {
        Path(folder if folder in PARTS else "", file.relative_to(checkout / folder))
        for folder in ("tilewright", *PARTS)
        for file in (checkout / folder).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    package = site / "tilewright"
    assert {file.relative_to(package) for file in package.rglob("*") if file.is_file()} == expected
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"tilewright", "bin"}
    assert run_as_user(site.parent, site) == package


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, as a repository of one commit."""
    folder = tmp_path_factory.mktemp("repository")
    for name in ("tilewright", *PARTS):
        shutil.copytree(ROOT / name, folder / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "Makefile", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    git = ["git", "-C", folder, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "Test")
    return folder


@pytest.fixture
def checkout(repository, tmp_path):
    """As git makes it on Windows."""
    run("git", "clone", "-c", "core.symlinks=false", repository, tmp_path / "checkout")
    return tmp_path / "checkout"


def test_git_takes_no_symbolic_link(repository):
    modes = {line.split()[0] for line in run("git", "ls-files", "--stage", cwd=repository).splitlines()}
    assert modes <= {"100644", "100755"}


def test_a_clone_without_links(checkout, tmp_path):
    install(tmp_path / "site", checkout)
    check_installed(tmp_path / "site", checkout)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["--wheel", "--sdist"])
@pytest.mark.parametrize("with_links", [False, True])
def test_a_distribution(checkout, tmp_path, kind, with_links):
    if with_links:
        run("make", "links", cwd=checkout)
    run(sys.executable, "-m", "build", kind, "--no-isolation", "--outdir", tmp_path / "dist", checkout)
    (file,) = (tmp_path / "dist").iterdir()
    install(tmp_path / "site", file)
    check_installed(tmp_path / "site", checkout)


@pytest.mark.slow
def test_a_git_install(repository, checkout, tmp_path):
    install(tmp_path / "site", f"git+{repository.as_uri()}")
    check_installed(tmp_path / "site", checkout)


@pytest.mark.slow
def test_an_editable_install_with_and_without_links(checkout, tmp_path):
    install(tmp_path / "site", "--editable", checkout)
    assert run_as_user(tmp_path, tmp_path / "site") == checkout / "tilewright"
    run("make", "links", cwd=checkout)
    assert run_as_user(tmp_path, tmp_path / "site") == checkout / "tilewright"
    assert run("git", "status", "--short", cwd=checkout) == ""


@pytest.mark.slow
def test_python_started_in_a_checkout(checkout, tmp_path):
    assert run_as_user(checkout, tmp_path / "nothing") == checkout / "tilewright"
