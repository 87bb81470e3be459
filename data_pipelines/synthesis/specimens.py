"""Generated fluorescence images: spots, filaments, nuclei and membranes under a microscope's blur.

Each structure is a function of a NumPy generator that gives a gray plane at the final size.
"""

import numpy as np
from numpy.random import Generator
from scipy import ndimage, spatial

from data_pipelines.synthesis import paint
from data_pipelines.synthesis.paint import layer, log_uniform

_SIDE = paint.SIDE // 2


def _field(rng: Generator, grain: float) -> np.ndarray:
    return paint.noise_field(rng, grain, _SIDE)


def spots(rng: Generator) -> np.ndarray:
    """Point sources, such as beads or stars, most of them faint."""
    count, plane = round(log_uniform(rng, 30, 2500)), np.zeros((2 * _SIDE, 2 * _SIDE), np.float32)
    plane[*rng.integers(0, 2 * _SIDE, (2, count))] = rng.lognormal(0, rng.uniform(0.2, 1), count)
    return plane.reshape(_SIDE, 2, _SIDE, 2).sum((1, 3))


def filaments(rng: Generator) -> np.ndarray:
    """Curves, from straight bundles like actin to short worms like mitochondria."""
    image, draw = layer()
    steps, curl = round(log_uniform(rng, 4, 120)), log_uniform(rng, 0.01, 0.4)
    disorder, thickest = log_uniform(rng, 0.15, 4), rng.integers(2, 9)
    density, headings = _field(rng, 120), 1.5 * _field(rng, 250)
    for _ in range(min(3000, round(log_uniform(rng, 1500, 80000) / steps))):
        start = rng.integers(0, _SIDE, 2)
        if density[*start] > rng.normal(-0.3, 0.5):
            angles = rng.normal(headings[*start], disorder) + rng.normal(0, curl, steps).cumsum()
            path = 2 * start + 5 * np.stack([np.cos(angles), np.sin(angles)], 1).cumsum(0)
            draw.line(path.ravel().tolist(), rng.lognormal(0, 0.6), int(rng.integers(1, thickest)))
    return np.asarray(image.reduce(2)) * np.exp(rng.uniform(0, 0.4) * _field(rng, 6))


def nuclei(rng: Generator) -> np.ndarray:
    """Rounded blobs with a mottled inside."""
    (image, draw), radius = layer(_SIDE), log_uniform(rng, 3, 45)
    for _ in range(round(rng.uniform(0.03, 0.3) * (_SIDE / radius) ** 2) + 2):
        centre, radii = rng.uniform(0, _SIDE, 2), radius * rng.uniform(0.6, 1.3, 2)
        draw.ellipse([*(centre - radii), *(centre + radii)], rng.lognormal(0, 0.4))
    warp = [0.2 * radius * _field(rng, 2 * radius) for _ in range(2)]
    blobs = ndimage.map_coordinates(image, np.mgrid[:_SIDE, :_SIDE] + warp, order=1)
    mottle = sum(rng.uniform(0, 0.3) * _field(rng, grain) for grain in (2.5, 6, 15))
    return blobs * np.exp(mottle)


def membranes(rng: Generator) -> np.ndarray:
    """The outlines of packed cells, around dimmer insides."""
    seeds = rng.uniform(0, _SIDE, (round(log_uniform(rng, 15, 600)), 2))
    places = np.mgrid[:_SIDE, :_SIDE] + [rng.uniform(0, 5) * _field(rng, 25) for _ in range(2)]
    distance, cell = spatial.KDTree(seeds).query(np.moveaxis(places, 0, -1), 2)
    walls = np.exp(-(distance[..., 1] - distance[..., 0]) / log_uniform(rng, 1, 5))
    insides = rng.uniform(0, 0.6) * rng.random(len(seeds))[cell[..., 0]]
    return (walls + insides) * np.exp(rng.uniform(0.1, 0.5) * _field(rng, log_uniform(rng, 3, 20)))


def specimen(rng: Generator) -> np.ndarray:
    """One to three structures in their own colours, with out-of-focus haze. [side, side, 3]."""
    scene, blur = np.zeros((_SIDE, _SIDE, 3), np.float32), log_uniform(rng, 0.5, 2.2)
    structures = (spots, filaments, nuclei, membranes)
    for index in rng.choice(4, rng.integers(1, 4), p=[0.27, 0.35, 0.26, 0.12]):
        plane = structures[index](rng).astype(np.float32)
        haze = log_uniform(rng, 0.02, 2) * ndimage.gaussian_filter(plane, rng.uniform(3, 9))
        plane = ndimage.gaussian_filter(plane, blur) + haze
        plane *= np.exp(rng.uniform(0, 0.6) * _field(rng, 100))
        colour = np.array(paint.random_colour(rng, 1.0), np.float32).reshape(1, 1, 3)
        scene += plane[..., None] / (plane.max() + 1e-9) * colour / colour.max()
    return scene / (scene.max() + 1e-9) * rng.uniform(1, 1.4)
