"""LLVM IR that is the same on every target: the builder, scalar operations and maths."""
