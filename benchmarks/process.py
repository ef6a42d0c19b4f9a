#!/usr/bin/env python3
"""How compile time grows, what the disk cache saves, and how soon Ctrl-C takes effect."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time

import numpy as np

import minijax
import minijax.numpy as jnp
from minijax import lax


def compile_seconds(operations):
    def chain(x):
        for step in range(operations // 4):
            x = jnp.maximum(x * 0.5 + step, -x)
        return x

    start = time.perf_counter()
    minijax.jit(chain)(np.ones(64, np.float32))
    return time.perf_counter() - start


def interrupt_seconds(size):
    spin = minijax.jit(lambda x: lax.while_loop(lambda x: x[0] < 2, jnp.cos, x))
    x, sent = jnp.zeros(size), []
    compiled = spin.lower(x).compile()

    def interrupt():
        sent.append(time.perf_counter())
        signal.raise_signal(signal.SIGINT)

    threading.Timer(0.3, interrupt).start()
    try:
        compiled(x)
    except KeyboardInterrupt:
        return time.perf_counter() - sent[0]


def first_call_seconds(program, cache):
    here = os.path.dirname(__file__)
    worker = [f"{here}/worker.py", f"{here}/programs/{program}.py", "jit", f"{cache}/result.npz"]
    command = [sys.executable, "-m", "minijax", "run", *worker]
    output = subprocess.check_output(command, env=os.environ | {"MINIJAX_CACHE_DIR": cache})
    return json.loads(output)["compile"]


def main():
    os.environ["MINIJAX_CACHE_DIR"] = "off"
    signal.signal(signal.SIGINT, signal.default_int_handler)
    compile_seconds(100)
    for operations in (10_000, 100_000):
        print(f"compile {operations:,} unrolled operations: {compile_seconds(operations):.2f} s")
    for size in (1, 2**20):
        print(f"Ctrl-C in a loop on {size:,} elements: {interrupt_seconds(size) * 1e3:.0f} ms")
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (first_call_seconds("bert_layer_train", cache) * 1e3 for _ in range(2))
    print(f"compile bert_layer_train: {cold:.0f} ms, and {warm:.0f} ms from the disk cache")


if __name__ == "__main__":
    main()
