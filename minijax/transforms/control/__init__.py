"""Branches and loops that stay single equations in a jaxpr, and become native control flow."""

from minijax.transforms.control import divergence  # noqa: F401 (it completes two batching rules)
