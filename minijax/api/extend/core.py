"""The parts of a jaxpr, for programs that read or interpret one."""

from minijax.core.jaxpr import ClosedJaxpr, Jaxpr, Literal, Var, check_jaxpr
from minijax.core.jaxpr import Equation as JaxprEqn

__all__ = ["ClosedJaxpr", "Jaxpr", "JaxprEqn", "Literal", "Var", "check_jaxpr"]
