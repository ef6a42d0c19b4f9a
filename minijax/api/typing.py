"""Types for annotations."""

from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np

from minijax.core.array import ArrayLike

__all__ = ["ArrayLike", "DTypeLike"]


@runtime_checkable
class _HasDType(Protocol):
    @property
    def dtype(self) -> np.dtype: ...


DTypeLike: TypeAlias = str | type[Any] | np.dtype | _HasDType
