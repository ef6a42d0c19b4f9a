"""How many threads we may use."""

from __future__ import annotations

import contextlib
import functools
import math
import os
from pathlib import Path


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
