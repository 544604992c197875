import shutil
import subprocess
import sys
import zipfile

from runtime.support import TESTS, python


def test_a_wheel_holds_one_package_with_its_data_and_runs(tmp_path, monkeypatch):
    source = tmp_path / "source"
    junk = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "dist", "site", "build")
    shutil.copytree(TESTS.parent, source, symlinks=True, ignore=junk)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    (path,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(path) as wheel:
        names = set(wheel.namelist())
        wheel.extractall(tmp_path / "installed")

    assert {name.split("/")[0] for name in names if ".dist-info/" not in name} == {"tilewright"}
    data = {
        f"tilewright/{file.relative_to(source)}"
        for folder in ("grammar", "dsl", "backends", "ops")
        for file in (source / folder).rglob("*")
        if file.suffix in (".py", ".lark", ".tile", ".h", ".c")
    }
    assert {"tilewright/grammar/tile.lark", "tilewright/backends/c/runtime/runtime.c"} <= data <= names

    monkeypatch.chdir(tmp_path / "installed")
    assert python("check(); print(tw.__file__)") == str(tmp_path / "installed" / "tilewright" / "__init__.py")
