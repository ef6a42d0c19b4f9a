#!/usr/bin/env python3
"""Time BERT-base at 128 tokens on minijax, JAX and PyTorch, and check that they agree.

minijax and JAX both run examples/bert.py, and PyTorch runs Hugging Face's model; this needs the
extras `bert` and `bench`. Inference has batch 1. A training step has batch 8, no dropout, the
masked-language loss and AdamW. Each measurement is a new process; to give all three libraries fewer
threads, use `taskset`. Compile time is what the first call, with an empty cache, takes beyond a
later one. Each ratio is the fastest peer's time over the row's, so above 1 the row is ahead. The
error is norm-wise, of the logits or of the steps' losses, against the first row.
"""

import argparse
import importlib
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from isolation import in_new_process, median_seconds, print_table, timed
from measure import ProgramError, check_agreement

from minijax.core.processors import thread_count

ROOT = Path(__file__).resolve().parents[1]
MODEL = "google-bert/bert-base-uncased"
BATCH_SIZES = {"inference": 1, "training": 8}
TOKENS = 128
RATE = 2e-5
INFERENCE_SECONDS = 2
TRAINING_STEPS = 3  # few, since each takes seconds


class Variant(NamedTuple):
    library: str
    compiled: bool
    autocast: bool = False


VARIANTS = {
    "pytorch_eager": Variant("pytorch", compiled=False),
    "pytorch_compile": Variant("pytorch", compiled=True),
    "jax_jit": Variant("jax", compiled=True),
    "minijax_eager": Variant("minijax", compiled=False),
    "minijax_jit": Variant("minijax", compiled=True),
    "minijax_autocast": Variant("minijax", compiled=True, autocast=True),
}


def make_batch(task):
    """Random words, 15% of them masked, as tokens, presence and labels."""
    rng = np.random.default_rng(0)
    words = rng.integers(2000, 28000, (BATCH_SIZES[task], TOKENS), np.int32)
    hidden = rng.random(words.shape) < 0.15
    mask_token, ignored = 103, -100
    tokens, labels = np.where(hidden, mask_token, words), np.where(hidden, words, ignored)
    return tokens, np.ones(words.shape, bool), labels


def import_example(library):
    """examples/bert.py, in which `import minijax` gives `library`."""
    for suffix in ("", ".numpy"):
        sys.modules[f"minijax{suffix}"] = importlib.import_module(library + suffix)
    sys.path.insert(0, str(ROOT))
    return importlib.import_module("examples.bert")


def example_call(variant, task, model, layers):
    bert = import_example(variant.library)
    library, jnp = bert.minijax, bert.jnp
    config = bert.load_config(model)._replace(layers=layers)
    params = bert.load_params(config, model)
    batch = bert.Batch(*map(jnp.asarray, make_batch(task)))
    if task == "inference":
        predict = partial(bert.predict, config=config)
        predict = library.autocast(predict, jnp.bfloat16) if variant.autocast else predict
        predict = library.jit(predict) if variant.compiled else predict
        return lambda: predict(params, batch.tokens, batch.present).block_until_ready()

    step = bert.training_step(config, RATE, variant.autocast)
    step = library.jit(step, donate_argnums=0) if variant.compiled else step
    state = library.block_until_ready(bert.initial_state(params))

    def train():
        nonlocal state
        state, loss = library.block_until_ready(step(state, batch))
        return loss

    return train


def pytorch_call(variant, task, model, layers):
    import torch
    import transformers

    torch.set_num_threads(thread_count())
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    network = transformers.BertForMaskedLM.from_pretrained(model, num_hidden_layers=layers)
    network.eval()  # no dropout
    forward = torch.compile(network) if variant.compiled else network
    tokens, present, labels = (torch.tensor(x).long() for x in make_batch(task))
    if task == "inference":
        return torch.inference_mode()(lambda: forward(tokens, present).logits)

    optimiser = torch.optim.AdamW(network.parameters(), RATE, fused=True)

    def train():
        loss = forward(tokens, present, labels=labels).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return train


def measure(variant, task, model, layers):
    """The seconds of the first call and of a later one, and what the variants must agree on."""
    make_call = pytorch_call if variant.library == "pytorch" else example_call
    call = make_call(variant, task, model, layers)
    if task == "inference":
        first, logits = timed(call)
        return first, median_seconds(call, INFERENCE_SECONDS), np.asarray(logits)
    # The losses after the first check the gradients and the optimiser.
    seconds, losses = zip(*(timed(call) for _ in range(TRAINING_STEPS)))
    return seconds[0], min(seconds[1:]), np.array([float(loss) for loss in losses])


def compare(task, names, options):
    """Print the task's table, and return whether every variant ran and agreed."""
    seconds, compile_seconds, errors, failures, expected = {}, {}, {}, {}, None
    with tempfile.TemporaryDirectory() as scratch:
        for name in names * options.rounds:
            if name in failures:
                continue
            variant = VARIANTS[name]
            arguments = variant, task, options.model, options.layers
            print(f"{task}: {name}", file=sys.stderr, flush=True)
            try:
                first, steady, result = in_new_process(Path(scratch, name), measure, *arguments)
                expected = result if expected is None else expected
                check_agreement([expected], [result], 3e-2 if variant.autocast else 1e-4)
            except Exception as error:  # One broken variant must not hide the others.
                failures[name] = error if isinstance(error, ProgramError) else repr(error)
                continue
            seconds[name] = min(steady, seconds.get(name, np.inf))
            compile_seconds.setdefault(name, max(first - steady, 0))
            errors[name] = np.linalg.norm(result - expected) / np.linalg.norm(expected)
    peers = [seconds[name] for name in seconds if VARIANTS[name].library != "minijax"]
    rows = [
        [
            name,
            f"{seconds[name] * 1e3:.1f}",
            f"{min(peers) / seconds[name]:.2f}" if peers else "-",
            f"{compile_seconds[name]:.1f}" if VARIANTS[name].compiled else "-",
            f"{errors[name]:.0e}",
        ]
        for name in seconds
    ]
    title = f"{task}, batch {BATCH_SIZES[task]}"
    print_table([title, "run, ms", "best peer / this", "compile, s", "error"], rows)
    for name, error in failures.items():
        print(f"{task}, {name} FAILED: {error}\n", flush=True)
    return not failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of variant names (default: all)")
    parser.add_argument("--task", choices=BATCH_SIZES, help="default: both")
    parser.add_argument("--layers", type=int, choices=range(1, 13), default=12, metavar="1..12")
    parser.add_argument("--model", default=MODEL, help="a folder that holds BERT-base")
    parser.add_argument("--rounds", type=int, default=1, help="report the best of this many")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for part in options.only:
        if not any(part in name for name in VARIANTS):
            parser.error(f"no variant matches {part!r}; choose from {', '.join(VARIANTS)}")
    names = [name for name in VARIANTS if any(part in name for part in options.only or [""])]
    print(f"Layers: {options.layers}; threads: {thread_count()}\n", flush=True)
    tasks = [options.task] if options.task else BATCH_SIZES
    passed = [compare(task, names, options) for task in tasks]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
