"""Generated scenes as a data set."""

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image

from data_pipelines.datasets.example import Example, Kind
from data_pipelines.datasets.pool import to_integers
from data_pipelines.synthesis import scenes, specimens

_TEXTURE_PHOTOS = 96
# Drawings are made at twice their size. Unfiltered, they have a screenshot's hard edges.
_FILTERS = [Image.Resampling[name] for name in ("LANCZOS", "BOX", "BILINEAR", "NEAREST")]
# Scenes take these in turn. None stands for a microscope's specimen.
_DRAWINGS = (
    *(scenes.facades, None, scenes.dead_leaves, scenes.facades, scenes.fine_textures),
    *(None, scenes.facades, scenes.text_and_lines, None, scenes.facades),
)


def generate(count: int, photos: Sequence[Example], seed: int) -> list[Example]:
    """`count` scenes of 384x384 pixels, which borrow their textures from `photos`."""
    chosen = np.random.default_rng(seed).permutation(len(photos))[:_TEXTURE_PHOTOS].tolist()
    pixels = (to_integers(photos[i].clean(), np.dtype(np.uint8)) for i in chosen)
    textures = [Image.fromarray(np.broadcast_to(x, (*x.shape[:2], 3))) for x in pixels]

    def scene(index: int) -> np.ndarray:
        rng, draw = np.random.default_rng([seed, index]), _DRAWINGS[index % len(_DRAWINGS)]
        floats = draw(rng, textures) if draw else specimens.specimen(rng)
        image = Image.fromarray((floats.clip(0, 1) * 255 + 0.5).astype(np.uint8))
        if draw:
            image = image.resize((image.width // 2,) * 2, _FILTERS[rng.integers(len(_FILTERS))])
        return np.asarray(image)

    kinds = [Kind.DRAWING if draw else Kind.SPECIMEN for draw in _DRAWINGS]
    return [
        Example(f"scene {i}", functools.partial(scene, i), generated=kinds[i % len(kinds)])
        for i in range(count)
    ]
