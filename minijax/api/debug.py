"""Printing, and calling Python, from inside transformed and compiled code."""

from minijax.transforms.callbacks import debug_callback as callback
from minijax.transforms.callbacks import debug_print as print

__all__ = ["callback", "print"]
