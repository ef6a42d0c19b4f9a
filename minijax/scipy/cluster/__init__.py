"""Clustering."""

from minijax.scipy.cluster import vq

__all__ = ["vq"]
