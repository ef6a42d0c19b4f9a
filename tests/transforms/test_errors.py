"""An error names the user's line, the value at fault and the cure, and hides the library."""

import re
import traceback

import numpy as np
import pytest

import minijax as jax
import minijax.numpy as jnp
from minijax import errors, grad, jit, jvp, lax, vmap
from minijax.core.config import override

X = jnp.ones(3)


def with_jvp(rule):
    f = jax.custom_jvp(jnp.sin)
    f.defjvp(rule)
    return grad(f)(1.0)


def with_vjp(fwd, bwd):
    f = jax.custom_vjp(lambda x: x["w"])
    f.defvjp(fwd, bwd)
    return grad(f)({"w": 1.0})


def leak(transformation, x):
    leaked = []
    transformation(lambda y: (leaked.append(y), y.sum())[1])(x)
    return leaked[0]


def scan_without_jit(*args):
    with jax.disable_jit():
        return lax.scan(*args)


CASES = {
    "if": (
        lambda: jit(lambda x, p: 1 if p["w"] > 0 else 2)(1, {"w": 1}),
        errors.TracerBoolConversionError,
        ["`p['w']`", "jit(<lambda>)", "lax.cond", "static_argnames"],
    ),
    "if_under_jit_of_grad": (
        lambda: jit(grad(lambda rate: rate if rate > 0 else -rate))(1.0),
        errors.TracerBoolConversionError,
        ["`rate`", "lax.cond"],
    ),
    "if_under_vmap": (
        lambda: vmap(lambda x: 1 if x else 2)(X),
        errors.TracerBoolConversionError,
        ["vmap(<lambda>)", "jnp.where"],
    ),
    "if_in_scan": (
        lambda: lax.scan(lambda total, row: (total, 1 if row else 2), 0, X),
        errors.TracerBoolConversionError,
        ["`row`", "scan(<lambda>)", "lax.cond or jnp.where."],
    ),
    "if_in_fori_loop": (
        lambda: lax.fori_loop(0, 2, lambda i, c: 1 if i else 2, 0),
        errors.TracerBoolConversionError,
        ["counter", "fori_loop(<lambda>)"],
    ),
    "if_on_a_closure": (
        lambda: jit(lambda n: lax.map(lambda x: 1 if n > 0 else 2, X))(1),
        errors.TracerBoolConversionError,
        ["`n`", "static_argnames"],
    ),
    "if_in_checkpoint": (
        lambda: jax.checkpoint(lambda mode, x: 1 if x else 2, static_argnums=0)("a", 1),
        errors.TracerBoolConversionError,
        ["`x`", "static_argnums"],
    ),
    "float": (
        lambda: grad(lambda x: float(x))(1.0),
        errors.ConcretizationTypeError,
        ["float()", "stop_gradient"],
    ),
    "range": (
        lambda: jit(lambda n: range(n))(1),
        errors.TracerIntegerConversionError,
        ["`n`", "static_argnames"],
    ),
    "shape": (lambda: jit(lambda n: jnp.zeros(n))(1), TypeError, ["`n`", "static_argnames"]),
    "constant": (
        lambda: jit(lambda: range(jnp.sum(jnp.arange(2))))(),
        errors.TracerIntegerConversionError,
        ["Python or NumPy"],
    ),
    "numpy": (
        lambda: jit(lambda x: np.sin(x))(X),
        errors.TracerArrayConversionError,
        ["`x`", "jax.numpy"],
    ),
    "mask": (lambda: jit(lambda x: x[x > 0])(X), errors.NonConcreteBooleanIndexError, ["where"]),
    "leak_from_jit": (
        lambda: jit(jnp.sin)(leak(jit, X)),
        errors.UnexpectedTracerError,
        ["jit(<lambda>)", "Return it"],
    ),
    "leak_from_grad": (
        lambda: jit(jnp.sin)(leak(grad, X)),
        errors.UnexpectedTracerError,
        ["grad(<lambda>)", "Return it"],
    ),
    "leak_from_vmap": (
        lambda: grad(jnp.sin)(leak(vmap, X)),
        errors.UnexpectedTracerError,
        ["vmap(<lambda>)", "Return it"],
    ),
    "argument": (
        lambda: jit(lambda p: p)({"name": "text"}),
        TypeError,
        ["`p['name']`", "str", "static_argnames"],
    ),
    "result": (lambda: jit(lambda: {"name": "text"})(), TypeError, ["result", "['name']", "str"]),
    "static": (
        lambda: jit(lambda sizes: 1, static_argnums=0)([1]),
        ValueError,
        ["`sizes`", "tuple"],
    ),
    "grad_of_array": (lambda: grad(jnp.sin)(X), TypeError, ["float32[3]", "Sum it"]),
    "grad_by_integer": (
        lambda: grad(lambda x, p: x, 1)(1.0, {"n": 1}),
        TypeError,
        ["`p['n']`", "int32", "allow_int"],
    ),
    "grad_by_text": (
        lambda: grad(lambda x, p: x, 1)(1.0, {"n": "text"}),
        TypeError,
        ["`p['n']`", "str"],
    ),
    "grad_of_complex": (
        lambda: grad(lambda x: x * 1j)(1.0),
        TypeError,
        ["complex64", "holomorphic"],
    ),
    "argnums": (lambda: grad(jnp.sin, 2)(1.0), TypeError, ["argnums", "1 positional"]),
    "aux": (lambda: grad(jnp.sin, has_aux=True)(1.0), TypeError, ["has_aux", "pair"]),
    "tangent": (
        lambda: jvp(lambda p: p, ({"w": X},), ({"w": 1.0},)),
        ValueError,
        ["['w']", "float32[3]", "float32[]"],
    ),
    "cotangent": (lambda: jax.vjp(jnp.sin, X)[1](1.0), ValueError, ["float32[3]", "float32[]"]),
    "vmap_sizes": (
        lambda: vmap(lambda x, p: x)(X, {"w": jnp.ones(4)}),
        ValueError,
        ["`x`", "size 3", "`p['w']`", "size 4"],
    ),
    "vmap_of_scalar": (
        lambda: vmap(lambda x, rate: x)(X, 1.0),
        ValueError,
        ["`rate`", "None in in_axes"],
    ),
    "in_axes": (lambda: vmap(jnp.sin, (0, 0))(X), ValueError, ["in_axes=(0, 0)", "2 children"]),
    "out_axes": (
        lambda: vmap(lambda x: {"y": x}, out_axes=None)(X),
        ValueError,
        ["result['y']", "out_axes"],
    ),
    "scan_carry": (
        lambda: lax.scan(lambda c, x: ({"h": c["h"][:2]}, x), {"h": X}, X),
        TypeError,
        ["carry['h'] is float32[3] in the input, but float32[2] in the output"],
    ),
    "scan_structure": (
        lambda: lax.scan(lambda c, x: ({"h": (x, x)}, x), {"h": X}, X),
        TypeError,
        ["carry['h'] is float32[3] in the input, but a tuple with 2 children"],
    ),
    "scan_structure_without_jit": (
        lambda: scan_without_jit(lambda c, x: ((c, c), x), 0.0, X),
        TypeError,
        ["carry is float32[] in the input, but a tuple"],
    ),
    "scan_pair": (lambda: lax.scan(lambda c, x: c, 0, X), TypeError, ["pair (carry, y)"]),
    "scan_lengths": (
        lambda: lax.scan(lambda c, x: (c, x), 0, (X, X[:2])),
        ValueError,
        ["`xs[0]` is float32[3]", "`xs[1]` is float32[2]"],
    ),
    "map_lengths": (
        lambda: lax.map(sum, (X, X[:2]), batch_size=2),
        ValueError,
        ["`xs[1]` is float32[2]"],
    ),
    "while_carry": (
        lambda: lax.while_loop(lambda c: True, lambda c: [c[0] > 0], [X]),
        TypeError,
        ["while_loop", "carry[0] is float32[3] in the input, but bool[3]"],
    ),
    "while_predicate": (
        lambda: lax.while_loop(lambda c: c > 0, jnp.sin, X),
        TypeError,
        ["boolean scalar", "bool[3]"],
    ),
    "fori_carry": (
        lambda: lax.fori_loop(0, 2, lambda i, c: {"h": i}, {"h": X}),
        TypeError,
        ["body of fori_loop", "value['h'] is float32[3] in the input, but int32[]"],
    ),
    "branch_types": (
        lambda: lax.cond(True, lambda: {"y": X}, lambda: {"y": 1}),
        TypeError,
        ["result['y'] is int32[] in false_fun, but float32[3] in true_fun"],
    ),
    "branch_structure": (
        lambda: lax.switch(0, [lambda: [1, None], lambda: [1, X]]),
        TypeError,
        ["result[1] is None in branch 0, but float32[3] in branch 1"],
    ),
    "predicate": (
        lambda: lax.cond(X > 0, lambda: 1, lambda: 2),
        TypeError,
        ["bool[3]", "jnp.where"],
    ),
    "jvp_rule_pair": (
        lambda: with_jvp(lambda p, t: t[0]),
        TypeError,
        ["jvp rule of sin", "(result, tangent)"],
    ),
    "jvp_rule_tangent": (
        lambda: with_jvp(lambda p, t: (p[0], X * t[0])),
        TypeError,
        ["jvp rule of sin", "float32[]", "float32[3]"],
    ),
    "jvp_rule_result": (
        lambda: with_jvp(lambda p, t: (p[0] + t[0], t[0])),
        TypeError,
        ["depends on a tangent", "primals alone"],
    ),
    "bwd_tuple": (
        lambda: with_vjp(lambda x: (x["w"], ()), lambda _, g: g),
        TypeError,
        ["bwd rule", "tuple"],
    ),
    "bwd_shape": (
        lambda: with_vjp(lambda x: (x["w"], ()), lambda _, g: ({"w": X},)),
        ValueError,
        ["['w']", "float32[]", "float32[3]"],
    ),
    "callback_derivative": (
        lambda: grad(lambda x: jax.pure_callback(np.sin, x, x))(X[0]),
        ValueError,
        ["sin", "custom_jvp"],
    ),
}


