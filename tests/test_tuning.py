import signal
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import assert_refused, grainy, noisy, picture, psnr, to_8_bits
from scipy import ndimage
from scipy.signal import welch

import cfm_jax
from cfm_jax import checkpoints
from cfm_jax.training import monitor
from cfm_jax.tuning import check, imitation, lessons, sources, task
from data_pipelines.files import write_pixels
from data_pipelines.synthesis.sample import Sample

CLEAN = [ndimage.gaussian_filter(picture(256, 256, gray=True, left=x), 1) for x in (0, 300)]


def correlated(clean, seed):
    return grainy(clean, 10, 0.6, seed)


@pytest.fixture(scope="module")
def singles(denoiser):
    material = sources.read(denoiser, [correlated(x, i) for i, x in enumerate(CLEAN)], "auto")
    return material.network, lessons.prepare(material)


def test_imitated_noise_has_the_real_strength_and_correlation(denoiser):
    real = correlated(CLEAN[0], 0)[None].astype("f4") / 255
    network = denoiser.network(known=False)
    bank, (deviation,) = imitation.imitate([real], lambda _, x: network.predict_planes(x, 0.04))
    ours, theirs = deviation * imitation.tiled(bank, real), real - CLEAN[0][None] / 255
    for lag in range(3):
        expected = np.mean(theirs * np.roll(theirs, lag, 1))
        assert np.mean(ours * np.roll(ours, lag, 1)) == pytest.approx(
            expected, abs=0.15 * theirs.var()
        )


@pytest.mark.parametrize("blur", [(0, 1.5), (0.9, 0.9)])
def test_a_steep_spectrum_is_imitated_down_to_its_weak_frequencies(blur):
    clean = ndimage.gaussian_filter(CLEAN[0], 6)[None].astype("f4") / 255
    fields = ndimage.gaussian_filter(noisy(np.zeros((4, 1, 256, 256)), 0.1), (0, 0, *blur))
    bank, deviations = imitation.imitate(list(clean + fields.astype("f4")), lambda *_: clean)
    ours = deviations[0] * imitation.tiled(bank, clean)
    expected, found = (welch(x, nperseg=64)[1].mean((0, 1)) for x in (fields[:, 0], ours))
    strong = expected > 1e-3 * expected.max()
    assert found[strong][2:] == pytest.approx(expected[strong][2:], rel=0.25)


def test_an_image_that_seems_far_noisier_than_the_rest_is_doubted(denoiser):
    images = [correlated(x, i) for i, x in enumerate([*CLEAN, CLEAN[0][::-1]])]
    images[2] = 3 * correlated(images[2], 7) / 2
    pairs = lessons.prepare(sources.read(denoiser, images, "auto")).held_out
    assert [pair.doubt > 0.5 for pair in pairs] == [False, False, True]
    before, after = np.array([[[0.25], [0.5], [1]], [[0.95], [0.05], [1]]])
    assert check.verdict(before, after)[1]
    assert not check.verdict(before, after, pairs[2].doubt)[1]


def test_the_check_refuses_a_network_that_tells_the_imitation_from_the_noise():
    before = np.array([[0.25], [0.5], [1]])
    assert check.verdict(before, np.array([[0.98], [0.02], [1]]))[1]
    assert not check.verdict(before, np.array([[0.98], [-0.02], [1]]))[1]
    before = np.array([[0.9], [0.5], [1]])
    assert not check.verdict(before, np.array([[0.8], [0.3], [1]]))[1]
    assert not check.verdict(before, np.array([[0.7], [0.58], [1]]))[1]


def test_the_check_refuses_an_error_too_small_to_be_true():
    """The figures are from photon noise, on which the tuned network lost 1.3 dB."""
    before, after = np.array([[[0.952], [0.054], [1]], [[0.853], [0.078], [1]]])
    assert not check.verdict(before, after)[1]
    detail = np.array([[0.05], [0], [0]])
    assert check.verdict(before + detail, after + detail)[1]


def test_a_clipped_area_does_not_inflate_the_imitated_noise(denoiser):
    images = [correlated(x, i)[None].astype("f4") / 255 for i, x in enumerate(CLEAN)]
    images[0] = (images[0] + 0.7).clip(0, 1)
    network = denoiser.network(known=False)
    bank, deviations = imitation.imitate(images, lambda _, x: network.predict_planes(x, 0.04))
    imitated = deviations[1] * imitation.tiled(bank, images[1])
    assert 255 * imitated.std() == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize("overstated", [0.9, 1.0, 1.15, 2.0, 5.0])
