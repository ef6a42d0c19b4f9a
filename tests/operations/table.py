"""The table of operations: each row is tested eagerly, under jit, under grad and under vmap.

Rows live in the files `rows_*.py` beside this one, each with a list `ROWS`.
"""

import dataclasses
import importlib
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np


@dataclasses.dataclass(frozen=True)
class Row:
    name: str
    function: Callable  # of arrays alone; returns an array or a pytree of arrays
    reference: Callable  # the same function of NumPy arrays; its dtypes are not compared
    inputs: tuple  # for each argument, an array or a function from a generator to one
    dtype: object = None  # of the first result, if it should be checked
    grad: bool = True  # False where finite differences mean nothing
    traceable: bool = True  # False where the result's shape depends on the values
    tolerance: float = 2e-5

    def sample(self, seed=0):
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), seed])
        return [make(rng) if callable(make) else np.asarray(make) for make in self.inputs]


def normal(*shape, dtype=np.float32):
    def make(rng):
        values = rng.standard_normal(shape)
        if np.dtype(dtype).kind == "c":
            values = values + 1j * rng.standard_normal(shape)
        return np.asarray(values).astype(dtype)

    return make


def uniform(low, high, *shape, dtype=np.float32):
    return lambda rng: np.asarray(rng.uniform(low, high, shape)).astype(dtype)


def integers(low, high, *shape, dtype=np.int32):
    return lambda rng: np.asarray(rng.integers(low, high, shape)).astype(dtype)


def booleans(*shape):
    return lambda rng: np.asarray(rng.random(shape) < 0.5)


def all_rows():
    files = sorted(Path(__file__).parent.glob("rows_*.py"))
    modules = [importlib.import_module(f"tests.operations.{file.stem}") for file in files]
    return {
        f"{file.stem.removeprefix('rows_')}:{row.name}": row
        for file, module in zip(files, modules)
        for row in module.ROWS
    }
