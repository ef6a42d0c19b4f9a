"""Two ways to propose the next setting, given those that have been measured, the fastest first."""

from __future__ import annotations

import random
from collections.abc import Callable, Sequence
from typing import Any

from minijax.tuning.space import Setting, Space

POPULATION = 6
CROSSOVER, SECOND_MUTATION, SMALL_STEP = 0.5, 0.35, 0.7  # probabilities


def at_random(space: Space, ranked: Sequence[Setting], generator: random.Random) -> Setting:
    return {name: generator.choice(values) for name, values in space.knobs.items()}


def _mutated(value: Any, values: Sequence[Any], generator: random.Random) -> Any:
    others = [each for each in values if each != value] or [value]
    if type(value) is int and generator.random() < SMALL_STEP:
        others = sorted(others, key=lambda each: max(each / value, value / each))[:3]
    return generator.choice(others)


def genetic(space: Space, ranked: Sequence[Setting], generator: random.Random) -> Setting:
    """A child of the fastest few. Each parent is the better of two that are drawn from them."""
    size = min(len(ranked), POPULATION)
    first, second = (ranked[min(generator.choices(range(size), k=2))] for _ in range(2))
    child = dict(first)
    if generator.random() < CROSSOVER:
        child = {name: generator.choice((first, second))[name] for name in first}
        if child not in (first, second):
            return child
    while True:
        name = generator.choice(list(space.knobs))
        child[name] = _mutated(child[name], space.knobs[name], generator)
        if generator.random() >= SECOND_MUTATION:
            return child


METHODS: dict[str, Callable[[Space, Sequence[Setting], random.Random], Setting]] = {
    "genetic": genetic,
    "random": at_random,
}
