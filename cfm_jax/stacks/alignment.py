"""Undoes drift in ways that leave the noise as it was, and that can be reversed."""

import itertools

import numpy as np
import scipy

from cfm_jax.stacks.blurs import blur

_LONGEST_STEP = 64
_PIXELS_A_SAMPLE = 13  # Of blurred noise.
_MEMORY = 0.7  # The share of the template that each new frame leaves.
_LEAST_EVIDENCE = 2.5  # For a move, in standard deviations of a chance match.
_CLEARLY_WORSE = 1.3  # A ratio of two mismatches that noise does not explain.
_LEAST_FRACTION = 0.03  # In pixels.
_MARGIN = 12  # Mirrored pixels, which keep a Fourier shift from ringing at the edges.


def _mismatch_ratio(earlier: np.ndarray, later: np.ndarray, step: np.ndarray) -> float:
    """The variance of two frames' difference if the later is moved by `step`, over that if not."""
    margins, size = abs(step), np.array(earlier.shape)
    inner, moved = (tuple(map(slice, margins - x, size - margins - x)) for x in (0, step))
    differences = (earlier[inner] - later[box] for box in (moved, inner))
    with_step, without = (x.var() + 1e-20 for x in differences)
    return float(with_step / without)


def _blurred(planes: np.ndarray) -> np.ndarray:
    return blur(blur(planes.mean(1), 1), 1)


