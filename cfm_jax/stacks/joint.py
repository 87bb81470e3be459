"""Denoises a window of frames: aligns them, splits them at cuts, and picks each run's method."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cfm_jax.stacks import alignment, clipping, components, events, mixtures, triples
from cfm_jax.stacks.alignment import Canvas
from cfm_jax.stacks.level import Denoise, NoiseLevel, per_frame

# The predicted gains from which each method beats the next. Components spread what is brief over
# all frames, so they must promise more than they deliver.
_FOR_COMPONENTS, _FOR_TRIPLES = 2.0, 1.2
_REFINEMENTS = 3
_MOST_CHANGE = 1.4  # Between repeats, over what noise alone gives.
_MOST_FIXED = 0.08  # The network takes the noise in three channels to be independent.


class Joint(NamedTuple):
    """Frames that were denoised together.

    Attributes:
        deep: The result.
        share: For each pixel, the part of a frame's noise that its neighbours could not take out.
    """

    deep: np.ndarray
    share: np.ndarray


def _bands(planes: np.ndarray, level: NoiseLevel) -> components.Bands:
    return components.measure_bands(planes / per_frame(level.sigmas), level.correlation)


def _runs(planes: np.ndarray, level: NoiseLevel) -> list[tuple[slice, Canvas]]:
    """The runs of frames that show one scene."""
    size, shifts, runs, start = planes.shape[2:], alignment.find_shifts(planes), [], 0

    def continues(frame: int) -> bool:
        pair = slice(frame - 1, frame + 1)
        overlap = Canvas(size, shifts[pair]).shared(planes[pair])
        near = (np.ptp(shifts[start : frame + 1], axis=0) < np.array(size) / 2).all()
        return bool(near) and components.show_one_scene(_bands(overlap, level.among(pair)))

    for frame in range(1, len(planes) + 1):
        if frame == len(planes) or not continues(frame):
            runs.append((slice(start, frame), Canvas(size, shifts[start:frame])))
            start = frame
    return runs


def predicted_gain(planes: np.ndarray, level: NoiseLevel) -> float:
    """About how many times smaller the squared error is if these frames are denoised together."""
    error = 0.0
    for run, canvas in _runs(planes, level):
        bands = _bands(canvas.shared(planes[run]), level.among(run))
        gain = components.gain_of(bands, components.principal_components(bands))
        error += (run.stop - run.start) / gain
    return len(planes) / error


def find_repeats(planes: np.ndarray, level: NoiseLevel) -> Iterator[tuple[np.ndarray, float]]:
    """Runs of aligned frames that differ by little but independent noise, each with its sigma."""
    for run, canvas in _runs(planes, level):
        shared, its = canvas.shared(planes[run]), level.among(run)
        if len(shared) > 1 and mixtures.fixed_share(shared, its) < 0.5:
            finest = _bands(shared, its).covariances[:3]
            steps = np.diff(np.eye(len(shared)), axis=0)
            if np.einsum("kt,bts,ks->bk", steps, finest, steps).mean(1).max() < 2 * _MOST_CHANGE:
                yield shared, float(its.sigmas.mean())


def _restore_events(
    joint: Joint, planes: np.ndarray, found: np.ndarray, level: NoiseLevel, denoise: Denoise
) -> None:
    """Denoises events within their own frame. Those of several frames share a pass."""
    sheets, pictures = events.pack(found), []
    for sheet in sheets:
        picture, sigma = planes[0].copy(), level.scales[0] * level.sigma
        for frame, box, place in sheet:
            picture[:, *place] = planes[frame][:, *box]
            sigma[place] = level.scales[frame] * level.sigma[box]
        pictures.append((picture, sigma))
    for sheet, alone in zip(sheets, denoise(pictures), strict=True):
        for frame, box, place in sheet:
            weight = events.softened(found[frame][box])[None]
            for whole, own in zip(joint, (alone[:, *place], 1.0), strict=True):
                whole[frame][:, *box] += weight * (own - whole[frame][:, *box])


def _refined(planes: np.ndarray, canvas: Canvas) -> tuple[Canvas, np.ndarray]:
    """A better canvas, and the fractions of a pixel to shift the frames by before they go on it."""
    fractions = np.zeros((len(planes), 2))
    for _ in range(_REFINEMENTS):
        shifted = alignment.shift_by_fractions(planes, fractions)
        if not (rest := alignment.find_fractions(shifted, canvas)).any():
            break
        exact = canvas.shifts + fractions + rest
        whole = np.where(abs(exact - canvas.shifts) > 0.6, exact.round(), canvas.shifts).astype(int)
        canvas, fractions = Canvas(planes.shape[2:], whole), exact - whole
    return canvas, fractions


def _in_units_of_noise(
    residual: np.ndarray, deep: np.ndarray, level: NoiseLevel
) -> tuple[np.ndarray, np.ndarray]:
    """The residual over the noise's standard deviation, and that deviation."""
    unit = per_frame(level.scales) * level.sigma[None, None] + 1e-9
    if level.correlation is not None:
        unit = unit * events.unevenness(residual / unit, deep)
    return residual / unit, unit


