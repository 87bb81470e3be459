"""Settings of the whole process. Importing this module does not import JAX."""

import atexit
import ctypes
import gc
import platform

from data_pipelines.cache import cache_folder


def use_compilation_cache() -> None:
    """Keeps compiled graphs for later runs, unless JAX has been given a cache already."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def collect_garbage_rarely() -> None:
    """Importing JAX and tracing make many lasting objects, which Python would keep scanning."""
    gc.set_threshold(200_000, 10, 100)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """Stops glibc from handing XLA's scratch memory back to the kernel after every call.

    Faulting it in again takes up to a third of a training step. This must run before threads
    start, and it affects the whole process, so only the command line calls it.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8
        for option, value in ((trim_threshold, 2**30), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)
