"""Writes the CZI files here with Zeiss's own pylibCZIrw, which needs Python 3.13 or older."""

import numpy as np
from pylibCZIrw import czi

ramp = np.arange(2 * 3 * 2 * 20 * 30, dtype=np.uint16).reshape(2, 3, 2, 20, 30, 1)

with czi.create_czi("scenes.czi") as file:
    for scene, time, channel in np.ndindex(ramp.shape[:3]):
        place = {"T": 5 + time, "C": channel}
        file.write(ramp[scene, time, channel], (100 * scene, 0), place, scene=scene)
    file.write_metadata(channel_names={0: "DAPI", 1: "<GFP>"}, scale_x=2e-7, scale_y=2e-7)

with czi.create_czi("tiles.czi") as file:  # As BGR. One plane lacks a tile, and one both.
    for depth, left, value in ((0, -4, 10), (0, 8, 20), (2, 8, 30)):
        tile = np.full((16, 16, 3), (value, value + 1, value + 2), np.uint8)
        file.write(tile, (left, 7), {"Z": depth}, compression_options="zstd1:")

with czi.create_czi("mixed.czi") as file:
    for channel, dtype in enumerate(("u1", "u2")):
        file.write(np.ones((8, 8, 1), dtype), plane={"C": channel})

with czi.create_czi("noisy.czi") as file:
    waves = 1000 + 500 * np.sin(np.arange(80) / 9) * np.cos(np.arange(64)[:, None] / 7)
    file.write(np.random.default_rng(0).normal(waves, 80).astype("u2")[..., None])
