import functools
import io
from pathlib import Path

import jax
import numpy as np
import skimage.data
from PIL import Image
from scipy import ndimage

from cfm_jax import models

ROOT = Path(__file__).parent.parent
_coffee = functools.cache(skimage.data.coffee)


def picture(height=96, width=112, *, gray=False, left=200):
    """Part of a photo that no network here was trained on, as floats from 20 to 224."""
    whole = np.pad(_coffee()[100:, left:], ((0, height), (0, width), (0, 0)), "symmetric")
    part = 20 + 0.8 * whole[:height, :width]
    return part.mean(-1) if gray else part


def noisy(clean, sigma=20, seed=0):
    return clean + sigma * np.random.default_rng(seed).standard_normal(clean.shape)


def grainy(clean, sigma, blur, seed=0):
    grain = ndimage.gaussian_filter(noisy(0.0 * clean, 1, seed), blur)
    return clean + sigma * grain / grain.std()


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


def shapes(config):
    return jax.eval_shape(lambda: models.initialise(config, jax.random.key(0)))


def random_variables(config):
    rng = np.random.default_rng(0)

    def draw(path, x):
        low = 0.5 if path[-1].key in ("var", "scale") else -0.2
        return rng.uniform(low, low + 0.4, x.shape).astype("f4")

    return jax.tree.map_with_path(draw, shapes(config))


def opened(path):
    """A PIL image that holds no file open."""
    return Image.open(io.BytesIO(Path(path).read_bytes()))
