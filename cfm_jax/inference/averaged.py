"""The mean of eight flipped and shifted passes, whose errors partly cancel."""

from typing import Any

import numpy as np

from cfm_jax.inference.predictor import Around, Place
from cfm_jax.inference.tiling import Span, Tile

# The rows and columns that each pass leaves out, so that strided layers see another phase.
_SHIFTS = ((0, 0), (1, 1), (0, 3), (3, 0), (2, 2), (3, 3), (2, 1), (1, 2))


def _view(planes: np.ndarray, number: int) -> np.ndarray:
    planes = planes[:, :: -1 if number & 1 else 1, :: -1 if number & 2 else 1]
    planes = planes.swapaxes(1, 2) if number & 4 else planes
    rows, columns = (x * (n >= 32) for x, n in zip(_SHIFTS[number], planes.shape[1:], strict=True))
    return planes[:, rows:, columns:]


class Averaged(Around):
    """A `Predictor` that runs another one eight times."""

    @property
    def identity(self) -> object:
        return "averaged", self.predictor.identity

    def __call__(self, noisy: Any, sigma_map: Any, place: Place) -> np.ndarray:
        height, width = place.tile.extent
        inputs = [np.asarray(x)[:, :height, :width] for x in (noisy, sigma_map)]
        total, count = np.zeros_like(inputs[0]), np.zeros_like(inputs[1])
        for number in range(len(_SHIFTS)):
            views = [_view(x, number) for x in inputs]
            spans = zip(place.tile[:: -1 if number & 4 else 1], views[0].shape[1:], strict=True)
            tile = Tile(*(Span(0, span.side, 0, length, length) for span, length in spans))
            deep = self.predictor(tile.pad(views[0]), tile.pad(views[1]), place._replace(tile=tile))
            _view(total, number)[...] += tile.trim(deep)
            _view(count, number)[...] += 1
        return place.tile.pad(total / count)
