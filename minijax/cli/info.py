"""`minijax info`: what a bug report or a benchmark should say about this installation."""

from __future__ import annotations

import platform
from importlib.metadata import version

from minijax.backends.cpu.target import target
from minijax.backends.llvm.binding import llvm
from minijax.core.devices import devices
from minijax.core.processors import thread_count
from minijax.release import JAX_API_VERSION, VERSION


def run() -> None:
    processor, cache = target().processor, target().cache
    sizes = [size for _, size, _ in cache.entries()]
    usage = f"{cache.folder}, {len(sizes)} entries, {sum(sizes) / 2**20:.1f} MiB"
    facts = {
        "minijax": f"{VERSION} (API of JAX {JAX_API_VERSION})",
        "python": f"{platform.python_version()} on {platform.platform()}",
        "packages": ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "llvmlite")),
        "llvm": ".".join(map(str, llvm().llvm_version_info)),
        "target": f"{processor.name} ({processor.triple}), {8 * target().vector_bytes}-bit vectors",
        "threads": thread_count(),
        "devices": ", ".join(map(str, devices())),
        "cache": usage if cache.folder else "off",
    }
    for name, fact in facts.items():
        print(f"{name + ':':10}{fact}")
