"""optax and blackjax, unchanged. They run in a child, since this process may hold the real JAX."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs.py")


def test_optax_and_blackjax_run_under_the_alias():
    if not all(map(importlib.util.find_spec, ["optax", "blackjax", "absl"])):
        pytest.skip("needs: pip install --no-deps optax blackjax absl-py")
    command = [sys.executable, "-m", "minijax", "run", "-m", "pytest", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [*command, str(PROGRAMS)], cwd=PROGRAMS.parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
