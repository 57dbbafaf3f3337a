"""Losses with a margin: on signed labels, on several labels for each sample, and on distances between embeddings."""

from functools import partial, reduce
from math import inf
from operator import add
from typing import Any

from .._compiler import functions as F
from .._compiler.decompositions import compute_norm_scale
from .._compiler.ir import CLASS_AXIS, Node
from .._compiler.shapes import DYNAMIC_RANK, broadcast_shapes, is_static
from . import inputs
from .binary import apply_weight, compute_bce_with_logits_terms, convert_operands
from .class_layout import ClassLayout, get_input_name
from .classification import COMMON_OPTIONS
from .options import Option, create_float_option, validate_bool, validate_float
from .reducer import Reducer
from .spec import LossSpec

_FEATURE_AXES = (CLASS_AXIS,)
# PyTorch adds this to each squared norm.
_COSINE_EPSILON = 1e-12


def _broadcast_operands(*operands: Node) -> list[Node]:
    """The operands in the compute dtype and in their common shape."""
    dtype = inputs.get_compute_dtype(*operands)
    values = [inputs.promote(x, dtype) for x in operands]
    # Only the shape of this sum is read.
    like = F.stop_gradient(reduce(add, values))
    return [F.broadcast_like(x, like) for x in values]


def _compute_soft_margin(logits: Node, labels: Node, *, reducer: Reducer) -> Node:
    x, y, _ = convert_operands(logits, labels, None)
    result = reducer.reduce_terms(F.softplus(-(x * y)))
    return reducer.finalize_result(result, x.shape, inputs.get_result_dtype(logits, labels))


def _compute_multi_label_soft_margin(logits: Node, labels: Node, weight: Node | None, *, reducer: Reducer) -> Node:
    x, y = _broadcast_operands(logits, labels)
    if not x.shape:
        raise ValueError(f"'{get_input_name(logits)}' must have a class axis, but has shape ().")
    terms = apply_weight(compute_bce_with_logits_terms(x, y, None, None), inputs.convert_weight(weight, x, None))
    # The mean of the samples' means is the mean of all terms.
    result = reducer.reduce_terms(terms if reducer.reduction == "mean" else F.reduce_mean(terms, (-1,)))
    if reducer.reduction == "none":
        result = F.squeeze(result, (-1,))
    return reducer.finalize_result(result, x.shape, inputs.get_result_dtype(logits, labels))


def _arrange_embeddings(*embeddings: Node) -> tuple[ClassLayout, list[Node]]:
    """The embeddings as (samples, features, positions). As in the built-ins, the features lie along axis 1."""
    shape = broadcast_shapes(*(x.shape for x in embeddings))
    if shape != DYNAMIC_RANK and (not shape or shape[min(1, len(shape) - 1)] == 0):
        name = get_input_name(embeddings[0])
        raise ValueError(f"'{name}' must have shape (D,) or (N, D, ...) with D at least 1, but has shape {shape}.")
    values = _broadcast_operands(*embeddings)
    layout = ClassLayout(values[0], 1)
    return layout, [layout.reshape_classes(x) for x in values]


def _compute_norm(x: Node, p: float) -> Node:
    if p == 2:
        return F.reduce_norm(x, _FEATURE_AXES)
    if p in (1, inf):
        return (F.reduce_sum if p == 1 else F.reduce_max)(abs(x), _FEATURE_AXES)

    def raise_to_power(base: Node, exponent: float) -> Node:
        """With a gradient of 0 at 0."""
        is_zero = F.equal(base, 0)
        return F.select(is_zero, 0, F.power(F.select(is_zero, 1, base), exponent))

    scale = compute_norm_scale(x, _FEATURE_AXES)
    return scale * raise_to_power(F.reduce_sum(raise_to_power(abs(x) * (1 / scale), p), _FEATURE_AXES), 1 / p)


def _compute_triplet_margin(
    *embeddings: Node, reducer: Reducer, margin: Node, p: float, eps: Node, swap: bool, call_margin: Node | None = None
) -> Node:
    layout, (anchor, positive, negative) = _arrange_embeddings(*embeddings)

    def compute_distance(first: Node, second: Node) -> Node:
        return _compute_norm(first - second + F.cast(eps, first.dtype), p)

    negative_distance = compute_distance(anchor, negative)
    if swap:
        negative_distance = F.minimum(compute_distance(positive, negative), negative_distance)
    if call_margin is not None:
        margin = F.select(F.equal(margin, 1), call_margin, margin)
    terms = F.relu(compute_distance(anchor, positive) - negative_distance + F.cast(margin, anchor.dtype))
    result = layout.restore_positions(terms) if reducer.reduction == "none" else reducer.reduce_terms(terms)
    return reducer.finalize_result(result, terms.shape, inputs.get_result_dtype(*embeddings))


