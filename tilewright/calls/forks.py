"""Lets a child carry on after a fork that came while another thread was making its first call.

Only the thread that forks lives on in the child, so a lock that another one held is never released. A first call
imports the parser, the compiler and what they need, and Python holds a lock for each module that it is importing.
Nothing here runs in the parent, which therefore never waits at a fork.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading


def _forget_abandoned_imports() -> None:
    """Removes the modules that other threads had half imported, so that the child imports them from the start."""
    # Python resets its global import lock after a fork, but not these, and has no public way to them.
    locks = vars(importlib)["_bootstrap"]._module_locks
    for name, reference in list(locks.items()):
        lock = reference()
        if lock is not None and lock.owner == threading.get_ident():
            continue
        locks.pop(name, None)
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if getattr(spec, "_initializing", False):
            _forget_package(name)


def _forget_package(package: str) -> None:
    """Its submodules go too, or the new package would lack them as attributes. Compiled ones can load only once."""
    del sys.modules[package]
    for name, module in list(sys.modules.items()):
        if name.startswith(f"{package}.") and str(getattr(module, "__file__", "")).endswith((".py", ".pyc")):
            del sys.modules[name]


def _unlock_cached_properties() -> None:
    """Before Python 3.12, a `cached_property` holds one lock, for all instances, while it computes a value."""
    for name, module in list(sys.modules.items()):
        if not name.startswith("tilewright."):
            continue
        classes = [value for value in vars(module).values() if isinstance(value, type) and value.__module__ == name]
        for own in classes:
            for attribute in vars(own).values():
                if type(attribute) is functools.cached_property:
                    vars(attribute)["lock"] = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_abandoned_imports)
    if sys.version_info < (3, 12):
        os.register_at_fork(after_in_child=_unlock_cached_properties)
