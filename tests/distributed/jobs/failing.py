"""A script in which process 1 fails, in the way that its argument names."""

import os
import sys

import jax
import numpy as np

how, is_failing = sys.argv[1], os.environ["PMI_RANK"] == "1"


def fail_if(*ways):
    if is_failing and how in ways:
        if how.startswith("exit"):
            sys.exit(0)
        raise KeyError("a planted fault")


fail_if("raise_at_once", "exit_at_once")
jax.distributed.initialize(initialization_timeout=1 if how == "exit_at_once" else 300)
fail_if("raise", "exit")
with jax.disable_jit():
    jax.pmap(lambda x: jax.lax.psum(x, "i"), "i")(np.ones(1))
print("finished")
