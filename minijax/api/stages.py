"""The stages between a jitted function and its native code."""

from minijax.transforms.stages import Compiled, Lowered, Traced

__all__ = ["Compiled", "Lowered", "Traced"]
