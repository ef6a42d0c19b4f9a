"""Choosing what the backward pass computes again."""

from typing import Any

from minijax.api.options import checkpoint_policies
from minijax.transforms.remat import checkpoint

__all__ = ["checkpoint", "checkpoint_name", "checkpoint_policies", "remat"]

remat = checkpoint


def checkpoint_name(x: Any, name: str) -> Any:
    """`x` itself. The name is for a policy, and under every policy only inputs are saved."""
    return x
