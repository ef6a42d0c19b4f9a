#!/usr/bin/env python3
"""Two processes against one, and a collective in a compiled loop against plain mpi4py.

Use a Python that has minijax's extra `mpi`, on an idle machine with two cores or more.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

EXAMPLE = Path(__file__).parents[1] / "examples" / "data_parallel.py"
LEAST_SPEEDUP = 1.7
LOOPS = {1: 20_000, 2**10: 10_000, 2**18: 200}  # float32 elements, and the sums in one timing
CALLS = 5000


def launch(count, script, *arguments):
    folders = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    launcher = shutil.which("mpiexec", path=folders) or sys.exit("There is no mpiexec.")
    command = [launcher, "-n", str(count), sys.executable, "-m", "minijax", "run", str(script)]
    environment = os.environ | {"MINIJAX_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}
    return subprocess.check_output([*command, *arguments], env=environment, text=True, timeout=600)


def step_milliseconds(count, steps):
    return float(re.search(r"([\d.]+) ms a step", launch(count, EXAMPLE, f"--steps={steps}"))[1])


def measure_collectives(scale):
    """Runs on both processes. Each row has the microseconds of one sum, ours and mpi4py's."""
    import jax
    import numpy as np

    jax.distributed.initialize()
    from mpi4py import MPI

    world = MPI.COMM_WORLD

    def microseconds(run, count):
        run()
        world.Barrier()
        start = time.perf_counter()
        run()
        return 1e6 * (time.perf_counter() - start) / count

    def plain(size, count):
        def run():
            x, y = np.zeros((2, size), np.float32)
            for _ in range(count):
                world.Allreduce(x, y)
                x, y = y, x

        return microseconds(run, count)

    def compiled(size, count, calls=1):
        def loop(x):
            return jax.lax.fori_loop(0, count, lambda _, x: jax.lax.psum(x, "i"), x)

        mapped, x = jax.pmap(loop, "i"), jax.numpy.zeros((1, size))
        return microseconds(lambda: [mapped(x) for _ in range(calls)], count * calls)

    rows = {}
    for size, count in LOOPS.items():
        count = max(1, int(count * scale))
        rows[f"psum of {4 * size:,} bytes in a loop"] = compiled(size, count), plain(size, count)
    calls = max(1, int(CALLS * scale))
    rows["a call of pmap with one psum"] = compiled(1, 1, calls), plain(1, calls)
    if jax.process_index() == 0:
        print(json.dumps(rows))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3, help="the best of each is reported")
    parser.add_argument("--scale", type=float, default=1, help="of the number of repetitions")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return measure_collectives(options.scale)
    rounds, steps = range(options.rounds), max(3, int(200 * options.scale))
    times = [[step_milliseconds(count, steps) for count in (1, 2)] for _ in rounds]
    one, two = map(min, zip(*times))
    verdict = "met" if one / two >= LEAST_SPEEDUP else "missed"
    print(f"Training step, one thread a process: {one:.2f} ms on 1, {two:.2f} ms on 2.")
    print(f"Speed-up {one / two:.2f}; the mark of {LEAST_SPEEDUP} is {verdict}.\n")
    arguments = "--worker", f"--scale={options.scale}"
    results = [json.loads(launch(2, __file__, *arguments)) for _ in rounds]
    print(f"{'2 processes':36}{'minijax, µs':>14}{'mpi4py, µs':>14}{'mpi4py / minijax':>18}")
    for name in results[0]:
        ours, theirs = map(min, zip(*(each[name] for each in results)))
        print(f"{name:36}{ours:14.2f}{theirs:14.2f}{theirs / ours:18.2f}")


if __name__ == "__main__":
    main()
