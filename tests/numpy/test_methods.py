"""Operators, methods and protocols of `Array`."""

import numpy as np
import pytest

import minijax
import minijax.numpy as jnp
from minijax.core.errors import ConcretizationTypeError

VALUES = np.float32([[3, 1, 2], [0, 5, 4]])


@pytest.mark.parametrize(
    "use",
    [
        lambda x: (x.T, x.mT, x.real, x.imag, x.conj(), x.copy(), x.flatten("F"), x.ravel()),
        lambda x: (x.reshape(3, 2), x.reshape((-1,)), x.reshape(6), x[0, :1].reshape(())),
        lambda x: (x.transpose(), x.transpose(1, 0), x.transpose([1, 0]), x[0].transpose(0)),
        lambda x: (x.transpose(None), x.swapaxes(0, 1), x[None].squeeze(0), x.repeat(2, 1)),
        lambda x: (x.sum(0), x.prod(), x.max(1), x.min(), x.mean(), x.var(0), x.std(ddof=1)),
        lambda x: (x.all(), x.any(0), x.argmax(), x.argmin(1), x.cumsum(), x.cumprod(1)),
        lambda x: (x.clip(1, 3), x.clip(max=2), (x / 7).round(2), x.astype("int8")),
        lambda x: (x.argsort(), x.take(1, 1), x.diagonal(), x.trace(), *x.nonzero()),
        lambda x: (x.dot(x.T), x @ x.T, VALUES @ x.T, x.compress(np.array([False, True]), 0)),
        lambda x: (x.itemsize, x.nbytes, x.item(4), x.item(0, 2), x.tolist(), *x, *reversed(x)),
        lambda x: (-x, +x, abs(-x), ~(x > 2), *divmod(x, 2), *divmod(7, x + 1), VALUES - x),
    ],
)
def test_methods_agree_with_numpy(use):
    for got, want in zip(use(jnp.array(VALUES)), use(VALUES), strict=True):
        assert np.shape(got) == np.shape(want)
        np.testing.assert_allclose(got, want, rtol=1e-6)


def test_python_numbers_take_the_type_of_the_array():
    half, weak = jnp.ones(2, jnp.float16), jnp.asarray(1.0)
    assert [(x.dtype, x.weak_type) for x in (half * 2.5, 1 - half, weak / 2)] == [
        (np.float16, False),
        (np.float16, False),
        (np.float32, True),
    ]
    assert isinstance(np.float32(2) * half, minijax.Array)


def test_unknown_operands_get_their_turn():
    class Other:
        def __radd__(self, array):
            return "reflected"

    x = jnp.ones(2)
    assert x + Other() == "reflected"
    assert (x == None) is False  # noqa: E711
    assert (x != "text") is True


@pytest.mark.parametrize("use", [lambda x: x + [1], lambda x: [1] * x, lambda x: x == (1,)])  # noqa: RUF005
def test_containers_are_refused(use):
    with pytest.raises(TypeError, match="unsupported operand"):
        use(jnp.array(2))


def test_arrays_are_immutable_and_unhashable():
    x = jnp.ones(2)
    with pytest.raises(TypeError, match=r"x\.at\[i\]\.set"):
        x[0] = 2
    for use in (hash, minijax.jit(hash)):
        with pytest.raises(TypeError, match="unhashable"):
            use(x)


def test_python_protocols():
    x = jnp.array([1.5, 2.5])
    assert 2.5 in x
    assert 2 not in x
    assert repr(round(x)) == "Array([2, 2], dtype=int32)"
    assert jnp.array(VALUES).T.tobytes() == VALUES.T.tobytes()
    with pytest.raises(TypeError, match="0-d"):
        iter(x[0])


@pytest.mark.parametrize("method", ["item", "tolist", "tobytes", "devices", "__dlpack__"])
def test_traced_values_have_no_contents(method):
    with pytest.raises(ConcretizationTypeError, match=method):
        minijax.jit(lambda x: getattr(x, method)())(1.0)


def test_placement():
    x = jnp.ones(2)
    assert x.devices() == x.sharding.device_set == {x.device}
    assert x.addressable_data(0) is x
    assert not minijax.jit(lambda x: hasattr(x, "sharding"))(x)


def test_view_refuses_a_partial_item():
    with pytest.raises(ValueError, match="last axis"):
        jnp.ones(3, jnp.uint8).view("uint16")


def test_dlpack_shares_memory_and_protects_it():
    x = jnp.array(VALUES)
    shared = np.from_dlpack(x)
    assert shared.ctypes.data == x.unsafe_buffer_pointer()
    assert not shared.flags.writeable
    assert not np.shares_memory(np.from_dlpack(x, copy=True), shared)


def test_dlpack_copies_a_strided_view():
    view = jnp.broadcast_to(jnp.array(VALUES), (2, 2, 3))
    np.testing.assert_array_equal(np.from_dlpack(view), [VALUES, VALUES])
    with pytest.raises(BufferError, match="copy"):
        view.__dlpack__(copy=False)


def test_array_api_namespace():
    x = jnp.ones(2)
    assert x.__array_namespace__(api_version="2024.12") is jnp
    with pytest.raises(ValueError, match=r"2021\.12"):
        x.__array_namespace__(api_version="2021.12")
    info = jnp.__array_namespace_info__()
    assert info.default_dtypes()["indexing"] == np.int32
    assert set(info.dtypes(kind="signed integer")) == {"int8", "int16", "int32"}


def test_clone_outlives_its_source():
    x = jnp.arange(3)
    clone = x.clone()
    x.delete()
    assert clone.tolist() == [0, 1, 2]
