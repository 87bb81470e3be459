"""How time and memory grow with the pixel count, with the `tiny` preset."""

import tempfile
from pathlib import Path

from benchmarks.timing import Tables, command, noisy_photo, untrained
from cfm_jax import checkpoints
from data_pipelines.files import write_pixels


def run(out: Path) -> Tables:
    """Gray TIFFs through the command line. The first run only fills the compilation cache."""
    rows = []
    with tempfile.TemporaryDirectory() as name:
        checkpoints.save(model := Path(name, "tiny"), untrained("tiny"))
        for height, width in ((3000, 4000), (3000, 4000), (5000, 8000), (10000, 12000)):
            write_pixels(path := Path(name, "a.tif"), noisy_photo(height, width, 1), overwrite=True)
            seconds, memory = command("denoise", path, "--model", model, "--overwrite")
            rows.append(
                {"megapixels": height * width // 10**6, "seconds": seconds, "gigabytes": memory}
            )
    yield "Growth", rows[1:]
