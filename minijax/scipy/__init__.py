"""SciPy's API on minijax arrays. Each submodule is imported on first use."""

import importlib
from types import ModuleType

__all__ = [
    *("cluster", "fft", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal"),
    *("sparse", "spatial", "special", "stats"),
]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module 'minijax.scipy' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
