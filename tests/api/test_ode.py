import numpy as np
import pytest
import scipy.integrate

import minijax
import minijax.numpy as jnp
from minijax.api.experimental.ode import odeint
from minijax.core.config import override

TIMES = np.array([0.25, 0.5, 1.0, 2.0], np.float32)


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def decay(y, t, rate=1.0):
    return -rate * y


def test_a_driven_pendulum_matches_scipy_in_double_precision():
    def pendulum(y, t, m):
        return [y[1], -m.sin(y[0]) - 0.25 * y[1] + m.cos(t)]

    times, start = np.linspace(0, 10, 6), np.array([3.0, 0.0])
    expected = scipy.integrate.odeint(pendulum, start, times, (np,), rtol=1e-13, atol=1e-13)
    with override(enable_x64=True):
        close(odeint(pendulum, start, times, jnp, rtol=1e-11, atol=1e-11), expected, 1e-8)


def test_a_pytree_state_keeps_its_structure_and_dtypes():
    start = {"real": jnp.ones((2, 1)), "phase": 1 + 0j}
    path = odeint(lambda y, t: {"real": -y["real"], "phase": 1j * y["phase"]}, start, TIMES)
    assert (path["real"].shape, path["real"].dtype) == ((4, 2, 1), np.float32)
    close(path["real"][:, 1, 0], np.exp(TIMES[0] - TIMES))
    close(path["phase"], np.exp(1j * (TIMES - TIMES[0])))


def test_times_may_repeat_or_fall():
    times = np.array([0, 0, 1, -1], np.float32)
    close(odeint(decay, 1.0, times), np.exp(-times))
    close(odeint(decay, 1.0, times[:1]), [1])


def test_gradients_by_state_times_arguments_and_closures():
    def loss(solver, y0, times, rate, drift, power):
        return (solver(y0, times, rate, drift, power) * jnp.arange(1, 5)).sum()

    def solved(y0, times, rate, drift, power):
        return odeint(lambda y, t, p: (drift * t**power - p["rate"]) * y, y0, times, {"rate": rate})

    def exact(y0, times, rate, drift, power):
        return y0 * jnp.exp(drift * (times**2 - times[0] ** 2) / 2 - rate * (times - times[0]))

    gradient, args = minijax.grad(loss, (1, 2, 3, 4)), (1.5, TIMES, 0.7, 0.3, 1)
    actual = minijax.jit(lambda *args: gradient(solved, *args))(*args)
    for got, expected in zip(actual, gradient(exact, *args)):
        close(got, expected, 1e-4)


def test_the_gradient_is_right_where_the_solution_is_at_rest():
    close(minijax.grad(lambda y0: odeint(decay, y0, jnp.array([0.0, 3.0]))[1])(0.0), np.exp(-3))


def test_a_second_derivative():
    def final(rate):
        return odeint(decay, 1.0, jnp.array([0.0, 2.0]), rate)[1]

    close(minijax.jit(minijax.grad(minijax.grad(final)))(0.5), 4 * np.exp(-1), 1e-4)


def test_vmap_gives_each_example_its_own_steps():
    rates = np.array([0.1, 1, 30], np.float32)
    paths = minijax.vmap(lambda rate: odeint(decay, 1.0, TIMES, rate))(rates)
    close(paths, np.exp(np.outer(rates, TIMES[0] - TIMES)))


def test_jumps_are_crossed_and_hmax_finds_a_short_pulse():
    def pulse(y, t):
        return jnp.where(abs(t - 5) < 0.05, 10.0, 0.0)

    close(odeint(pulse, 0.0, jnp.array([0.0, 9.0]), hmax=0.05)[1], 1, 1e-4)


@pytest.mark.parametrize(
    ("function", "limit"),
    [
        (lambda y, t: y * y, np.inf),
        (lambda y, t: jnp.sqrt(1 - t), np.inf),
        (lambda y, t: jnp.where(t > 0.6, jnp.sin(200 * t), 0), 50),
    ],
)
def test_failure_gives_nan_from_there_on(function, limit):
    path = odeint(function, 1.0, jnp.array([0, 0.5, 2, 3]), mxstep=limit)
    assert np.isnan(path).tolist() == [False, False, True, True]


def test_bad_input():
    with pytest.raises(TypeError, match="t must be a vector"):
        odeint(decay, 1.0, jnp.arange(3))
    with pytest.raises(TypeError, match="y0 must hold floating"):
        odeint(decay, 1, TIMES)
    with pytest.raises(TypeError, match=r"returned shapes \[\(2,\)\]"):
        odeint(lambda y, t: jnp.ones(2), 1.0, TIMES)
    with pytest.raises(TypeError, match="must be complex too"):
        odeint(lambda y, t: 1j * y, 1.0, TIMES)
    with pytest.raises(ValueError, match="positive"):
        odeint(decay, 1.0, TIMES, hmax=0)
