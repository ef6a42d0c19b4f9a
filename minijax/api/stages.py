"""The stages between a jitted function and its native code."""

from minijax.transforms.jit import JitFunction as Wrapped
from minijax.transforms.stages import Compiled, Lowered, Traced

__all__ = ["Compiled", "Lowered", "Traced", "Wrapped"]
