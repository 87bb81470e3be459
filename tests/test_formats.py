"""Instruments' own formats. Each output is read by something other than what wrote it."""

import gzip
import json
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import mrcfile
import nibabel
import numpy as np
import pillow_heif
import pytest
import pyvips
import rawpy
import tifffile
from astropy.io import fits
from helpers import assert_refused, noisy, opened, picture, psnr, to_8_bits
from PIL import Image

from cfm_jax.files.restore import Request
from cfm_jax.inference.options import Options
from cfm_jax.tuning import sources
from cfm_jax.viewer.session import Session
from data_pipelines import files

CLEAN = picture(64, 80, gray=True)
UNCHANGED = "--sigma", "0"
CZI = Path(__file__).parent / "stored/czi"  # Written by Zeiss's library: see write.py there.


@pytest.fixture
def samples(data_dir):
    return data_dir / "formats"


def pages(path):
    return pyvips.Image.new_from_file(str(path), n=-1).numpy()


def xml_of(path):
    return ElementTree.fromstring(opened(path).tag_v2[270].encode("latin-1"))


def images_of(path):
    """Each image's name, channels, and the numbers among its pixels' attributes."""
    return [
        {
            "Name": image.get("Name"),
            "Channels": [x.get("Name") for x in image.findall(".//{*}Channel")],
        }
        | {k: float(v) for k, v in image.find("{*}Pixels").items() if v[0].isdigit()}
        for image in xml_of(path).findall("{*}Image")
    ]


def test_nd2(cfm, samples):
    import nd2

    assert cfm("denoise", samples / "cluster.nd2", "-o", "out/", *UNCHANGED)[0] == 0
    (image,) = images_of("out/cluster.nd2.ome.tif")
    assert (image["SizeT"], image["SizeZ"], image["SizeC"], image["PhysicalSizeZ"]) == (
        3,
        10,
        2,
        0.5,
    )
    assert image["PhysicalSizeX"] == pytest.approx(0.167809)
    assert image["TimeIncrement"] > 0
    assert image["Channels"] == ["5-FAM/pH 9.0", "FM 4-64/2% CHAPS"]
    expected = nd2.imread(samples / "cluster.nd2").reshape(-1, 38)
    np.testing.assert_array_equal(pages("out/cluster.nd2.ome.tif"), expected)


def test_lif(cfm, samples):
    import liffile

    assert cfm("denoise", samples / "xz-example.lif", "-o", "a.ome.tif", *UNCHANGED)[0] == 0
    images = images_of("a.ome.tif")
    assert [x["Name"] for x in images] == ["xzt", "xzy", "xz"]
    assert (images[0]["SizeT"], images[1]["SizeZ"]) == (20, 23)
    assert images[0]["TimeIncrement"] == pytest.approx(0.53)
    assert images[2]["PhysicalSizeY"] == pytest.approx(0.1027, 1e-3)
    for i in range(3):
        expected = liffile.imread(samples / "xz-example.lif", image=i)
        np.testing.assert_array_equal(tifffile.imread("a.ome.tif", series=i), expected)


def test_czi_keeps_every_scene(cfm):
    data = np.arange(2 * 3 * 2 * 20 * 30)
    shutil.copy(CZI / "scenes.czi", "a.czi")
    assert cfm("denoise", "a.czi", *UNCHANGED)[0] == 0
    np.testing.assert_array_equal(pages("a-denoised.czi.ome.tif"), data.reshape(-1, 30))
    for image in images_of("a-denoised.czi.ome.tif"):
        assert image["Channels"] == ["DAPI", "<GFP>"]
        assert (image["SizeT"], image["PhysicalSizeX"]) == (3, pytest.approx(0.2))


