"""Loads a module of PTX and runs its kernels."""

import re


class Module:
    def __init__(self, ptx_text, memory):
        self.memory = memory
        self.kernels = tuple(re.findall(r"\.entry\s+([\w$]+)", ptx_text))

    def launch(self, name, blocks, threads, arguments):
        """Runs a kernel on a 1-D grid of 1-D blocks. The arguments are NumPy scalars."""
        raise NotImplementedError("kernels cannot be executed yet")
