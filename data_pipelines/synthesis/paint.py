"""What generated scenes are painted with, on the host."""

import colorsys

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

SIDE = 768


def log_uniform(rng: Generator, low: float, high: float) -> float:
    """A number whose logarithm is uniform."""
    return low * (high / low) ** rng.random()


def random_colour(rng: Generator, saturation: float) -> tuple[int, ...]:
    """Any hue and brightness, at up to `saturation`, in 8 bits."""
    rgb = colorsys.hsv_to_rgb(rng.random(), saturation * rng.random() ** 0.5, rng.uniform(0.05, 1))
    return tuple(round(255 * value) for value in rgb)


def to_floats(image: Image.Image) -> np.ndarray:
    """An 8-bit image on a 0..1 scale."""
    return np.asarray(image, np.float32) / 255


def layer(side: int = SIDE) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    """A black image of floats, and a pen for it."""
    image = Image.new("F", (side, side))
    return image, ImageDraw.Draw(image)


def noise_field(rng: Generator, grain: float, side: int = SIDE) -> np.ndarray:
    """A smooth random field of about unit variance, whose features are `grain` pixels across."""
    count = round(side / grain) + 2
    coarse = Image.fromarray(rng.standard_normal((count, count), np.float32))
    return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))
