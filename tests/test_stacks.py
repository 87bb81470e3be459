import numpy as np
import pytest
import skimage.data
import tifffile
from helpers import assert_refused, noisy, picture, psnr, to_8_bits
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from cfm_jax.inference import neighbours
from cfm_jax.stacks import alignment, clipping, events
from cfm_jax.stacks.level import NoiseLevel
from data_pipelines.synthesis import movies

SIDE, SIGMA = 128, 25
PLANE = picture(SIDE, SIDE, gray=True)


def still(frames=12):
    return np.stack([PLANE] * frames)


def spot(row, column):
    rows, columns = np.mgrid[:SIDE, :SIDE]
    return np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / 4.5)


def counted(photons):
    return np.random.default_rng(0).poisson(photons).astype("f4")


def both(denoiser, movie, **options):
    return (denoiser(movie, channel_axis=None, neighbours=n, **options) for n in (0, "auto"))


def gain(denoiser, clean, movie):
    alone, together = both(denoiser, movie)
    return psnr(together, clean) - psnr(alone, clean)


@given(st.lists(st.tuples(st.integers(-7, 7), st.integers(-7, 7)), min_size=2, max_size=5))
def test_shifts_are_found_and_undone(moves):
    whole = picture(140, 140, gray=True).astype("f4") / 255
    frames = np.stack([whole[20 + r : 116 + r, 20 + c : 116 + c] for r, c in moves])[:, None]
    shifts = alignment.find_shifts(noisy(frames, 0.05).astype("f4"))
    np.testing.assert_allclose(shifts, true := np.subtract(moves, [moves[0]]), atol=1)
    canvas = alignment.Canvas((96, 96), true)
    placed = canvas.place(frames)
    np.testing.assert_array_equal(canvas.cut(placed), frames)
    assert not np.ptp(canvas.common(placed), axis=0).any()


@pytest.mark.parametrize("seed", [0, 5, 6])
@pytest.mark.parametrize("shake", [0, 5])
def test_slanting_filaments_are_not_taken_for_drift(seed, shake):
    volume = 255 * movies.filament_stack(np.random.default_rng(seed), 16, SIDE)
    moves = np.random.default_rng(seed).integers(-shake, shake + 1, (16, 2))
    shaken = np.stack([np.roll(x, move, (0, 1)) for x, move in zip(volume, moves, strict=True)])
    planes = noisy(shaken, 30)[:, None].astype("f4")
    shifts = alignment.for_adjacent_frames(planes, alignment.find_shifts(planes))
    missed = np.diff(shifts + moves, axis=0)
    assert abs(missed).max() <= (1 if shake else 0)


def test_fractions_agree_with_scipy():
    wanted = np.array([[0.3, -0.2], [-0.3, 0.2]])
    frames = np.stack([ndimage.shift(PLANE, -x, mode="mirror") for x in wanted])[:, None]
    found = alignment.find_fractions(frames, alignment.Canvas(PLANE.shape, np.zeros((2, 2), int)))
    np.testing.assert_allclose(found, wanted, atol=0.04)
    assert psnr(alignment.shift_by_fractions(frames, found)[0, 0], PLANE) > 42


def test_the_canvas_counts_a_stand_in_as_often_as_it_is_used():
    canvas = alignment.Canvas((8, 8), np.array([[0, 0], [0, 2]]))
    deviation = canvas.deviation(np.array([0.5, 0.5]), np.array([1.0, 1.0]))
    np.testing.assert_allclose(deviation[0], [1, 1, *[0.5**0.5] * 6, 1, 1], rtol=1e-6)


def test_clipping_bias_matches_a_simulation():
    values = np.linspace(0, 1, 21, dtype="f4").reshape(1, 1, 1, -1)
    level = NoiseLevel(np.full((1, 21), 0.1), np.ones(1), None, np.array([0, 1], "f4"), False)
    means = noisy(np.tile(values, (40_000, 1, 1, 1)), 0.1).clip(0, 1).mean(0, keepdims=True)
    np.testing.assert_allclose(clipping.clipped_mean(values, level), means, atol=2e-3)
    np.testing.assert_allclose(clipping.with_clipping_undone(means, level), values, atol=3e-3)


@given(st.integers(0, 99))
def test_packed_events_never_overlap(seed):
    found = np.random.default_rng(seed).random((4, 60, 70)) < 0.001
    covered = np.zeros_like(found)
    for sheet in events.pack(found):
        used = np.zeros(found.shape[1:], int)
        for frame, box, place in sheet:
            assert used[place].shape == covered[frame][box].shape
            used[place] += 1
            covered[frame][box] = True
        assert used.max() == 1
    assert covered[found].all()