def test_czi_tiles_are_stitched_in_rgb(cfm):
    expected = np.zeros((3, 16, 28, 3), np.uint8)
    expected[0, :, :12] = 12, 11, 10
    expected[0, :, 12:] = 22, 21, 20
    expected[2, :, 12:] = 32, 31, 30
    assert cfm("denoise", CZI / "tiles.czi", "-o", "a.ome.tif", *UNCHANGED)[0] == 0
    np.testing.assert_array_equal(tifffile.imread("a.ome.tif"), expected)
    assert_refused(cfm("denoise", CZI / "mixed.czi", "-o", "b.ome.tif"), "different pixel types")


@pytest.mark.parametrize("kind", ["ome-companion", "ome-master"])
def test_an_ome_set_becomes_one_file_even_if_renamed(cfm, samples, kind):
    shutil.copytree(samples / kind, "set", copy_function=shutil.copyfile)
    Path("set").chmod(0o755)
    expected = np.vstack([np.asarray(opened(f"set/multifile-Z{i}.ome.tiff")) for i in range(1, 6)])
    Path("set/multifile-Z3.ome.tiff").rename("set/renamed.tif")
    assert cfm("denoise", "set", "-o", "out", *UNCHANGED)[0] == 0
    (output,) = Path("out").iterdir()
    np.testing.assert_array_equal(pages(output), expected)
    assert images_of(output)[0]["SizeZ"] == 5
    uuids = [xml_of(x).get("UUID") for x in (output, "set/multifile-Z1.ome.tiff")]
    assert uuids[0] != uuids[1]
    Path("set/renamed.tif").unlink()
    assert_refused(cfm("denoise", "set/multifile-Z2.ome.tiff"), "multifile-Z3.ome.tiff")


