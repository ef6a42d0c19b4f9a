"""Locks that a forked child can use: the fork waits for them, so none is inherited while held."""

from __future__ import annotations

import os
import threading
from typing import Any


def fork_safe_lock() -> threading.RLock:
    """A lock for the whole process. Never take one inside another that was made before it."""
    lock: Any = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock._at_fork_reinit
        )
    return lock
