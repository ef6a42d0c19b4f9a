import array
import collections
import io

import numpy as np
import pytest

import minijax
import minijax.numpy as jnp
from minijax.core.errors import ConcretizationTypeError


@pytest.mark.parametrize(
    "convert",
    [
        jnp.array,
        jnp.asarray,
        jnp.copy,
        jnp.ravel,
        lambda x: jnp.astype(x, "float32"),
        lambda x: jnp.full(2, x),
        lambda x: jnp.frombuffer(x, "float32"),
        lambda x: jnp.asarray(memoryview(x)),
        lambda x: jnp.from_dlpack(x, copy=True),
    ],
)
def test_a_numpy_source_is_copied(convert):
    source = np.ones(2, np.float32)
    result = convert(source)
    source[:] = 5
    assert result.tolist() == [1, 1]


def test_from_dlpack_shares_memory():
    source = np.ones(4, np.float32)
    assert np.shares_memory(np.asarray(jnp.from_dlpack(source)), source)
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jnp.from_dlpack(np.ones(4), copy=False)


def test_a_copy_outlives_its_original():
    original = jnp.arange(3)
    copies = [jnp.array(original), jnp.copy(original), jnp.astype(original, int, copy=True)]
    original.delete()
    assert [each.tolist() for each in copies] == [[0, 1, 2]] * 3


@pytest.mark.parametrize(
    ("value", "dtype", "weak"),
    [
        (1, "int32", True), (True, "bool", False), (np.float64(1), "float32", False),
        ([], "float32", False), ([1, 2.0], "float32", False), ([True, 1j], "complex64", False),
        ([np.int8(1), 2], "int8", False), ([np.ones(2, "float16"), (1, 2.0)], "float16", False),
        (range(3), "int32", False), (array.array("h", [1]), "int16", False),
    ],
)  # fmt: skip
def test_inferred_types(value, dtype, weak):
    result = jnp.array(value)
    assert (result.dtype, result.weak_type) == (dtype, weak)
    np.testing.assert_array_equal(result, np.array(value))


def test_other_sources(tmp_path):
    np.arange(3, dtype=np.int16).tofile(tmp_path / "numbers")
    assert jnp.fromfile(tmp_path / "numbers", "int16").tolist() == [0, 1, 2]
    assert jnp.fromiter(io.StringIO("1\n2"), int).tolist() == [1, 2]
    assert jnp.fromstring("1, 2.5", sep=",").tolist() == [1, 2.5]


def test_large_python_numbers_fill_exactly():
    assert jnp.full(1, 2**32 - 1, "uint32").tolist() == [2**32 - 1]
    assert jnp.arange(2**31, 2**31 + 2, dtype="uint32").tolist() == [2**31, 2**31 + 1]


def test_ranges_are_not_stored_as_constants():
    assert not minijax.make_jaxpr(lambda: jnp.arange(3, 1000) + jnp.linspace(0, 1, 997))().consts


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (lambda: jnp.array([1, None]), ValueError, "None"),
        (lambda: jnp.array("a"), TypeError, "not a valid JAX type"),
        (lambda: jnp.array([2**31]), OverflowError, "int32"),
        (lambda: jnp.array([jnp.ones(1), jnp.ones(2)]), TypeError, "one shape"),
        (lambda: jnp.zeros(2.0), TypeError, "must be integers"),
        (lambda: minijax.jit(jnp.zeros)(2), TypeError, "concrete value"),
        (lambda: minijax.jit(jnp.arange)(2), ConcretizationTypeError, "arange"),
        (lambda: minijax.jit(jnp.nonzero)(jnp.ones(2)), ConcretizationTypeError, "size="),
        (lambda: jnp.reshape(jnp.ones(5), (2, -1)), TypeError, "cannot reshape"),
        (lambda: jnp.concatenate([[1], [2]]), TypeError, "requires ndarray"),
        (lambda: jnp.split(jnp.ones(5), 2), ValueError, "equal division"),
        (lambda: jnp.pad(jnp.ones(2), 1, "edge", end_values=1), ValueError, "end_values"),
        (lambda: jnp.put(jnp.ones(2), 0, 1), ValueError, "inplace=False"),
    ],
)
def test_bad_arguments(function, error, words):
    with pytest.raises(error, match=words):
        function()


def test_the_dlpack_module_shares_memory_unless_told_to_copy():
    source = np.arange(6, dtype=np.float32)
    assert np.shares_memory(minijax.dlpack.from_dlpack(source), source)
    assert not np.shares_memory(minijax.dlpack.from_dlpack(source, copy=True), source)
    asked = [jnp.bool, jnp.float16, jnp.complex64, jnp.bfloat16, minijax.random.key(0).dtype]
    assert [*map(minijax.dlpack.is_supported_dtype, asked)] == [True, True, True, False, False]


def test_a_deque_is_a_sequence():
    recent = collections.deque([1.0, 2.0, 3.0], maxlen=2)
    np.testing.assert_array_equal(jnp.array(recent), np.float32([2, 3]), strict=True)
