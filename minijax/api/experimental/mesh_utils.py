"""Arranging devices for a `Mesh`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from minijax.core.devices import Device
from minijax.core.devices import devices as all_devices

__all__ = ["create_device_mesh"]


def create_device_mesh(
    mesh_shape: Sequence[int],
    devices: Sequence[Device] | None = None,
    *,
    contiguous_submeshes: bool = False,
    allow_split_physical_axes: bool = False,
) -> np.ndarray:
    """The devices in their order, as an array of `mesh_shape`. The options concern only TPUs."""
    grid = np.array(all_devices() if devices is None else devices, object)
    if grid.size != math.prod(mesh_shape):
        raise ValueError(f"create_device_mesh: {grid.size} devices do not fill {mesh_shape}.")
    return grid.reshape(mesh_shape)
