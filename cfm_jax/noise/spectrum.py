"""The noise's spectrum, from the DCT of the flattest 8x8 blocks.

White Gaussian noise makes the coefficients independent. So blocks are chosen as flat by one half
of their coefficients and measured on the other half, and the choice does not bias the measure.
Powers are [blocks, channels, 64].
"""

import numpy as np

from cfm_jax.noise.blocks import SIDE

_U = np.arange(SIDE)
_DCT = np.cos(np.pi * np.outer(_U, _U + 0.5) / SIDE) * np.sqrt(np.where(_U, 2, 1) / SIDE)[:, None]
BASIS = np.kron(_DCT, _DCT).astype(np.float32)  # A row for each frequency.
_DOWN, _ACROSS = np.divmod(np.arange(SIDE**2), SIDE)
FREQUENCY = _DOWN + _ACROSS
_HALVES = FREQUENCY % 2 == 0, FREQUENCY % 2 == 1
HIGH, HIGHEST = FREQUENCY >= 8, FREQUENCY >= 11
NEXT_HIGHEST = HIGH & ~HIGHEST & (np.minimum(_DOWN, _ACROSS) >= 3)
MIDDLE = (FREQUENCY >= 3) & (FREQUENCY <= 6) & (_DOWN * _ACROSS > 0)
# Detail shows most at low frequencies. The mean says nothing of it.
_DETAIL = np.where(FREQUENCY, 1 / np.maximum(FREQUENCY, 2), 0).astype(np.float32)
_EDGE = 8  # Detail over that of other flat blocks, which noise does not reach.
LUMA_AND_CHROMA = np.float32(
    np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
)


def transform(blocks: np.ndarray) -> np.ndarray:
    """The orthonormal DCT of each block."""
    return (blocks.reshape(-1, SIDE**2) @ BASIS.T).reshape(blocks.shape)


def pixel_weights(band: np.ndarray) -> np.ndarray:
    """Each pixel's share in the noise of a band. High frequencies see little of the rim."""
    return (BASIS[band] ** 2).mean(0)


def flattest(power: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean power at each frequency in the `count` flattest blocks, and which."""
    spectrum, total, chosen = np.full(power.shape[1:], 1e-20), power.sum(1), []
    for judging, measured in (_HALVES, _HALVES[::-1]):
        flat = (total @ (_DETAIL * judging)).argsort()[:count]
        # An edge through a block's middle shows in one half only.
        detail = total[flat] @ (_DETAIL * measured)
        chosen.append(flat[detail <= _EDGE * np.quantile(detail, 0.75)])
        spectrum += measured * power[chosen[-1]].mean(0)
    return spectrum, np.concatenate(chosen)


def slope(spectrum: np.ndarray) -> float:
    """The power at middle frequencies over that at high ones: 1 for white noise."""
    return float(spectrum[:, MIDDLE].mean() / spectrum[:, HIGH].mean())


def has_gaps(spectrum: np.ndarray) -> bool:
    """Whether many frequencies are far too weak for white noise, as between a pattern's own."""
    power = spectrum[-2:].mean(0)
    return bool(np.quantile(power[FREQUENCY >= 3], 0.15) < 0.45 * power[HIGH].mean())


def best_band(power: np.ndarray) -> np.ndarray:
    """High frequencies hold the least detail; but a camera's processing leaves no noise there."""
    return MIDDLE if slope(flattest(power, -(-len(power) // 4))[0]) > 4 else HIGH


def without_detail(spectrum: np.ndarray) -> np.ndarray:
    """`spectrum` with its lowest frequencies, where the picture leaks in, held near the next."""
    ceiling = 1.5 * spectrum[:, (FREQUENCY == 3) | (FREQUENCY == 4)].mean(1, keepdims=True)
    held = np.where(FREQUENCY < 3, np.minimum(spectrum, ceiling), spectrum)
    held[:, 0] = held[:, FREQUENCY == 1].mean(1)
    return held


def correlation(spectrum: np.ndarray) -> float:
    """Between neighbouring pixels, as the mean of across and down."""
    cosines = np.cos(np.pi * _DOWN / SIDE) + np.cos(np.pi * _ACROSS / SIDE)
    total = spectrum.sum(0)
    return float(total @ (cosines - cosines.mean()) / (2 * total.sum()) * SIDE / (SIDE - 1))


def banding(spectrum: np.ndarray) -> tuple[float, float]:
    """The variance of offsets that rows share, and that columns share; zero unless it is clear."""
    square, variances = spectrum.mean(0).reshape(SIDE, SIDE), []
    for lines in (square, square.T):
        shared, beside = lines[3:, 0].mean(), lines[3:, 1].mean()
        variances.append(float(shared - beside) / SIDE if shared > 2 * beside else 0.0)
    return variances[0], variances[1]


def is_even(power: np.ndarray) -> bool:
    """Whether blocks that hold only white noise have about as much of it in every place.

    They are known by their spectrum's shape, which in such noise is independent of its size.
    """
    power = power[:, -2:].mean(1)  # Chroma, if there is any, has the least detail.
    variance = power[:, 1:].mean(1)
    plain = variance[power @ _DETAIL < 1.1 * _DETAIL.sum() * variance]
    return len(plain) >= 32 and bool(np.quantile(plain, 0.9) < 2 * np.quantile(plain, 0.1))
