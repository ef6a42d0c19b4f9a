"""Settings, and the state of the current thread.

All settings form one immutable value, `state.settings`, which is part of every trace cache's key.
`config.update` changes them for the process; `override` changes them for one thread and one block:

    with override(enable_x64=True):
        ...
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from minijax.core.source import Source
    from minijax.core.trace import Trace


class Settings(NamedTuple):
    enable_x64: bool = False
    debug_nans: bool = False
    debug_infs: bool = False
    disable_jit: bool = False
    log_compiles: bool = False
    numpy_dtype_promotion: str = "standard"
    numpy_rank_promotion: str = "allow"
    traceback_filtering: str = "auto"
    # Not options: the named axes in scope with their sizes, `ensure_compile_time_eval`, `checked`.
    axes: tuple[tuple[Hashable, int], ...] = ()
    evaluate_constants: bool = False
    checks: bool = False


class ThreadState(threading.local):
    """A class attribute is the value for the process; an instance attribute hides it."""

    trace: Trace
    settings = Settings()
    overrides: dict[str, Any] = {}  # noqa: RUF012 (replaced, never changed)
    source: Source | None = None  # set while a jaxpr is replayed, so that equations keep their line
    scope: tuple[str, ...] = ()


state = ThreadState()

OPTIONS = Settings._fields[: Settings._fields.index("axes")]
CHOICES = {
    "numpy_dtype_promotion": ("standard", "strict"),
    "numpy_rank_promotion": ("allow", "warn", "raise"),
    "traceback_filtering": ("auto", "off", "tracebackhide", "remove_frames", "quiet_remove_frames"),
}
# Options of JAX that change no result here. Scripts set them, so they are kept and can be read.
INERT_OPTIONS: dict[str, Any] = {
    "check_tracer_leaks": False,
    "compilation_cache_dir": None,
    "default_device": None,
    "default_matmul_precision": None,
    "enable_checks": False,
    "enable_compilation_cache": True,
    "explain_cache_misses": False,
    "persistent_cache_min_compile_time_secs": 1.0,
    "persistent_cache_min_entry_size_bytes": 0,
    "platform_name": "",
    "platforms": None,
}
# Options of JAX for which only the default exists here.
FIXED_OPTIONS = {"default_prng_impl": "threefry2x32", "threefry_partitionable": True}


@functools.lru_cache(maxsize=256)
def _interned(settings: Settings) -> Settings:
    """Equal settings are one object, so the fast path of `jit` compares them by identity."""
    return settings


def _validated(name: str, value: Any) -> Any:
    if name in CHOICES:
        if value not in CHOICES[name]:
            raise ValueError(f"jax_{name} must be one of {CHOICES[name]}, not {value!r}.")
    elif name in OPTIONS:
        if value not in (True, False):
            raise ValueError(f"jax_{name} must be True or False, not {value!r}.")
        return bool(value)
    return value


def _apply_overrides(overrides: dict[str, Any]) -> None:
    state.overrides = overrides
    if overrides:
        state.settings = _interned(ThreadState.settings._replace(**overrides))
    else:
        vars(state).pop("settings", None)


@contextlib.contextmanager
def override(**changes: Any) -> Iterator[None]:
    """Change settings for this thread until the block ends."""
    before = state.overrides
    _apply_overrides(before | {name: _validated(name, value) for name, value in changes.items()})
    try:
        yield
    finally:
        _apply_overrides(before)


class Config:
    """The options, under JAX's names: `config.update("jax_enable_x64", True)`."""

    def update(self, name: str, val: Any) -> None:
        """Set an option for the whole process."""
        self.read(name)
        option = name.removeprefix("jax_")
        if option in OPTIONS:
            changed = ThreadState.settings._replace(**{option: _validated(option, val)})
            ThreadState.settings = _interned(changed)
            _apply_overrides(state.overrides)
        elif option in INERT_OPTIONS:
            INERT_OPTIONS[option] = val
        elif val != FIXED_OPTIONS[option]:
            raise NotImplementedError(f"minijax supports only {name}={FIXED_OPTIONS[option]!r}.")

    def read(self, name: str) -> Any:
        """The value of an option in this thread."""
        try:
            return self.values[name]
        except KeyError:
            raise AttributeError(f"Unrecognized config option: {name}") from None

    @property
    def values(self) -> dict[str, Any]:
        options = {name: getattr(state.settings, name) for name in OPTIONS}
        return {f"jax_{k}": v for k, v in (options | INERT_OPTIONS | FIXED_OPTIONS).items()}

    @property
    def x64_enabled(self) -> bool:
        return state.settings.enable_x64

    def parse_flags_with_absl(self) -> None:
        """Accepted for scripts that call it. Options come from `update` and the environment."""

    def __getattr__(self, name: str) -> Any:
        return self.read(name)

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"Set an option with config.update({name!r}, {value!r}).")


config = Config()


def _parse_boolean(variable: str, text: str) -> bool:
    if text.lower() in ("1", "true", "t", "yes", "y", "on"):
        return True
    if text.lower() in ("0", "false", "f", "no", "n", "off"):
        return False
    raise ValueError(f"The environment variable {variable} must be true or false, not {text!r}.")


_applied_variables: dict[str, str] = {}


def read_environment() -> None:
    """Apply the variables, such as JAX_ENABLE_X64, that have changed since the last call."""
    for name, default in config.values.items():
        if (text := os.environ.get(name.upper())) and text != _applied_variables.get(name):
            is_flag = isinstance(default, bool)
            config.update(name, _parse_boolean(name.upper(), text) if is_flag else text)
            _applied_variables[name] = text


read_environment()
