"""Stands for JAX's private package. `api/aliases.py` lists the modules that can be had from it."""
