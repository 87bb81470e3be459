"""Keeps the latest deep images, so that the network runs once for each image and setting."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Hashable

import cachetools

from cfm_jax.inference.plane import Given

_BYTES = 2**30


def _cache() -> cachetools.LRUCache[Hashable, Given]:
    """An image larger than the whole allowance is still kept, alone."""
    return cachetools.LRUCache(_BYTES, lambda given: min(given.deep.nbytes, _BYTES))


@dataclasses.dataclass(frozen=True)
class DeepImages:
    """A `Memo` for the stack and setting that `owner` names."""

    owner: Hashable = None
    cache: cachetools.LRUCache[Hashable, Given] = dataclasses.field(default_factory=_cache)
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def of(self, owner: Hashable) -> DeepImages:
        """Another owner's share of the same allowance."""
        return dataclasses.replace(self, owner=owner)

    def get(self, key: Hashable) -> Given | None:
        with self.lock:
            return self.cache.get((self.owner, key))

    def put(self, key: Hashable, given: Given) -> None:
        with self.lock:
            self.cache[self.owner, key] = given
