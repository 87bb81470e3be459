import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_refused, noisy, picture
from skimage import metrics

from cfm_jax.evaluation import protocols
from cfm_jax.evaluation.metrics import quality


def evaluate(cfm, *arguments):
    status, out, err = cfm("evaluate", "--json", *arguments)
    assert status == 0, err
    return json.loads(out)


def test_metrics_match_scikit_image():
    clean = picture() / 255
    image = noisy(clean, 0.1).clip(0, 1)
    psnr, ssim, _ = quality(clean, image)
    assert psnr == pytest.approx(metrics.peak_signal_noise_ratio(clean, image), abs=1e-3)
    assert ssim == pytest.approx(
        metrics.structural_similarity(clean, image, data_range=1, channel_axis=-1), abs=1e-4
    )


@pytest.mark.parametrize("protocol", ["paper", "variant", "poisson"])
def test_noise_has_the_stated_level(protocol):
    clean = (picture() / 255).astype("f4")
    image, level = protocols.corrupt(clean, 0.2, protocol, np.random.default_rng(0))
    assert np.var(image - clean) == pytest.approx(np.mean(level**2), rel=0.03)
    assert (level.max(), image.max() > 1) == (pytest.approx(0.2), True)


def test_published_ffdnet_scores_as_published(cfm, data_dir, reference_weights):
    model = reference_weights / "ffdnet_gray.safetensors"
    (row,) = evaluate(cfm, "--dataset", "set12", "--sigma", 25, "--model", model)
    assert row["psnr"] == pytest.approx(30.44, abs=0.03)
    assert row["psnr_difference"] == pytest.approx(row["psnr"] - 30.86)


def test_the_shipped_model_scores_as_its_card_says(cfm, data_dir):
    (row,) = evaluate(cfm, "--dataset", "set12", "--sigma", 50)
    assert row["psnr"] == pytest.approx(27.28, abs=0.01)


def test_a_folder_is_scored_repeatably_and_its_name_stays_text(cfm, photos):
    shutil.copytree(photos, "=1+1")
    first, again, other = (
        evaluate(cfm, "--dataset", "=1+1", "--sigma", 25, "--seed", seed) for seed in (0, 0, 1)
    )
    assert first == again != other
    assert first[0]["psnr"] > first[0]["noisy_psnr"] + 8
    assert Path("results/=1+1-paper-network-25.png").exists()
    (row,) = csv.DictReader(
        cfm("evaluate", "--dataset", "=1+1", "--sigma", 25, "--csv")[1].splitlines()
    )
    assert (row["dataset"], float(row["psnr"])) == ("'=1+1", first[0]["psnr"])
    assert "7x7" in cfm("evaluate", "--dataset", photos, "--sigma", 25)[1]


def test_the_fusion_experiment(cfm, photos):
    rows = evaluate(cfm, "--dataset", photos, "--experiment", "fusion", "--limit", 2)
    for row in rows:
        assert row["auto_psnr"] > max(row["reliable_psnr"], row["deep_psnr"]) - 0.2
    assert rows[4]["best_psnr"] > max(rows[4]["reliable_psnr"], rows[4]["deep_psnr"])
    assert len(list(Path("results").glob("*-fusion.png"))) == 1


def test_the_confidence_experiment(cfm, photos):
    right, *_ = evaluate(cfm, "--dataset", photos, "--experiment", "confidence", "--sigma", 25)
    assert right["spearman"] > max(0.6, right["detail"])
    assert 0.8 < right["coverage"] < 0.97


def test_an_unknown_set_is_refused(cfm):
    assert_refused(cfm("evaluate", "--dataset", "./kodak"), "kodak24")