def test_the_check_passes_no_loss_that_comes_of_a_wrong_imitation(overstated):
    """Scaling by `g` a signal of variance `s` under unit noise errs by `(1 - g)² s + g²`."""
    rng, passed = np.random.default_rng(0), 0
    for power, start in zip(rng.uniform(0, 0.5, 200), rng.uniform(0, 1, 200), strict=True):
        learnt = (power + 1 - overstated) / (power + 1 + task.ADDED**2 * overstated)
        gains = np.array([start, learnt])
        terms = [[(1 - g) ** 2 * (power + 1), g * overstated, overstated] for g in gains]
        if check.verdict(*np.array(terms)[..., None])[1]:
            before, after = (1 - gains) ** 2 * power + gains**2
            assert after < 1.01 * before
            passed += 1
    assert passed > 50 or overstated >= 2


def test_repeats_are_found_in_stacks_and_in_files_but_not_among_other_images(denoiser, singles):
    frames = [noisy(CLEAN[0], seed=i) for i in range(4)]
    for images, axis in (([np.stack(frames)], None), (frames, "auto")):
        assert lessons.prepare(sources.read(denoiser, images, axis)).task.bank is None
    assert singles[1].task.bank is not None


@pytest.mark.parametrize("order", [(0, 0, 1, 2), (0, 1, 2, 1), (0, 0, 1, 1, 2, 2, 3, 3), (0, 0)])
def test_a_copy_of_a_frame_is_no_repeat(denoiser, order):
    frames = [noisy(CLEAN[0], seed=i) for i in order]
    lesson = lessons.prepare(sources.read(denoiser, frames, "auto"))
    assert (lesson.task.bank is None) == (len(set(order)) > 1)
    for pair in lesson.held_out if lesson.task.bank is None else []:
        assert np.std(pair.noisy - pair.other) == pytest.approx(2**0.5 * pair.sigma, rel=0.15)


@pytest.mark.parametrize(("window", "length"), [(2, 2), (2, 6), (3, 8), (4, 12)])
def test_frames_of_a_rolling_mean_are_paired_only_with_independent_ones(denoiser, window, length):
    raw = np.stack([noisy(CLEAN[0], seed=i) for i in range(length + window - 1)])
    frames = [raw[i : i + window].mean(0) for i in range(length)]
    lesson = lessons.prepare(sources.read(denoiser, frames, "auto"))
    assert (lesson.task.bank is None) == (length > window)
    for pair in lesson.held_out if length > window else []:
        assert np.std(pair.noisy - pair.other) == pytest.approx(2**0.5 * pair.sigma, rel=0.1)


def test_the_check_tells_better_weights_from_worse_without_clean_images(
    denoiser, singles, tmp_path
):
    (network, lesson), known = singles, denoiser.network()
    params = network.checkpoint.variables["params"]
    timid = {**params, "tail": {name: 0.6 * x for name, x in params["tail"].items()}}
    worse = checkpoints.Checkpoint(
        network.checkpoint.config,
        {"params": timid},
        True,
        blind_sigma=network.checkpoint.blind_sigma,
    )
    gain, is_clear = check.compare(network, worse, known, lesson, tmp_path / "a.png")
    assert gain < -1 and not is_clear
    gain, is_clear = check.compare(
        cfm_jax.load(worse).network(), network.checkpoint, known, lesson, tmp_path / "a.png"
    )
    assert gain > 1 and is_clear


