"""`explain`: every stage of a function's compilation, with nothing run."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from minijax.backends.pipeline import PLATFORM_RULES
from minijax.core.source import entry_point
from minijax.insight.kernels import KernelInfo, describe_kernels
from minijax.insight.subjects import Subject, subject_of
from minijax.lowering.hlo.text import as_text
from minijax.lowering.passes.reports import PassReport


class Explanation:
    """The stages of one compilation as text, with its passes and its kernels."""

    def __init__(self, subject: Subject, platform: str) -> None:
        self.name, self.platform = subject.compiled.name, platform
        self.passes: list[PassReport] = []
        self._jaxpr = subject.compiled.jaxpr
        self._pipeline = subject.compiled.pipeline(platform, subject.schedules, self.passes)
        self._described = describe_kernels(self._pipeline)
        self.kernels: list[KernelInfo] = [each.info for each in self._described]
        on_gpu = platform == "gpu"
        self.temp_bytes: int = (
            self._pipeline.gpu_program if on_gpu else self._pipeline.program
        ).arena_bytes

    @functools.cached_property
    def jaxpr(self) -> str:
        """Empty for a graph that was not traced."""
        return str(self._jaxpr or "")

    @functools.cached_property
    def hlo(self) -> str:
        return as_text(self._pipeline.graph)

    @functools.cached_property
    def optimized_hlo(self) -> str:
        return as_text(self._pipeline.optimized)

    @functools.cached_property
    def llvm_ir(self) -> str:
        return str(self._pipeline.module)

    @functools.cached_property
    def assembly(self) -> str:
        """For the GPU, one module of PTX."""
        return self._pipeline.assembly()


@entry_point
def explain(
    fun: Callable[..., Any], /, *args: Any, platform: str | None = None, **kwargs: Any
) -> Explanation:
    """How `jit(fun)` is compiled for arguments like these, which may be `ShapeDtypeStruct`s.

    `platform` is "cpu" or "gpu"; by default, where the call would run. "gpu" needs no GPU.
    """
    if platform is not None and platform not in PLATFORM_RULES:
        raise ValueError(f"explain: platform must be 'cpu', 'gpu' or None, not {platform!r}.")
    subject = subject_of(fun, args, kwargs)
    return Explanation(subject, platform or subject.device.platform)
