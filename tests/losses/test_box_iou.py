"""`BoxIoULoss` on known, degenerate and large boxes."""

import mindspore as ms
import numpy as np
import pytest
from helpers import FunctionCell, assert_close, make_tensor

from mindspore_losses import BoxIoULoss

ASPECT_ERROR = (2 / np.pi * (np.arctan(2) - np.pi / 4)) ** 2
# For a 2 x 2 box against a 4 x 2 box, with an intersection of 1 and a hull of 5 x 3.
EXPECTED_LOSSES = {
    "iou": 10 / 11,
    "giou": 10 / 11 + 4 / 15,
    "diou": 10 / 11 + 5 / 34,
    "ciou": 10 / 11 + 5 / 34 + ASPECT_ERROR**2 / (10 / 11 + ASPECT_ERROR),
}


@pytest.mark.parametrize("variant", EXPECTED_LOSSES)
def test_both_formats_give_the_known_loss_of_large_float16_boxes(variant, backend):
    """The areas exceed the range of float16."""
    formats = {"xyxy": ([0, 0, 2, 2], [1, 1, 5, 3]), "cxcywh": ([1, 1, 2, 2], [3, 2, 4, 2])}
    for box_format, boxes in formats.items():
        loss = BoxIoULoss(variant=variant, box_format=box_format)
        result = loss(*(make_tensor(512 * np.array([box]), "float16") for box in boxes))
        assert_close(result, EXPECTED_LOSSES[variant], rtol=1e-3, dtype="float16")


@pytest.mark.slow_in_graph_mode
@pytest.mark.slow_on_fallback_backends
@pytest.mark.parametrize("variant", EXPECTED_LOSSES)
def test_every_pair_of_degenerate_boxes_is_finite_in_float16(variant, all_modes_and_backends):
    # Two points, two lines, an inverted box and a regular one.
    boxes = np.array([[0, 0, 0, 0], [5, 5, 5, 5], [0, 0, 0, 9], [0, 5, 9, 5], [9, 9, 1, 1], [0, 0, 9, 9]])
    inputs = make_tensor(np.repeat(boxes, 6, 0), "float16"), make_tensor(np.tile(boxes, (6, 1)), "float16")
    value, gradients = FunctionCell(ms.value_and_grad(BoxIoULoss("none", variant=variant), (0, 1)))(*inputs)
    assert all(np.isfinite(result.asnumpy()).all() for result in (value, *gradients))
    assert_close(value[-1], 0, atol=1e-6)
    assert (value.asnumpy()[:-1] >= 1).all()


def test_boxes_broadcast_to_all_pairs(backend):
    boxes = make_tensor([[0, 0, 2, 2], [0, 0, 1, 2]], "int32")
    assert_close(BoxIoULoss("none")(boxes[:, None], boxes), [[0, 0.5], [0.5, 0]], atol=1e-6, dtype="float32")


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["graph"], indirect=True)
def test_dynamic_batch_without_boxes_has_the_mean_zero(mode, backend):
    loss = BoxIoULoss()
    loss.set_inputs(*[ms.Tensor(shape=[None, 4], dtype=ms.float32)] * 2)
    assert_close(loss(make_tensor([[0, 0, 2, 2]]), make_tensor([[0, 0, 1, 2]])), 0.5)
    assert_close(loss(make_tensor(np.zeros((0, 4))), make_tensor(np.zeros((0, 4)))), 0)
