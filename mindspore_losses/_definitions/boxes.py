"""The intersection over union of axis-aligned boxes, and its generalized, distance and complete forms."""

from math import inf, pi
from typing import NamedTuple

from .._compiler import functions as F
from .._compiler.ir import Node
from .._compiler.shapes import DYNAMIC_DIM, DYNAMIC_RANK, broadcast_shapes, is_known
from . import inputs
from .class_layout import get_input_name
from .classification import COMMON_OPTIONS
from .options import create_choice_option
from .reducer import Reducer
from .spec import LossSpec

# torchvision adds this to each denominator.
_EPSILON = 1e-7


class _Interval(NamedTuple):
    """The extent of the boxes along one axis of the image."""

    low: Node
    high: Node
    # 0 for an inverted box.
    length: Node
    center: Node


def _split_coordinates(boxes: Node, dtype: str) -> list[Node]:
    if boxes.shape != DYNAMIC_RANK and boxes.shape[-1:] not in ((4,), (DYNAMIC_DIM,)):
        raise ValueError(f"'{get_input_name(boxes)}' must have shape (..., 4), but has shape {boxes.shape}.")
    values = inputs.promote(boxes, dtype)
    if boxes.shape == DYNAMIC_RANK or boxes.shape[-1] == DYNAMIC_DIM:
        # Reshaping a column fails unless the last size is 4.
        rows = F.reshape(values, (DYNAMIC_DIM, 4))
        return [F.reshape_like(F.slice_axis(rows, -1, index, 1), values, (None, -1)) for index in range(4)]
    return [F.squeeze(F.slice_axis(values, -1, index, 1), (-1,)) for index in range(4)]


def _create_interval(first: Node, second: Node, box_format: str) -> _Interval:
    if box_format == "xyxy":
        return _Interval(first, second, F.clamp(second - first, 0, inf), 0.5 * (first + second))
    return _Interval(first - 0.5 * second, first + 0.5 * second, F.clamp(second, 0, inf), first)


def _compute_aspect_angle(horizontal: _Interval, vertical: _Interval) -> Node:
    """atan(width / height), and 0 for a point. The ratio is at most 1, so its gradient is finite for a line."""
    width, height = horizontal.length, vertical.length
    is_wide = height < width
    longer = F.select(is_wide, width, height)
    is_point = F.equal(longer, 0)
    angle = F.atan(F.select(is_point, 0, F.select(is_wide, height, width)) / F.select(is_point, 1, longer))
    return F.select(is_wide, pi / 2 - angle, angle)


def _compute_box_terms(boxes: list[_Interval], targets: list[_Interval], variant: str) -> Node:
    pairs = list(zip(boxes, targets, strict=True))
    overlaps = [F.relu(F.minimum(a.high, b.high) - F.maximum(a.low, b.low)) for a, b in pairs]
    intersection = overlaps[0] * overlaps[1]
    union = boxes[0].length * boxes[1].length + targets[0].length * targets[1].length - intersection
    terms = 1 - intersection / (union + _EPSILON)
    if variant == "iou":
        return terms
    hull_width, hull_height = (F.relu(F.maximum(a.high, b.high) - F.minimum(a.low, b.low)) for a, b in pairs)
    if variant == "giou":
        hull_area = hull_width * hull_height
        # For boxes on one line, the gradient of this quotient would be of the order 1 / epsilon.
        return terms + F.select(F.equal(hull_area, 0), 0, hull_area - union) / (hull_area + _EPSILON)
    horizontal_offset, vertical_offset = (a.center - b.center for a, b in pairs)
    squared_diagonal = F.square(hull_width) + F.square(hull_height) + _EPSILON
    penalty = (F.square(horizontal_offset) + F.square(vertical_offset)) / squared_diagonal
    if variant == "ciou":
        aspect_error = 4 / pi**2 * F.square(_compute_aspect_angle(*targets) - _compute_aspect_angle(*boxes))
        penalty += F.stop_gradient(aspect_error / (terms + aspect_error + _EPSILON)) * aspect_error
    return terms + penalty


def _compute_box_iou(
    boxes: Node,
    target_boxes: Node,
    weight: Node | None,
    mask: Node | None,
    *,
    reducer: Reducer,
    variant: str,
    box_format: str,
) -> Node:
    dtype = inputs.get_compute_dtype(boxes, target_boxes)
    coordinates = [_split_coordinates(x, dtype) for x in (boxes, target_boxes)]
    shape = broadcast_shapes(coordinates[0][0].shape, coordinates[1][0].shape)
    valid_mask = inputs.convert_mask(mask, shape)
    masked = ([inputs.apply_mask(x, valid_mask) for x in columns] for columns in coordinates)
    first, second = (
        [_create_interval(columns[axis], columns[axis + 2], box_format) for axis in (0, 1)] for columns in masked
    )
    terms = _compute_box_terms(first, second, variant)
    weight = inputs.convert_weight(weight, terms, valid_mask)
    if valid_mask is None and (0 in shape or not is_known(shape)):
        # A batch may have no box. As in torchvision its mean is then 0, like the mean under a mask.
        valid_mask = F.create_constant(True, "bool")
    result = reducer.reduce_terms(terms if weight is None else weight * terms, weight, valid_mask)
    return reducer.finalize_result(result, shape, inputs.get_result_dtype(boxes, target_boxes))


BOX_IOU = LossSpec(
    "box_iou",
    ("boxes", "target_boxes", "weight", "mask"),
    (
        *COMMON_OPTIONS,
        create_choice_option("variant", "iou", "giou", "diou", "ciou"),
        create_choice_option("box_format", "xyxy", "cxcywh"),
    ),
    _compute_box_iou,
    is_float32_under_amp=True,
)
