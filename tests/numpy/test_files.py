import numpy as np
import pytest

import minijax
import minijax.numpy as jnp


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "complex64"])
def test_an_array_survives_a_file(tmp_path, dtype):
    x = jnp.arange(6).reshape(2, 3).astype(dtype)
    jnp.save(tmp_path / "x.npy", x)
    loaded = jnp.load(tmp_path / "x.npy")
    assert isinstance(loaded, minijax.Array)
    assert (loaded.dtype, loaded.tolist()) == (x.dtype, x.tolist())


def test_archives_and_text_stay_numpy(tmp_path):
    jnp.savez(tmp_path / "x.npz", weights=jnp.arange(3))
    with jnp.load(tmp_path / "x.npz") as archive:
        assert archive["weights"].tolist() == [0, 1, 2]
    np.save(tmp_path / "names.npy", np.array(["a", "b"]))
    assert jnp.load(tmp_path / "names.npy").tolist() == ["a", "b"]


def test_text():
    x = jnp.array([0.125, 2])
    assert jnp.array_str(x, precision=1) == "[0.1 2. ]"
    assert jnp.array_repr(x) == "array([0.125, 2.   ], dtype=float32)"
