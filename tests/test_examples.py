"""What the docs and the notebook tell users to run, and the package as they would install it."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import nbclient
import nbformat
import pytest
import skimage.data
from helpers import ROOT, noisy, opened, picture, psnr, to_8_bits
from PIL import Image

from cfm_jax.cli import make_parser

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
WALK_THROUGHS = sorted((ROOT / "docs/walk-throughs").glob("*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(page):
    """The arguments of each `cfm` command on a page."""
    for block in blocks(page, "sh"):
        for line in re.split(r"\n|&&", block.replace("\\\n", "")):
            line = re.sub(r"^python (train|evaluate)\.py", r"cfm \1", line.strip())
            if line.startswith("cfm "):
                yield shlex.split(line, comments=True)[1:]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_examples_work(page, cfm, untrained):
    """Commands that denoise are run. Slow ones, and ones on instruments' files, are parsed."""
    image = Image.fromarray(to_8_bits(noisy(picture())))
    for name in (
        "photo.jpg",
        "noisy.png",
        "cells.tif",
        "shoot/a.png",
        "other.png",
        "new.tif",
        "movie.tif",
        "frames/1.png",
        "frames/2.png",
        "cfm_jax/sample.png",
    ):
        Path(name).parent.mkdir(exist_ok=True)
        image.save(name)
    image.resize((224, 192)).save("enlarged.png")
    shutil.copytree(untrained, "runs/mine")
    for arguments in commands(page):
        make_parser().parse_args(arguments)
        is_special = any(x.endswith((".czi", ".zarr")) for x in arguments)
        if arguments[0] in ("denoise", "fuse", "export") and not is_special:
            assert cfm(*arguments)[0] == 0, arguments
    names = {}
    for code in blocks(page, "python"):
        exec(code, names)


@pytest.mark.parametrize("page", WALK_THROUGHS, ids=lambda page: page.name)
def test_a_walk_through_works_as_typed(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    steps, names = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.M | re.S), {}
    assert {language for language, _ in steps} == {"python", "sh"}
    for language, code in steps:
        if language == "sh":
            subprocess.run(code, shell=True, check=True)
        else:
            exec(code, names)


@pytest.mark.parametrize("page", PAGES + WALK_THROUGHS, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", x).replace(" ", "-") for x in headings]


def test_the_notebook_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/colab.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=600)
    assert "psnr" in notebook.cells[-1].outputs[0].text


def test_the_wheel_denoises_outside_the_checkout(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site := tmp_path / "site")
    for folder in ("cfm_jax/viewer/static", "data_pipelines/datasets/checksums"):
        assert sorted(p.name for p in (site / folder).iterdir()) == sorted(
            p.name for p in (ROOT / folder).iterdir()
        )
    arguments = ["denoise", "site/cfm_jax/sample.png", "-o", "a.png"]
    code = f"from cfm_jax import cli; print(cli.__file__); cli.main({arguments})"
    environment = os.environ | {"PYTHONPATH": str(site)}
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.startswith(str(site)), done.stderr
    assert psnr(opened(tmp_path / "a.png"), skimage.data.astronaut()) > 31


def test_imports_run_one_way():
    layers = [
        "cli",
        "viewer",
        "export",
        "evaluation",
        "training",
        "files",
        "inference",
        "confidence",
    ]
    above = "|".join([*layers, "checkpoints"])
    barred = {
        **{f"cfm_jax/{name}": "|".join(layers[:i]) for i, name in enumerate(layers) if i},
        "cfm_jax/models": f"{above}|fusion|noise",
        "cfm_jax/fusion": f"{above}|models|noise",
        "cfm_jax/noise": f"{above}|models|fusion",
        "data_pipelines": r"\w+",
    }
    for package, names in barred.items():
        for path in (ROOT / package).rglob("*.py"):
            assert not re.search(rf"cfm_jax(\.| import .*)({names})\b", path.read_text()), path
