"""Transformations as interpreters, and the primitives that contain functions."""