def for_adjacent_frames(planes: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """`shifts` without the steps that make a frame less like the one before it.

    Such steps follow a slow drift, or structures that run aslant through a z-stack.
    """
    steps = np.diff(shifts, axis=0, prepend=shifts[:1])
    for frame in np.flatnonzero(steps.any(1)):
        earlier, later = _blurred(planes[frame - 1 : frame + 1])
        steps[frame] *= _mismatch_ratio(earlier, later, steps[frame]) < 1
    return steps.cumsum(0)


def find_shifts(planes: np.ndarray) -> np.ndarray:
    """How far to move each frame, as [frames, 2], so that it lies on the frames before it.

    Each step is the one of least squared difference from a running mean of those frames.
    """
    size = planes.shape[2:]
    reach = [min(n // 6, _LONGEST_STEP) for n in size]
    inner = np.pad(np.ones(np.subtract(size, reach) - reach, "f4"), np.transpose([reach, reach]))
    nearby = np.ix_(*(np.arange(-n, n + 1) for n in reach))
    fine = _blurred(planes)
    details, window = fine - blur(blur(fine, 4), 8), scipy.fft.rfft2(inner)
    shifts, template, count = [np.zeros(2, int)], details[0], inner.sum()

    def best_step(target: np.ndarray, detail: np.ndarray) -> np.ndarray:
        cross = scipy.fft.rfft2(inner * target) * scipy.fft.rfft2(detail).conj()
        spectrum = window * scipy.fft.rfft2(detail**2).conj() - 2 * cross
        costs = scipy.fft.irfft2(spectrum, size)[nearby]
        step = np.subtract(np.unravel_index(costs.argmin(), costs.shape), reach)
        # What is left after the move is noise, which lets a cost differ this much by chance.
        left = costs.min() + np.vdot(inner * target, target)
        chance = left * (_PIXELS_A_SAMPLE / count) ** 0.5 * min(1.0, np.hypot(*step) / 12)
        return step * (costs[*reach] - costs.min() > _LEAST_EVIDENCE * chance)

    for previous, detail in itertools.pairwise(details):
        step = best_step(template, detail)
        # Where the scene changes, the mean is out of date, and a far place may match it best.
        if abs(step).max() > 1:
            direct = best_step(previous, detail)
            by_mean, by_previous = (_mismatch_ratio(previous, detail, x) for x in (step, direct))
            if by_mean > _CLEARLY_WORSE * by_previous:
                step, template = direct, previous
        template = (
            scipy.ndimage.shift(template, -step, order=0, mode="reflect")
            if step.any()
            else template
        )
        template = _MEMORY * template + (1 - _MEMORY) * detail
        shifts.append(shifts[-1] + step)
    return np.array(shifts)


def _moved(spectrum: np.ndarray, step: np.ndarray, size: np.ndarray) -> np.ndarray:
    down, across = scipy.fft.fftfreq(size[0]) * step[0], scipy.fft.rfftfreq(size[1]) * step[1]
    return spectrum * np.outer(*(np.exp(-2j * np.pi * x).astype("c8") for x in (down, across)))


def find_fractions(planes: np.ndarray, canvas: "Canvas") -> np.ndarray:
    """The small shifts that frames still need on a canvas; zero if they are negligible.

    This is one step of Lucas and Kanade's method against the mean frame.
    """
    smooth = _blurred(canvas.place(planes))
    # Two halves of the frames have independent noise, which then adds nothing to their product.
    halves = [np.array(np.gradient(smooth[i::2].mean(0))) for i in (0, 1)]
    mean, fractions, doubts = smooth.mean(0), [], []
    for frame, window in enumerate(map(canvas.window, range(len(planes)))):
        even, odd = (half[:, *window].reshape(2, -1) for half in halves)
        slopes, difference = (even + odd) / 2, (smooth[frame][window] - mean[window]).ravel()
        power, product = slopes @ slopes.T, even @ odd.T
        inverse = np.linalg.pinv(0.45 * (product + product.T) + 0.1 * power)
        fractions.append((inverse @ (slopes @ difference)).clip(-2, 2))
        doubts.append(_PIXELS_A_SAMPLE * difference.var() * np.trace(inverse @ power @ inverse))
    clear = np.mean(np.square(fractions)) > max(_LEAST_FRACTION**2, np.mean(doubts))
    return np.array(fractions) * clear


def shift_by_fractions(planes: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Shifts in the Fourier domain, which keeps white noise white."""
    if not fractions.any():
        return planes
    height, width = planes.shape[2:]
    size = np.array([scipy.fft.next_fast_len(n + 2 * _MARGIN, real=True) for n in (height, width)])
    pads = [(0, 0), *((_MARGIN, n - _MARGIN) for n in size - (height, width))]
    shifted = (
        scipy.fft.irfft2(
            _moved(scipy.fft.rfft2(np.pad(plane, pads, "symmetric")), fraction, size), size
        )
        for plane, fraction in zip(planes, fractions, strict=True)
    )
    return np.stack([x[:, _MARGIN:, _MARGIN:][:, :height, :width] for x in shifted])


class Canvas:
    """The smallest rectangle that holds every shifted frame.

    Where a frame does not reach, those that do stand in for it in turn, as if time ran back.
    """

    def __init__(self, size: tuple[int, ...], shifts: np.ndarray) -> None:
        self.shifts, self._corners = shifts, shifts - shifts.min(0)
        self._size, self.shape = size, tuple((self._corners.max(0) + size).tolist())
        # The frames' edges cut the canvas into cells, each of which a frame covers wholly or not.
        self._edges = [
            np.unique([starts, starts + side])
            for starts, side in zip(self._corners.T, size, strict=True)
        ]
        rows, columns = (
            (edges[None, :-1] >= starts[:, None]) & (edges[None, 1:] <= starts[:, None] + side)
            for edges, starts, side in zip(self._edges, self._corners.T, size, strict=True)
        )
        covered, frames = rows[:, :, None] & columns[:, None, :], np.arange(len(shifts))
        apart = abs(frames[:, None] - frames[None, :])[:, :, None, None]
        distances = np.where(covered[None], apart, len(shifts))
        turns = (distances.min(1, keepdims=True) - 1).clip(0) % covered.sum(0).clip(1)[None, None]
        self._sources = np.take_along_axis(distances.argsort(1, stable=True), turns, 1)[:, 0]

    def _spread(self, cells: np.ndarray) -> np.ndarray:
        rows, columns = map(np.diff, self._edges)
        return cells.repeat(rows, -2).repeat(columns, -1)

    def window(self, frame: int) -> tuple[slice, ...]:
        """Where a frame lies."""
        corner = self._corners[frame]
        return tuple(slice(a, a + n) for a, n in zip(corner, self._size, strict=True))

    def place(self, planes: np.ndarray) -> np.ndarray:
        """The frames on the canvas. A corner that none reaches mirrors the first of them."""
        if self.shape == self._size:
            return planes
        after = self.shape - self._corners - self._size
        padded = np.stack([
            np.pad(plane, [(0, 0), *zip(before, rest, strict=True)], "symmetric")
            for plane, before, rest in zip(planes, self._corners, after, strict=True)
        ])  # fmt: skip
        for frame, sources in enumerate(self._spread(self._sources.astype(np.int16))):
            rows, columns = np.nonzero(sources != frame)
            padded[frame][:, rows, columns] = padded[sources[rows, columns], :, rows, columns].T
        return padded

    def place_map(self, values: np.ndarray) -> np.ndarray:
        """[height, width] where the middle frame lies, with its edges drawn out."""
        before = self._corners[len(self._corners) // 2]
        return np.pad(values, [*zip(before, self.shape - before - self._size, strict=True)], "edge")

    def cut(self, planes: np.ndarray) -> np.ndarray:
        """Each frame's own part of [frames, channels, *shape], back where it was."""
        if self.shape == self._size:
            return planes
        return np.stack([plane[:, *self.window(i)] for i, plane in enumerate(planes)])

    def common(self, placed: np.ndarray) -> np.ndarray:
        """The part of the canvas that every frame covers."""
        return placed[:, :, *map(slice, self._corners.max(0), self._size)]

    def shared(self, planes: np.ndarray) -> np.ndarray:
        """`common(place(planes))`, without the work of filling the rest."""
        starts, ends = self._corners.max(0) - self._corners, self._size - self._corners
        boxes = (map(slice, start, end) for start, end in zip(starts, ends, strict=True))
        return np.stack([plane[:, *box] for plane, box in zip(planes, boxes, strict=True)])

    def deviation(self, weights: np.ndarray, sigmas: np.ndarray) -> np.ndarray:
        """The noise of a weighted sum of placed frames, in which a stand-in counts many times."""
        chosen = self._sources[None] == np.arange(len(weights)).reshape(-1, 1, 1, 1)
        totals = np.einsum("t,strc->src", weights, chosen) * sigmas[:, None, None]
        return self._spread(np.sqrt(np.sum(totals**2, 0), dtype=np.float32))