def _compute_inverse_norm(x: Node) -> Node:
    norm = F.reduce_norm(x, _FEATURE_AXES)
    # Above this norm the epsilon is lost to rounding, and the square could overflow.
    is_large = norm > 1e3
    return 1 / F.select(is_large, norm, F.sqrt(F.square(F.select(is_large, 0, norm)) + _COSINE_EPSILON))


def _compute_cosine_vjp(
    grad_output: Node, x: Node, y: Node, cosines: Node, unit_x: Node, unit_y: Node, x_factor: Node, y_factor: Node
) -> tuple[Node, Node]:
    # The chain rule would sum over the features again, for the cosine that is already known.
    x_scale, y_scale = grad_output * x_factor, grad_output * y_factor
    return unit_y * x_scale - unit_x * (cosines * x_scale), unit_x * y_scale - unit_y * (cosines * y_scale)


def _compute_cosines(x: Node, y: Node) -> Node:
    x_factor, y_factor = _compute_inverse_norm(x), _compute_inverse_norm(y)
    unit_x, unit_y = x * x_factor, y * y_factor
    cosines = F.reduce_sum(unit_x * unit_y, _FEATURE_AXES)
    return F.custom_vjp(cosines, _compute_cosine_vjp, (x, y), (cosines, unit_x, unit_y, x_factor, y_factor))


def _compute_cosine_embedding(first: Node, second: Node, labels: Node, *, reducer: Reducer, margin: Node) -> Node:
    layout, (x, y) = _arrange_embeddings(first, second)
    cosines = layout.restore_positions(_compute_cosines(x, y))
    signs = F.stop_gradient(inputs.promote(labels, x.dtype))
    negative_terms = F.select(F.equal(signs, -1), F.relu(cosines - F.cast(margin, x.dtype)), 0)
    terms = F.select(F.equal(signs, 1), 1 - cosines, negative_terms)
    return reducer.finalize_result(reducer.reduce_terms(terms), terms.shape, inputs.get_result_dtype(first, second))


def _find_label_warnings(first: Node, second: Node, labels: Node) -> list[str]:
    shape = broadcast_shapes(first.shape, second.shape)
    if len(shape) < 2 or not is_static(shape):
        return []
    return inputs.find_outer_broadcast(F.create_input("cosine", shape[:1] + shape[2:], first.dtype), labels)


def _validate_margin(_: str, value: Any, *, limit: float) -> float:
    """A finite number of either sign."""
    is_negative = isinstance(value, (int, float)) and -limit <= value < 0 and value != -inf
    try:
        return float(value) if is_negative else validate_float("margin", value, high=limit)
    except ValueError:
        bound = "finite" if limit == inf else f"in [{-limit}, {limit}]"
        raise ValueError(f"'margin' must be {bound}, but got {value!r}.") from None


def _create_margin_option(name: str, limit: float = inf) -> Option:
    return Option(name, partial(_validate_margin, limit=limit), is_scalar=True)


SOFT_MARGIN = LossSpec(
    "soft_margin",
    ("logits", "labels"),
    COMMON_OPTIONS,
    _compute_soft_margin,
    replaces=("nn.SoftMarginLoss", "ops.soft_margin_loss"),
    is_float32_under_amp=True,
)
MULTI_LABEL_SOFT_MARGIN = LossSpec(
    "multi_label_soft_margin",
    ("x", "target", "weight"),
    COMMON_OPTIONS,
    _compute_multi_label_soft_margin,
    replaces=("nn.MultiLabelSoftMarginLoss", "ops.multilabel_soft_margin_loss"),
    find_warnings=lambda logits, labels, weight: inputs.find_outer_broadcast(logits, labels),
    is_float32_under_amp=True,
)
TRIPLET_MARGIN = LossSpec(
    "triplet_margin",
    ("x", "positive", "negative"),
    (
        *COMMON_OPTIONS,
        _create_margin_option("margin"),
        # The `margin` of the class's call, which applies where the constructor's is 1.
        _create_margin_option("call_margin"),
        Option("p", partial(validate_float, is_positive=True, allows_inf=True)),
        create_float_option("eps"),
        Option("swap", validate_bool),
    ),
    _compute_triplet_margin,
    required_input_count=3,
    replaces=("nn.TripletMarginLoss", "ops.triplet_margin_loss"),
    is_float32_under_amp=True,
)
COSINE_EMBEDDING = LossSpec(
    "cosine_embedding",
    ("logits_x1", "logits_x2", "labels"),
    (*COMMON_OPTIONS, _create_margin_option("margin", 1)),
    _compute_cosine_embedding,
    required_input_count=3,
    replaces=("nn.CosineEmbeddingLoss", "ops.cosine_embedding_loss"),
    find_warnings=_find_label_warnings,
)
