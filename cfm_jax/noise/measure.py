"""From a sample of an image's blocks to its `Noise` and `Levels`."""

import dataclasses

import numpy as np

from cfm_jax.noise import blocks as sampled
from cfm_jax.noise import curve, highlights, spectrum
from cfm_jax.noise.model import Levels, Noise

# How steep the spectrum of noise that counts as white may be. Texture steepens a photo's, while a
# detector's slope is as a rule real.
_WHITE_SLOPE, _SHOT_SLOPE = 1.6, 1.3
_COLOUR_RATIO = 1.4  # How far its variance may differ between luma and chroma.
_STEADY = 1.1  # The power in half of all blocks over that in the flattest, if it is all noise.
_FEWEST_BLOCKS, _MANY_BLOCKS = 32, 2000


def _is_resampled(flat: np.ndarray, power: np.ndarray) -> bool:
    """Texture is weaker in the flattest blocks. Resampled noise is as steep in half of all."""
    if len(power) < _MANY_BLOCKS:
        return False
    wide = spectrum.flattest(power, -(-len(power) // 2))[0]
    is_steady = wide[:, spectrum.MIDDLE].mean() < _STEADY * flat[:, spectrum.MIDDLE].mean()
    return bool(is_steady and spectrum.slope(wide[-2:]) > _SHOT_SLOPE)


def _is_white(flat: np.ndarray, power: np.ndarray, has_photons: bool) -> bool:
    """From the spectrum of the flattest blocks, and the power of all."""
    fine, steepest = flat[:, spectrum.HIGH].mean(1), _SHOT_SLOPE if has_photons else _WHITE_SLOPE
    # Texture lies mostly in luma, so in colour the two chroma channels speak for the noise.
    chroma_decides = len(flat) == 3 and spectrum.slope(flat[1:]) < _SHOT_SLOPE and not has_photons
    ratio = 2 if chroma_decides and fine.argmax() == 0 else _COLOUR_RATIO
    is_level = chroma_decides or spectrum.slope(flat) < steepest
    looks_white = is_level and fine.max() < ratio * fine.min() and spectrum.is_even(power)
    return bool(looks_white) and not (spectrum.has_gaps(flat) or _is_resampled(flat, power))


def _noise_of(blocks: np.ndarray, levels: Levels, from_sensor: bool) -> Noise:
    means = blocks.mean(2)
    centred = blocks - means[..., None]
    unit = float(np.median(abs(centred).max((1, 2))))  # So that float32 holds any image's powers.
    coefficients = spectrum.transform((centred / unit).clip(-1e8, 1e8).astype(np.float32))
    below, above = (
        np.mean(blocks == limit, 2) * piled
        for limit, piled in ((levels.low, levels.piled_low), (levels.high, levels.piled_high))
    )
    brightness = (means - levels.low) / unit

    raw_power = coefficients**2
    band, step = spectrum.best_band(raw_power), levels.step / unit
    points = curve.points(raw_power, band, step, brightness, below, above)
    clipped = levels.piled_low and curve.is_clipped_below(points, step)
    points = curve.restored(points, below=clipped)
    counts_photons = levels.piled_low and not clipped
    lowest = 0.0 if counts_photons else float(np.quantile(brightness, 0.005))
    if band is spectrum.HIGH:
        seen = brightness + centred @ spectrum.pixel_weights(spectrum.HIGHEST) / unit
        points = highlights.added_to(points, lowest, raw_power[above == 0], seen[above == 0])
    offset, (constant, linear, square) = curve.fit_above(points, lowest)
    if counts_photons and not (linear or square) and constant > (2.5 * step) ** 2:
        counts_photons, clipped = False, True  # Photon noise would have grown with brightness.
    signal = np.maximum(brightness - offset, 0)
    variance = np.maximum(constant + linear * signal + square * signal**2, 1e-12)

    # The spectrum comes from the blocks that clipping touched least, each at the same variance.
    cut = (below * clipped + above).max(1)
    kept = cut <= max(0.02, np.quantile(cut, 0.5))
    measured = np.maximum(variance[kept, :, None], curve.least_variance(points))
    evened = coefficients[kept] / np.sqrt(measured, dtype=np.float32)
    power = (spectrum.LUMA_AND_CHROMA @ evened if blocks.shape[1] == 3 else evened) ** 2
    flat, chosen = spectrum.flattest(power, max(_FEWEST_BLOCKS, len(power) // 12))
    fine, slope = flat[:, spectrum.HIGH].mean(1), spectrum.slope(flat)
    bands = spectrum.banding(flat) if slope < 2 and not from_sensor else (0.0, 0.0)
    white = from_sensor or (not any(bands) and _is_white(flat, power, bool(linear)))
    shape = np.ones_like(flat) if white else spectrum.without_detail(flat)
    # The curve was measured in one band, which holds more or less than its share of the noise.
    scale = unit**2 * shape.mean() / shape[:, band].mean()
    if from_sensor:  # Each colour of a mosaic is so coarsely sampled that detail reaches higher.
        fine = flat[:, spectrum.HIGHEST].mean(1)
    if from_sensor or (white and not (linear or square)):  # All blocks beat groups of them.
        shares = (float(x[kept][chosen].mean()) for x in (below * clipped, above))
        scale *= min(fine.mean(), 1.1 * fine[-2:].mean()) / curve.variance_left(*shares)
    luma, chroma = shape[0].mean(), shape[-2:].mean()
    typical = float(np.minimum(variance, np.quantile(variance, 0.99)).mean())
    if not (white or linear or square):  # A camera's noise may peak in the mid-tones.
        mean = np.average([p.variance for p in points], weights=[p.blocks for p in points])
        constant = typical = max(typical, float(mean))
    rows, columns = ((band * typical) ** 0.5 * unit for band in bands)
    return Noise(
        kind="structured"
        if not white
        else "shot"
        if linear or square or counts_photons
        else "white",
        sigma=float(scale * typical) ** 0.5,
        offset=levels.low + offset * unit,
        read_noise=float(scale * constant) ** 0.5,
        gain=float(scale * linear / unit),
        multiplicative=float(scale * square) ** 0.5 / unit,
        correlation=spectrum.correlation(shape),
        colour_correlation=float((luma - chroma) / (luma + 2 * chroma)),
        row_noise=rows,
        column_noise=columns,
        clipped_below=levels.low if clipped else None,
        clipped_above=levels.high
        if levels.piled_high and above.mean() > below.mean() / 50
        else None,
    )


def _without_dense_detail(noise: Noise, blocks: np.ndarray) -> Noise:
    """Small print leaves no 8x8 block free of detail. Between its lines, 4x4 cells still are."""
    if noise.kind != "structured" or noise.gain or noise.multiplicative:
        return noise
    squares = blocks[:: -(-len(blocks) // 1500)].reshape(-1, blocks.shape[1], 2, 4, 2, 4)
    cells = squares.transpose(0, 2, 4, 1, 3, 5).reshape(-1, blocks.shape[1], 4, 4)
    variances = cells.var((2, 3), ddof=1).mean(1)
    quietest, quiet, usual = np.sqrt(np.quantile(variances, [0.02, 0.08, 0.5]))
    # In noise alone the first two are 0.63 and 0.73 sigma; a JPEG's quiet cells vary far more.
    if not (quiet < 1.5 * quietest and quiet < 0.3 * usual):
        return noise
    plain = variances < (1.6 * quiet) ** 2
    steps = np.mean([np.diff(cells[plain], axis=axis).var() for axis in (2, 3)])
    sigma = float(variances[plain].mean()) ** 0.5
    if steps < 1.8 * sigma**2:  # Neighbours are correlated, so this is no print on white noise.
        return noise
    limits = {"clipped_below": noise.clipped_below, "clipped_above": noise.clipped_above}
    return Noise("white", sigma, noise.offset, sigma, **limits)  # type: ignore[arg-type]


def measure(blocks: np.ndarray, *, from_sensor: bool = False) -> tuple[Noise, Levels]:
    """Measures `sample_blocks` of a gray or RGB image. No result depends on its type or units.

    `from_sensor` says that nothing has processed the pixels, so that their noise is white.
    """
    no_data = sampled.no_data_values(blocks)
    blocks = np.where(np.isin(blocks, no_data), np.nan, blocks) if no_data else blocks
    blocks = sampled.without_holes(blocks)
    varied = (blocks != blocks[..., :1]).any((1, 2))
    if not varied.any():
        value = float(blocks[0, 0, 0]) if len(blocks) else 0.0
        return Noise(), Levels(value, value, value, value, value, no_data=no_data)
    flat, blocks = sampled.flat_values(blocks[~varied], len(blocks)), blocks[varied]
    if sampled.is_drawing(blocks):
        return Noise(), dataclasses.replace(sampled.levels_of(blocks), no_data=no_data)
    blocks = sampled.without_spikes(sampled.away_from(flat, blocks))
    if np.mean((blocks == blocks[:, :1]).all((1, 2))) > 0.9:  # Gray, saved as RGB.
        blocks = blocks[:, :1]
    levels = sampled.levels_of(blocks)
    noise = _without_dense_detail(_noise_of(blocks, levels, from_sensor), blocks)
    if blocks.shape[1] == 1 and sampled.is_mosaic(blocks):
        noise = dataclasses.replace(noise, mosaic=True)
    if levels.piled_low and noise.clipped_below is None:  # Dark areas then merely lack photons.
        flat = tuple(value for value in flat if value != levels.low)
    return noise, dataclasses.replace(levels, no_data=no_data, flat=flat)
