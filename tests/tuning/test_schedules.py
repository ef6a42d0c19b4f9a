"""Any legal schedule gives the right answer, and any other is refused."""

import dataclasses
import random

import hypothesis
import numpy as np
import pytest
from hypothesis import strategies

import minijax
import minijax.numpy as jnp
from minijax import lax
from minijax.tuning import KernelSchedule, NestSchedule, ProductSchedule, ScheduleError
from tests.fuzz.checking import check, for_each_program
from tests.fuzz.guards import guarded
from tests.fuzz.schedules import random_schedules


def whole(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def convolution(x, w, bias):
    return jnp.maximum(lax.conv_general_dilated(x, w, (1, 2), "SAME") + bias[:, None, None], 0)


def centred(x):
    return (x - x.max(-1, keepdims=True)) * x.sum(-1, keepdims=True)


CASES = {
    "map": (lambda x, y: x * y.transpose(2, 0, 1) + 1, whole(37, 9, 21), whole(9, 21, 37)),
    "rows": (centred, whole(5, 13, 67)),
    "columns": (lambda x: (x.sum((0, 2)), lax.cummax(x, 1)), whole(7, 33, 19)),
    "stencil": (lambda x: jnp.pad(x, 1)[2:, :-2] - jnp.pad(x, 1)[:-2, 2:], whole(41, 53)),
    "scatter": (lambda x, i: x.at[i].set(x[:9] + 1), whole(40, 35), whole(9, dtype=np.int32)),
    "product": (lambda x, y: x @ y + 1, whole(3, 50, 330), whole(3, 330, 96)),
    "transposed": (lambda x, y: x.T[1:] @ y.T, whole(41, 333), whole(270, 41)),
    "integers": (jnp.matmul, whole(33, 65, dtype=np.int32), whole(65, 17, dtype=np.int32)),
    "convolution": (convolution, whole(2, 5, 11, 23), whole(18, 5, 3, 3), whole(18)),
}


def run_with(schedules, function, *args):
    return minijax.jit(lambda *xs: function(*xs), compiler_options={"schedules": schedules})(*args)


@pytest.mark.parametrize("name", CASES)
@hypothesis.settings(max_examples=8, deadline=None, database=None, derandomize=True)
@hypothesis.given(seed=strategies.integers(0, 2**32))
def test_any_legal_schedule_is_right(name, seed):
    function, *args = CASES[name]
    with random_schedules(random.Random(seed)) as drawn, guarded():
        actual = run_with({}, function, *args)
    assert drawn
    np.testing.assert_equal(
        minijax.device_get(actual), minijax.device_get(function(*map(jnp.array, args)))
    )


def test_random_programs_under_random_schedules():
    def visit(program):
        outcome = check(program)
        assert not outcome.failed, f"{program!r}\n{drawn[-8:]}\n{outcome.message}"

    with random_schedules(random.Random(0)) as drawn:
        for_each_program(40, 9, visit)
    assert len(drawn) > 40


@pytest.mark.parametrize("name", CASES)
def test_the_default_schedule_can_be_given_back(name):
    function, *args = CASES[name]
    schedules = {x.number: x.schedule for x in minijax.explain(function, *args).kernels}
    np.testing.assert_equal(
        *minijax.device_get([run_with(x, function, *args) for x in (schedules, {})])
    )


def test_a_schedule_by_hand_shapes_the_code():
    def code(**choices):
        schedule = KernelSchedule(split=4096, nests=[NestSchedule(**choices)])
        function = minijax.jit(jnp.negative, compiler_options={"schedules": {0: schedule}})
        explanation = minijax.explain(function, whole(4096))
        assert explanation.kernels[0].schedule == schedule
        return explanation.llvm_ir

    assert "fneg <64 x float>" in code(vectorize="i0", lanes=64)
    assert code(unroll={"i0": 4}).count("fneg float") == 4


def nest(**choices):
    return KernelSchedule(split=1, nests=[NestSchedule(**choices)])


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (KernelSchedule(split=0), "`split` must be from 1 to 40"),
        (KernelSchedule(split=1, nests=[None, None]), "has 1 nests, not 2"),
        (nest(vectorize="j"), r"no loop 'j'.*\['i0', 'i1'\]"),
        (nest(vectorize="i1"), "i1 must run in order"),
        (nest(vectorize="i0", lanes=12), "`lanes` must be one of"),
        (nest(reorder=["i0"]), "must name each"),
        (nest(vectorize="i0", unroll={"i0": 2}), "both vectorised and unrolled"),
        (nest(unroll={"i0": 1000}), "from 2 to 64"),
        ("fast", "needs a KernelSchedule"),
    ],
)
def test_an_illegal_schedule_is_refused(schedule, message):
    with pytest.raises(ScheduleError, match=f"kernel 0 is illegal.*{message}"):
        run_with({0: schedule}, lambda x: x.cumsum(1), whole(40, 50))


def test_an_illegal_product_schedule_is_refused():
    args = whole(64, 64), whole(64, 64)
    default = minijax.explain(jnp.matmul, *args).kernels[0].schedule
    assert isinstance(default, ProductSchedule)
    with pytest.raises(ScheduleError, match="`depth` must be from 1 to"):
        run_with({0: dataclasses.replace(default, depth=5000)}, jnp.matmul, *args)
    with pytest.raises(ScheduleError, match="14 by 4 needs 61 vector registers"):
        run_with({0: dataclasses.replace(default, tile_rows=14, tile_vectors=4)}, jnp.matmul, *args)
    with pytest.raises(ScheduleError, match=r"Kernel 1 takes no schedule; these do: \[0\]"):
        run_with({1: default}, jnp.matmul, *args)


@pytest.mark.parametrize(
    "choices",
    [
        {"unroll": 4},
        {"unroll": "i0"},
        {"vectorize": ["i0"]},
        {"vectorize": 0},
        {"reorder": None},
        {"lanes": 8.0},
    ],
)
def test_a_field_of_the_wrong_type_is_refused(choices):
    with pytest.raises(ScheduleError, match=r"must be|named by strings"):
        NestSchedule(**choices)


@pytest.mark.parametrize("choices", [{"parallel": [1]}, {"nests": [[]]}])
def test_a_field_that_cannot_be_hashed_is_refused(choices):
    with pytest.raises(ScheduleError, match=r"must be one of|is no NestSchedule"):
        KernelSchedule(split=1, **choices)
