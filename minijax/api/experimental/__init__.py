"""What JAX keeps under `experimental`. Submodules such as `ode` are imported by name."""

from typing import Any

from minijax.api.options import enable_x64
from minijax.transforms.callbacks import io_callback

__all__ = ["disable_x64", "enable_x64", "io_callback"]


def disable_x64() -> Any:
    """Inside this block, new arrays have 32-bit dtypes."""
    return enable_x64(False)
