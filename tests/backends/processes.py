"""Running a snippet in a new Python process, for what must start from nothing or may go wrong."""

import os
import subprocess
import sys
import textwrap

PRELUDE = "import numpy as np, minijax, minijax.numpy as jnp; from minijax import lax\n"


def start(code, **variables):
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    try:
        output = process.communicate(timeout=300)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output.strip()


def run(code, **variables):
    return finish(start(code, **variables))
