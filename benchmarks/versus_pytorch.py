#!/usr/bin/env python3
"""Time products, convolutions and fused kernels beside PyTorch, and check that the two agree.

Each ratio is PyTorch's time over minijax's, so above 1 minijax is ahead. The libraries take turns,
each in a new process with the same number of threads. A figure is the best of the rounds' medians.
"""

import argparse
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from isolation import in_new_process, median_seconds, print_table, timed
from measure import ProgramError, check_agreement

import minijax
import minijax.numpy as jnp
from minijax import lax, nn
from minijax.core.processors import thread_count

WARM_SECONDS = 0.1
STEADY_SECONDS = 0.4
TOLERANCE = 1e-5
TRIALS = 100


class Case(NamedTuple):
    """An operation in minijax and in PyTorch, whose version takes the module `torch` first."""

    ours: Callable
    pytorch: Callable
    shapes: list[tuple[int, ...]]
    operations: int = 0  # multiplications and additions


def product(batch, rows, depth, columns):
    shapes = [(batch, rows, depth), (batch, depth, columns)]
    operations = 2 * batch * rows * depth * columns
    return Case(lambda a, b: a @ b, lambda torch, a, b: torch.bmm(a, b), shapes, operations)


def convolution(inputs, outputs, window, side, *, stride=1, padding=0, groups=1, batch=8):
    def ours(images, weights, bias):
        strides, borders = (stride, stride), [(padding, padding)] * 2
        sums = lax.conv_general_dilated(
            images, weights, strides, borders, feature_group_count=groups
        )
        return sums + bias[:, None, None]

    def pytorch(torch, images, weights, bias):
        return torch.nn.functional.conv2d(images, weights, bias, stride, padding, groups=groups)

    shapes = [(batch, inputs, side, side), (outputs, inputs // groups, window, window), (outputs,)]
    positions = ((side + 2 * padding - window) // stride + 1) ** 2
    operations = 2 * batch * positions * outputs * (inputs // groups) * window**2
    return Case(ours, pytorch, shapes, operations)


def layer_norm(x, scale, shift):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * scale + shift


OPERATORS = {
    "gemm_64x128x256x128": product(64, 128, 256, 128),
    "gemm_1x1024x1024x1024": product(1, 1024, 1024, 1024),
    "gemm_512x33x65x17": product(512, 33, 65, 17),
    "conv_3x3": convolution(64, 64, 3, 56, padding=1),
    "conv_7x7_stride_2": convolution(3, 64, 7, 224, stride=2, padding=3),
    "conv_1x1": convolution(256, 1024, 1, 14),
    "conv_depthwise": convolution(144, 144, 3, 56, padding=1, groups=144),
}
# The first three have BERT-base's shapes at batch 8 and 128 tokens.
FUSED_KERNELS = {
    "softmax": Case(
        lambda x: nn.softmax(x), lambda torch, x: torch.softmax(x, -1), [(8, 12, 128, 128)]
    ),
    "layer_norm": Case(
        layer_norm,
        lambda torch, x, scale, shift: torch.nn.functional.layer_norm(x, [768], scale, shift),
        [(8, 128, 768), (768,), (768,)],
    ),
    "gelu": Case(
        lambda x: nn.gelu(x, approximate=False),
        lambda torch, x: torch.nn.functional.gelu(x),
        [(8, 128, 3072)],
    ),
    "sin_cos": Case(
        lambda a, b, c: jnp.sin(jnp.cos(a * b) + c),
        lambda torch, a, b, c: torch.sin(torch.cos(a * b) + c),
        [(2000, 2000)] * 3,
    ),
}
CASES = OPERATORS | FUSED_KERNELS


def make_arguments(name, convert):
    rng = np.random.default_rng(0)
    return [convert(rng.standard_normal(shape, np.float32)) for shape in CASES[name].shapes]


def minijax_call(name):
    compiled, arguments = minijax.jit(CASES[name].ours), make_arguments(name, jnp.array)
    return lambda: compiled(*arguments).block_until_ready()


def pytorch_call(name):
    import torch

    torch.set_num_threads(thread_count())
    return partial(CASES[name].pytorch, torch, *make_arguments(name, torch.tensor))


def measure(make_call, names):
    """Each case's seconds, and its result."""
    seconds, results = {}, {}
    for name in names:
        call = make_call(name)
        results[name] = np.array(np.from_dlpack(call()))
        median_seconds(call, WARM_SECONDS)
        seconds[name] = median_seconds(call, STEADY_SECONDS)
    return seconds, results


def tune(name):
    """The seconds that tuning takes, and the speed-up that the tuner reports."""
    arguments = make_arguments(name, jnp.array)
    seconds, report = timed(lambda: minijax.tune(CASES[name].ours, *arguments, trials=TRIALS))
    return seconds, report.speedup


def compare(names, variants, rounds, scratch):
    """The best seconds of PyTorch and of each of minijax's variants, by name."""
    best = {}
    for _ in range(rounds):
        for variant in ["pytorch", *variants]:
            make_call = pytorch_call if variant == "pytorch" else minijax_call
            seconds, results = in_new_process(scratch / variant, measure, make_call, names)
            if variant == "pytorch":
                expected = results
            for name in names:
                try:
                    check_agreement([expected[name]], [results[name]], TOLERANCE)
                except ProgramError as error:
                    sys.exit(f"{name}, {variant}, does not agree with PyTorch: {error}")
                best[variant, name] = min(seconds[name], best.get((variant, name), np.inf))
    return best


def make_row(name, variants, best, tunings):
    row = {"operation": name}
    for variant in ["pytorch", *variants]:
        label, seconds = "PyTorch" if variant == "pytorch" else variant, best[variant, name]
        row[f"{label}, ms"] = f"{seconds * 1e3:.3f}"
        if name in OPERATORS:
            row[f"{label}, GFLOP/s"] = f"{CASES[name].operations / seconds / 1e9:.0f}"
    for variant in variants:
        row[f"PyTorch / {variant}"] = f"{best['pytorch', name] / best[variant, name]:.2f}"
    if tunings:
        seconds, speedup = tunings[name]
        row |= {"tuning, s": f"{seconds:.1f}", "tuner's speed-up": f"{speedup:.2f}"}
    return row


def report(names, variants, best, tunings):
    print(f"Threads: {thread_count()}\n")
    for table in (OPERATORS, FUSED_KERNELS):
        if rows := [make_row(name, variants, best, tunings) for name in names if name in table]:
            print_table(list(rows[0]), [row.values() for row in rows])
    operators = [name for name in names if name in OPERATORS]
    for variant in variants if operators else []:
        ratios = {name: best["pytorch", name] / best[variant, name] for name in operators}
        slowest = min(ratios, key=ratios.get)
        print(
            f"Products and convolutions, {variant}: geometric mean "
            f"{statistics.geometric_mean(ratios.values()):.2f}x, "
            f"lowest {ratios[slowest]:.2f}x ({slowest})"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of operation names (default: all)")
    parser.add_argument("--tuned", action="store_true", help=f"also after {TRIALS} trials of tune")
    parser.add_argument("--rounds", type=int, default=1, help="use 3 for figures you quote")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for part in options.only:
        if not any(part in name for name in CASES):
            parser.error(f"no operation matches {part!r}; choose from {', '.join(CASES)}")
    names = [name for name in CASES if any(part in name for part in options.only or [""])]
    variants = ["default", "tuned"] if options.tuned else ["default"]
    with tempfile.TemporaryDirectory() as folder:
        scratch, tunings = Path(folder), {}
        if options.tuned:
            tunings = {name: in_new_process(scratch / "tuned", tune, name) for name in names}
        best = compare(names, variants, options.rounds, scratch)
    report(names, variants, best, tunings)


if __name__ == "__main__":
    main()
