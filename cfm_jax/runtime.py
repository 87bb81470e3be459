"""Settings of the whole process. Importing this module does not import JAX."""

import atexit
import contextlib
import ctypes
import gc
import importlib.util
import os
import platform
import re
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from data_pipelines.cache import cache_folder

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8  # glibc's malloc.h.
_UNREADABLE_ENTRY = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")
_keeping = False


def graph_folder() -> Path | None:
    """Where traced graphs are kept. Training must also run where only JAX's stack is installed."""
    installed = all(map(importlib.util.find_spec, ("platformdirs", "flatbuffers")))
    return cache_folder() / "traced" if installed else None


def use_compilation_cache() -> None:
    """Keeps compiled graphs for later runs, unless JAX has been given a cache already."""
    import jax

    has_folder = "CFM_CACHE_DIR" in os.environ or graph_folder()
    if has_folder and jax.config.values["jax_compilation_cache_dir"] is None:
        folder = cache_folder() / "compiled"
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        _drop_damaged_entries(folder)


def _drop_damaged_entries(folder: Path) -> None:
    """JAX warns of an entry that it cannot read, and never replaces it. It has no other hook."""
    show = warnings.showwarning

    def drop_or_show(message: Any, *details: Any, **options: Any) -> None:
        if not (damaged := _UNREADABLE_ENTRY.match(str(message))):
            return show(message, *details, **options)
        for entry in folder.glob(f"{damaged[1]}-*"):
            with contextlib.suppress(OSError):
                entry.unlink()

    warnings.showwarning = drop_or_show


def allocate_gpu_memory_on_demand() -> None:
    """Stops JAX from taking three quarters of a GPU's memory. Call it before JAX's first use."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def ignore_abandoned_reads() -> None:
    """When a checkpoint is damaged, Orbax's other reads end later, each with a traceback."""

    def report(failure: "sys.UnraisableHookArgs") -> None:
        frames = traceback.walk_tb(failure.exc_traceback)
        if not any(frame.f_globals["__name__"].startswith("asyncio.") for frame, _ in frames):
            sys.__unraisablehook__(failure)

    sys.unraisablehook = report


def lock_progress_bars_by_thread() -> None:
    """The default lock of tqdm spans processes, and starts another process to watch it."""
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())


def collect_garbage_rarely() -> None:
    """Importing JAX and tracing make many lasting objects, which Python would keep scanning."""
    gc.set_threshold(200_000, 10, 100)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """Stops glibc from handing XLA's scratch memory back to the kernel after every call.

    Faulting it in again takes up to a third of a training step. This must run before threads
    start, and it affects the whole process, so only the command line calls it. It does nothing
    where JAX has a GPU plugin, since one shared heap would only slow the compiler's threads.
    """
    global _keeping
    _keeping = platform.libc_ver()[0] == "glibc" and not importlib.util.find_spec("jax_plugins")
    if _keeping:
        for option, value in ((_TRIM_THRESHOLD, 2**30), (_MMAP_MAX, 0), (_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


@contextlib.contextmanager
def returning_large_blocks() -> Iterator[None]:
    """Suspends `keep_freed_memory`, under which large tiles fragment the heap by a gigabyte."""
    with contextlib.ExitStack() as stack:
        if _keeping:
            stack.callback(keep_freed_memory)
            for option, value in ((_MMAP_MAX, 2**16), (_MMAP_THRESHOLD, 2**25)):
                ctypes.CDLL(None).mallopt(option, value)
        yield
