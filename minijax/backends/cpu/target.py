"""The processor that we compile for, and the way from LLVM IR to code in this process."""

from __future__ import annotations

import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from minijax.backends.llvm.builder import Module, Shared

Made = TypeVar("Made")


class Library:
    """Machine code, which is unmapped when this object dies."""

    def __init__(self, tracker: Any) -> None:
        self.tracker = tracker

    def address(self, name: str) -> int:
        return self.tracker[name]


class Target:
    def __init__(self) -> None:
        import llvmlite.binding as llvm  # slow to import, and eager code never needs it

        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        self.llvm = llvm
        features = llvm.get_host_cpu_features()
        self.is_x86 = llvm.get_process_triple().startswith("x86_64")
        self.vector_bytes = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
        self.vector_registers = 16 if self.is_x86 and self.vector_bytes < 64 else 32
        options = {"cpu": llvm.get_host_cpu_name(), "features": features.flatten(), "opt": 2}
        kind = llvm.Target.from_triple(llvm.get_process_triple())
        self.machine = kind.create_target_machine(**options, reloc="pic", codemodel="small")
        self.linker = llvm.create_lljit_compiler(self.machine, suppress_errors=True)
        self.names = itertools.count()
        self.shared: dict[str, Library] = {}
        self.lock = threading.RLock()
        if hasattr(os, "register_at_fork"):  # a child must not inherit a compilation half done
            os.register_at_fork(
                before=self.lock.acquire,
                after_in_parent=self.lock.release,
                after_in_child=self.lock.release,
            )

    def _shared_address(self, name: str, build: Shared) -> int:
        if name not in self.shared:
            module = Module()
            build(module)
            self.shared[name] = self.compile(module, [name])
        return self.shared[name].address(name)

    def _parse(self, module: Module, to_registers: bool) -> Any:
        parsed = self.llvm.parse_assembly(str(module))
        parsed.triple, parsed.data_layout = self.machine.triple, str(self.machine.target_data)
        parsed.verify()  # bad IR would take the process down
        if to_registers:
            # The IR is already vectorised and hoisted, so this is the only pass worth its time.
            tuning = self.llvm.create_pipeline_tuning_options()
            passes = self.llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.run(parsed, self.llvm.create_pass_builder(self.machine, tuning))
        return parsed

    def compile(
        self,
        module: Module,
        exports: Iterable[str],
        imports: Mapping[str, int] | None = None,
        to_registers: bool = False,
    ) -> Library:
        """`to_registers` turns small stack buffers into registers."""
        with self.lock:
            shared = {
                name: self._shared_address(name, build) for name, build in module.shared.items()
            }
            code = self.machine.emit_object(self._parse(module, to_registers))
            builder = self.llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            for name, address in (shared | dict(imports or {})).items():
                builder.import_symbol(name, address)
            for name in exports:
                builder.export_symbol(name)
            return Library(builder.link(self.linker, f"library{next(self.names)}"))


_creating = threading.RLock()


def once(create: Callable[[], Made]) -> Callable[[], Made]:
    """A function that makes its value on first use, once in all threads."""
    cached = functools.cache(create)

    @functools.cache
    def get() -> Made:
        with _creating:
            return cached()

    return get


target = once(Target)