@given(st.integers(1, 300), st.integers(2, 40))
def test_windows_cover_a_stack_with_weights_that_sum_to_one(length, most):
    total = np.zeros(length)
    for span, weights in zip(*neighbours._cover(length, most, most // 5), strict=True):
        assert len(weights) <= most
        total[span] += weights
    np.testing.assert_allclose(total, 1, rtol=1e-6)


def test_a_still_movie_gains_and_its_bound_follows(denoiser):
    movie = noisy(still(16), SIGMA)
    alone, result = (denoiser.restore(movie, channel_axis=None, neighbours=n) for n in (0, "auto"))
    assert psnr(result.image, PLANE[None]) > psnr(alone.image, PLANE[None]) + 5
    error = abs(result.image - PLANE[None]).reshape(16, 16, 8, 16, 8).mean((2, 4))
    assert 0.85 < np.mean(error <= result.error_bound) < 0.99
    assert np.median(result.error_bound) < 0.75 * np.median(alone.error_bound)


def test_drift_is_followed_and_frames_stay_where_they_were(denoiser):
    clean = 255 * movies.drifting(skimage.data.camera()[80:232, 170:322] / 255, 16, 1.5)
    assert gain(denoiser, clean, noisy(clean, SIGMA)) > 4


def test_a_z_stack_gains(denoiser):
    clean = 255 * movies.filament_stack(np.random.default_rng(0), 12, SIDE)
    assert gain(denoiser, clean, noisy(clean, 30)) > 2


def test_a_z_stack_of_few_photons_gains(denoiser):
    clean = 6 * movies.filament_stack(np.random.default_rng(0), 16, SIDE)
    assert gain(denoiser, clean, counted(clean)) > 1.8  # 1.5 with the flicker left in.


@pytest.mark.parametrize("photons", [False, True])
def test_a_spot_in_one_plane_of_a_z_stack_stays_there(denoiser, photons):
    clean = 255 * movies.filament_stack(np.random.default_rng(1), 12, SIDE)
    planes, rows, columns = np.array([(t, 11 * t, 120 - 10 * t) for t in range(1, 11)]).T
    movie = clean.copy()
    movie[planes] += [110 * spot(*place) for place in zip(rows, columns, strict=True)]
    movie = 30 * counted(movie / 30) if photons else noisy(movie, 30)
    alone, together = (x - clean for x in both(denoiser, movie))
    assert together[planes, rows, columns].mean() > 0.9 * alone[planes, rows, columns].mean()
    assert abs(together[planes + 1, rows, columns].mean()) < 11


def test_photon_noise_and_clipped_noise(denoiser):
    assert gain(denoiser, still() / 6, counted(still() / 6)) > 4.5
    dark = still() - 20
    assert gain(denoiser, dark, to_8_bits(noisy(dark, 40))) > 4


def test_unrelated_images_do_not_mix(denoiser):
    clean = np.stack([picture(SIDE, SIDE, gray=True, left=70 * i)[:: (-1) ** i] for i in range(6)])
    alone, together = both(denoiser, noisy(clean, SIGMA), sigma=SIGMA)
    np.testing.assert_allclose(together, alone, atol=0.05)


def test_nothing_crosses_a_cut(denoiser):
    other = picture(SIDE, SIDE, gray=True, left=0)[::-1]
    clean = np.concatenate([still(6), [other] * 6])
    error = denoiser(noisy(clean, SIGMA), channel_axis=None) - clean
    difference = other - PLANE
    assert abs(np.vdot(error[5], difference) / np.vdot(difference, difference)) < 0.02
    assert psnr(error[5:7], 0) > psnr(error, 0) - 0.5


@pytest.mark.parametrize("left", [0, 70, 140, 210])
def test_the_scene_before_a_cut_does_not_move_the_frames_after_it(left):
    other = picture(SIDE, SIDE, gray=True, left=left)[::-1]
    planes = noisy(np.concatenate([still(6), [other] * 6]), SIGMA)[:, None].astype("f4")
    assert not np.ptp(alignment.find_shifts(planes)[6:], axis=0).any()


@pytest.mark.parametrize("scene", ["still", "z-stack"])
def test_a_spot_of_one_frame_stays_in_its_frame(denoiser, scene):
    stack = 150 * movies.filament_stack(np.random.default_rng(1), 12, SIDE)
    background = 0.6 * still() if scene == "still" else stack
    places = [(t, 20 + 9 * t, 110 - 8 * t) for t in range(1, 11)]
    clean = background.copy()
    for frame, row, column in places:
        clean[frame] += 120 * spot(row, column)
    alone, together = (x - background for x in both(denoiser, noisy(clean, SIGMA)))
    frames, rows, columns = np.transpose(places)
    assert together[frames, rows, columns].mean() > 0.9 * alone[frames, rows, columns].mean()
    for step in (-1, 1):
        assert together[frames + step, rows, columns].mean() < 12


def test_a_step_and_bleaching_are_not_smeared(denoiser):
    fading = np.exp(-np.arange(12) / 15).reshape(-1, 1, 1)
    cell = ndimage.gaussian_filter(spot(60, 60), 2)[None] * (np.arange(12) >= 5).reshape(-1, 1, 1)
    clean = fading * still() + 250 * cell
    error = denoiser(noisy(clean, SIGMA), channel_axis=None) - clean
    assert abs(error.mean((1, 2))).max() < 0.7
    height = 250 * cell[-1, 58:63, 58:63].mean()
    assert abs(error[3:7, 58:63, 58:63].mean((1, 2))).max() < 0.2 * height


def test_each_plane_has_its_own_noise(denoiser):
    sigmas = np.array([1, 30, 30, 15, 30, 45, 30, 30]).reshape(-1, 1, 1)
    movie = noisy(still(8), sigmas)
    result = denoiser(movie, channel_axis=None)
    assert psnr(result[0], PLANE) > psnr(movie[0], PLANE) - 0.2
    for frame in (3, 5):
        assert psnr(result[frame], PLANE) > psnr(denoiser(movie[frame]), PLANE) + 2


def test_noise_that_every_frame_shares_is_still_removed(denoiser):
    assert gain(denoiser, still(6), np.stack([noisy(PLANE, SIGMA)] * 6)) > -0.3


def test_windows_and_regions_leave_no_seam(denoiser, monkeypatch):
    monkeypatch.setattr(neighbours, "_REGION", 100)
    result = denoiser(noisy(still(20), SIGMA), channel_axis=None, neighbours=5)
    errors = np.sqrt(((result - PLANE[None]) ** 2).mean((1, 2)))
    assert errors.max() < 1.25 * errors.min()
    flicker = np.sqrt((np.diff(result, axis=0) ** 2).mean((1, 2)))
    assert flicker.max() < 0.7 * errors.mean()


def test_channels_and_positions_never_mix(cfm, denoiser):
    movie = noisy(still(6), SIGMA).astype("f4")
    for axes in ("CYX", "TYX"):
        tifffile.imwrite(f"{axes}.tif", movie, imagej=True, metadata={"axes": axes})
    tifffile.imwrite("RYX.tif", movie, metadata={"axes": "RYX"}, photometric="minisblack")
    assert cfm("denoise", "CYX.tif", "TYX.tif", "RYX.tif", "-o", "out", "--sigma", SIGMA)[0] == 0
    scores = {x: psnr(tifffile.imread(f"out/{x}YX.tif"), PLANE[None]) for x in "CTR"}
    alone = psnr(denoiser(movie, sigma=SIGMA, channel_axis=None, neighbours=0), PLANE[None])
    assert scores["C"] == pytest.approx(alone, abs=0.1) == scores["R"]
    assert scores["T"] > alone + 3


def test_the_axis_whose_planes_are_alike_is_chosen(denoiser):
    planes = [picture(64, 64, gray=True, left=80 * i)[:: (-1) ** i] for i in range(5)]
    clean = np.stack([planes] * 6)
    assert gain(denoiser, clean, noisy(clean, SIGMA)) > 2.5


@pytest.mark.parametrize("value", ["-1", "2.5", "many", "1000"])
def test_bad_neighbours_are_refused(cfm, value):
    assert_refused(cfm("denoise", "a.png", f"--neighbours={value}"), "neighbours")


def test_slightly_correlated_photon_noise_is_averaged_out(denoiser):
    clean = 4 + 0.6 * still()
    noise = 3 * counted(clean / 3) - clean
    smeared = ndimage.convolve1d(noise, [0.1, 1, 0.1], -1)
    assert gain(denoiser, clean, to_8_bits(clean + smeared)) > 4
