"""What it takes to add a primitive. The docstring of `Primitive` lists its rules."""

from minijax.core.abstract import ShapedArray
from minijax.core.trace import Axis, Linear, Primitive

__all__ = ["Axis", "Linear", "Primitive", "ShapedArray"]
