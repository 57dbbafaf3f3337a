"""The label and mask layouts of `SoftDiceLoss`."""

import mindspore as ms
import numpy as np
import pytest
from helpers import NAN, FunctionCell, assert_close, make_normal, make_tensor

from mindspore_losses import SoftDiceLoss

LABELS = np.random.default_rng(0).integers(0, 3, (2, 4, 5))


def test_hard_predictions_give_the_set_overlap(all_modes_and_backends):
    predictions = make_tensor([[[1, 1, 1, 0], [0, 0, 0, 1]]])
    loss = SoftDiceLoss("none", activation=None, smooth=0)
    assert_close(loss(predictions, make_tensor([[0, 0, 1, 1]], "int32")), [[1 - 4 / 5, 1 - 2 / 3]])


def test_indices_equal_one_hot_labels(backend):
    logits, loss = make_normal(2, 3, 4, 5), SoftDiceLoss("none")
    one_hot = LABELS[:, None] == np.arange(3).reshape(3, 1, 1)
    expected = loss(logits, make_tensor(LABELS, "uint8"))
    assert_close(loss(logits, make_tensor(LABELS[:, None], "int64")), expected)
    for dtype in ("float32", "int32", "bool"):
        assert_close(loss(logits, make_tensor(one_hot, dtype)), expected)


def test_label_of_a_single_class_is_its_target(backend):
    probabilities, loss = make_tensor([[[1, 1, 0, NAN]]]), SoftDiceLoss(activation=None, smooth=0, ignore_index=255)
    for shape in ((1, 4), (1, 1, 4)):
        assert_close(loss(probabilities, make_tensor(np.reshape([1, 0, 0, 255], shape), "uint8")), 1 / 3)


def test_ignored_pixels_equal_masked_pixels(all_modes_and_backends):
    mask = np.random.default_rng(1).random(LABELS.shape) < 0.7
    logits = make_tensor(np.where(mask[:, None], make_normal(2, 3, 4, 5).asnumpy(), NAN))
    compute = FunctionCell(ms.value_and_grad(SoftDiceLoss(ignore_index=255), 0))
    value, gradient = compute(logits, make_tensor(np.where(mask, LABELS, 255), "int32"))
    masked = compute(logits, make_tensor(np.where(mask, LABELS, -7), "int32"), make_tensor(mask, "bool"))
    assert_close(masked[0], value)
    assert_close(masked[1], gradient, atol=1e-8)
    assert np.array_equal(gradient.asnumpy() != 0, np.broadcast_to(mask[:, None], gradient.shape))
    assert np.isfinite(gradient.asnumpy()).all()


def test_fully_masked_sample_is_excluded_from_the_mean(backend):
    logits, labels = make_normal(2, 3, 4, 5), make_tensor(LABELS, "int32")
    mask = make_tensor([1, 0]).reshape(2, 1, 1)
    assert_close(SoftDiceLoss()(logits, labels, mask), SoftDiceLoss()(logits[:1], labels[:1]))


def test_out_of_range_label_is_reported(backend, device):
    logits, labels = make_normal(1, 3, 2), make_tensor([[0, 255]], "int32")
    if device == "CPU":
        with pytest.raises((ValueError, RuntimeError), match=r"(?s)(?=.*\b3\b).*255"):
            SoftDiceLoss()(logits, labels).asnumpy()
    else:
        assert_close(SoftDiceLoss()(logits, labels), NAN)


@pytest.mark.slow_in_graph_mode
def test_class_options_select_and_scale_the_terms(all_modes_and_backends):
    # Class 1 has the Dice coefficient 2/3 and the IoU 1/2. Class 2 is predicted, but absent.
    predictions, labels = (
        make_tensor([[[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1]]]),
        make_tensor([[0, 1, 1, 0]], "int32"),
    )

    def compute_loss(reduction="mean", **options):
        return SoftDiceLoss(reduction, activation=None, smooth=0, include_background=False, **options)(
            predictions, labels
        )

    assert_close(compute_loss("none"), [[1 / 3, 1]])
    assert_close(compute_loss("none", jaccard=True), [[1 / 2, 1]])
    assert_close(compute_loss(class_weight=make_tensor([3, 5])), (1 + 5) / 2)
    assert_close(compute_loss(ignore_absent=True), 1 / 3)
