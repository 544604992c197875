import os
import stat
import time
from pathlib import Path

import pytest

import tilewright as tw
from tilewright.backends import cache

pytestmark = pytest.mark.usefixtures("folder")


def age(path, hours):
    then = time.time() - 3600 * hours
    os.utime(path, (then, then))


def test_what_is_written_is_read():
    assert cache.read("a") is None
    for data in b"first", b"", bytes(range(256)):
        cache.write("a", data)
        assert cache.read("a") == data
    assert cache.read("../a") is None


def test_every_truncation_and_every_changed_byte_is_a_miss():
    path = Path(cache.write("a", b"some data"))
    whole = path.read_bytes()
    for place in range(len(whole)):
        for damaged in whole[:place], whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :]:
            path.write_bytes(damaged)
            assert cache.read("a") is None
            assert cache.find("a", ".bin") is None


def test_an_entry_under_another_name_is_a_miss():
    os.replace(cache.write("a", b"one"), cache.write("b", b"two"))
    assert cache.read("b") is None


def test_it_is_private_whatever_the_umask(folder):
    umask = os.umask(0)
    try:
        path = cache.write("a", b"data")
    finally:
        os.umask(umask)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert stat.S_IMODE(os.stat(path).st_mode) == 0o600


def test_an_entry_that_others_could_have_written_is_a_miss():
    os.chmod(cache.write("a", b"data"), 0o666)
    assert cache.read("a") is None


def test_a_shared_folder_gets_a_private_one_inside(folder):
    folder.mkdir()
    folder.chmod(0o777)
    inner = Path(cache.write("a", b"data")).parent
    assert inner.parent == folder
    assert stat.S_IMODE(inner.stat().st_mode) == 0o700
    assert cache.read("a") == b"data"


def test_caching_goes_on_after_everything_is_made_group_writable(folder):
    for _ in range(3):
        path = Path(cache.write("a", b"data"))
        assert cache.read("a") == b"data"
        assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700
        for one in folder, *folder.rglob("*"):
            one.chmod(one.stat().st_mode | stat.S_IRWXG)
        assert cache.read("a") is None  # somebody may have changed it


def test_a_link_in_place_of_the_private_folder_is_not_followed(folder, tmp_path):
    folder.mkdir()
    folder.chmod(0o777)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    elsewhere.chmod(0o775)
    (folder / f"tilewright-{os.geteuid()}").symlink_to(elsewhere)
    with pytest.warns(RuntimeWarning, match="without its cache"):
        assert cache.write("a", b"data") is None
    assert stat.S_IMODE(elsewhere.stat().st_mode) == 0o775


def test_another_users_folder_is_not_trusted(monkeypatch):
    cache.write("a", b"data")
    other = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other)
    with pytest.warns(RuntimeWarning, match="without its cache"):
        assert cache.read("a") is None


def test_the_entries_longest_unused_go_first(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "1")
    for hours, key in (5, "a"), (4, "b"), (3, "c"):
        age(cache.write(key, bytes(300_000)), hours)
    cache.read("a")
    cache.write("d", bytes(300_000))
    assert [key for key in "abcd" if cache.read(key)] == ["a", "c", "d"]
    assert cache.info().size <= cache.info().limit == 2**20


def test_a_bad_limit_is_named(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "lots")
    with pytest.raises(tw.TileError, match=r"TILEWRIGHT_CACHE_MB.*'lots'"):
        cache.info()


def test_what_a_killed_writer_left_is_removed_once_it_is_old():
    path = cache.write("a", b"data")
    old, recent = Path(f"{path}.01.tmp"), Path(f"{path}.02.tmp")
    old.touch()
    recent.touch()
    age(old, 2)
    cache.write("b", b"data")
    assert (old.exists(), recent.exists()) == (False, True)


def test_clear_leaves_other_files(folder):
    cache.write("a", b"data")
    cache.write_log("text")
    (folder / "mine.so").write_text("keep")
    assert cache.info()[:2] == (str(folder), 2)
    assert cache.clear() == 2
    assert os.listdir(folder) == ["mine.so"]


def test_an_unusable_folder_is_an_empty_cache(folder):
    folder.write_text("a file")
    assert (cache.write("a", b"data"), cache.read("a"), cache.info().entries, cache.clear()) == (None, None, 0, 0)


def test_the_default_is_the_users_cache_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("TILEWRIGHT_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    path = Path(cache.info().path)
    assert path.name == "tilewright"
    assert path.is_relative_to(tmp_path)
