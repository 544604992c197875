import pytest
from c.emulators import EMULATED, MACHINES, PORTABLE, Launcher

import tilewright as tw
from tilewright.backends.c import backend
from tilewright.backends.c.machine import TARGETS, detection, table


@pytest.fixture(scope="session")
def launcher(tmp_path_factory):
    return Launcher(backend.launch, lambda: tmp_path_factory.mktemp("emulated"))


@pytest.fixture
def switch_to(monkeypatch, launcher):
    """Sends calls to a row of the machine table, to its portable form, or to an emulated machine."""

    def switch(name):
        if name in MACHINES:
            MACHINES[name].need()
        monkeypatch.setattr(backend, "launch", launcher)
        monkeypatch.setattr(table, "TARGETS", (*TARGETS, *PORTABLE.values(), *EMULATED.values()))
        monkeypatch.setenv("TILEWRIGHT_TARGET", name)
        detection._choose.cache_clear()

    with tw.backend("c"):
        yield switch
    detection._choose.cache_clear()