def _together(
    planes: np.ndarray, canvas: Canvas, level: NoiseLevel, denoise: Denoise
) -> Joint | None:
    """None if the frames would gain nothing from each other."""
    steady = canvas.cut(events.without_flashes(canvas.place(planes), level))
    canvas, fractions = _refined(steady, canvas)
    exact = canvas.place(alignment.shift_by_fractions(steady, fractions))
    bands = _bands(canvas.common(exact), level)
    basis = components.principal_components(bands)
    gain, sigma = components.gain_of(bands, basis), canvas.place_map(level.sigma)
    fixed = mixtures.fixed_share(canvas.common(exact), level)
    if len(basis) == 1 or gain >= _FOR_COMPONENTS * max(1, 2 * len(basis) / len(planes)):
        deep, share = mixtures.denoise_components(
            exact, sigma, basis, fixed, canvas, level, denoise
        )
        deep = alignment.shift_by_fractions(canvas.cut(deep), -fractions)
        residual, unit = _in_units_of_noise(planes - deep, deep, level)
        found = events.find_events(residual)
        lasting = events.lasting_residual(canvas.place(residual * ~found[:, None]), fixed)
        deep = clipping.with_clipping_undone(deep + unit * canvas.cut(lasting), level)
    elif gain >= _FOR_TRIPLES and fixed < _MOST_FIXED and planes.shape[1] == 1 and len(planes) > 2:
        canvas = Canvas(planes.shape[2:], alignment.for_adjacent_frames(planes, canvas.shifts))
        sigma = canvas.place_map(level.sigma)
        steady = canvas.cut(events.without_flashes(canvas.place(planes), level, abrupt=True))
        steady[[0, -1]] = planes[[0, -1]]  # With one side unseen, any change looks like a flash.
        deep, share = triples.denoise_in_triples(canvas.place(steady), sigma, level, denoise)
        deep = canvas.cut(deep)
        residual = planes - clipping.clipped_mean(deep, level)
        found = events.find_events(_in_units_of_noise(residual, deep, level)[0])
    else:
        return None
    joint = Joint(deep, canvas.cut(share))
    _restore_events(joint, planes, found, level, denoise)
    return joint


def denoise_jointly(planes: np.ndarray, level: NoiseLevel, denoise: Denoise) -> Joint:
    """Frames that would gain nothing from each other are denoised one by one."""
    joint = Joint(np.empty_like(planes), np.ones_like(planes[:, :1]))
    alone: list[int] = []
    for run, canvas in _runs(planes, level):
        several = run.stop - run.start > 1
        if part := several and _together(planes[run], canvas, level.among(run), denoise):
            joint.deep[run], joint.share[run] = part
        else:
            alone += range(run.start, run.stop)
    results = denoise([(planes[i], level.sigma * level.scales[i]) for i in alone])
    for frame, deep in zip(alone, results, strict=True):
        joint.deep[frame] = deep
    return joint
