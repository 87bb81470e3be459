"""The viewer in headless Chromium: from a move of the slider to the painted frame."""

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.timing import Tables, noisy_photo
from data_pipelines.files import write_pixels

_MOVE = """async (weight) => {
  const [slider, canvas] = ["weight", "canvas"].map((id) => document.getElementById(id));
  const start = performance.now();
  slider.value = weight;
  slider.dispatchEvent(new Event("input"));
  do await new Promise(requestAnimationFrame); while (canvas.dataset.weight !== slider.value);
  return performance.now() - start;
}"""


def run(out: Path) -> Tables:
    """Needs the `dev` extra, and Chromium."""
    rows = []
    with tempfile.TemporaryDirectory() as name, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for height, width in ((512, 512), (3000, 4000)):
            write_pixels(path := Path(name, f"{height}.tif"), noisy_photo(height, width))
            words = [sys.executable, "-m", "cfm_jax", "view", str(path), "--no-browser"]
            with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
                assert server.stdout
                page = browser.new_page(viewport={"width": 1366, "height": 768})
                page.goto(server.stdout.readline())
                page.wait_for_selector("canvas[data-view]", timeout=300_000)
                times = [page.evaluate(_MOVE, weight / 100) for weight in range(10, 90, 2)][5:]
                server.terminate()
            rows.append(
                {
                    "image": f"{width}x{height}",
                    "median_ms": round(statistics.median(times)),
                    "slowest_ms": round(max(times)),
                }
            )
    yield "Slider to painted frame, with the whole image in view", rows
