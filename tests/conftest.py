import os
import tempfile
from pathlib import Path

import jax
import pytest
from helpers import picture
from hypothesis import settings

import cfm_jax
from cfm_jax import checkpoints, models, runtime
from cfm_jax.cli import main
from data_pipelines.files import write_pixels

jax.config.update("jax_numpy_rank_promotion", "raise")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    # Workers and subprocesses inherit the folder, and so share compiled graphs.
    if "CFM_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="cfm-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["CFM_CACHE_DIR"] = folder.name
    # Much of the tests' time goes on compiling graphs that run only a few times.
    os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=1")
    # Each worker has a core, so more threads would only spin. Workers inherit these.
    if config.getoption("numprocesses", None):
        os.environ.update(PJRT_NPROC="1", OPENBLAS_NUM_THREADS="1")
    runtime.use_compilation_cache()


def _folder_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


@pytest.fixture(scope="session")
def data_dir():
    return _folder_from("CFM_DATA_DIR")


@pytest.fixture(scope="session")
def reference_weights():
    return _folder_from("CFM_REFERENCE_WEIGHTS")


@pytest.fixture(scope="session")
def denoiser():
    return cfm_jax.load()


@pytest.fixture(scope="session")
def untrained(tmp_path_factory):
    """A checkpoint that compiles quickly, for tests that do not care how well it denoises."""
    config, path = models.PRESETS["ffdnet"]["tiny"], tmp_path_factory.mktemp("weights") / "tiny"
    variables = models.initialise(config, jax.random.key(0))
    checkpoints.save(path, checkpoints.Checkpoint(config, variables))
    return path


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of six clean pictures."""
    folder = tmp_path_factory.mktemp("photos")
    for i in range(6):
        write_pixels(folder / f"{i}.png", picture(96, 112, left=60 * i).astype("u1"))
    return folder


@pytest.fixture
def cfm(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in `tmp_path`. Gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
