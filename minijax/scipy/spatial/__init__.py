"""Geometry in three dimensions."""

from minijax.scipy.spatial import transform

__all__ = ["transform"]
