"""Generated clean images, of things that everyday photos show too seldom.

Each scene is a function of a NumPy generator and some photos to borrow texture from. It gives
floats of [side, side, 3] on a 0..1 scale, drawn at twice the final size to smooth its edges.
"""

import string
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from data_pipelines.synthesis.paint import (
    SIDE,
    layer,
    log_uniform,
    noise_field,
    random_colour,
    to_floats,
)

Photos = Sequence[Image.Image]

_FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSerif", "DejaVuSansMono", "STIXGeneral", "cmr10")
_LETTERS = list(string.ascii_lowercase * 3 + string.ascii_uppercase + string.digits + " " * 20)


def _crop(rng: Generator, photos: Photos, side: int, zoom: float) -> Image.Image:
    """A square from one of the photos, enlarged by `zoom` or as much more as it takes."""
    photo = photos[int(rng.integers(len(photos)))]
    span = min(side / zoom, *photo.size)
    left, top = (rng.uniform(0, length - span) for length in photo.size)
    box = left, top, min(left + span, photo.width), min(top + span, photo.height)
    return photo.resize((side, side), Image.Resampling.BICUBIC, box)


def _cell(rng: Generator, photos: Photos, side: int) -> np.ndarray:
    """What a pattern repeats: a piece of a photo, or panes, bars and discs on a wall."""
    if rng.random() < 0.25:
        return to_floats(_crop(rng, photos, side, log_uniform(rng, 0.5, 3)))
    saturation = rng.uniform(0.05, 1) ** 2
    colours = [random_colour(rng, saturation) for _ in range(4)]
    cell = Image.new("RGB", (side, side), colours[0])
    draw = ImageDraw.Draw(cell)
    for _ in range(rng.integers(1, 7)):
        (left, right), (top, bottom) = np.sort(rng.uniform(-0.1, 1.1, (2, 2))) * side
        thin, colour = log_uniform(rng, 0.02, 0.25) * side, colours[rng.integers(1, 4)]
        shape = rng.choice(5, p=[0.35, 0.25, 0.2, 0.1, 0.1])
        if shape == 3:
            draw.line((0, 0, side, side), colour, round(thin))
        else:
            box = {1: (0, top, side, top + thin), 2: (left, 0, left + thin, side)}
            paint = draw.ellipse if shape == 4 else draw.rectangle
            paint(box.get(shape, (left, top, right, bottom)), colour, colours[rng.integers(4)], 2)
    return to_floats(cell)