def files_in(error):
    return {frame.filename for frame in traceback.extract_tb(error.__traceback__)}


@pytest.mark.parametrize(("fail", "kind", "phrases"), CASES.values(), ids=CASES)
def test_message(fail, kind, phrases):
    with override(traceback_filtering="auto"), pytest.raises(kind) as caught:
        fail()
    message = str(caught.value)
    assert [phrase for phrase in phrases if phrase not in message] == []
    assert re.search(rf"{re.escape(__file__)}:\d+", message)
    assert files_in(caught.value) == {__file__}


def test_the_lines_of_the_use_and_of_the_origin():
    def f(x):
        positive = x > 0
        return 1 if positive else 2

    first = f.__code__.co_firstlineno
    pattern = rf"(?s)value at .*:{first + 2}, .*computed at .*:{first + 1}\."
    with pytest.raises(errors.TracerBoolConversionError, match=pattern):
        jit(f)(1)


def mismatched(x):
    return x @ jnp.ones((4, 5))


@pytest.mark.parametrize(
    "run",
    [
        lambda: jit(mismatched)(X),
        lambda: grad(mismatched)(X),
        lambda: jit(vmap(jax.jacfwd(mismatched)))(X[None]),
        lambda: lax.map(jax.checkpoint(mismatched), X[None]),
        lambda: jax.eval_shape(mismatched, X),
        lambda: jit(mismatched).lower(X),
    ],
)
def test_an_error_from_numpy_ends_at_the_users_line(run):
    with (
        override(traceback_filtering="auto"),
        pytest.raises(TypeError, match=r"\(3,\).*\(4, 5\)") as caught,
    ):
        run()
    assert files_in(caught.value) == {__file__}
    assert traceback.extract_tb(caught.value.__traceback__)[-1].name == "mismatched"
    with override(traceback_filtering="off"), pytest.raises(TypeError) as caught:
        run()
    assert len(files_in(caught.value)) > 1


def test_an_error_leaves_no_trace_in_force():
    with pytest.raises(TypeError):
        jit(vmap(grad(mismatched), axis_name="batch"))(X[None])
    assert float(jnp.sin(0.0)) == 0
