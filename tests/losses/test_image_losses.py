"""SSIM against scikit-image and under mixed precision, and masks over missing pixels."""

import mindspore as ms
import numpy as np
import pytest
from helpers import NAN, FunctionCell, assert_close, make_tensor
from mindspore import amp, nn
from skimage import data
from skimage.metrics import structural_similarity

from mindspore_losses import SSIMLoss, TotalVariationLoss


def load_image_pair(noise_std=0.02):
    """A (1, 3, H, W) crop of a photo with noise, and without."""
    clean = data.astronaut()[None, 20:68, 150:214].transpose(0, 3, 1, 2) / 255
    return clean + noise_std * np.random.default_rng(0).standard_normal(clean.shape), clean


def compute_scikit_image_loss(first, second, data_range=1):
    options = {"channel_axis": 0, "gaussian_weights": True, "use_sample_covariance": False}
    return 1 - structural_similarity(first[0], second[0], data_range=data_range, **options)


def test_ssim_matches_scikit_image(all_modes_and_backends):
    images = load_image_pair()
    assert_close(SSIMLoss()(*map(make_tensor, images)), compute_scikit_image_loss(*images))


def test_ssim_of_uint8_images_matches_scikit_image(backend):
    images = [(255 * image.clip(0, 1)).astype(np.uint8) for image in load_image_pair()]
    loss = SSIMLoss(data_range=255)(*(make_tensor(image, "uint8") for image in images))
    assert_close(loss, compute_scikit_image_loss(*images, data_range=255), dtype="float32")


def test_ssim_keeps_relative_precision_near_zero(backend):
    images = [image.astype(np.float32).astype(np.float64) for image in load_image_pair(noise_std=1e-5)]
    assert_close(SSIMLoss()(*map(make_tensor, images)), compute_scikit_image_loss(*images), rtol=1e-3)


class NetworkWithSSIM(nn.Cell):
    def __init__(self):
        super().__init__()
        self.activation, self.loss = nn.ReLU(), SSIMLoss()

    def construct(self, restored, clean):
        return self.loss(self.activation(restored), clean)


@pytest.mark.parametrize("level", ["O2", "O3", "auto"])
@pytest.mark.slow_on_fallback_backends
def test_ssim_under_mixed_precision_rounds_only_its_inputs(level, all_modes_and_backends):
    images = [image.clip(0).astype(np.float16).astype(np.float64) for image in load_image_pair()]
    net = amp.auto_mixed_precision(NetworkWithSSIM(), level)
    assert_close(net(*map(make_tensor, images)), compute_scikit_image_loss(*images), rtol=1e-3)


@pytest.mark.parametrize(
    "loss", [SSIMLoss(), TotalVariationLoss(), TotalVariationLoss(isotropic=True)], ids=["ssim", "tv", "isotropic_tv"]
)
@pytest.mark.slow_on_fallback_backends
def test_masked_nan_border_equals_cropping(loss, all_modes_and_backends):
    images = load_image_pair()[: 2 if isinstance(loss, SSIMLoss) else 1]
    mask = np.zeros((1, 1, 48, 64), bool)
    mask[..., 5:30, 9:] = True
    compute = FunctionCell(ms.value_and_grad(loss, 0))
    expected_value, cropped_gradient = compute(*(make_tensor(image[..., 5:30, 9:]) for image in images))
    value, gradient = compute(*(make_tensor(np.where(mask, x, NAN)) for x in images), make_tensor(mask, "bool"))
    assert_close(value, expected_value)
    assert_close(gradient, np.pad(cropped_gradient.asnumpy(), [(0, 0), (0, 0), (5, 18), (9, 0)]), atol=1e-7)


def test_ssim_drops_every_window_that_holds_a_masked_pixel(backend):
    mask = np.ones((48, 64), bool)
    mask[20, 30] = False
    losses = SSIMLoss("none")(*map(make_tensor, load_image_pair()), make_tensor(mask, "bool")).asnumpy()
    expected = np.zeros(losses.shape, bool)
    expected[..., 10:21, 20:31] = True
    assert np.array_equal(losses == 0, expected)


def test_total_variation_subtracts_wide_integers_exactly(backend):
    assert_close(TotalVariationLoss("sum")(make_tensor([[2**31 - 1, 2**31 - 2]], "int32")), 1, dtype="float32")
