"""The viewer's server, and its page in headless Chromium and Firefox."""

import contextlib
import functools
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from firefox import Firefox, until
from helpers import noisy, opened, picture, psnr, to_8_bits
from PIL import Image, ImageCms
from playwright.sync_api import expect, sync_playwright
from starlette.testclient import TestClient

from cfm_jax.files.restore import Request
from cfm_jax.inference import graph
from cfm_jax.inference.options import Options
from cfm_jax.viewer import scene, server
from cfm_jax.viewer.session import Session
from data_pipelines.errors import InputError

CLEAN = to_8_bits(picture())
NOISY = to_8_bits(noisy(CLEAN))
SETTINGS = {
    "file": 0,
    "position": [],
    "grain": 0,
    "neighbours": "auto",
    "model": "auto",
    "sigma": "auto",
    "fusion": "dct",
    "filter": None,
    "guided": True,
}
DISPLAY = {"tab": "a", "ranges": "0,255", "threshold": 0.03, "reduction": 1}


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
    for change in (
        {"file": 1},
        {"file": -1},
        {"model": "../weights"},
        {"sigma": "clean.png"},
        {"sigma": 1e300},
    ):
        assert client.post("api/open?tab=a", json=SETTINGS | change).status_code == 400


def test_a_window_shows_the_real_result_and_the_network_runs_once(client, denoiser, monkeypatch):
    expected = denoiser(NOISY, weight=0.3)
    client.post("api/open?tab=a", json=SETTINGS)
    monkeypatch.setattr(graph, "denoise", None)
    number = client.post("api/open?tab=a", json=SETTINGS).json()["scene"]
    window = {
        "scene": number,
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


def test_a_reference_of_the_wrong_size_is_the_one_named(folder):
    Image.fromarray(CLEAN[:50]).save(folder / "short.png")
    request = functools.partial(Request, options=Options())
    with (
        Session([folder / "clean.png"], request, reference=folder / "short.png") as session,
        pytest.raises(InputError, match=r"^\S*short\.png"),
    ):
        session.open(session.tab("a"), SETTINGS)


def test_uploads_are_limited(client, folder, monkeypatch):
    monkeypatch.setattr(server, "MOST_UPLOADED", 1000)
    reply = client.post("api/upload?name=a.png", content=(folder / "clean.png").read_bytes())
    assert (reply.status_code, "limited" in reply.json()["error"]) == (400, True)
    assert len(client.get("api/describe").json()["files"]) == 1


@contextlib.contextmanager
def serving(*arguments):
    command = [sys.executable, "-m", "cfm_jax", "view", "--no-browser", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@contextlib.contextmanager
def viewing(*arguments, **browser):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with serving(*arguments) as address, sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_context(**browser).new_page()
        faults = []
        page.on("pageerror", faults.append)
        expect.set_options(timeout=60_000)
        page.set_default_timeout(60_000)
        page.goto(address)
        expect(page.locator("#canvas")).to_have_attribute("data-view", "split")
        yield page
        assert faults == []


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
        expect(page.locator("#axes output")).to_have_text("1 / 3")
        black = page.get_by_label("Black", exact=True)
        assert float(black.input_value()) > 800
        black.fill("700")
        black.blur()
        page.keyboard.press("ArrowDown")
        expect(page.locator("#axes output")).to_have_text("2 / 3")
        expect(black).to_have_value("700")
        page.keyboard.press("ArrowLeft")
        expect(page.locator("#axes output")).to_have_count(0)


def test_what_is_shown_is_what_is_saved_in_each_tab(cfm, denoiser):
    Path("shoot").mkdir()
    for name, pixels in (("a.png", NOISY), ("b.png", NOISY[::-1])):
        Image.fromarray(pixels).save(f"shoot/{name}")
    Path("shoot/c.png").write_bytes(b"no")
    with viewing("shoot") as page:
        canvas, downloads = page.locator("#canvas"), []
        page.on("download", lambda download: downloads.append(download))

        def saved(tab=page):
            with tab.expect_download() as download:
                tab.dblclick("#save")
            return np.asarray(opened(download.value.path()))

        expect(page.locator("#fusion")).to_be_disabled()
        expect(page.locator("#why-fusion")).to_contain_text("At weight 1")
        page.fill("#sigma", "25,5")
        np.testing.assert_array_equal(saved(), denoiser(NOISY, sigma=25.5))
        page.keyboard.press("ArrowRight")
        np.testing.assert_array_equal(saved(), denoiser(NOISY[::-1], sigma=25.5))
        assert len(downloads) == 2

        page.click("#weight")
        page.click("nav [data-view=removed]")
        page.click("#actual")
        page.wait_for_url("**removed*look%22%3A%5B1*")
        other = page.context.new_page()
        other.goto(page.url)
        page.reload()
        for tab in (page, other):
            expect(tab.locator("#canvas")).to_have_attribute("data-view", "removed")
            assert (tab.input_value("#file"), tab.inner_text("#zoom")) == ("1", "100%")
        for sigma in ("10", "Auto"):
            other.fill("#sigma", sigma)
            saved(other)
        weight = float(page.input_value("#weight"))
        np.testing.assert_array_equal(saved(), denoiser(NOISY[::-1], sigma=25.5, weight=weight))

        Image.fromarray(NOISY[:, ::-1]).save("shoot/b.png")
        page.click("#save")
        expect(page.locator("#message")).to_contain_text("changed on disk")
        np.testing.assert_array_equal(saved(), denoiser(NOISY[:, ::-1], sigma=25.5, weight=weight))
        page.select_option("#file", "2")
        expect(page.locator("#message")).to_contain_text("c.png")
        expect(page.locator("#save")).to_be_disabled()
        page.select_option("#file", "0")
        expect(canvas).to_have_attribute("data-file", "0")
        expect(page.locator("#message")).to_be_hidden()
        page.click("#apply")
        expect(page.locator("#message")).to_contain_text("Wrote 2 of 3")
        assert sorted(x.name for x in Path("shoot-denoised").iterdir()) == ["a.png", "b.png"]


def test_a_stack_has_a_control_for_each_axis_and_a_trace(tmp_path):
    movie = noisy(np.broadcast_to(picture(gray=True), (4, 2, 96, 112))).astype("f4")
    labels = {"axes": "TCYX", "Channel": {"Name": ["DAPI", "<GFP>"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", movie, metadata=labels, photometric="minisblack")
    with viewing(tmp_path / "a.ome.tif") as page:
        page.get_by_label("Channel", exact=True).fill("1")
        expect(page.locator("#axes output")).to_have_text(["1 / 4", "2 / 2 <GFP>"])
        page.locator("#canvas").hover(position={"x": 400, "y": 200})
        expect(page.locator("#trace polyline")).to_have_count(3)
        page.check("#composite")
        expect(page.locator("#ranges input")).to_have_count(4)
        page.keyboard.press("d")
        expect(page.locator("#probe")).to_contain_text("doubt")
        page.locator("#divider").press("ArrowRight")
        expect(page.locator("#divider")).to_have_attribute("aria-valuenow", "55")


def centre_pixel(page, view):
    page.click(f"nav [data-view={view}]")
    expect(page.locator("#canvas")).to_have_attribute("data-view", view)
    read = "c => [...c.getContext('2d').getImageData(c.width / 2, c.height / 2, 1, 1).data]"
    return page.locator("#canvas").evaluate(read)[:3]


def test_the_controls_stay_true(tmp_path):
    Image.fromarray(NOISY).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "b.tif", NOISY / np.float32(255), photometric="rgb")
    with viewing(tmp_path) as page:
        canvas, probe, message = map(page.locator, ("#canvas", "#probe", "#message"))

        def type_sigma(text):
            page.fill("#sigma", text)
            page.locator("#sigma").blur()

        shown = centre_pixel(page, "noisy")
        canvas.hover()
        expect(probe).to_contain_text("error under")
        readout = probe.text_content()
        type_sigma("120")
        expect(page.locator("#command")).to_contain_text("--sigma=120")
        expect(probe).not_to_have_text(readout)
        assert centre_pixel(page, "fused") != shown == centre_pixel(page, "noisy")
        type_sigma("1e300")
        expect(message).to_contain_text("far more")
        expect(page.locator("#sigma")).to_have_value("120")

        page.click("#weight")
        page.route("**/api/open*", lambda route: route.abort(), times=1)
        page.click("#guided")
        expect(message).to_contain_text("does not answer")
        expect(page.locator("#guided")).to_be_checked()
        page.click("#weight")
        weight = page.input_value("#weight")
        expect(page.locator("#weight")).not_to_be_focused()
        page.keyboard.press("ArrowRight")
        expect(canvas).to_have_attribute("data-file", "1")
        expect(page.locator("#sigma")).to_have_value("")
        assert (page.input_value("#weight"), message.is_hidden()) == (weight, True)

        zoom = page.inner_text("#zoom")
        page.click("nav [data-view=split]")
        page.hover("#divider")
        page.mouse.wheel(0, -100)
        expect(page.locator("#zoom")).not_to_have_text(zoom)
        canvas.hover(position={"x": 400, "y": 200})
        expect(probe).to_contain_text("error under")
        page.click("nav [data-view=removed]")
        expect(page.locator("#scale span")).to_have_count(3)
        page.select_option("#model", "small-blind")
        expect(page.locator("#sigma")).to_be_disabled()
        expect(page.locator("#why-noise")).to_contain_text("finds the noise by itself")


def test_a_phone_with_drops_and_a_colour_profile(tmp_path):
    swapped = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = swapped.index(b"rXYZ"), swapped.index(b"bXYZ")
    swapped[red], swapped[blue] = swapped[blue], swapped[red]
    Image.new("RGB", (64, 64), (200, 90, 30)).save(tmp_path / "a.png", icc_profile=bytes(swapped))
    (dropped := tmp_path / "dropped/day").mkdir(parents=True)
    for path in (dropped / "a.png", dropped.parent / "a.png"):
        Image.fromarray(NOISY).save(path)
    for name in ("bad1.png", "bad2.png"):
        (dropped / name).write_bytes(b"no")
    with viewing(
        tmp_path / "a.png", viewport={"width": 390, "height": 700}, has_touch=True
    ) as page:
        assert centre_pixel(page, "noisy") == pytest.approx([30, 90, 200], abs=2)
        browser, middle = page.context.new_cdp_session(page), {"x": 195, "y": 330}
        for kind in ("dragEnter", "dragOver", "drop"):
            data = {"items": [], "files": [str(dropped.parent)], "dragOperationsMask": 1}
            browser.send("Input.dispatchDragEvent", {"type": kind, "data": data, **middle})
        expect(page.locator("#file option")).to_have_text(["a.png", "a.png (2)", "a.png (3)"])
        expect(page.locator("#message")).to_contain_text(re.compile("bad1.*bad2", re.S))
        expect(page.locator("#message")).to_be_in_viewport(ratio=1)
        page.click("#dismiss")
        expect(page.locator("#canvas")).to_have_attribute("data-file", "1")
        assert Path(shlex.split(page.inner_text("#command"))[2]).is_file()

        page.touchscreen.tap(**middle)
        expect(page.locator("#probe span", has_text="error under")).to_be_in_viewport(ratio=1)
        zoom = int(page.inner_text("#zoom")[:-1])
        for kind, apart in (("touchStart", 30), ("touchMove", 45), ("touchMove", 60)):
            points = [{"x": 195 + side * apart, "y": 330} for side in (-1, 1)]
            browser.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.wait_for_function(f"() => parseInt(zoom.value) > {1.9 * zoom}")


def test_the_page_in_firefox(folder, denoiser):
    with serving(folder / "it's <b>noisy.png") as address, Firefox(folder / "profile") as page:
        page.send("Navigate", url=address)
        until(lambda: page.run("return canvas.dataset.view") == "split")
        page.click("#weight")
        pictures = set()
        for view in ("fused", "noisy", "reliable", "deep", "removed", "confidence"):
            page.click(f"nav [data-view={view}]")
            until(lambda view=view: page.run("return canvas.dataset.view") == view)
            pictures.add(page.run("return canvas.toDataURL()"))
        assert len(pictures) == 6
        page.click("#canvas")
        until(lambda: "error under" in page.run("return probe.textContent"))
        page.click("#save")
        (saved,) = until(lambda: [x for x in page.profile.glob("*.png") if x.stat().st_size])
        weight = float(page.run("return canvas.dataset.weight"))
        np.testing.assert_array_equal(opened(saved), denoiser(NOISY, weight=weight))


def test_a_large_picture_is_restored_in_view_first(client, denoiser, monkeypatch):
    monkeypatch.setattr(scene, "_PREVIEW_FROM", 1)
    monkeypatch.setattr(scene, "_PREVIEW_SIZE", (64, 64))
    reply = client.post("api/open?tab=a", json=SETTINGS | {"centre": [0.1, 0.1]}).json()
    assert (reply["partial"], reply["width"]) == (True, 112)
    window = {"scene": reply["scene"], "view": "fused", "weight": 1, "x": 0, "y": 0}
    query = DISPLAY | window | {"width": 112, "height": 96}
    drawn = np.frombuffer(client.get("api/draw", params=query).content, "u1").reshape(96, 112, 4)
    assert psnr(drawn[:48, :48, :3], denoiser(NOISY, weight=1)[:48, :48]) > 42
    np.testing.assert_array_equal(drawn[64:, :, :3], NOISY[64:])
