"""Time a library in a process of its own, since another's idle thread pool may spin."""

import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor


def use_cache(folder):
    os.environ["MINIJAX_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    os.environ["MINIJAX_PLATFORM"] = os.environ["JAX_PLATFORMS"] = "cpu"


def in_new_process(cache, function, *arguments):
    """`function(*arguments)` in a new Python on the CPU, with `cache` for what it compiles."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, use_cache, [cache]) as process:
        return process.submit(function, *arguments).result()


def timed(call):
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def median_seconds(call, duration):
    """The median of at least three calls, and of as many as fit in `duration` seconds."""
    samples = []
    deadline = time.perf_counter() + duration
    while len(samples) < 3 or time.perf_counter() < deadline:
        samples.append(timed(call)[0])
    return statistics.median(samples)


def print_table(header, rows):
    """A Markdown table with names in its first column and figures in the others."""
    print(f"| {' | '.join(header)} |")
    print("|---|" + "--:|" * (len(header) - 1))
    for row in rows:
        print(f"| {' | '.join(row)} |")
    print(flush=True)