def test_tuning_mends_a_poor_network_and_keeps_its_bound(tmp_path):
    network = cfm_jax.load("fast").network()
    params = network.checkpoint.variables["params"]
    timid = {**params, "tail": {name: 0.7 * x for name, x in params["tail"].items()}}
    start = checkpoints.Checkpoint(network.checkpoint.config, {"params": timid})
    rating = network.model.confidence.checkpoint
    tables = {**rating.calibration, "denoiser": start.identity}
    rating = checkpoints.Checkpoint(rating.config, rating.variables, calibration=tables)
    checkpoints.save_model(tmp_path / "poor", [(start, rating)])
    images = [noisy(x, seed=i) for i, x in enumerate(CLEAN)]
    outcome = cfm_jax.tune(images, tmp_path / "mine", model=tmp_path / "poor", steps=40)
    before, after = (
        cfm_jax.load(tmp_path / x).restore(images[0], weight=1) for x in ("poor", "mine")
    )
    gain = psnr(after.image, CLEAN[0]) - psnr(before.image, CLEAN[0])
    assert outcome.tuned and gain > 0.5
    assert 0.5 < outcome.gain < 1.5 * gain
    assert after.error_bound is not None
    assert (tmp_path / "mine/training/before-after.png").is_file()


@pytest.mark.parametrize(("kept", "inverted"), [(0.2, 0), (-0.1, 1)])
def test_validation_measures_inverted_noise(singles, kept, inverted):
    tuning, rng = singles[1].task, np.random.default_rng(0)
    imitated, image = rng.normal(0, 0.05, (2, 3, 64, 64, 3)).astype("f4")
    batch = tuning.prepare({}, Sample(imitated, image, 0 * image[..., :1], np.zeros(3, bool)))
    figures = jax.device_get(tuning.report(lambda x, _: kept * x, batch)[0])
    assert figures["kept"].shape == (12,)
    assert figures["kept"].mean() == pytest.approx(kept, rel=1e-3)
    assert tuning.conclude(figures)["inverted"] == inverted


@pytest.mark.parametrize("last", [{"error": 1.2}, {"error": 1.0, "inverted": 0.1}])
def test_tuning_resumes_and_judges_its_best_weights(untrained, tmp_path, monkeypatch, capsys, last):
    images, stepped = [noisy(x, seed=i) for i, x in enumerate(CLEAN)], monitor.Monitor.stepped

    def interrupting(self, step, *figures):
        stepped(self, step, *figures)
        if step == 3:  # The next step is finished first.
            signal.raise_signal(signal.SIGINT)

    def comparing(before, trained, *rest):
        judged.append(trained.provenance["step"])
        return compare(before, trained, *rest)

    judged, compare, rising = [], check.compare, iter([{"error": 1.1}, last])
    monkeypatch.setattr(monitor.Monitor, "stepped", interrupting)
    monkeypatch.setattr(check, "compare", comparing)
    monkeypatch.setattr(task.Tuning, "conclude", lambda *_: next(rising))
    with pytest.raises(KeyboardInterrupt):
        cfm_jax.tune(images, tmp_path / "mine", model=untrained, steps=6)
    assert not (tmp_path / "mine" / checkpoints.DESCRIPTION).exists()
    cfm_jax.tune(images, tmp_path / "mine", model=untrained, steps=6)
    assert "resuming from step 4" in capsys.readouterr().err
    assert checkpoints.restore(tmp_path / "mine/training").provenance["step"] == 6
    assert judged == [4]
    assert cfm_jax.load(tmp_path / "mine")(images[0]).shape == images[0].shape


def test_a_saved_model_holds_both_networks(denoiser, tmp_path):
    denoiser.save(tmp_path / "copy")
    copy = cfm_jax.load(tmp_path / "copy")
    for image in (noisy(CLEAN[0]), correlated(CLEAN[0], 0)):
        np.testing.assert_array_equal(
            copy.restore(image).error_bound, denoiser.restore(image).error_bound
        )


def test_bad_input_gets_one_line_and_leaves_nothing(cfm):
    image = to_8_bits(noisy(CLEAN[0]))
    write_pixels(Path("tiny.png"), image[:20, :20])
    write_pixels(Path("small.png"), image[:100, :100])
    write_pixels(Path("deep.tif"), image.astype("u2"))
    Path("broken.png").write_bytes(b"no")
    assert_refused(cfm("tune", "tiny.png", "-o", "mine"), "64 pixels")
    assert_refused(cfm("tune", "small.png", "-o", "mine"), "65,536")
    assert_refused(cfm("tune", "small.png", "deep.tif", "-o", "mine"), "deep.tif is uint16")
    assert_refused(cfm("tune", "small.png", "broken.png", "-o", "mine"), "broken.png")
    assert_refused(cfm("tune", "deep.tif", "-o", "."), "exists already")
    assert not Path("mine").exists()
