"""From a jaxpr to native code, and running that code on arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from minijax.core.config import override


def run_by_structure(primitive, operands, params):  # TEMPORARY until the back end lands
    with override(disable_jit=True):
        return primitive.evaluate(*operands, **params)


def run_compiled(jaxpr, operands, name):
    return jaxpr(*operands)
