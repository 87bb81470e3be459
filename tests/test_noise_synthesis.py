import jax
import numpy as np
import pytest
from helpers import noisy, picture, to_8_bits
from scipy import stats

from data_pipelines.datasets import Example, Kind, generated
from data_pipelines.datasets.pool import Pools, survey
from data_pipelines.synthesis.camera import demosaic, reduce_noise
from data_pipelines.synthesis.detector import photon_counts
from data_pipelines.synthesis.draws import Draws
from data_pipelines.synthesis.known import known_noise
from data_pipelines.synthesis.patches import cut
from data_pipelines.synthesis.unknown import real_noise, simulated_noise

IMAGE = to_8_bits(picture())
PHOTO = Example("photo", IMAGE.view)


def samples(draw, examples=(PHOTO,), count=200):
    pool = Pools(survey(examples, 8).usable, jax.device_put, 1).at(0)
    keys = jax.random.split(jax.random.key(0), count)
    return jax.device_get(jax.jit(jax.vmap(lambda key: draw(Draws(key), pool)))(keys))


def test_known_noise_has_the_sigma_of_its_map():
    batch = samples(lambda draws, pool: known_noise(draws, pool, 24, False))
    deviations = np.std((batch.noisy - batch.clean) / batch.sigma_map, (1, 2, 3))
    assert np.median(deviations) == pytest.approx(1, abs=0.02)
    assert 0.3 < batch.gray.mean() < 0.5
    assert np.ptp(batch.noisy[batch.gray], axis=-1).max() < 1e-6


def test_unknown_noise_is_unbiased_often_correlated_and_sometimes_very_strong():
    batch = samples(lambda draws, pool: simulated_noise(draws, pool, 32, False))
    noise = batch.noisy - batch.clean
    power = np.mean(noise**2, (1, 2, 3))
    neighbours = np.mean(noise[:, 1:] * noise[:, :-1], (1, 2, 3)) / (power + 1e-12)
    assert np.mean(neighbours > 0.3) > 0.3
    assert np.mean(abs(neighbours) < 0.1) > 0.15
    along = np.mean(noise[:, :, 1:] * noise[:, :, :-1], (1, 2, 3)) / (power + 1e-12)
    assert np.mean((along > 0.7) & (neighbours < 0.4)) > 0.01
    assert abs(np.median(noise.mean((1, 2, 3)))) < 0.1 / 255
    assert np.mean(power > 10 ** (-16 / 10)) > 0.02


def test_a_real_pair_is_cut_and_turned_as_one():
    pair = Example("pair", IMAGE.view, (255 - IMAGE).view)
    batch = samples(lambda draws, pool: real_noise(draws, pool, 24, False), [PHOTO, pair], 20)
    np.testing.assert_allclose(batch.noisy, 1 - batch.clean, atol=1e-6)
    assert len(np.unique(batch.clean.sum((1, 2, 3)))) == 20


def test_each_kind_of_image_gets_its_share_whatever_its_number():
    black, white = (np.full((40, 40, 3), value, "u1") for value in (0, 255))
    examples = [Example("photo", black.view)] + 9 * [
        Example("", white.view, generated=Kind.DRAWING)
    ]
    patches = samples(lambda draws, pool: cut(draws, pool, 8, 1.0), examples, 2000)
    assert patches.mean() == pytest.approx(0.12 / 0.98, abs=0.02)


def test_scenes_are_repeatable_and_all_differ():
    gray = Example("gray", to_8_bits(noisy(picture(gray=True), 1))[..., None].view)
    first, again = ([x.clean() for x in generated.generate(10, [PHOTO, gray], 3)] for _ in range(2))
    np.testing.assert_array_equal(first, again)
    assert np.shape(first) == (10, 384, 384, 3)
    assert np.std(first, (1, 2)).max(1).min() > 2
    assert len({scene.tobytes() for scene in first}) == 10


@pytest.mark.parametrize("mean", [0.3, 4.0, 30.0])
def test_photon_counts_follow_scipys_poisson(mean):
    quantiles = np.linspace(0.001, 0.999, 999)
    counts = jax.jit(photon_counts)(np.full(999, mean), stats.norm.ppf(quantiles))
    assert np.mean(counts == stats.poisson.ppf(quantiles, mean)) > 0.98


def test_a_cameras_filter_leaves_specks_in_plain_areas_and_more_noise_on_detail():
    rng = np.random.default_rng(0)
    noise, scene = rng.normal(size=(2, 64, 64, 1)).astype("f4")
    scene *= 30 * (np.arange(64) >= 32)[:, None, None]
    keys = jax.random.split(jax.random.key(0), 16)
    left = np.asarray(jax.vmap(lambda key: reduce_noise(Draws(key), noise, scene))(keys))
    plain, detailed = left[:, :28], left[:, 36:]
    assert plain.std() < 0.7 < 0.8 < detailed.std() < 1
    assert stats.kurtosis(plain, (1, 2, 3)).mean() > 0.2


def test_demosaicking_keeps_each_sites_own_value_and_adds_no_bias():
    noise = np.random.default_rng(0).normal(size=(64, 64, 3)).astype("f4")
    keys = jax.random.split(jax.random.key(0), 8)
    made = np.asarray(jax.vmap(lambda key: demosaic(Draws(key), noise))(keys))
    assert (np.isclose(made, noise[None], atol=1e-5).sum(-1) >= 1).all()
    assert abs(made.mean()) < 0.03
