"""First-order operations by family, each with its shape, NumPy, derivative and batching rules."""
