"""Keeps the `jax` alias in the Python children of `minijax run`, which has this on PYTHONPATH.

Every child runs it, so it imports minijax only when the child imports `jax`.
"""

from __future__ import annotations

import importlib
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_ABOVE_MINIJAX = os.path.dirname(os.path.dirname(os.path.dirname(_FOLDER)))


class _AliasOnFirstUse:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name == "minijax":  # the parent's copy, which need not be installed
            return PathFinder.find_spec(name, [_ABOVE_MINIJAX])
        if name == "jax":
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        importlib.import_module("minijax").as_jax()
        return importlib.import_module("jax")

    def exec_module(self, module: ModuleType) -> None:
        pass


def _run_hidden_sitecustomize() -> None:
    """Python imports only the first `sitecustomize` that it finds, so import the next one."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _FOLDER]
    if PathFinder.find_spec("sitecustomize"):
        del sys.modules["sitecustomize"]
        importlib.import_module("sitecustomize")


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AliasOnFirstUse())
    _run_hidden_sitecustomize()
