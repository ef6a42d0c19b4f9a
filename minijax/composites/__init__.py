"""Rules that are written as traced functions, because they need loops or transformations.

Importing this package installs them on their primitives.
"""

from minijax.composites import complex, elementary, running, sorting

__all__ = ["complex", "elementary", "running", "sorting"]
