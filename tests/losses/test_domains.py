"""Inputs outside a loss's domain are rejected, and those on its edge give the right result."""

import json
import re

import domain_cases
import mindspore as ms
import numpy as np
import pytest
from domain_cases import REJECTED_CASES, ScaleInvariantLoss, create_sigmoid_dice
from helpers import NAN, FunctionCell, assert_close, compute_gradient, get_python_output, make_normal, make_tensor
from mindspore import Parameter, Tensor, nn, ops

import mindspore_losses as losses
from mindspore_losses._testing import devices


def assert_rejected(device, pattern, loss, *inputs):
    if device == "CPU":
        with pytest.raises(ValueError, match=pattern):
            loss(*inputs).asnumpy()
    else:
        assert np.isnan(loss(*inputs).asnumpy()).any()


@pytest.mark.parametrize("name", REJECTED_CASES)
def test_error_names_the_input_the_value_and_the_remedy(name, backend, device):
    case = REJECTED_CASES[name]
    pattern = rf"^For \w+Loss, '{case.input_name}' must be .* but got [-.\d]*{case.value}\. .*{case.remedy}"
    for loss in (case.create_loss(), case.create_loss(reduction="none"), ms.grad(case.create_loss())):
        assert_rejected(device, pattern, loss, *case.create_tensors())


@pytest.mark.parametrize("size", [1, 9, 70, 300_001])
def test_single_invalid_element_is_found_at_either_end(size, backend, device):
    for index in (0, -1):
        labels = np.zeros(size)
        labels[index] = 1.01
        assert_rejected(device, r"got 1\.01", losses.SigmoidFocalLoss(), make_normal(size), make_tensor(labels))


def test_every_float_dtype_is_checked(dtype, backend, device):
    probabilities = make_tensor([0.5, 1.25], dtype)
    assert_rejected(device, r"got 1\.25", losses.BCELoss(), probabilities, make_tensor([0, 1], dtype))


@pytest.mark.slow
@pytest.mark.one_fallback
def test_graph_mode_rejects_under_every_transform(backend, device):
    calls = [f"{name}:value" for name in ("dice_255", "focal_255", "kl_log_labels")]
    calls += [f"bce_above:{transform}" for transform in domain_cases.TRANSFORMS]
    output = get_python_output(domain_cases.__file__, device, backend, *calls, "formula:value")
    *outcomes, formula_outcome = json.loads(output.splitlines()[-1])
    if device != "CPU":
        assert {*outcomes, formula_outcome} == {"nan"}
        return
    assert re.search("'formula'.* mean", formula_outcome)
    for call, outcome in zip(calls, outcomes, strict=True):
        name, transform = call.split(":")
        case = REJECTED_CASES[name]
        # MindSpore's own kernels cannot print the value, and neither vmap nor an exported file keeps the message.
        pattern = rf"'{case.input_name}' must be .*{case.value if backend == 'cpu' else ''}.*{case.remedy}"
        pattern = {"export": "Gather", "vmap": "UnsortedSegmentSum"}.get(transform, pattern)
        assert re.search(pattern, outcome), (call, outcome)


@pytest.mark.slow_in_graph_mode
@pytest.mark.parametrize(
    "name", ["dice_255", "dice_logits", "focal_signed", "softmax_focal", "bce_above", "kl_log_labels"]
)
def test_masked_elements_are_exempt(name, all_modes_and_backends):
    case = REJECTED_CASES[name]
    mask, loss = case.find_valid_positions(), case.create_loss()
    expected = loss(*(Tensor(np.ascontiguousarray(x[..., mask[0, 0]])) for x in case.create_arrays()))
    assert_close(loss(*case.create_tensors(), mask=Tensor(mask)), expected)


def test_labels_may_leave_their_domain_by_rounding(backend):
    logits, exact = make_tensor([[[4, -4]]]), make_tensor([[[1, 0]]])
    for loss in (create_sigmoid_dice(), losses.SigmoidFocalLoss()):
        assert_close(loss(logits, make_tensor([[[1 + 2**-10, -1e-7]]])), loss(logits, exact), atol=1e-3)


def test_kl_target_that_is_negative_by_rounding_counts_as_zero(all_modes_and_backends):
    compute = FunctionCell(ms.value_and_grad(losses.KLDivLoss("sum"), 0))
    value, gradient = compute(make_tensor([-1, -2]), make_tensor([1, -1e-7]))
    assert_close(value, 1)
    assert_close(gradient, [-1, 0])


def test_nan_is_not_rejected(backend):
    result = losses.BCELoss(reduction="none")(make_tensor([NAN, 0.5]), make_tensor([1, 1]))
    assert_close(result, [NAN, np.log(2)])


@pytest.mark.parametrize("name", ["BCELoss", "BCEWithLogitsLoss"])
def test_bce_keeps_the_built_in_result_for_labels_above_one(name, all_modes_and_backends):
    inputs = make_tensor([0.25, 0.5]), make_tensor([255, 0])
    assert_close(getattr(losses, name)()(*inputs), getattr(nn, name)()(*inputs))


