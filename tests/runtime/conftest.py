import pytest

import tilewright as tw


@pytest.fixture(autouse=True)
def restore_thread_count():
    count = tw.get_num_threads()
    yield
    tw.set_num_threads(count)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache, for this process and its children."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
