"""`scipy.sparse`, which here is only its iterative solvers."""

from minijax.scipy.sparse import linalg

__all__ = ["linalg"]
