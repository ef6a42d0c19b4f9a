"""Devices. A device holds buffers and runs single operations on them, outside `jit`."""

from __future__ import annotations

import contextvars
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from minijax.core.trace import Primitive


class _Quiet(threading.local):
    """A context in which NumPy gives no floating-point warning.

    Entering it costs a twentieth of what `np.errstate` does.
    """

    def __init__(self) -> None:
        self.context = contextvars.Context()
        self.context.run(np.seterr, all="ignore")
        self.inside = False


_quiet = _Quiet()


def quietly(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a NumPy function without warnings about overflow, division by zero or NaN."""
    local = _quiet
    if local.inside:
        return function(*args, **kwargs)
    local.inside = True
    try:
        return local.context.run(function, *args, **kwargs)
    finally:
        local.inside = False


class Device:
    """The host's processor. Its buffers are NumPy arrays that nothing writes to."""

    id = 0
    process_index = 0
    platform = "cpu"
    device_kind = "cpu"

    def execute(self, primitive: Primitive, buffers: Sequence[Any], params: dict[str, Any]) -> Any:
        return quietly(primitive.numpy, *buffers, **params)

    def to_host(self, buffer: Any) -> np.ndarray:
        return buffer

    def __repr__(self) -> str:
        return f"CpuDevice(id={self.id})"

    def __str__(self) -> str:
        return f"{self.platform}:{self.id}"

    def __reduce__(self) -> str:
        return "CPU"


CPU = Device()


def devices(backend: str | None = None) -> list[Device]:
    """All devices of a platform."""
    if backend not in (None, "cpu"):
        raise RuntimeError(f"Unknown backend {backend!r}: minijax has the platform 'cpu'.")
    return [CPU]
