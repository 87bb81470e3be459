"""How often faint noise on soft gray photos comes back worse, with and without texture put back.

Run it as `python -m benchmarks.texture`. Its noise is not that of the training simulator.
"""

import argparse
import math

import numpy as np
from scipy import ndimage
from tqdm.auto import tqdm

import cfm_jax
from cfm_jax import runtime
from cfm_jax.inference import texture
from data_pipelines.datasets import open_dataset

_SIDE = 256


def make_pair(photo: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A gray crop, blurred half the time, and the same with correlated noise of sigma 1 to 8."""
    top, left = (rng.integers(n - _SIDE + 1) for n in photo.shape[:2])
    crop = photo[top : top + _SIDE, left : left + _SIDE].mean(-1)
    clean = 30 + 0.8 * ndimage.gaussian_filter(crop, rng.choice([0, rng.uniform(0.4, 1.2)]))
    grain = ndimage.gaussian_filter(rng.normal(size=clean.shape), rng.uniform(0.2, 1.1, 2))
    noisy = clean + 8 ** rng.random() * grain / grain.std()
    return clean, np.rint(noisy).clip(0, 255).astype(np.uint8)


def main() -> None:
    """Prints a line for each way of finding texture."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--crops", type=int, default=192)
    options = parser.parse_args()
    runtime.use_compilation_cache()
    photos, denoiser = [x.clean() for x in open_dataset("bsds500/val", None)], cfm_jax.load()
    rng = np.random.default_rng(0)
    pairs = [make_pair(photos[i % len(photos)], rng) for i in range(options.crops)]
    finders: dict[str, texture.Finder] = {
        "nothing": lambda _: None,
        "the rule": lambda evidence: texture.share_to_put_back(evidence._replace(blind=False)),
        "the rule and the network": texture.share_to_put_back,
    }
    for name, find in finders.items():
        denoise, gains = denoiser.with_texture_finder(find), []
        for clean, noisy in tqdm(pairs, name, leave=False, disable=None):
            result = denoise(noisy, dtype="float32")
            before, after = (np.mean((x - clean) ** 2) for x in (noisy, result))
            gains.append(10 * math.log10(before / after))
        losses = sum(gain < -0.5 for gain in gains)
        print(
            f"{name}: mean gain {np.mean(gains):.2f} dB, least {min(gains):.1f}; {losses} lose 0.5"
        )


if __name__ == "__main__":
    main()
