"""`jax.jit`, with each traced graph kept on disk.

JAX's own cache keeps what XLA made of a graph, but every process must still trace the graph to
look it up. That takes several times as long as denoising a small image.
"""

import concurrent.futures
import contextlib
import functools
import hashlib
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import flax
import jax
from tqdm import tqdm

from cfm_jax import runtime
from data_pipelines.atomic import atomic
from data_pipelines.errors import FileError


class _Notice:
    """One line on a terminal, for as long as any thread compiles."""

    def __init__(self) -> None:
        self._lock, self._threads, self._line = threading.Lock(), 0, contextlib.ExitStack()

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        with self._lock:
            self._threads += 1
            if self._threads == 1:
                text = "Compiling for this size of image. Later runs skip this."
                self._line.enter_context(tqdm(bar_format=text, leave=False, disable=None))
        try:
            yield
        finally:
            with self._lock:
                self._threads -= 1
                if not self._threads:
                    self._line.close()


_NOTICE = _Notice()


@functools.cache
def _code_version() -> object:
    """Changes whenever the code that is traced may have."""
    sources = sorted(Path(runtime.__file__).parent.rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    target = jax.export.default_export_platform(), jax.config.values["jax_enable_x64"]
    return digest, target, jax.__version__, flax.__version__


@functools.cache
def _lean_options() -> dict[str, Any]:
    options = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:  # XLA does not promise to keep its options.
        return {}
    return options


def _read(path: Path) -> jax.export.Exported | None:
    try:
        return jax.export.deserialize(bytearray(zlib.decompress(path.read_bytes())))
    except (OSError, zlib.error):
        return None


def _write(path: Path, graph: jax.export.Exported) -> jax.export.Exported:
    """Gives the graph as it will be read, so that XLA's result is found again too."""
    data = graph.serialize()
    with contextlib.suppress(FileError), atomic(path, overwrite=True) as draft:
        draft.write_bytes(zlib.compress(data))
    return jax.export.deserialize(data)


class Step:
    """A compiled function, whose first `static` arguments are hashable settings.

    It runs on the device of its first array.

    Attributes:
        programs: What has been compiled, or is being compiled, in this process.
    """

    def __init__(self, function: Callable[..., Any], static: int) -> None:
        self._function, self._static, self._lock = function, static, threading.Lock()
        self.programs: dict[object, concurrent.futures.Future[Any]] = {}

    def _compile(
        self, settings: tuple[Any, ...], layout: Any, types: Any, device: Any, lean: bool
    ) -> Any:
        def flat(*arrays: Any) -> Any:
            return self._function(*settings, *jax.tree.unflatten(layout, arrays))

        flat.__name__ = self._function.__name__.strip("_")
        shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in types]
        program: Any = flat
        with contextlib.ExitStack() as stack:
            if folder := runtime.graph_folder():
                key = repr((_code_version(), settings, layout, shapes)).encode()
                path = folder / f"{flat.__name__}-{hashlib.sha256(key).hexdigest()}"
                if not (graph := _read(path)):
                    stack.enter_context(_NOTICE.shown())
                    graph = _write(path, jax.export.export(jax.jit(flat))(*shapes))
                program = functools.wraps(flat)(lambda *arrays: graph.call(*arrays))
            on_device = jax.sharding.make_single_device_sharding(device)
            lowered = jax.jit(program, in_shardings=on_device).lower(*shapes)
            return lowered.compile(_lean_options() if lean and device.platform == "cpu" else None)

    def prepare(self, *arguments: Any, lean: bool = True) -> Callable[[], Any]:
        """Starts to compile for such arguments, if need be. Gives what waits for the program.

        On CPU, a `lean` program takes up to three times less memory, and 8% longer if run alone.
        """
        arrays, layout = jax.tree.flatten(arguments[self._static :])
        devices = (x.device for x in arrays if isinstance(x, jax.Array))
        types = tuple(map(jax.typeof, arrays))
        device = next(devices, jax.local_devices()[0])
        key = arguments[: self._static], layout, types, device, lean
        with self._lock:
            if key not in self.programs:
                thread = concurrent.futures.ThreadPoolExecutor(1)
                self.programs[key] = thread.submit(self._compile, *key)
                thread.shutdown(wait=False)
            return self.programs[key].result

    def __call__(self, *arguments: Any, lean: bool = True) -> Any:
        return self.prepare(*arguments, lean=lean)()(*jax.tree.leaves(arguments[self._static :]))


def step(*, static: int) -> Callable[[Callable[..., Any]], Step]:
    """Decorates a function that gives arrays in types that `jax.export` can store."""
    return lambda function: Step(function, static)
