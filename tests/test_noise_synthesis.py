import jax
import numpy as np
import pytest
from helpers import picture, to_8_bits
from scipy import stats

from data_pipelines import camera, noise
from data_pipelines.datasets.pool import Pool
from data_pipelines.synthesis.draws import Draws

IMAGE = to_8_bits(picture())


def samples(draw, count=200):
    pool = jax.device_put(Pool(IMAGE.reshape(-1, 3), np.zeros(1, int), np.array([IMAGE.shape[:2]])))
    keys = jax.random.split(jax.random.key(0), count)
    return jax.device_get(jax.jit(jax.vmap(lambda key: draw(Draws(key), pool)))(keys))


def test_known_noise_has_the_level_that_is_told():
    batch = samples(lambda draws, pool: noise.known(draws, pool, 24, False))
    assert np.median(np.std((batch.noisy - batch.clean) / batch.level, (1, 2, 3))) == pytest.approx(
        1, abs=0.02
    )
    assert 0.3 < batch.gray.mean() < 0.5
    assert np.ptp(batch.noisy[batch.gray], axis=-1).max() < 1e-6


def test_camera_noise_is_unbiased_and_often_correlated():
    batch = samples(lambda draws, pool: camera.camera(draws, pool, 32, False, 0.1))
    grain = batch.noisy - batch.clean
    neighbours = np.mean(grain[:, 1:] * grain[:, :-1], (1, 2, 3)) / (
        np.mean(grain**2, (1, 2, 3)) + 1e-12
    )
    assert np.mean(neighbours > 0.3) > 0.3
    assert np.mean(abs(neighbours) < 0.1) > 0.15
    assert abs(np.median(grain.mean((1, 2, 3)))) < 0.1 / 255


@pytest.mark.parametrize("mean", [0.3, 4.0, 30.0])
def test_photon_counts_follow_scipys_poisson(mean):
    quantiles = np.linspace(0.001, 0.999, 999)
    counts = jax.jit(camera.photon_counts)(np.full(999, mean), stats.norm.ppf(quantiles))
    assert np.mean(counts == stats.poisson.ppf(quantiles, mean)) > 0.98
