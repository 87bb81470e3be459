"""TFDS builders for the public sets, which need no TensorFlow.

An example has a `name` and a clean `image`; the sets of real noise add `noisy`.
"""

import functools
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

from data_pipelines.cache import cache_folder
from data_pipelines.datasets.example import Example
from data_pipelines.datasets.sources import Source
from data_pipelines.errors import InputError
from data_pipelines.files import read_pixels


class ImageSetBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Prepares a `Source`'s files. `local_dir` is the first place to look for them."""

    VERSION = tfds.core.Version("1.0.0")
    source: ClassVar[str]
    channels: ClassVar[int] = 3
    # For real noise: the part of a clean file's path, and what its noisy twin has in its place.
    pairing: ClassVar[tuple[str, str] | None] = None

    def __init__(self, *, local_dir: Path | None = None, **options: Any) -> None:
        self._source = Source(self.source, local_dir)
        defaults = {"data_dir": cache_folder() / "tfds", "file_format": "array_record"}
        super().__init__(**defaults | options)

    def _info(self) -> tfds.core.DatasetInfo:
        images = ["image", "noisy"] if self.pairing else ["image"]
        features = {key: tfds.features.Image(shape=(None, None, self.channels)) for key in images}
        features = tfds.features.FeaturesDict({"name": tfds.features.Text(), **features})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {"test": self._generate_examples(self._source.fetch())}

    def _generate_examples(self, paths: dict[str, Path]) -> Iterator[tuple[str, dict[str, Any]]]:
        for file, path in paths.items():
            if self.pairing and self.pairing[0] not in file:
                continue
            name = PurePosixPath(file).stem
            example = {"name": name, "image": self._encodable(path)}
            if self.pairing:
                example["noisy"] = self._encodable(paths[file.replace(*self.pairing)])
            yield name, example

    def read_directly(self, split: str) -> list[Example]:
        """The examples without TFDS's records, which cannot be made on Windows."""
        splits = self._split_generators(None)
        if unknown := set(split.split("+")) - splits.keys():
            raise InputError(f"{self.name}: has the splits {', '.join(splits)}, not {min(unknown)}")

        def load(image: Any) -> np.ndarray:
            return read_pixels(image) if isinstance(image, Path) else np.atleast_3d(image)

        return [
            Example(name, *(functools.partial(load, x[k]) for k in ("image", "noisy") if k in x))
            for name, x in sorted(item for part in split.split("+") for item in splits[part])
        ]

    def _encodable(self, path: Path) -> Any:
        """The file itself if TFDS can store it as it is, so that a JPEG is not encoded again."""
        mode = "L" if self.channels == 1 else "RGB"
        with Image.open(path) as image:
            if image.mode == mode and image.format in ("PNG", "JPEG"):
                return path
            return Image.fromarray(np.asarray(image.convert(mode)))


class Set12(ImageSetBuilder):
    """12 gray test images."""

    source, channels = "set12", 1


class Bsd68(ImageSetBuilder):
    """68 gray test images from the Berkeley segmentation data set."""

    source, channels = "bsd68", 1


class Cbsd68(ImageSetBuilder):
    """BSD68 in colour."""

    source = "cbsd68"


class Kodak24(ImageSetBuilder):
    """The central 500x500 pixels of Kodak's 24 photos."""

    source = "kodak24"


class Mcmaster(ImageSetBuilder):
    """18 colour crops of 500x500 pixels."""

    source = "mcmaster"


class Urban100(ImageSetBuilder):
    """100 photos of buildings (Huang et al., 2015)."""

    source = "urban100"


class Urban100Gray(ImageSetBuilder):
    """Urban100's BT.601 luma."""

    source, channels = "urban100", 1


class Cc15(ImageSetBuilder):
    """15 crops with real camera noise (Nam et al., 2016)."""

    source, pairing = "cc15", ("_mean", "_real")


class Fmd(ImageSetBuilder):
    """48 fluorescence images (Zhang et al., 2019): the mean of 2 frames against that of 50."""

    source, channels, pairing = "fmd", 1, ("gt/", "avg2/")


class Bsds500(ImageSetBuilder):
    """BSDS500 (Arbeláez et al., 2011) without the 68 `val` photos that make up BSD68."""

    source = "bsds500"

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        paths = self._source.fetch()
        return {
            split: self._generate_examples({f: p for f, p in paths.items() if f.startswith(split)})
            for split in ("train", "test", "val")
        }


BUILDERS = {builder.name: builder for builder in ImageSetBuilder.__subclasses__()}
