"""The viewer's server, and its page in headless Chromium."""

import contextlib
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import noisy, picture, psnr, to_8_bits
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

from cfm_jax.files.restore import Request
from cfm_jax.inference import graph
from cfm_jax.inference.options import Options
from cfm_jax.viewer import server
from cfm_jax.viewer.session import Session

CLEAN = to_8_bits(picture())
NOISY = to_8_bits(noisy(CLEAN))
SETTINGS = {
    "file": 0,
    "plane": 0,
    "model": "auto",
    "sigma": "auto",
    "fusion": "dct",
    "filter": None,
    "guided": True,
}
DISPLAY = {"low": 0, "high": 255, "threshold": 0.95, "reduction": 1}


@pytest.fixture
def folder(tmp_path):
    Image.fromarray(NOISY).save(tmp_path / "it's <b>noisy.png")
    Image.fromarray(CLEAN).save(tmp_path / "clean.png")
    return tmp_path


@pytest.fixture
def client(folder):
    with Session([folder / "it's <b>noisy.png"], lambda path: Request(path, Options())) as session:
        yield TestClient(server.make_app(session, 8000, "secret"), "http://127.0.0.1:8000/secret/")


def test_only_its_own_page_is_served(client):
    assert (
        client.get("api/describe", headers={"origin": "http://127.0.0.1:8000"}).status_code == 200
    )
    for headers in (
        {"host": "other.example:8000"},
        {"origin": "http://other.example"},
        {"origin": "null"},
    ):
        assert client.get("api/describe", headers=headers).status_code == 403
    assert client.get("http://127.0.0.1:8000/guess/api/describe").status_code == 403
    assert client.get("%2e%2e/server.py").status_code == 404
    for change in ({"file": 1}, {"file": -1}, {"model": "../weights"}, {"sigma": "clean.png"}):
        assert client.post("api/open", json=SETTINGS | change).status_code == 400


def test_a_window_shows_the_real_result_and_the_network_runs_once(client, denoiser, monkeypatch):
    expected = denoiser(NOISY, weight=0.3)
    client.post("api/open", json=SETTINGS)
    monkeypatch.setattr(graph, "denoise", None)
    scene = client.post("api/open", json=SETTINGS).json()["scene"]
    window = {
        "scene": scene,
        "view": "fused",
        "weight": 0.3,
        "x": 51,
        "y": 43,
        "width": 20,
        "height": 9,
    }
    drawn = np.frombuffer(client.get("api/draw", params=DISPLAY | window).content, "u1")
    np.testing.assert_allclose(drawn.reshape(9, 20, 4)[..., :3], expected[43:52, 51:71], atol=1)
    halved = DISPLAY | window | {"reduction": 2, "x": 0, "y": 0, "width": 56, "height": 48}
    drawn = np.frombuffer(client.get("api/draw", params=halved).content, "u1").reshape(48, 56, 4)
    assert psnr(drawn[..., :3], np.asarray(Image.fromarray(expected).reduce(2))) > 38
    assert client.get("api/draw", params=DISPLAY | window | {"width": 999}).status_code == 400


def test_uploads_are_limited(client, folder, monkeypatch):
    monkeypatch.setattr(server, "MOST_UPLOADED", 1000)
    reply = client.post("api/upload?name=a.png", content=(folder / "clean.png").read_bytes())
    assert (reply.status_code, "limited" in reply.json()["error"]) == (400, True)
    assert len(client.get("api/describe").json()["files"]) == 1


@contextlib.contextmanager
def viewing(*arguments):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    command = [sys.executable, "-m", "cfm_jax", "view", "--no-browser", *arguments]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process,
        sync_playwright() as driver,
    ):
        try:
            page, faults = driver.chromium.launch(executable_path=chromium).new_page(), []
            page.on("pageerror", faults.append)
            expect.set_options(timeout=120_000)
            page.set_default_timeout(120_000)
            page.goto(process.stdout.readline())
            expect(page.locator("#canvas")).to_have_attribute("data-view", "split")
            yield page
            assert faults == []
        finally:
            process.terminate()


def test_the_page(folder, cfm):
    with viewing(folder / "it's <b>noisy.png", "--reference", folder / "clean.png") as page:
        canvas = page.locator("#canvas")

        def painted():
            return canvas.evaluate("canvas => canvas.toDataURL()")

        expect(page.locator("#file")).to_have_text("it's <b>noisy.png")
        expect(page.locator("#psnr")).to_contain_text("PSNR 3")
        pictures = {painted()}
        page.locator("#weight").evaluate(
            "s => [.1, .9, .2, .4].forEach(w => { s.value = w; s.oninput(); })"
        )
        expect(canvas).to_have_attribute("data-weight", "0.4")
        for view in ("fused", "noisy", "reliable", "deep", "removed", "confidence", "error"):
            page.click(f"nav [data-view={view}]")
            expect(canvas).to_have_attribute("data-view", view)
            pictures.add(painted())
        assert len(pictures) == 8
        canvas.hover()
        expect(page.locator("#probe")).to_contain_text("error under")

        page.set_input_files(
            "#upload", {"name": "<i>bad.png", "mimeType": "image/png", "buffer": b"no"}
        )
        expect(page.locator("#message")).to_contain_text("<i>bad.png: not an image")
        with page.expect_download() as download:
            page.click("#save")
        assert cfm(*shlex.split(page.inner_text("#command"))[1:])[0] == 0
        assert (
            Path(download.value.path()).read_bytes()
            == Path("it's <b>noisy-denoised.png").read_bytes()
        )

        tifffile.imwrite(
            "stack.tif", (NOISY.transpose(2, 0, 1) + np.uint16(900)), photometric="minisblack"
        )
        page.set_input_files("#upload", "stack.tif")
        expect(page.locator("#plane-number")).to_have_text("1 / 3")
        assert float(page.input_value("#low")) > 800
        page.keyboard.press("ArrowDown")
        expect(page.locator("#plane-number")).to_have_text("2 / 3")
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#planes")).to_be_hidden()
