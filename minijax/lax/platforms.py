"""Choosing between versions of a function that are written for different hardware."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from minijax.core.devices import devices

__all__ = ["platform_dependent"]


def platform_dependent(
    *args: Any, default: Callable[..., Any] | None = None, **per_platform: Callable[..., Any]
) -> Any:
    """Call the function named for the default device's platform, such as `cpu=`, or `default`."""
    platform = devices()[0].platform
    chosen = per_platform.get(platform, default)
    if chosen is None:
        raise ValueError(f"platform_dependent: no function for {platform}, and no default.")
    return chosen(*args)
