"""Factorisations and solves, on stacks of matrices. They are imported on first use."""
