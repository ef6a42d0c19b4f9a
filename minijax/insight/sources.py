"""Source lines as a user knows them: `model.py:14`, or `In[3]:2` in a notebook."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable

from minijax.core.source import Source


def source_line(source: Source) -> str:
    """A path is relative if it lies under the working folder."""
    with contextlib.suppress(OSError):  # the working folder may be gone
        return str(source).removeprefix(os.path.join(os.getcwd(), ""))
    return str(source)


def short_line(source: Source) -> str:
    return os.path.basename(source_line(source))


def joined_lines(source_lines: Iterable[str]) -> str:
    """Without folders, and with runs of lines together: `model.py:3-5,9`."""
    numbers: dict[str, set[int]] = {}
    for each in source_lines:
        path, _, line = each.rpartition(":")
        numbers.setdefault(path, set()).add(int(line))
    files = []
    for path, lines in numbers.items():
        starts = sorted(line for line in lines if line - 1 not in lines)
        ends = sorted(line for line in lines if line + 1 not in lines)
        runs = (f"{start}-{end}" if end > start else str(start) for start, end in zip(starts, ends))
        files.append(f"{os.path.basename(path)}:{','.join(runs)}")
    return "; ".join(files)
