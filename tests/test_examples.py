"""Runs the scripts in `docs/examples` for a few steps."""

import re

import matplotlib.image
import numpy as np
import pytest
from helpers import ROOT, get_python_output

pytestmark = [pytest.mark.cpu_only, pytest.mark.slow]


def run_example(name, *arguments):
    return get_python_output(ROOT / "docs" / "examples" / name, *arguments)


def parse_results(output):
    """The numbers that end a line of the form `label: number`. NaN is not one."""
    return [float(number) for number in re.findall(r": ([-+\d.e]+)$", output, re.MULTILINE)]


def assert_loss_curves_match_and_decrease(output):
    baseline, candidate = np.array(re.findall(r"^ +\d+ +(\S+) +(\S+)$", output, re.MULTILINE), float).T
    assert candidate[-1] < 0.95 * candidate[0]
    np.testing.assert_allclose(candidate, baseline, rtol=3e-3, equal_nan=False)


def assert_image_is_not_blank(path):
    assert matplotlib.image.imread(path)[..., :3].std() > 0.05


@pytest.mark.parametrize("loss", ["l1", "mse", "bce"])
def test_autoencoder_trains_like_the_built_in(loss):
    assert_loss_curves_match_and_decrease(run_example("autoencoder.py", "--loss", loss, "--epochs", 3))
    assert_image_is_not_blank("autoencoder.png")


def test_robust_losses_resist_corrupted_targets():
    least_squares_error, squared_error, huber_error, l1_error = parse_results(run_example("linear_regression.py"))
    assert least_squares_error < 1e-4
    assert max(huber_error, l1_error) < squared_error / 3


def test_inpainting_beats_mean_filling():
    mean_filling_error, restored_error = parse_results(run_example("inpainting.py", "--steps", 60))
    assert restored_error < mean_filling_error / 4


def test_softmax_regression_trains_like_the_built_in():
    output = run_example("softmax_regression.py")
    assert_loss_curves_match_and_decrease(output)
    assert parse_results(output)[0] >= 0.95


def test_plot_formulas_saves_a_figure():
    run_example("plot_formulas.py", "formulas.png")
    assert_image_is_not_blank("formulas.png")


def test_denoising_raises_the_psnr():
    noisy_psnr, denoised_psnr = parse_results(run_example("denoising.py", "--steps", 100))
    assert denoised_psnr > noisy_psnr + 5
    assert_image_is_not_blank("denoising.png")


def test_segmentation_learns_the_digit_classes():
    ignored_fraction, mean_iou = parse_results(run_example("segmentation.py", "--steps", 150))
    assert ignored_fraction > 0.02
    # Separating strokes from the background, with random digit classes, gives about 0.14.
    assert mean_iou > 0.4
    assert_image_is_not_blank("segmentation.png")


def test_language_model_accumulates_gradients_and_beats_unigrams():
    gradient_error, unigram_perplexity, perplexity = parse_results(run_example("language_model.py", "--steps", 60))
    assert gradient_error < 1e-4
    assert perplexity < 0.8 * unigram_perplexity


def test_distilgpt2_trains_as_in_pytorch():
    pytest.importorskip("tokenizers", minversion="1", reason="the example needs tokenizers 1.x, and so Python 3.11")
    rows = re.findall(
        r"^ *(?:\d+|peak MB) +([\d.]+) +([\d.]+)$", run_example("distilgpt2.py", "--steps", 2), re.MULTILINE
    )
    results = np.array(rows, float).reshape(3, 3, 2)
    # The first two losses of each task, from PyTorch 2.13 with the GPT-2 of transformers 5.27.
    expected = [[1.197746, 1.151617], [0.693147, 0.674248], [1.696152, 1.560274]]
    for implementation in range(2):
        np.testing.assert_allclose(results[:, :2, implementation], expected, rtol=2e-4)
