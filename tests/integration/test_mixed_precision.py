"""`to_float`, amp and the training wrappers, against the built-in loss."""

import mindspore as ms
import numpy as np
import pytest
from helpers import FunctionCell, assert_close, make_normal, make_tensor, skip_unsupported_dtype
from mindspore import amp, nn

from mindspore_losses import CrossEntropyLoss, L1Loss, MSELoss
from mindspore_losses._testing import SampleInput, create_default_case


@pytest.mark.parametrize("is_nested", [False, True])
def test_to_float_matches_built_in(is_nested, all_modes_and_backends):
    # With more elements, the built-in gradient underflows to 0.
    x, y = make_normal(200, 300), make_normal(200, 300, seed=1)
    results = []
    for loss in (L1Loss(), nn.L1Loss()):
        cell = (nn.WithLossCell(nn.Identity(), loss) if is_nested else loss).to_float(ms.float16)
        results.append(FunctionCell(ms.value_and_grad(cell, 0))(x, y))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, rtol=1e-2, dtype=expected.asnumpy().dtype.name)


def test_to_float_rounds_once(all_modes_and_backends):
    assert_close(MSELoss().to_float(ms.float16)(make_tensor([300, 0, 0, 0]), make_tensor(0)), 22496, dtype="float16")


def create_dense():
    return nn.Dense(5, 5, weight_init=make_normal(5, 5), bias_init="zeros")


def record_losses(step):
    x, y = make_normal(16, 5), make_normal(16, 5, seed=1)
    results = [step(x, y) for _ in range(4)]
    return [float(result[0] if isinstance(result, tuple) else result) for result in results]


def create_plain_step(loss):
    net = create_dense()
    return nn.TrainOneStepCell(nn.WithLossCell(net, loss), nn.SGD(net.trainable_params(), 0.1))


def create_scaled_step(loss):
    net, scale = create_dense(), amp.FixedLossScaleManager(1024, drop_overflow_update=False)
    return amp.build_train_network(
        net, nn.SGD(net.trainable_params(), 0.1, loss_scale=1024.0), loss, loss_scale_manager=scale
    )


@pytest.mark.parametrize("create_step", [create_plain_step, create_scaled_step])
@pytest.mark.slow_on_fallback_backends
def test_training_wrapper_matches_built_in(create_step, all_modes_and_backends):
    actual = record_losses(create_step(L1Loss()))
    assert actual[-1] < actual[0]
    assert actual == pytest.approx(record_losses(create_step(nn.L1Loss())), rel=1e-5)


@pytest.mark.parametrize("level", ["O1", "O2", "O3"])
@pytest.mark.slow_on_fallback_backends
def test_amp_level_matches_built_in(level, all_modes_and_backends):
    loss_curves = []
    for loss in (L1Loss(), nn.L1Loss()):
        net = create_dense()
        mixed = amp.auto_mixed_precision(nn.WithLossCell(net, loss), level)
        loss_curves.append(record_losses(nn.TrainOneStepCell(mixed, nn.SGD(net.trainable_params(), 0.1))))
    assert loss_curves[0] == pytest.approx(loss_curves[1], rel=5e-3)


class SummedCrossEntropy(nn.Cell):
    def __init__(self):
        super().__init__()
        self.loss = CrossEntropyLoss(reduction="sum")

    def construct(self, logits, labels):
        return self.loss(logits, labels)


def test_amp_auto_returns_float32_cross_entropy(backend):
    # The sum exceeds the float16 range.
    logits, labels = make_tensor(np.zeros((32768, 16)), "float16"), make_tensor(np.zeros(32768), "int32")
    network = amp.auto_mixed_precision(SummedCrossEntropy(), "auto")
    assert_close(network(logits, labels), 32768 * np.log(16), dtype="float32")


class GradientStep(nn.Cell):
    def __init__(self, loss):
        super().__init__()
        self.loss = loss

    def compute_loss(self, logits, labels):
        return self.loss(logits, labels)

    def construct(self, logits, labels):
        return ms.value_and_grad(self.compute_loss)(logits, labels)


@pytest.mark.parametrize(
    ("name", "loss_dtype", "tolerance"), [("ssim", "float32", 1e-5), ("log_cosh", "float64", 1e-12)]
)
def test_amp_auto_casts_no_op_inside_a_loss_or_its_gradient(name, loss_dtype, tolerance, all_modes_and_backends):
    skip_unsupported_dtype(loss_dtype)
    sample = SampleInput(create_default_case(name, dtype=loss_dtype))
    value, gradient = amp.auto_mixed_precision(GradientStep(sample.create_loss()), "auto")(*sample.create_tensors())
    expected_value, (expected_gradient, _) = sample.compute_expected()
    assert_close(value, expected_value, rtol=tolerance)
    assert_close(gradient, expected_gradient, rtol=0, atol=tolerance * np.abs(expected_gradient).max())
