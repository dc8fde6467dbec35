"""Cramér-Rao bounds after model selection."""

import threading as _threading

import lazy_loader

# The public names are in __init__.pyi. Each loads on first use, so that `symcrb --help` is quick.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_loading = _threading.RLock()


def __getattr__(name: str) -> object:
    if name not in __all__:
        return _load(name)
    with _loading:  # two threads that import a package and its module can see it half made
        return _load(name)
