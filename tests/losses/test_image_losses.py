"""SSIM against scikit-image and under mixed precision, and masks over missing pixels."""

import mindspore as ms
import numpy as np
import pytest
from helpers import NAN, FunctionCell, assert_close, assert_matches_reference, make_normal, make_tensor
from mindspore import amp, nn
from skimage import data
from skimage.metrics import structural_similarity

from mindspore_losses import MultiScaleSSIMLoss, SSIMLoss, TotalVariationLoss
from mindspore_losses._testing import Case
from mindspore_losses._testing.catalog.image import compute_ssim_reference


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


@pytest.mark.parametrize("integer_dtype", ["uint8", "uint16"])
def test_default_data_range_is_that_of_an_unsigned_dtype(integer_dtype, backend):
    largest = np.iinfo(integer_dtype).max
    images = [(largest * image.clip(0, 1)).astype(integer_dtype) for image in load_image_pair()]
    loss = SSIMLoss()(*(make_tensor(image, integer_dtype) for image in images))
    assert_close(loss, compute_scikit_image_loss(*images, data_range=largest), dtype="float32")


CHECKERBOARD = np.indices((1, 1, 24, 40)).sum(0) % 2


def test_ssim_of_uint8_images_one_level_apart_is_small(all_modes_and_backends):
    images = make_tensor(np.full(CHECKERBOARD.shape, 200), "uint8"), make_tensor(200 + CHECKERBOARD, "uint8")
    assert_close(SSIMLoss()(*images), 0.00426, rtol=2e-3)


def add_noise(background):
    """Two float32 images in float64, with independent noise."""
    noise = 0.1 * np.random.default_rng(0).standard_normal((2, *CHECKERBOARD.shape))
    return (background + noise).astype(np.float32).astype(np.float64)


def assert_ssim_matches_float64(images, mask=None, **options):
    expected = compute_ssim_reference(*images, mask, **options)
    inputs = [make_tensor(x) for x in (*images, *([] if mask is None else [mask]))]
    value, gradient = FunctionCell(ms.value_and_grad(SSIMLoss(**options), 0))(*inputs)
    assert_close(value, expected.value.value, rtol=1e-4)
    expected_gradient = expected.vjp(np.ones(()))[0].value
    assert_close(gradient, expected_gradient, atol=2e-3 * np.abs(expected_gradient).max())


@pytest.mark.parametrize("has_mask", [False, True])
def test_ssim_variance_does_not_cancel_under_an_offset(has_mask, all_modes_and_backends):
    assert_ssim_matches_float64(add_noise(200), np.arange(40) < 15 if has_mask else None, data_range=1)


@pytest.mark.parametrize("backend", ["cpu", "composed"], indirect=True)
@pytest.mark.cpu_only
def test_ssim_variance_does_not_cancel_in_regions_of_different_brightness(backend, mode):
    assert_ssim_matches_float64(add_noise(np.where(np.arange(40) < 20, 10, 250)))


def test_data_range_pair_shifts_signed_images(all_modes_and_backends):
    texture = -0.5 + 0.3 * CHECKERBOARD
    images = make_tensor(texture), make_tensor(-texture)
    loss = SSIMLoss(data_range=(-1, 1))(*images)
    assert_close(loss, compute_scikit_image_loss(1 + texture, 1 - texture, data_range=2))
    assert loss > 1
    assert_ssim_matches_float64(add_noise(-3), np.arange(40) < 15, data_range=(-4, 1))


def test_ssim_of_volumes_matches_scikit_image(all_modes_and_backends):
    volumes = np.random.default_rng(0).random((1, 2, 12, 13, 19)) + 0.2 * make_normal(2, 1, 2, 12, 13, 19).asnumpy()
    assert_close(SSIMLoss()(*map(make_tensor, volumes)), compute_scikit_image_loss(*volumes))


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


@pytest.mark.slow_in_graph_mode
@pytest.mark.slow_on_fallback_backends
@pytest.mark.one_fallback
def test_five_scales_of_the_smallest_image_match_reference(all_modes_and_backends):
    assert_matches_reference(Case("multi_scale_ssim", (1, 1, 161, 178)))


def test_multi_scale_ssim_with_one_scale_matches_scikit_image(backend):
    images = load_image_pair()
    assert_close(MultiScaleSSIMLoss(scale_weights=(1,))(*map(make_tensor, images)), compute_scikit_image_loss(*images))


@pytest.mark.slow_in_graph_mode
def test_multi_scale_ssim_has_a_finite_gradient_where_a_term_is_negative(all_modes_and_backends):
    texture = np.concatenate([CHECKERBOARD, CHECKERBOARD])
    loss = MultiScaleSSIMLoss("none", window_size=3, scale_weights=(0.4, 0.6))
    labels = make_tensor(np.concatenate([1 - CHECKERBOARD, 0.9 * CHECKERBOARD]))
    value, gradient = (x.asnumpy() for x in FunctionCell(ms.value_and_grad(loss, 0))(make_tensor(texture), labels))
    assert value[0, 0] == 1
    assert not gradient[0].any()
    assert 0 < value[1, 0] < 0.1
    assert np.isfinite(gradient[1]).all()
    assert gradient[1].any()
