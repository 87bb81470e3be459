"""Stored numbers that stand for `zero + step * stored`, as in FITS and NIfTI."""

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from data_pipelines.stack import Stack


class Scaling(NamedTuple):
    """`blank` is the stored integer that means no data."""

    stored: np.dtype
    step: float
    zero: float
    blank: int | None = None

    @property
    def dtype(self) -> np.dtype:
        """The type of the physical values. FITS stores unsigned integers as shifted signed ones."""
        size, kind = self.stored.itemsize, self.stored.kind
        if (
            self.step == 1
            and self.blank is None
            and self.zero in (0, 2 ** (8 * size - 1))
            and size < 8
        ):
            return np.dtype(f"{'u' if self.zero else kind}{size}")
        return np.dtype("f8")

    def applied(self, stack: Stack, axes: str, *, mosaic: bool = False) -> Stack:
        """A stack of stored numbers as one of physical values, with NaN for blanks."""

        def read(index: int) -> np.ndarray:
            stored = stack.read(index)
            values = stored.astype("f8") * self.step + self.zero
            if self.blank is not None and self.stored.kind != "f":
                values[stored == self.blank] = np.nan
            return values.astype(self.dtype)

        return dataclasses.replace(stack, dtype=self.dtype, read=read, axes=axes, mosaic=mosaic)

    def undone(self, values: np.ndarray, original: Any) -> np.ndarray:
        """Physical values as stored integers. Only blanks become blank."""
        limits = np.iinfo(self.stored)
        stored = np.rint((values.astype("f8") - self.zero) / self.step).clip(limits.min, limits.max)
        kept = np.isnan(stored) | (stored == self.blank)
        return np.where(kept, original, stored).astype(self.stored)
