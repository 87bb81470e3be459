"""`cfm tune` or CAREamics's Noise2Void, trained by the clock on one FMD microscope's noisy images.

`python -m benchmarks.tuning METHOD MICROSCOPE --minutes 10` prints the mean PSNR of those images.
"""

import argparse
import datetime
import tempfile
from pathlib import Path

import numpy as np

import cfm_jax
from cfm_jax.psnr import psnr
from data_pipelines.datasets import open_dataset


def untuned(images: list[np.ndarray], minutes: float, folder: Path) -> list[np.ndarray]:
    """The shipped weights."""
    return list(map(cfm_jax.load(), images))


def tuned(images: list[np.ndarray], minutes: float, folder: Path) -> list[np.ndarray]:
    """Ours, with its defaults."""
    print(cfm_jax.tune(images, folder, minutes=minutes))
    return list(map(cfm_jax.load(folder), images))


def noise2void(images: list[np.ndarray], minutes: float, folder: Path) -> list[np.ndarray]:
    """CAREamics's defaults, on batches of 16 patches of 64x64."""
    from careamics import CAREamist
    from careamics.config.factories import create_advanced_n2v_config

    clock = {"max_time": datetime.timedelta(minutes=minutes)}
    config = create_advanced_n2v_config(
        "fmd", "array", "YX", (64, 64), 16, num_epochs=10**6, num_workers=0, trainer_params=clock
    )
    model = CAREamist(config, work_dir=folder, enable_progress_bar=False)
    planes = [image.astype(np.float32) for image in images]
    model.train(train_data=planes)
    print(f"{model.trainer.global_step} steps")
    return [x.reshape(images[0].shape) for x in model.predict(planes, batch_size=1)[0]]


if __name__ == "__main__":
    methods = {method.__name__: method for method in (untuned, tuned, noise2void)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning")
    parser.add_argument("method", choices=methods)
    parser.add_argument("microscope", choices=["Confocal", "TwoPhoton", "WideField"])
    parser.add_argument("--minutes", type=float, default=10)
    options = parser.parse_args()
    cfm_jax.runtime.keep_freed_memory()  # As the command line does. The peer gains from it as well.
    pairs = [x.images() for x in open_dataset("fmd", None) if options.microscope in x.name]
    clean, noisy = ([image[..., 0] for image in half] for half in zip(*pairs, strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        results = methods[options.method](noisy, options.minutes, Path(scratch))
    scores = psnr(*(np.clip(x, 0, 255)[..., None] / 255 for x in (clean, results)))
    print(f"{options.method}, {options.microscope}: {scores.mean():.2f} dB on {len(scores)} images")
