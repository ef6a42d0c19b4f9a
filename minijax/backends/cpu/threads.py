"""The thread pool, in generated code.

`parallel_for(task, arguments, count, chunk)` calls `task(arguments, start, stop, worker)` over
`range(count)`. The caller takes chunks too, so it finishes alone if no worker comes, as in a forked
child. Workers spin for a moment between jobs, then sleep on a lock and use no processor time.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import os
from pathlib import Path

import numpy as np

from minijax.backends.cpu.target import Library, once, target
from minijax.backends.llvm.builder import POINTER, Builder, Module, Value
from minijax.core.dtypes import INT32, INT64

# The pool's state, in 64-bit words; each group has its own cache line.
BUSY = 0
UNCLAIMED, TASK, ARGUMENTS, COUNT, CHUNK, CHUNKS = range(8, 14)
FINISHED = 16
WORKERS, WORKER_WORDS = 24, 8
ASLEEP, LOCK, NUMBER, POOL = range(4)  # within a worker's words
SPINS = 20_000  # a few hundred microseconds


def _quota(root: Path) -> float:
    """The processors' worth of time that the control group allows, as in a container."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError, ZeroDivisionError):  # "max" means no limit
            time, period = map(int, " ".join((root / name).read_text() for name in names).split())
            if time > 0:
                return time / period
    return math.inf


def available_processors(control_groups: Path = Path("/sys/fs/cgroup")) -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(allowed or 1, _quota(control_groups)))


@functools.cache
def thread_count() -> int:
    """The processors that this process may use, or `MINIJAX_NUM_THREADS` if that is fewer."""
    text = os.environ.get("MINIJAX_NUM_THREADS")
    if text and not (text.isdecimal() and int(text) > 0):
        raise ValueError(f"MINIJAX_NUM_THREADS must be a positive whole number, not {text!r}.")
    return min(int(text), available_processors()) if text else available_processors()


def _word(b: Builder, base: Value, position: int) -> Value:
    return b.element(base, INT64, position)


def _pause(b: Builder) -> None:
    if target().is_x86:
        b.call("llvm.x86.sse2.pause", [])


def _work(b: Builder, pool: Value, worker: Value | int) -> None:
    """Claim chunks until none is left. A job cannot end, or change, while one of its chunks is held."""
    with b.forever() as leave_if:
        left = b.atomic("add", _word(b, pool, UNCLAIMED), -1)
        leave_if(left <= 0)
        count, chunk, chunks = (b.load(_word(b, pool, n), INT64) for n in (COUNT, CHUNK, CHUNKS))
        task, arguments = (b.load(_word(b, pool, n), POINTER) for n in (TASK, ARGUMENTS))
        start = (chunks - left) * chunk
        b.call(task, [arguments, start, b.minimum(start + chunk, count), worker])
        b.atomic("add", _word(b, pool, FINISHED), 1)


def _build_worker(module: Module) -> None:
    b = module.function([POINTER])
    (own,) = b.arguments
    pool, lock = (b.load(_word(b, own, n), POINTER) for n in (POOL, LOCK))

    def has_work() -> Value:
        return b.atomic_load(_word(b, pool, UNCLAIMED)) > 0

    def sleep() -> None:
        b.call("PyThread_acquire_lock", [lock, b.constant(1, INT32)], INT32)

    spins = b.allocate(8)
    with b.forever():
        b.store(spins, b.constant(0, INT64))
        with b.forever() as leave_if:
            leave_if(has_work())
            _pause(b)
            spun = b.load(spins, INT64) + 1
            b.store(spins, spun)
            with b.when(spun > SPINS):
                # Whoever clears ASLEEP decides: if the caller does, it releases the lock once.
                b.atomic("xchg", _word(b, own, ASLEEP), 1)
                with b.when(has_work()):
                    leave_if(b.atomic("xchg", _word(b, own, ASLEEP), 0).equals(1))
                sleep()
                b.store(spins, b.constant(0, INT64))
        _work(b, pool, b.load(_word(b, own, NUMBER), INT64))
    b.finish()
    b.define("worker")


def _build_parallel_for(module: Module, threads: int) -> None:
    b = module.function([POINTER, POINTER, INT64, INT64])
    task, arguments, count, chunk = b.arguments
    module.external("pool")
    pool = b.symbol("pool")
    with b.when(b.atomic("xchg", _word(b, pool, BUSY), 1).equals(1)):  # another thread has the pool
        b.call(task, [arguments, 0, count, 0])
        b.finish()
    chunks = (count + chunk - 1) / chunk
    job = {TASK: task, ARGUMENTS: arguments, COUNT: count, CHUNK: chunk, CHUNKS: chunks}
    for position, value in (job | {FINISHED: b.constant(0, INT64)}).items():
        b.store(_word(b, pool, position), value)
    b.atomic("xchg", _word(b, pool, UNCLAIMED), chunks)
    with b.loop(b.minimum(chunks, threads), start=1) as workers:
        own = b.element(pool, INT64, workers.index * WORKER_WORDS + WORKERS)
        with b.when(b.atomic_load(own).equals(1)), b.when(b.atomic("xchg", own, 0).equals(1)):
            b.call("PyThread_release_lock", [b.load(_word(b, own, LOCK), POINTER)])
    _work(b, pool, 0)
    with b.forever() as leave_if:
        with b.loop(SPINS):
            leave_if(b.atomic_load(_word(b, pool, FINISHED)).equals(chunks))
            _pause(b)
        if hasattr(os, "sched_yield"):  # the worker may be waiting for this processor
            b.call("sched_yield", [], INT32)
    b.atomic("xchg", _word(b, pool, BUSY), 0)
    b.finish()
    b.define("parallel_for")


def keep_forever(value: object) -> None:
    """Native threads use this until the process ends, after Python has cleared its modules."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


def python_functions(module: Module) -> dict[str, int]:
    """The addresses of the functions of Python's C API that a module calls."""
    names = (name for name in module.declarations if name.startswith("Py"))
    return {
        name: ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0
        for name in names
    }


class Pool:
    def __init__(self) -> None:
        self.threads = thread_count()
        words = np.zeros(WORKERS + WORKER_WORDS * (self.threads + 2), np.uint64)
        self.state = words[-words.ctypes.data % 64 // 8 :]
        module = Module()
        _build_worker(module)
        _build_parallel_for(module, self.threads)
        imports = python_functions(module) | {"pool": self.state.ctypes.data}
        self.library: Library = target().compile(module, ["worker", "parallel_for"], imports)
        self.parallel_for = self.library.address("parallel_for")
        keep_forever((self, target()))
        self._start_workers()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_workers)

    def _start_workers(self) -> None:
        """A worker that fails to start is harmless: it never claims a chunk."""
        address = ctypes.c_void_p
        new_lock = ctypes.PYFUNCTYPE(address)(("PyThread_allocate_lock", ctypes.pythonapi))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, address, ctypes.c_int)(
            ("PyThread_acquire_lock", ctypes.pythonapi)
        )
        start = ctypes.PYFUNCTYPE(ctypes.c_ulong, address, address)(
            ("PyThread_start_new_thread", ctypes.pythonapi)
        )
        self.state[:] = 0
        for number in range(1, self.threads):
            own = self.state[WORKERS + WORKER_WORDS * number :]
            own[LOCK], own[NUMBER], own[POOL] = new_lock(), number, self.state.ctypes.data
            acquire(int(own[LOCK]), 1)
            start(self.library.address("worker"), own.ctypes.data)


pool = once(Pool)
