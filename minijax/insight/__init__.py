"""Seeing what the compiler did: `explain` and `profile`. The package itself is internal."""