def _repeating_plane(rng: Generator, photos: Photos) -> np.ndarray:
    """A cell repeated over a plane in perspective, which is sometimes curved."""
    y, x = np.ogrid[-0.5 : 0.5 : SIDE * 1j, -0.5 : 0.5 : SIDE * 1j]
    y, x = y.astype(np.float32), x.astype(np.float32)
    angle = rng.normal(0, 0.06) if rng.random() < 0.5 else rng.uniform(0, np.pi)
    cos, sin, shear, tilt_x, tilt_y, bend = map(
        float, (np.cos(angle), np.sin(angle), *rng.uniform(-0.55, 0.55, 4))
    )
    depth = 1 + tilt_x * x + tilt_y * y
    across, down = (cos * x + sin * y) / depth, (cos * y - sin * x + shear * x) / depth
    if rng.random() < 0.3:
        down += 2 * bend * across**2
    period, side = log_uniform(rng, 14, 150), 64
    down *= SIDE * side / period
    rows = np.floor(down).astype(np.int32)
    across *= SIDE * side / max(14, period * log_uniform(rng, 0.4, 2.5))
    columns = np.floor(across).astype(np.int32) + (rng.random() < 0.2) * (rows // side * side // 2)
    # Real windows and bricks differ a little, and some differ a lot.
    first, second = _cell(rng, photos, side), _cell(rng, photos, side)
    changes = rng.uniform(0, 0.7) * rng.random((8, 1, 8, 1, 1), np.float32) ** 4
    gains = 1 + rng.uniform(0, 0.12) * rng.standard_normal((8, 1, 8, 1, 1), np.float32)
    sheet = (first[None, :, None] + changes * (second - first)[None, :, None]) * gains
    plane = sheet.reshape(-1, 3).take(rows % (8 * side) * 8 * side + columns % (8 * side), 0)
    reflection = to_floats(_crop(rng, photos, SIDE, log_uniform(rng, 1.2, 5)))
    plane *= 1 + rng.uniform(0, 0.9) * (reflection - 0.5)
    return plane + rng.uniform(0, 0.6) ** 2 * (reflection - plane)


def facades(rng: Generator, photos: Photos) -> np.ndarray:
    """Up to three planes of windows, bricks, slats or tiles."""
    scene = _repeating_plane(rng, photos)
    for _ in range(rng.integers(3)):
        mask, draw = layer()
        draw.polygon(rng.uniform(-0.5 * SIDE, 1.5 * SIDE, 8).tolist(), 1.0)
        scene = np.where(np.asarray(mask)[..., None] > 0, _repeating_plane(rng, photos), scene)
    return scene


def dead_leaves(rng: Generator, photos: Photos) -> np.ndarray:
    """Overlapping shapes of all sizes (Matheron's model), textured and often saturated."""
    textures = [_crop(rng, photos, SIDE, log_uniform(rng, 1, 2)) for _ in range(3)]
    scene, smallest, saturation = textures[0].copy(), log_uniform(rng, 7, 30), rng.uniform(0.3, 1)
    palette = [random_colour(rng, saturation) for _ in range(rng.integers(4, 30))]
    for _ in range(min(900, round(0.4 * (SIDE / smallest) ** 2))):
        side = int(min(2 * smallest / rng.uniform(1e-3, 1) ** 0.5, SIDE / 2))
        mask = Image.new("L", (side, side))
        if rng.random() < 0.5:
            ImageDraw.Draw(mask).ellipse((0, 0, side - 1, side * rng.uniform(0.3, 1) - 1), 255)
        else:
            ImageDraw.Draw(mask).polygon(rng.uniform(0, side, 8).tolist(), 255)
        left, top = rng.integers(0, SIDE - side, 2).tolist()
        texture = textures[rng.integers(3)].crop((left, top, left + side, top + side))
        plain = Image.new("RGB", mask.size, palette[rng.integers(len(palette))])
        leaf = Image.blend(plain, texture, rng.uniform(0.1, 0.7))
        left, top = rng.integers(-side // 2, SIDE, 2).tolist()
        scene.paste(leaf, (left, top), mask)
    return to_floats(scene)


def text_and_lines(rng: Generator, photos: Photos) -> np.ndarray:
    """A page, a diagram or a sign."""
    saturation = rng.choice([0, 0.3, 1])
    paper = (255, 255, 255) if rng.random() < 0.3 else random_colour(rng, saturation)
    page = Image.new("RGB", (SIDE, SIDE), paper)
    if rng.random() < 0.4:
        page = Image.blend(page, _crop(rng, photos, SIDE, 2), rng.random())
    draw, top = ImageDraw.Draw(page), 0.0
    inks = [(0, 0, 0) if sum(paper) > 300 else (255, 255, 255), random_colour(rng, saturation)]
    while top < SIDE:
        height, ink = log_uniform(rng, 16, 70), inks[rng.integers(2)]
        file = Path(matplotlib.get_data_path(), "fonts", "ttf", f"{rng.choice(_FONTS)}.ttf")
        font = ImageFont.truetype(file, height, layout_engine=ImageFont.Layout.BASIC)
        for _ in range(rng.integers(1, 6)):
            line = "".join(rng.choice(_LETTERS, round(rng.uniform(1, 2) * SIDE / height)))
            draw.text((0, top), line, ink, font)
            top += 1.25 * height
        top += rng.exponential(40)
    for _ in range(rng.integers(25)):
        box = np.sort(rng.uniform(0, SIDE, (2, 2)), 0).ravel().tolist()
        ink, width = inks[rng.integers(2)], int(rng.integers(1, 7))
        if rng.random() < 0.5:
            draw.line(rng.uniform(0, SIDE, 6).tolist(), ink, width)
        else:
            (draw.ellipse if rng.random() < 0.5 else draw.rectangle)(box, None, ink, width)
    angle = rng.uniform(-30, 30) * (rng.random() < 0.3)
    return to_floats(page.rotate(angle, Image.Resampling.BILINEAR, fillcolor=paper))


def fine_textures(rng: Generator, photos: Photos) -> np.ndarray:
    """Cloth, hair and rough stone on parts of a photo: fine detail that is not noise."""
    scene = to_floats(_crop(rng, photos, SIDE, log_uniform(rng, 1.2, 3)))
    regions = noise_field(rng, 300)
    y, x = np.ogrid[:SIDE, :SIDE]
    for low, high in ((-9, -0.5), (-0.5, 0.3), (0.3, 1.2)):
        angle, kind = rng.uniform(0, np.pi), rng.integers(4)
        folds = rng.uniform(2, 25) * noise_field(rng, 200)
        along, across = (
            (y * np.sin(a) + x * np.cos(a)).astype(np.float32) + folds
            for a in (angle, angle + np.pi / 2)
        )
        pitch = 2 * np.pi / log_uniform(rng, 5.5, 24)
        if kind < 2:  # Stripes, or a weave.
            relief = np.sin(pitch * along) * (np.sin(pitch * across) if kind else 1)
        elif kind == 2:  # Strands.
            rows, columns = (pitch * along).astype(int), (across / 12).astype(int)
            relief = noise_field(rng, 4)[rows % SIDE, columns % SIDE]
        else:  # Pits, lit from one side.
            pits = (noise_field(rng, log_uniform(rng, 5, 14)) - rng.uniform(0, 1)).clip(0)
            relief = 2 * (pits - np.roll(pits, 2, 0))
        inside = (regions > low) & (regions <= high)
        scene *= (1 + log_uniform(rng, 0.08, 0.6) * inside * relief)[..., None]
    return scene
