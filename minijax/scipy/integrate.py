"""Integration of sampled values."""

from minijax.numpy.signals import trapezoid

__all__ = ["trapezoid"]
