"""minijax: JAX's programming model, with its whole compiler in readable Python."""

from minijax import composites, lax, numpy
from minijax.core.abstract import ShapeDtypeStruct
from minijax.core.array import Array
from minijax.core.config import config
from minijax.transforms.autodiff import grad, jvp, linear_transpose, linearize, value_and_grad, vjp
from minijax.transforms.custom_derivatives import custom_jvp, custom_vjp
from minijax.transforms.inspection import disable_jit, eval_shape, make_jaxpr
from minijax.transforms.jacobians import hessian, jacfwd, jacrev
from minijax.transforms.jit import jit
from minijax.transforms.remat import checkpoint
from minijax.transforms.vmap import vmap
