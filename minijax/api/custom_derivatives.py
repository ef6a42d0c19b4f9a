"""Functions with derivative rules of their own."""

from minijax.transforms.custom_derivatives import custom_jvp, custom_vjp
from minijax.transforms.implicit import closure_convert

__all__ = ["closure_convert", "custom_jvp", "custom_vjp"]
