"""Keeps the latest deep images, so that the network runs once for each image and sigma."""

import dataclasses
import hashlib
import threading
from typing import Any

import cachetools
import numpy as np

from cfm_jax.inference.predictor import Place, Predictor

_BYTES = 2**30


class Cache:
    """`cache(predictor)` is that predictor, with its tiles kept by their content."""

    def __init__(self) -> None:
        self.tiles = cachetools.LRUCache[object, np.ndarray](_BYTES, lambda tile: tile.nbytes)
        self.lock = threading.Lock()

    def __call__(self, predictor: Predictor) -> Predictor:
        return _Cached(predictor, self, predictor.halo, predictor.multiple, predictor.identity)


@dataclasses.dataclass(frozen=True)
class _Cached:
    predictor: Predictor
    cache: Cache
    halo: int
    multiple: int
    identity: object

    def __call__(self, noisy: Any, sigma_map: Any, place: Place) -> np.ndarray:
        digests = (
            hashlib.sha256(np.ascontiguousarray(x).data).digest() for x in (noisy, sigma_map)
        )
        key = self.identity, place.tile, *digests
        with self.cache.lock:
            deep = self.cache.tiles.get(key)
        if deep is None:
            deep = np.asarray(self.predictor(noisy, sigma_map, place))
            with self.cache.lock:
                self.cache.tiles[key] = deep
        return deep
