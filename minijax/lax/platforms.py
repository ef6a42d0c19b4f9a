"""Choosing between versions of a function that are written for different hardware."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minijax.core.devices import default_place

__all__ = ["platform_dependent"]


def platform_dependent(
    *args: Any, default: Callable[..., Any] | None = None, **per_platform: Callable[..., Any]
) -> Any:
    """Call the function named for the default device's platform, `cpu=` or `cuda=`, or `default`.

    The choice is made while tracing, wherever the arguments are.
    """
    platform = default_place().device.platform
    chosen = per_platform.get(platform, default)
    if platform == "gpu":
        platform, chosen = "cuda", per_platform.get("cuda", chosen)
    if chosen is None:
        raise ValueError(f"platform_dependent: no function for {platform}, and no default.")
    return chosen(*args)
