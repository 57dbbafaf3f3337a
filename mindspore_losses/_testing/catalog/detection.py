"""The IoU losses of boxes."""

import numpy as np
from mindspore import Tensor, nn, ops
from numpy.random import Generator

from ... import detection, functional
from ..baselines import combine_weights, reduce_with_ops
from ..loss_info import Case, ErrorInput, LossInfo
from ..reference import Array, Reference, TermSum, apply_mask, reduce_terms

_EPSILON = 1e-7
_COMPLEX_STEP = 1e-30


def _compute_terms(boxes: Array, targets: Array, variant: str, box_format: str) -> Array:
    """It is analytic in the imaginary parts, and NumPy orders complex numbers by their real parts first."""
    corners = [(x[..., :2], x[..., 2:]) for x in (boxes, targets)]
    if box_format == "cxcywh":
        corners = [(center - size / 2, center + size / 2) for center, size in corners]
    (low, high), (target_low, target_high) = corners
    size, target_size = np.maximum(high - low, 0), np.maximum(target_high - target_low, 0)
    intersection = np.maximum(np.minimum(high, target_high) - np.maximum(low, target_low), 0).prod(-1)
    union = size.prod(-1) + target_size.prod(-1) - intersection
    terms = 1 - intersection / (union + _EPSILON)
    hull = np.maximum(high, target_high) - np.minimum(low, target_low)
    penalty = 0
    if variant == "giou":
        penalty = (hull.prod(-1) - union) / (hull.prod(-1) + _EPSILON)
    elif variant != "iou":
        penalty = (((low + high - target_low - target_high) / 2) ** 2).sum(-1) / ((hull**2).sum(-1) + _EPSILON)
    if variant == "ciou":
        angle, target_angle = (np.arctan(x[..., 0] / x[..., 1]) for x in (size, target_size))
        aspect_error = (2 / np.pi * (angle - target_angle)) ** 2
        penalty += (aspect_error / (terms + aspect_error + _EPSILON)).real * aspect_error
    return np.asarray(terms + penalty)


def compute_box_iou_reference(
    boxes: Array,
    targets: Array,
    weight: Array | None = None,
    mask: Array | None = None,
    reduction: str = "mean",
    variant: str = "iou",
    box_format: str = "xyxy",
) -> Reference:
    """The gradient comes from complex-step differentiation, which is exact to rounding."""
    if mask is not None:
        boxes, targets = (np.where(mask[..., None] != 0, x, [0, 0, 1, 1]) for x in (boxes, targets))
    box_weight = apply_mask(1.0 if weight is None else weight, mask)
    terms = _compute_terms(boxes, targets, variant, box_format)
    # Every variant subtracts the IoU from 1.
    value, reduction_vjp = reduce_terms(TermSum(terms, terms + 1) * box_weight, box_weight, reduction)

    def compute_vjp(grad_output: Array) -> list[TermSum]:
        steps = 1j * _COMPLEX_STEP * np.eye(8)
        shifted = [_compute_terms(boxes + step[:4], targets + step[4:], variant, box_format) for step in steps]
        scale = reduction_vjp(grad_output) * box_weight / _COMPLEX_STEP
        gradient = np.stack([scale * x.imag for x in shifted], -1)
        # The partial derivatives of one pair cancel among each other.
        magnitude = np.broadcast_to(np.abs(gradient).sum(-1, keepdims=True), boxes.shape)
        return [TermSum(part, magnitude) for part in np.split(gradient, 2, -1)]

    return Reference(value, compute_vjp)


def _generate_boxes(case: Case, generator: Generator) -> list[Array]:
    """Boxes that mostly overlap. Corners lie on grids that 16-bit floats hold, and that differ, so none is tied."""
    shape, arrays = (*case.shape[:-1], 2), []
    for offset in (0, 1 / 8):
        low, size = generator.integers(0, 32, shape) / 4 + offset, generator.integers(8, 48, shape) / 4
        is_centered = case.options.get("box_format") == "cxcywh"
        size = 2 * np.ceil(2 * size) / 4 if is_centered else size
        arrays.append(
            np.concatenate((low + size / 2, size) if is_centered else (low, low + size), -1).astype(case.dtype)
        )
    return arrays


class _BoxIoUOps(nn.Cell):
    def __init__(self, reduction: str = "mean", variant: str = "iou", box_format: str = "xyxy") -> None:
        super().__init__()
        self.reduction, self.variant, self.box_format = reduction, variant, box_format

    def split_corners(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        first, second = ops.split(boxes, 2, -1)
        return (first, second) if self.box_format == "xyxy" else (first - second / 2, first + second / 2)

    def construct(
        self, boxes: Tensor, targets: Tensor, weight: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        (low, high), (target_low, target_high) = self.split_corners(boxes), self.split_corners(targets)
        size, target_size = high - low, target_high - target_low
        overlap = ops.maximum(ops.minimum(high, target_high) - ops.maximum(low, target_low), 0)
        intersection = overlap[..., 0] * overlap[..., 1]
        union = size[..., 0] * size[..., 1] + target_size[..., 0] * target_size[..., 1] - intersection
        terms = iou_terms = 1 - intersection / (union + _EPSILON)
        hull = ops.maximum(high, target_high) - ops.minimum(low, target_low)
        if self.variant == "giou":
            hull_area = hull[..., 0] * hull[..., 1]
            terms = terms + (hull_area - union) / (hull_area + _EPSILON)
        elif self.variant != "iou":
            offset = (low + high - target_low - target_high) / 2
            terms = terms + ops.square(offset).sum(-1) / (ops.square(hull).sum(-1) + _EPSILON)
        if self.variant == "ciou":
            angles = ops.atan(size[..., 0] / size[..., 1]) - ops.atan(target_size[..., 0] / target_size[..., 1])
            aspect_error = ops.square(2 / np.pi * angles)
            terms = terms + ops.stop_gradient(aspect_error / (iou_terms + aspect_error + _EPSILON)) * aspect_error
        return reduce_with_ops(terms, combine_weights(terms, weight, mask), self.reduction)


_BOXES = np.ones((3, 4), np.float32)

LOSSES = {
    "box_iou": LossInfo(
        loss_class=detection.BoxIoULoss,
        function=functional.box_iou_loss,
        reference=compute_box_iou_reference,
        generate_inputs=_generate_boxes,
        optional_inputs=("weight", "mask"),
        sample_shape=(3, 19, 4),
        benchmark_shape=(768 * 1024, 4),
        fit_shape=lambda shape: (*shape[:-1], 4),
        options={"variant": "giou", "box_format": "cxcywh"},
        full_case={"weight_shape": (19,), "mask_shape": (3, 19)},
        extra_cases=[
            {"options": {"variant": "diou"}, "shape": (4,)},
            {"options": {"variant": "ciou"}, "reduction": "none", "mask_shape": (19,)},
        ],
        error_inputs=[
            ErrorInput(ValueError, r"boxes.*\(\.\.\., 4\).*\(4, 3\)", inputs=(_BOXES.T, _BOXES.T)),
            ErrorInput(ValueError, r"(?=.*\(3,\)).*\(2,\)", inputs=(_BOXES, _BOXES[:2])),
            ErrorInput(ValueError, "variant.*siou", {"variant": "siou"}),
            ErrorInput(ValueError, "box_format.*xywh", {"box_format": "xywh"}),
        ],
        ranks=range(1, 9),
        weight_layout="position",
        get_full_mask_shape=lambda case: case.shape[:-1],
        supports_float_labels=False,
        supports_integer_labels=False,
        empty_mean=0,
        create_plain_ops=_BoxIoUOps,
    ),
}