def read_fits(path):
    """The first HDU's cards and 16-bit values, by the standard's own layout."""
    data = Path(path).read_bytes()
    cards = [data[i : i + 80].decode() for i in range(0, data.index(b"END" + b" " * 77), 80)]
    header = {card[:8].strip(): card[8:].partition("/")[0].strip("= '") for card in cards}
    shape, start = (int(header["NAXIS2"]), int(header["NAXIS1"])), (len(cards) // 36 + 1) * 2880
    return header, np.frombuffer(data, ">i2", shape[0] * shape[1], start).reshape(shape)


@pytest.mark.parametrize("scaling", [{"BZERO": 32768}, {"BSCALE": 0.5, "BZERO": 7, "BLANK": -99}])
def test_fits(cfm, scaling):
    stored = np.rint(10 * noisy(CLEAN)).astype("i2")
    stored[5, 6] = scaling.get("BLANK", 900)
    primary = fits.PrimaryHDU(stored)
    primary.header.update(scaling, CRVAL1=83.5, CTYPE1="RA---TAN")
    others = [fits.ImageHDU(noisy(CLEAN).astype("f4"), name=name) for name in ("SCI", "ERR")]
    table = fits.BinTableHDU.from_columns([fits.Column("x", "E", array=[1, 2])])
    fits.HDUList([primary, *others, table]).writeto("a.fits", checksum=True)
    assert cfm("denoise", "a.fits")[0] == 0
    (before, _), (after, values) = map(read_fits, ("a.fits", "a-denoised.fits"))
    for name in before.keys() - {"CHECKSUM", "DATASUM"}:
        assert after[name] == before[name]
    assert "cfm-jax" in after["HISTORY"]
    assert (values == -99).sum() == ("BLANK" in scaling) == (values[5, 6] == -99)
    assert psnr(np.where(values == -99, CLEAN, values / 10), CLEAN) > 30
    with fits.open("a-denoised.fits", checksum=True) as hdus:
        assert psnr(hdus["SCI"].data, CLEAN) > 30
        np.testing.assert_array_equal(hdus["ERR"].data, others[1].data)
        assert hdus[3].data["x"].tolist() == [1, 2]
    assert cfm("denoise", "a.fits", "-o", "b.fits", "--dtype=float32")[0] == 0
    physical = 10 * CLEAN * scaling.get("BSCALE", 1) + scaling["BZERO"]
    assert abs(np.nanmean(fits.getdata("b.fits") - physical)) < 10


def test_real_files_keep_their_headers(cfm, samples):
    names = "HorseHead.fits", "EMD-3001.map", "small_64D.nii", "house.tif"
    assert cfm("denoise", *(samples / name for name in names), "-o", "out", *UNCHANGED)[0] == 0
    with fits.open(samples / names[0]) as old, fits.open(f"out/{names[0]}") as new:
        old[0].header.add_history("Denoised by cfm-jax")
        difference = fits.FITSDiff(old, new)
    assert difference.identical, difference.report()
    old, new = ((folder / names[1]).read_bytes() for folder in (samples, Path("out")))
    assert (old[:76], old[88:212], old[220:]) == (
        new[:76],
        new[88:212],
        new[220:],
    )  # Not statistics or stamp.
    assert (samples / names[2]).read_bytes() == Path("out", names[2]).read_bytes()
    np.testing.assert_array_equal(pages("out/house.tif"), pages(samples / "house.tif"))


def test_mrc(cfm):
    with mrcfile.new("a.mrc", noisy(np.stack([CLEAN] * 4)).astype("f4")) as file:
        file.voxel_size = 1.5, 1.5, 4
    assert cfm("denoise", "a.mrc")[0] == 0
    data = Path("a-denoised.mrc").read_bytes()
    assert struct.unpack_from("<3i3f", data, 28) == (80, 64, 4, 120, 96, 16)
    assert psnr(np.frombuffer(data, "<f4", offset=1024).reshape(4, 64, 80), CLEAN[None]) > 33


def test_nifti_keeps_its_scaling_and_affine(cfm):
    image = nibabel.Nifti1Image(noisy(np.dstack([CLEAN] * 4)).astype("i2"), np.diag([2, -3, 4, 1]))
    image.header.set_slope_inter(0.25, 100)
    image.to_filename("a.nii.gz")
    assert cfm("denoise", "a.nii.gz")[0] == 0
    old, new = (gzip.decompress(Path(x).read_bytes()) for x in ("a.nii.gz", "a-denoised.nii.gz"))
    assert old[:352] == new[:352]
    assert psnr(np.frombuffer(new, "<i2", offset=352).reshape(4, 80, 64), CLEAN.T[None]) > 33


def test_heic_keeps_ten_bits_and_is_turned_once(cfm):
    pixels, exif = (257 * picture(64, 80)).astype("u2"), Image.Exif()
    exif.update({274: 6, 272: "A phone"})
    options = {"quality": -1, "chroma": 444, "exif": exif.tobytes()}
    pillow_heif.from_bytes("RGB;16", (80, 64), pixels.tobytes()).save("a.heic", **options)
    assert cfm("denoise", "a.heic", *UNCHANGED)[0] == 0
    result = pyvips.Image.new_from_file("a-denoised.heic.png").autorot().numpy()
    assert psnr(result, np.rot90(pixels, -1), 65535) > 52
    assert opened("a-denoised.heic.png").getexif()[272] == "A phone"


def test_avif_keeps_ten_bits(cfm):
    pixels = (257 * picture(64, 80)).astype("u2")
    image = pyvips.Image.new_from_array(pixels, interpretation="rgb16")
    image.heifsave("a.avif", bitdepth=10, lossless=True, compression="av1", effort=0)
    assert cfm("denoise", "a.avif", "-o", "a.tif", *UNCHANGED)[0] == 0
    assert psnr(tifffile.imread("a.tif"), pixels, 65535) > 52


def write_dng(path, mosaic):
    identity = [n for value in np.eye(3, dtype=int).ravel() for n in (value, 1)]
    tags = [
        (33421, "H", 2, (2, 2)),
        (33422, "B", 4, bytes([0, 1, 1, 2])),
        (50706, "B", 4, bytes([1, 4, 0, 0])),
        (50714, "H", 1, 500),
        (50717, "H", 1, 8500),
        (50721, "2i", 9, identity),
        (50728, "2I", 3, (1, 2, 1, 1, 2, 3)),
        (272, "s", 0, "A camera"),
        (274, "H", 1, 6),
    ]
    tifffile.imwrite(path, np.rint(mosaic).clip(0).astype("u2"), photometric=32803, extratags=tags)


def test_denoising_a_raw_mosaic_beats_denoising_the_developed_picture(cfm):
    light = 3000 * (picture(192, 256) / 255) ** 2.2
    mosaic = light[..., 1].copy()
    mosaic[::2, ::2], mosaic[1::2, 1::2] = light[::2, ::2, 0] / 2, light[1::2, 1::2, 2] * 2 / 3
    write_dng("clean.dng", 500 + mosaic)
    write_dng("noisy.dng", noisy(500 + 30 * np.random.default_rng(0).poisson(mosaic / 30), 25))
    for name in ("clean", "noisy"):
        assert cfm("denoise", f"{name}.dng", "-o", f"{name}.tif", *UNCHANGED)[0] == 0
    assert cfm("denoise", "noisy.dng", "-o", "first.tif")[0] == cfm("denoise", "noisy.tif")[0] == 0
    clean, first, last = map(tifffile.imread, ("clean.tif", "first.tif", "noisy-denoised.tif"))
    assert (first.dtype, first.shape) == (np.uint16, (192, 256, 3))
    assert psnr(first, clean) > psnr(last, clean) + 0.5
    assert cfm("denoise", "noisy.dng")[0] == 0
    with rawpy.imread("noisy-denoised.dng") as raw:
        assert (raw.black_level_per_channel, raw.white_level, raw.sizes.flip) == (
            [500] * 4,
            8500,
            6,
        )
        np.testing.assert_allclose(raw.camera_whitebalance[:3], [2, 1, 1.5])
        assert psnr(raw.raw_image_visible, 500 + mosaic, 3000) > 35


def test_darktable_develops_our_dng_as_it_does_the_original(cfm, samples):
    if not shutil.which("darktable-cli"):
        pytest.skip("darktable is not installed")
    assert cfm("denoise", samples / "colorchart.dng", "-o", "ours.dng", *UNCHANGED)[0] == 0
    for source, name in ((samples / "colorchart.dng", "theirs.png"), ("ours.dng", "ours.png")):
        options = "--width", "200", "--core", "--configdir", "config", "--cachedir", "config"
        subprocess.run(["darktable-cli", source, name, *options], check=True, capture_output=True)
    assert psnr(np.asarray(opened("ours.png")), np.asarray(opened("theirs.png"))) > 40


def test_a_missing_library_is_named(cfm, monkeypatch):
    monkeypatch.setitem(sys.modules, "mrcfile", None)
    monkeypatch.delitem(sys.modules, "data_pipelines.files.adapters.mrc", raising=False)
    Path("a.mrc").write_bytes(b"data")
    assert_refused(cfm("denoise", "a.mrc"), "a.mrc", "pip install 'cfm-jax[volumes]'")


@pytest.mark.parametrize(
    "suffix", ["czi", "nd2", "lif", "fits", "mrc", "nii", "heic", "nef", "zarr"]
)
def test_a_broken_file_gets_one_line(cfm, suffix):
    Path(f"a.{suffix}").write_bytes(bytes(range(256)) * 20)
    assert_refused(cfm("denoise", f"a.{suffix}"), f"a.{suffix}")


@pytest.mark.parametrize("bits", [1, 4, 12])
def test_packed_tiffs_keep_their_brightness(cfm, bits):
    values = np.rint(CLEAN / 255 * (2**bits - 1)).astype({1: bool, 4: "u1", 12: "u2"}[bits])
    tifffile.imwrite("a.tif", values, bitspersample=bits, photometric="minisblack")
    assert cfm("denoise", "a.tif", *UNCHANGED)[0] == 0
    result = pages("a-denoised.tif")
    np.testing.assert_allclose(
        result / np.iinfo(result.dtype).max, values / (2**bits - 1), atol=1e-4
    )


def test_premultiplied_alpha_becomes_straight(cfm):
    tifffile.imwrite("a.tif", np.full((8, 8, 4), (100, 100, 100, 128), "u1"), extrasamples=[1])
    assert cfm("denoise", "a.tif", "-o", "a.png")[0] == 0
    assert opened("a.png").getpixel((0, 0)) == (199, 199, 199, 128)


def test_iptc_reaches_a_jpeg_and_no_resolution_is_made_up(cfm):
    from PIL import IptcImagePlugin

    record = b"\x1c\x02\x78\x00\x07Caption"
    tifffile.imwrite("a.tif", to_8_bits(CLEAN), extratags=[(33723, "B", len(record), record)])
    for name in ("a.jpg", "a.png"):
        assert cfm("denoise", "a.tif", "-o", name, *UNCHANGED)[0] == 0
        assert "dpi" not in opened(name).info
    assert IptcImagePlugin.getiptcinfo(opened("a.jpg")) == {(2, 120): b"Caption"}


def test_a_folder_run_names_what_it_leaves_out_and_clears_old_drafts(cfm):
    Path("shoot").mkdir()
    for name in ("a.jpg", "A.jpg"):
        Image.fromarray(to_8_bits(CLEAN)).save(Path("shoot", name))
    Path("shoot/notes.txt").write_text("")
    killed = "import os, pathlib; from data_pipelines.atomic import atomic\n"
    killed += "with atomic(pathlib.Path('out/a.jpg')) as draft: draft.touch(); os._exit(9)"
    assert subprocess.run([sys.executable, "-c", killed]).returncode == 9
    status, out, err = cfm("denoise", "shoot", "-o", "out", "--format=jpg", "--json", *UNCHANGED)
    assert (status, err) == (
        0,
        f"cfm: left out 1 not named as an image: {Path('shoot/notes.txt')}\n",
    )
    names = [sorted(x.name for x in Path(folder).glob("*.jpg")) for folder in ("shoot", "out")]
    assert names[0] == names[1] == sorted(x.name for x in Path("out").iterdir())
    assert json.loads(out.splitlines()[0])["doubtful"] == 0


def test_numbered_frames_as_one_stack(cfm):
    Path("frames").mkdir()
    for i in range(8, 12):
        files.write_pixels(Path(f"frames/{i}.png"), to_8_bits(noisy(CLEAN + i, seed=i)))
    assert cfm("denoise", "frames", "--stack")[0] == cfm("denoise", "frames", "-o", "alone")[0] == 0
    assert cfm("denoise", "frames", "--stack", "-o", "all.tif")[0] == 0
    for i, frame in enumerate(tifffile.imread("all.tif"), 8):
        np.testing.assert_array_equal(frame, opened(f"frames-denoised/{i}.png"))
        assert psnr(frame, CLEAN + i) > psnr(opened(f"alone/{i}.png"), CLEAN + i) + 1.5
    files.write_pixels(Path("frames/12.png"), to_8_bits(CLEAN[:40]))
    assert_refused(cfm("denoise", "frames", "--stack", "-o", "bad.tif"), "12.png", "another size")


WRITERS = {
    "a.fits": fits.writeto,
    "a.mrc": mrcfile.write,
    "a.nii.gz": lambda path, x: nibabel.Nifti1Image(x.T, np.eye(4)).to_filename(path),
    "a.czi": lambda path, _: shutil.copy(CZI / "noisy.czi", path),
    "a.heic": lambda path, x: pillow_heif.from_pillow(Image.fromarray(to_8_bits(x / 8))).save(
        path, quality=-1
    ),
    "a.dng": lambda path, x: write_dng(path, 500 + x.repeat(2, 0).repeat(2, 1)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_format_works_in_fuse_view_and_tune(cfm, denoiser, name):
    WRITERS[name](name, noisy(8 * CLEAN + 100, 80).clip(0).astype("u2"))
    assert cfm("denoise", name, "-o", "out/")[0] == 0
    (result,) = Path("out").iterdir()
    assert cfm("fuse", name, "--deep", result, "-o", "fused/", "--weight", 1)[0] == 0
    expected = files.read_pixels(result)
    np.testing.assert_allclose(files.read_pixels(*Path("fused").iterdir()), expected, atol=1)
    with Session([Path(name)], lambda path: Request(path, Options())) as session:
        tab = session.tab("a")
        shown = session.open(tab, session.describe()["start"] | {"file": 0, "position": []})
        saved = session.save(tab, shown["scene"], "auto")
        np.testing.assert_array_equal(files.read_pixels(saved), expected)
    (shot,) = sources.read(denoiser, [name], "auto").shots
    assert shot.planes.shape[2:] == CLEAN.shape


def write_micro_manager_set(images):
    """Two files of two planes, in images made of these files, with no UUID on the XML's root."""
    xml = '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">'
    for i, parts in enumerate(images):
        xml += f'<Image ID="Image:{i}"><Pixels ID="Pixels:{i}" DimensionOrder="XYCZT" Type="uint16"'
        xml += f' SizeX="16" SizeY="16" SizeC="1" SizeZ="1" SizeT="{2 * len(parts)}">'
        for place, n in enumerate(parts):
            xml += f'<TiffData FirstT="{2 * place}" IFD="0" PlaneCount="2">'
            xml += f'<UUID FileName="p{n}.ome.tif">urn:uuid:{n}</UUID></TiffData>'
        xml += "</Pixels></Image>"
    Path("set").mkdir()
    for n, values in enumerate(([1, 2], [3, 4])):
        planes = np.array(values, "u2").repeat(256).reshape(2, 16, 16)
        tifffile.imwrite(f"set/p{n}.ome.tif", planes, description=xml + "</OME>", metadata=None)


@pytest.mark.parametrize(
    ("images", "expected"), [([[0], [1]], [[1, 2], [3, 4]]), ([[0, 1]], [[1, 2, 3, 4]])]
)
def test_a_micro_manager_set_is_written_once_by_the_command_and_the_viewer(cfm, images, expected):
    write_micro_manager_set(images)
    assert cfm("denoise", "set", "-o", "out")[0] == 0
    with Session([Path("set")], lambda path: Request(path, Options())) as session:
        tab = session.tab("a")
        scene = session.open(tab, session.describe()["start"] | {"file": 0, "position": []})[
            "scene"
        ]
        assert session.apply(tab, scene, "auto")["errors"] == []
    for folder in ("out", "set-denoised"):
        written = [tifffile.imread(x)[:, 0, 0].tolist() for x in sorted(Path(folder).iterdir())]
        assert written == expected


def test_fits_errors_weights_and_masks_are_no_pictures(tmp_path):
    names = "SCI", "VARIANCE", "SCI.ERRORS", "Uncertainty", "INVVAR", "BPM1", "RMS", "CONTINUUM"
    hdus = [fits.ImageHDU(np.full((16, 16), i, "f4"), name=x) for i, x in enumerate(names)]
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(tmp_path / "a.fits")
    with files.open_picture(tmp_path / "a.fits") as file:
        assert [stack.read(0).max() for stack in file.stacks] == [0, 7]


def test_a_folder_that_cannot_be_read_fails_the_batch(cfm, monkeypatch):
    for name in ("shoot/a.png", "shoot/locked/b.png"):
        files.write_pixels(Path(name), to_8_bits(CLEAN))
    scandir = os.scandir

    def refusing(path):
        if Path(str(path)).name == "locked":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    status, _, err = cfm("denoise", "shoot", "-o", "out", *UNCHANGED)
    assert (status, "locked: cannot be read" in err, Path("out/a.png").exists()) == (1, True, True)


def test_frames_of_the_working_folder_get_their_map(cfm):
    for name in ("1.png", "2.png"):
        files.write_pixels(Path(name), to_8_bits(CLEAN))
    assert cfm("denoise", "1.png", "2.png", "--stack", "--confidence-map=tif", *UNCHANGED)[0] == 0
    assert tifffile.imread("1-denoised.png-confidence.tif").shape == (2, 8, 10)
