"""Matrix products and the determinant."""

import minijax.numpy as jnp
from minijax.core import dtypes
from minijax.core.array import Array
from minijax.onnx.operators.precision import widened
from minijax.onnx.registry import operator


@operator("MatMul")
def matmul(x: Array, y: Array) -> Array:
    return jnp.matmul(x, y)


@operator("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    def scaled(x: Array, factor: float) -> Array:
        if factor == 1:
            return x
        return x * (int(factor) if x.aval.kind in dtypes.INTEGER and factor % 1 == 0 else factor)

    result = scaled((a.mT if transA and a.ndim > 1 else a) @ (b.mT if transB else b), alpha)
    if c is not None and beta:
        result = result + jnp.broadcast_to(scaled(c, beta), result.shape)
    return result.astype(a.dtype)


@operator("Einsum")
def einsum(*xs: Array, equation: str) -> Array:
    return jnp.einsum(equation.replace(" ", ""), *xs).astype(xs[0].dtype)


@operator("Det")
def determinant(x: Array) -> Array:
    return jnp.linalg.det(widened(x)).astype(x.dtype)
