import functools
from pathlib import Path

import numpy as np
import skimage.data

ROOT = Path(__file__).parent.parent
_coffee = functools.cache(skimage.data.coffee)


def picture(height=96, width=112, *, gray=False, left=200):
    """Part of a photo that no network here was trained on, as floats from 20 to 224."""
    whole = np.pad(_coffee()[100:, left:], ((0, height), (0, width), (0, 0)), "symmetric")
    part = 20 + 0.8 * whole[:height, :width]
    return part.mean(-1) if gray else part


def noisy(clean, sigma=20, seed=0):
    return clean + sigma * np.random.default_rng(seed).standard_normal(clean.shape)


def to_8_bits(image):
    return np.rint(image).clip(0, 255).astype(np.uint8)


def psnr(a, b, peak=255):
    return 10 * np.log10(peak**2 / np.mean((np.asarray(a, float) - b) ** 2))


def assert_refused(outcome, *words):
    status, out, err = outcome
    assert status not in (0, None)
    assert (out, err.count("\n")) == ("", 1), err
    for word in words:
        assert word in err
