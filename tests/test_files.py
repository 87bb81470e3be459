"""Round trips that invert the pixels, read back by another library wherever there is one."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from helpers import opened
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from data_pipelines import files
from data_pipelines.atomic import atomic
from data_pipelines.errors import InputError
from data_pipelines.files import tiff_writing

RNG = np.random.default_rng(0)
ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture(autouse=True)
def _in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def random(shape, dtype="u1"):
    return RNG.integers(0, 256 if np.dtype(dtype).itemsize == 1 else 30000, shape).astype(dtype)


def flip(pixels):
    return -pixels if pixels.dtype.kind == "f" else ~pixels


def convert(source, output, change=flip, **options):
    with files.open_picture(Path(source), **options) as picture:
        frames = [[change(s.read(i)) for i in range(len(s))] for s in picture.stacks]
        files.write_picture(Path(output), picture, frames)
        return picture.stacks[0]


def camera_exif(orientation=6):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = orientation, "Maker"
    exif[ExifTags.Base.ImageDescription] = "Dusk"
    exif[ExifTags.IFD.Exif] = {
        ExifTags.Base.ISOSpeedRatings: 6400,
        ExifTags.Base.ExposureTime: 0.25,
    }
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    return exif


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("samples", [(), (2,), (3,), (4,)])
def test_png(dtype, samples):
    pixels, name = random((9, 7, *samples), dtype), "an é [1].PNG"
    Path(name).write_bytes(imagecodecs.png_encode(pixels))
    stack = convert(name, f"out {name}")
    assert stack.alpha == {(2,): (1,), (4,): (3,)}.get(samples, ())
    out = imagecodecs.png_decode(Path(f"out {name}").read_bytes())
    np.testing.assert_array_equal(out, ~pixels, strict=True)


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("a.png", "P"),
        ("a.png", "1"),
        ("a.bmp", "P"),
        ("a.bmp", "L"),
        ("a.bmp", "RGB"),
        ("a.tif", "P"),
        ("a.webp", "RGB"),
        ("a.webp", "RGBA"),
    ],
)
def test_pillows_modes(name, mode):
    image = Image.fromarray(random((9, 7, 4 if mode == "RGBA" else 3)))
    (image.quantize(40) if mode == "P" else image.convert(mode)).save(name, lossless=True)
    convert(name, f"out-{name}")
    plain = {"P": "RGB", "1": "L"}.get(mode, mode)
    np.testing.assert_array_equal(opened(f"out-{name}"), ~np.asarray(opened(name).convert(plain)))


def test_bmp_keeps_alpha():
    files.write_pixels(Path("a.bmp"), pixels := random((9, 7, 4)))
    convert("a.bmp", "b.bmp")
    np.testing.assert_array_equal(opened("b.bmp"), ~pixels)


@pytest.mark.parametrize("source", ["a.jpg", "a.png", "a.webp", "a.tif"])
@pytest.mark.parametrize("output", ["b.jpg", "b.png", "b.webp", "b.tif"])
def test_metadata_crosses_formats(source, output):
    options = {"icc_profile": ICC, "exif": camera_exif().tobytes(), "dpi": (300, 300)}
    options |= {"xmp": "<x>é</x>".encode()} if source in ("a.jpg", "a.webp") else {}
    Image.fromarray(random((16, 24, 3))).save(source, **options)
    convert(source, output)
    with opened(output) as out:
        exif = out.getexif()
        assert out.info["icc_profile"] == ICC
        assert (exif[ExifTags.Base.Make], exif[ExifTags.Base.ImageDescription]) == ("Maker", "Dusk")
        assert "xmp" not in options or out.info["xmp"] == options["xmp"]
        assert exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ISOSpeedRatings] == 6400
        assert exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] == "N"
        if "webp" not in source + output:
            assert [float(dots) for dots in out.info["dpi"]] == pytest.approx([300, 300], abs=0.1)
        assert ImageOps.exif_transpose(out).size == (16, 24)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_formats_without_an_orientation_are_written_upright(orientation):
    Image.fromarray(random((5, 8))).save("a.png", exif=camera_exif(orientation))
    convert("a.png", "b.bmp", np.copy)
    np.testing.assert_array_equal(opened("b.bmp"), ImageOps.exif_transpose(opened("a.png")))
    with files.open_picture(Path("a.png")) as tagged, files.open_picture(Path("b.bmp")) as upright:
        np.testing.assert_array_equal(
            upright.stored_as(tagged.metadata).stacks[0].read(0), tagged.stacks[0].read(0)
        )


def test_png_text_and_gamma_are_kept():
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "© a lab")
    text.add_itxt("Title", "細胞")
    text.add(b"gAMA", struct.pack(">I", 100000))
    Image.fromarray(random((5, 8))).save("a.png", pnginfo=text)
    convert("a.png", "b.png")
    assert opened("b.png").text == {"Author": "© a lab", "Title": "細胞"}
    assert opened("b.png").info["gamma"] == 1


def test_cmyk_jpeg_becomes_a_cmyk_tiff():
    Image.fromarray(random((16, 16, 3))).convert("CMYK").save("a.jpg")
    assert len(convert("a.jpg", "b.tif", np.copy).parts()) == 4
    assert opened("b.tif").mode == "CMYK"
    np.testing.assert_allclose(opened("b.tif"), opened("a.jpg"), atol=2)


@pytest.mark.parametrize(
    ("shape", "dtype", "options"),
    [
        *(((9, 7), dtype, {}) for dtype in ("u1", "i1", "u2", "i2", "u4", "i4", "f2", "f4", "f8")),
        ((9, 7), "u2", {"byteorder": ">", "compression": "lzw", "predictor": True}),
        ((9, 7), "f4", {"compression": "zstd", "predictor": True, "bigtiff": True}),
        ((40, 40), "u2", {"tile": (16, 16), "compression": "zlib"}),
        ((9, 7), "u1", {"photometric": "miniswhite"}),
        ((9, 7), "u1", {"colormap": np.outer([0, 257, 0], np.arange(256)).astype("u2")}),
        ((9, 7, 3), "u2", {"photometric": "rgb"}),
        ((9, 7, 4), "u2", {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
        ((3, 9, 7), "u2", {"photometric": "rgb", "planarconfig": "separate"}),
        ((9, 7, 5), "f4", {"photometric": "minisblack", "planarconfig": "contig"}),
        ((2, 5, 9, 7), "u2", {"metadata": {"axes": "TZYX"}, "compression": "zlib"}),
        ((2, 5, 9, 7), "u2", {"truncate": True}),
        ((5, 9, 1), "u2", {}),
        ((5, 9, 7), "u2", {"metadata": None, "description": "from a microscope"}),
        ((5, 9, 7), "u2", {"imagej": True, "truncate": True}),
        ((5, 9, 7, 3), "u1", {"imagej": True, "photometric": "rgb"}),
    ],
)
def test_tiff(shape, dtype, options):
    tifffile.imwrite("a.tif", pixels := random(shape, dtype), resolution=(2.5, 4), **options)
    convert("a.tif", "b.tif")
    with tifffile.TiffFile("a.tif") as a, tifffile.TiffFile("b.tif") as b:
        np.testing.assert_array_equal(b.asarray(), flip(pixels), strict=True)
        assert (b.series[0].axes, b.is_bigtiff) == (a.series[0].axes, a.is_bigtiff)
        for name in (
            "photometric",
            "planarconfig",
            "compression",
            "extrasamples",
            "resolution",
            "resolutionunit",
            "description",
        ):
            assert getattr(b.pages.first, name) == getattr(a.pages.first, name)
        np.testing.assert_array_equal(b.pages.first.colormap, a.pages.first.colormap)


def test_a_jpeg_compressed_tiff_loses_nothing_more():
    tifffile.imwrite("a.tif", random((16, 16, 3)), compression="jpeg")
    convert("a.tif", "b.tif")
    np.testing.assert_array_equal(tifffile.imread("b.tif"), ~tifffile.imread("a.tif"))


def test_imagej_hyperstack():
    metadata = {
        "axes": "TZCYX",
        "spacing": 0.4,
        "unit": "um",
        "Info": "40x",
        "Ranges": (0.0, 9.0) * 3,
    }
    tifffile.imwrite(
        "a.tif", pixels := random((2, 4, 3, 9, 7), "u2"), imagej=True, metadata=metadata
    )
    stack = convert("a.tif", "b.tif")
    assert (stack.colour, [stack.channel_of(i) for i in range(4)]) == (False, [0, 1, 2, 0])
    with tifffile.TiffFile("a.tif") as a, tifffile.TiffFile("b.tif") as b:
        assert b.imagej_metadata == a.imagej_metadata
        assert b.series[0].dataoffset is not None  # ImageJ reads the planes as one run of bytes.
        np.testing.assert_array_equal(b.asarray(), ~pixels)


def test_ome_tiff_with_two_series():
    series = {"CZYX": random((2, 5, 9, 7), "u2"), "TYX": random((6, 8, 8), "u2")}
    with tifffile.TiffWriter("a.ome.tif") as writer:
        for axes, pixels in series.items():
            writer.write(
                pixels, metadata={"axes": axes, "PhysicalSizeX": 0.1, "PhysicalSizeXUnit": "µm"}
            )
    assert convert("a.ome.tif", "b.ome.tif").axes.index("C") == 0
    with tifffile.TiffFile("b.ome.tif") as b:
        assert 'PhysicalSizeX="0.1" PhysicalSizeXUnit="µm"' in b.ome_metadata
        for out, (axes, pixels) in zip(b.series, series.items(), strict=True):
            assert (out.kind, out.axes) == ("ome", axes)
            np.testing.assert_array_equal(out.asarray(), ~pixels)


def test_one_position_of_several_and_an_incomplete_series():
    def image(number, planes):
        return (
            f'<Image ID="Image:{number}"><Pixels ID="Pixels:{number}" DimensionOrder="XYCZT" '
            f'Type="uint8" SizeX="7" SizeY="9" SizeC="2" SizeZ="{planes // 2}" SizeT="1">'
            f'<TiffData IFD="0" PlaneCount="{planes}">'
            f'<UUID FileName="{number}.tif">u{number}</UUID></TiffData></Pixels></Image>'
        )

    for name, planes in (("1.tif", 6), ("short.tif", 8)):
        xml = f'<?xml version="1.0"?><OME UUID="u1">{image(0, 6)}{image(1, planes)}</OME>'
        tifffile.imwrite(name, random((6, 9, 7)), description=xml, metadata=None)
    assert convert("1.tif", "b.tif").axes.index("C") == 1
    with tifffile.TiffFile("b.tif") as b:
        assert ([s.axes for s in b.series], "FileName" in b.ome_metadata) == (["ZCYX"], False)
    with pytest.raises(InputError, match=r"lacks some planes|pages are missing"):
        convert("short.tif", "c.tif")


def test_imagejs_lookup_table_on_16_bits():
    table = np.outer([0, 257, 0], np.arange(256)).astype("u2")
    tifffile.imwrite("a.tif", random((9, 7), "u2"), imagej=True, colormap=table)
    convert("a.tif", "b.tif")
    with tifffile.TiffFile("b.tif") as b:
        np.testing.assert_array_equal(b.pages.first.colormap, table)


def test_exif_against_the_standard_does_not_block_an_image():
    exif = camera_exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N", ExifTags.GPS.GPSAltitude: 5}
    altitude_as_text = exif.tobytes().replace(b"\0\x06\0\x05", b"\0\x06\0\x02")
    assert altitude_as_text != exif.tobytes()
    for name, blob in (("a", altitude_as_text), ("b", b"Exif\0\0not exif")):
        Image.fromarray(random((8, 8))).save(f"{name}.jpg", exif=blob)
        convert(f"{name}.jpg", f"{name}.tif")
    assert opened("a.tif").getexif().get_ifd(ExifTags.IFD.GPSInfo) == {1: "N"}


def test_linked_folders_are_searched_once():
    files.write_pixels(Path("other/a.png"), random((8, 8)))
    Path("in").mkdir()
    Path("in/link").symlink_to("../other")
    Path("other/loop").symlink_to("../in")
    assert files.find_images(Path("in")) == [Path("in/link/a.png")]


def test_pages_written_one_by_one_are_one_stack():
    for plane in (pixels := random((5, 9, 7), "u2")):
        tifffile.imwrite("a.tif", plane, append=True)
    assert len(convert("a.tif", "b.tif")) == 5
    np.testing.assert_array_equal(tifffile.imread("b.tif"), ~pixels)


def test_npy():
    np.save("a.npy", pixels := np.asfortranarray(random((3, 9, 7), ">f4")))
    assert convert("a.npy", "b.NPY", channel_axis=0).colour
    np.testing.assert_array_equal(np.load("b.NPY"), (-pixels).astype(">f4"), strict=True)


def test_narrower_formats_scale_or_refuse():
    np.save("unit.npy", np.array([[-0.1, 0.5, 1]]))
    convert("unit.npy", "unit.png", np.copy)
    assert np.asarray(opened("unit.png")).tolist() == [[0, 32768, 65535]]
    convert("unit.png", "unit.bmp", np.copy)
    assert np.asarray(opened("unit.bmp")).tolist() == [[0, 128, 255]]
    np.save("counts.npy", np.array([[0.0, 4000]]))
    tifffile.imwrite("stack.tif", random((5, 9, 7)))
    for source in ("counts.npy", "stack.tif"):
        with pytest.raises(InputError, match=r"name a \.tif"):
            convert(source, "b.png")


@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.9])
@pytest.mark.parametrize(
    "name",
    [
        "a.png",
        "a.jpg",
        "a.webp",
        "a.bmp",
        "a.tif",
        "a.npy",
        "ij.tif",
        "zip.tif",
        "a.ome.tif",
        "one.tif",
    ],
)
def test_a_truncated_file_is_refused_and_leaves_nothing(name, share, capfd):
    if name in ("ij.tif", "zip.tif", "a.ome.tif"):
        tifffile.imwrite(
            name,
            random((5, 64, 64)),
            imagej="ij" in name,
            compression="zip" in name,
            **({"metadata": None} if "zip" in name else {}),
        )
    elif name == "one.tif":
        tifffile.imwrite(name, random((5, 64, 64)), truncate=True)
    else:
        files.write_pixels(Path(name), random((64, 64, 3)))
    data = Path(name).read_bytes()
    Path(name).write_bytes(data[: int(share * len(data))])
    with pytest.raises(InputError, match=f"^{name}: [^\n]+$"):
        convert(name, "out.tif")
    assert [path.name for path in Path().iterdir()] == [name]
    assert capfd.readouterr() == ("", "")


def test_headers_past_the_limit_are_refused():
    files.write_pixels(Path("a.png"), random((8, 8)))
    data = Path("a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 60000, 60000) + data[24:29]
    Path("a.png").write_bytes(
        data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]
    )
    tifffile.imwrite("a.tif", random((8, 8)), metadata=None)
    with tifffile.TiffFile("a.tif", mode="r+") as tiff:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            tiff.pages.first.tags[tag].overwrite(60000)
    for name in ("a.png", "a.tif"):
        with pytest.raises(InputError, match="past the limit"):
            convert(name, "b.tif")


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_animations_are_refused(name):
    first, second = map(Image.fromarray, random((2, 8, 8, 3)))
    first.save(name, save_all=True, append_images=[second])
    with pytest.raises(InputError, match="animation"):
        convert(name, "b.png")


def test_nothing_is_unpickled():
    np.save("a.npy", np.array([[{}]]), allow_pickle=True)
    with pytest.raises(InputError, match="objects"):
        convert("a.npy", "b.npy")


@pytest.mark.parametrize("suffix", ["bmp", "png", "tif"])
def test_a_palette_of_grays_is_gray(suffix):
    indices, grays = random((9, 7)), RNG.permutation(256).astype("u1")
    image = Image.fromarray(indices)
    image.putpalette(grays.repeat(3).tobytes())
    image.save(f"a.{suffix}")
    np.testing.assert_array_equal(files.read_pixels(Path(f"a.{suffix}"))[..., 0], grays[indices])
    convert(f"a.{suffix}", f"b.{suffix}")
    np.testing.assert_array_equal(opened(f"b.{suffix}").convert("L"), ~grays[indices])
    assert files.read_pixels(Path(f"b.{suffix}")).shape == (9, 7, 1)


def test_an_mri_stack_with_a_palette_is_gray(data_dir):
    stack = convert(data_dir / "formats/mri.tif", "b.tif")
    assert (stack.shape, tifffile.imread("b.tif").shape) == ((27, 128, 128, 1), (27, 128, 128))


def test_an_ome_tiff_opens_only_files_of_its_own_folder():
    planes = "".join(
        f'<TiffData FirstZ="{i}" PlaneCount="1"><UUID FileName="o/{i}.tif">u{i}</UUID></TiffData>'
        for i in range(2)
    )
    sizes = 'DimensionOrder="XYZCT" Type="uint8" SizeX="7" SizeY="9" SizeZ="2" SizeC="1" SizeT="1"'
    for i in range(2):
        image = f"<Image><Pixels {sizes}>{planes}</Pixels></Image>"
        xml = f'<?xml version="1.0"?><OME UUID="u{i}">{image}</OME>'
        tifffile.imwrite(f"{i}.tif", random((9, 7)), description=xml, metadata=None)
    assert convert("0.tif", "whole.tif").shape == (2, 9, 7, 1)
    Path("o").mkdir()
    Path("1.tif").rename("o/1.tif")
    with pytest.raises(InputError, match="lacks some planes"):
        convert("0.tif", "b.tif")


@pytest.mark.parametrize("colour", [None, False])
def test_a_ycbcr_tiff_keeps_its_colours(colour):
    tifffile.imwrite("a.tif", np.full((32, 32, 3), (200, 40, 20), "u1"), compression="jpeg")
    with files.open_picture(Path("a.tif"), colour=colour) as picture:
        files.write_picture(Path("b.tif"), picture, [[picture.stacks[0].read(0)]])
    assert opened("b.tif").convert("RGB").getpixel((5, 5)) == pytest.approx((200, 40, 20), abs=2)


@pytest.mark.parametrize(("share", "pages"), [(0.9, 8), (1.1, 1)])
def test_a_large_imagej_stack_stays_a_classic_tiff(share, pages, monkeypatch):
    """ImageJ's own reader takes no BigTIFF."""
    pixels = random((4, 2, 32, 32), "u2")
    tifffile.imwrite("a.tif", pixels, imagej=True)
    monkeypatch.setattr(tiff_writing, "_CLASSIC_BYTES", pixels.nbytes / share)
    convert("a.tif", "b.tif", lambda x: x)
    with tifffile.TiffFile("b.tif") as tiff:
        assert (tiff.is_bigtiff, len(tiff.pages)) == (False, pages)
        np.testing.assert_array_equal(tiff.asarray(), pixels)


def test_a_second_writer_leaves_the_first_ones_draft_alone():
    for key in (None, "key"):
        with atomic(Path("a"), overwrite=True, resumed=key) as draft:
            draft.write_text(f"first {key}")
            refusal = pytest.raises(InputError, match="another command" if key else "stopped")
            with refusal, atomic(Path("a"), overwrite=True, resumed=key):
                raise InputError("stopped")
        assert Path("a").read_text() == f"first {key}"
    assert list(Path().iterdir()) == [Path("a")]
