"""Functions with a `vmap` rule of their own."""

from minijax.transforms.custom_vmap import custom_vmap, sequential_vmap

__all__ = ["custom_vmap", "sequential_vmap"]
