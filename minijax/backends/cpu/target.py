"""The processor that we compile for, and the way from LLVM IR to code in this process."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from minijax.backends.cpu.disk_cache import DiskCache, cache_folder
from minijax.backends.llvm.builder import Module, Shared
from minijax.core.locks import fork_safe_lock
from minijax.release import VERSION

Made = TypeVar("Made")
LIBRARIES_PER_LINKER = 64

# What `MINIJAX_CPU` may name, with the features that this machine needs to run such code.
_VERSION_3 = ("avx", "avx2", "fma", "bmi2")
_VERSION_4 = (*_VERSION_3, "avx512f", "avx512bw", "avx512dq", "avx512vl")
NAMED_PROCESSORS = {
    "x86-64": ("sse2",),
    "x86-64-v2": ("sse4.2",),
    "x86-64-v3": _VERSION_3,
    "haswell": _VERSION_3,
    "x86-64-v4": _VERSION_4,
    "skylake-avx512": _VERSION_4,
}

# LLVM compiles one module at a time anyway. The same lock guards what is made on first use.
_compiling = fork_safe_lock()


def once(create: Callable[[], Made]) -> Callable[[], Made]:
    """A function that makes its value on first use, once in all threads."""
    cached = functools.cache(create)

    @functools.cache
    def get() -> Made:
        with _compiling:
            return cached()

    return get


@once
def llvm() -> Any:
    import llvmlite.binding  # slow to import, and eager code never needs it

    llvmlite.binding.initialize_native_target()
    llvmlite.binding.initialize_native_asmprinter()
    return llvmlite.binding


class Processor(NamedTuple):
    triple: str
    name: str
    features: str  # in LLVM's form: "+avx2,-avx512f"


def chosen_processor() -> Processor:
    triple, host = llvm().get_process_triple(), llvm().get_host_cpu_features()
    name = os.environ.get("MINIJAX_CPU") or "native"
    if name == "native":
        return Processor(triple, llvm().get_host_cpu_name(), host.flatten())
    if name not in NAMED_PROCESSORS:
        raise ValueError(
            f"MINIJAX_CPU must be native or one of {list(NAMED_PROCESSORS)}, not {name!r}."
        )
    if missing := [feature for feature in NAMED_PROCESSORS[name] if not host.get(feature)]:
        raise ValueError(
            f"MINIJAX_CPU={name} needs {', '.join(missing)}, which this processor lacks."
        )
    return Processor(triple, name, ",".join(f"+{feature}" for feature in NAMED_PROCESSORS[name]))


class Library:
    """Machine code, which is unmapped when this object dies."""

    def __init__(self, tracker: Any) -> None:
        self.tracker = tracker

    def address(self, name: str) -> int:
        return self.tracker[name]


class Target:
    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        features = processor.features.split(",")
        self.is_x86 = processor.triple.startswith("x86_64")
        self.vector_bytes = 64 if "+avx512f" in features else 32 if "+avx" in features else 16
        self.vector_registers = 16 if self.is_x86 and self.vector_bytes < 64 else 32
        self.machine = self._machine(level=2)
        compiler = VERSION, llvm().llvm_version_info, processor, Path(__file__).read_text()
        self.cache = DiskCache(cache_folder(), repr(compiler))
        self.names = itertools.count()
        self.shared: dict[str, Library] = {}

    def _machine(self, level: int) -> Any:
        triple, name, features = self.processor
        kind = llvm().Target.from_triple(triple)
        return kind.create_target_machine(name, features, level, reloc="pic", codemodel="small")

    @functools.cached_property
    def hasty_machine(self) -> Any:
        return self._machine(level=0)

    def _shared_address(self, name: str, build: Shared) -> int:
        if name not in self.shared:
            module = Module()
            build(module)
            self.shared[name] = self.compile(module, [name])
        return self.shared[name].address(name)

    def object_code(self, module: Module) -> bytes:
        # A context keeps every constant that it has seen, so each module has its own.
        with (
            llvm().create_context() as context,
            llvm().parse_assembly(str(module), context) as parsed,
        ):
            parsed.triple, parsed.data_layout = self.processor.triple, str(self.machine.target_data)
            parsed.verify()  # bad IR would take the process down
            if module.to_registers:
                # The IR is already vectorised and hoisted, so this is the only pass worth its time.
                tuning = llvm().create_pipeline_tuning_options()
                with (
                    llvm().create_new_module_pass_manager() as passes,
                    llvm().create_pass_builder(self.machine, tuning) as builder,
                ):
                    passes.add_sroa_pass()
                    passes.run(parsed, builder)
            return (self.hasty_machine if module.is_cold else self.machine).emit_object(parsed)

    def compile(
        self,
        module: Module,
        exports: Iterable[str],
        imports: Mapping[str, int] | None = None,
    ) -> Library:
        key = self.cache.key(f"{module.is_cold} {module.to_registers}\n{module}")
        with _compiling:
            shared = {
                name: self._shared_address(name, build) for name, build in module.shared.items()
            }
            if (code := self.cache.load(key)) is None:
                code = self.object_code(module)
                self.cache.save(key, code)
            builder = llvm().JITLibraryBuilder().add_object_img(code).add_current_process()
            for name, address in (shared | dict(imports or {})).items():
                builder.import_symbol(name, address)
            for name in exports:
                builder.export_symbol(name)
            # A linker keeps some 10 KB for each library until it dies, with the last of them.
            if (number := next(self.names)) % LIBRARIES_PER_LINKER == 0:
                self.linker = llvm().create_lljit_compiler(self.machine, suppress_errors=True)
            return Library(builder.link(self.linker, f"library{number}"))


target = once(lambda: Target(chosen_processor()))