@pytest.mark.parametrize("label_dtype", ["float32", "float16", "uint8"])
def test_dice_ignores_the_ignore_label_in_any_dtype(label_dtype, all_modes_and_backends):
    logits = make_tensor(np.tile([[[4, NAN, -4, -4]]], 67))
    labels = make_tensor(np.tile([[[1, 255, 0, 0]]], 67), label_dtype)
    value, gradient = FunctionCell(ms.value_and_grad(create_sigmoid_dice(ignore_index=255), 0))(logits, labels)
    probability = 1 / (1 + np.exp(-4))
    assert_close(value, 1 - 2 * probability / (3 - probability), rtol=1e-4)
    assert np.array_equal(gradient.asnumpy() == 0, labels.asnumpy() == 255)


@pytest.mark.slow_in_graph_mode
@pytest.mark.parametrize("label_dtype", ["indices", "float32", "int32", "bool"])
def test_dice_leaves_an_ignored_class_out_of_the_mean(label_dtype, all_modes_and_backends):
    indices = np.tile([[0, 1, 1, 0]], 67)
    one_hot = indices[:, None] == np.arange(2)[:, None]
    labels = make_tensor(indices, "int32") if label_dtype == "indices" else make_tensor(one_hot, label_dtype)
    assert_close(losses.SoftDiceLoss(ignore_index=0)(make_tensor(40 * one_hot), labels), 0, atol=1e-6)
    # Both classes have the probability 1/2, and the pixels of class 0 do not count.
    assert_close(losses.SoftDiceLoss("none", ignore_index=0)(make_tensor(0 * one_hot), labels), [[0, 1 / 3]])


@pytest.mark.parametrize("isotropic", [False, True])
@pytest.mark.slow_in_graph_mode
def test_total_variation_of_one_pixel_is_zero(isotropic, all_modes_and_backends):
    image, loss = make_normal(2, 3, 1, 1), losses.TotalVariationLoss(isotropic=isotropic)
    assert_close(loss(image), 0)
    assert_close(compute_gradient(loss, image), np.zeros(image.shape))
    loss = losses.TotalVariationLoss("none", isotropic=isotropic)
    assert_close(loss(image), np.zeros((2, 3, 0, 0) if isotropic else image.shape))


@pytest.mark.slow
def test_total_variation_with_dynamic_shapes_accepts_one_row_or_pixel(backend):
    loss = losses.TotalVariationLoss()
    loss.set_inputs(Tensor(shape=[None, None], dtype=ms.float32))
    with devices.use_mode("graph"):
        assert_close(loss(make_tensor([[5]])), 0)
        assert_close(loss(make_tensor([[5, 2, 3]])), 2)


class NormalizedLoss(losses.RegressionLoss):
    def __init__(self, compute_statistic):
        super().__init__()
        self.compute_statistic = compute_statistic

    def formula(self, error, logits, labels):
        return abs(error) / self.compute_statistic(labels)


class EndpointErrorLoss(losses.RegressionLoss):
    def formula(self, error, logits, labels):
        return ops.sqrt((error * error).sum(1))


class WeightedLogitsLoss(losses.RegressionLoss):
    def __init__(self):
        super().__init__("sum")
        self.scales = Parameter(make_tensor([1, 3]))

    def formula(self, error, logits, labels):
        return self.scales / self.scales.sum() * logits


def test_formula_that_reads_a_statistic_is_rejected_under_a_mask(backend, device):
    logits, labels, mask = make_normal(3, 67), make_normal(3, 67, seed=1), make_normal(3, 67, seed=2) > 0
    statistics = (ops.sum, ops.norm, lambda x: x.max(1, keepdims=True))
    for loss in (ScaleInvariantLoss(), *map(NormalizedLoss, statistics)):
        assert_rejected(device, rf"^For {type(loss).__name__}, 'formula'.* mean", loss, logits, labels, None, mask)


def test_formula_may_read_a_statistic_that_no_masked_element_enters(all_modes_and_backends):
    errors, zero = make_normal(3, 67), make_tensor(0)
    values = errors.asnumpy().astype(np.float64)
    expected = np.mean(values**2) - 0.85 * values.mean() ** 2
    assert_close(ScaleInvariantLoss()(errors, zero), expected)
    assert_close(ScaleInvariantLoss()(errors, zero, None, make_tensor(1)), expected)


@pytest.mark.parametrize("has_mask", [False, True])
def test_formula_that_returns_another_shape_is_rejected(has_mask, mode):
    flow, mask = make_normal(2, 2, 3, 5), make_tensor(np.ones((2, 1, 3, 5))) if has_mask else None
    with pytest.raises(ValueError, match=r"EndpointErrorLoss, 'formula'.*\(2, 2, 3, 5\).*\(2, 3, 5\)"):
        EndpointErrorLoss()(flow, flow * 0, None, mask)


def test_formula_of_broadcast_logits_counts_every_element(mode):
    assert_close(WeightedLogitsLoss()(make_tensor([4, 8]), make_normal(3, 2)), 3 * (1 + 6))
