"""Rules for MindSpore's loss primitives. They give the primitives' own results, which are not this package's."""

from functools import partial

from ..._compiler import functions as F
from ..._compiler.ir import Node
from ..._compiler.shapes import can_broadcast_to
from .indexing import create_axis_indices, gather, gather_by_label
from .layout import insert_axis, squeeze
from .reductions import compute_log_softmax, compute_mean, compute_softmax, compute_sum
from .registry import Kind, is_on_cpu, register_rule, require

_register = partial(register_rule, Kind.OTHER)
# What BinaryCrossEntropy adds inside each logarithm, and the bound on its gradient's denominator.
_BCE_EPSILON = 1e-12


def _require_same_type(first: Node, *others: Node | None) -> None:
    """The 16-bit kernels accumulate in 16 bits, so that their results are not those of the formula."""
    require(first.dtype in ("float32", "float64"), f"for the dtype {first.dtype}")
    is_same = all(x is None or (x.shape, x.dtype) == (first.shape, first.dtype) for x in others)
    require(is_same, "for inputs that differ in shape or dtype")


def _reduce_terms(terms: Node, reduction: str) -> Node:
    require(reduction in ("none", "sum", "mean"), f"with the reduction {reduction!r}")
    return terms if reduction == "none" else compute_sum(terms) if reduction == "sum" else compute_mean(terms)


def _apply_weight(terms: Node, weight: Node | None) -> Node:
    return terms if weight is None else F.stop_gradient(weight) * terms


@_register("SigmoidCrossEntropyWithLogits")
def _compute_sigmoid_entropy(logits: Node, labels: Node) -> Node:
    _require_same_type(logits, labels)
    labels = F.stop_gradient(labels)
    return F.with_derivative(F.softplus(logits) - labels * logits, logits, F.sigmoid(logits) - labels)


@_register("BCEWithLogitsLoss")
def _compute_bce_with_logits(
    x: Node, labels: Node, weight: Node | None, pos_weight: Node | None, reduction: str
) -> Node:
    _require_same_type(x, labels)
    is_matching = (
        w is None or (w.dtype == x.dtype and can_broadcast_to(w.shape, x.shape)) for w in (weight, pos_weight)
    )
    require(all(is_matching), "for weights of another dtype or a larger shape")
    factor = 1 if pos_weight is None else (F.stop_gradient(pos_weight) - 1) * labels + 1
    return _reduce_terms(_apply_weight((1 - labels) * x + factor * F.softplus(-x), weight), reduction)


def _compute_bce_vjp(gradient: Node, p: Node, labels: Node) -> tuple[Node, Node]:
    slope = (p - labels) / F.maximum(_BCE_EPSILON, p * (1 - p))
    return gradient * slope, gradient * (F.log(1 - p + _BCE_EPSILON) - F.log(p + _BCE_EPSILON))


@_register("BinaryCrossEntropy")
def _compute_bce(p: Node, labels: Node, weight: Node | None, reduction: str) -> Node:
    _require_same_type(p, labels, weight)
    require(is_on_cpu(), "on this device")
    checked = F.check_range(p, 0, 1, "the input of BinaryCrossEntropy must lie in [0, 1], but got %g.")
    terms = -(labels * F.log(checked + _BCE_EPSILON) + (1 - labels) * F.log(1 - checked + _BCE_EPSILON))
    return _reduce_terms(_apply_weight(F.custom_vjp(terms, _compute_bce_vjp, (p, labels)), weight), reduction)


@_register("SmoothL1Loss")
def _compute_smooth_l1(prediction: Node, target: Node, beta: float, reduction: str) -> Node:
    _require_same_type(prediction, target)
    require(isinstance(beta, (int, float)) and beta > 0, "unless beta is positive")
    error = prediction - target
    terms = F.select(abs(error) < beta, (0.5 / beta) * F.square(error), abs(error) - 0.5 * beta)
    return _reduce_terms(F.with_derivative(terms, error, F.clamp(error * (1 / beta), -1, 1)), reduction)


@_register("KLDivLoss")
def _compute_kl_divergence(log_probabilities: Node, target: Node, reduction: str) -> Node:
    _require_same_type(log_probabilities, target)
    target = F.stop_gradient(target)
    terms = F.select(target > 0, target * (F.log(target) - log_probabilities), 0)
    return _reduce_terms(F.with_derivative(terms, log_probabilities, F.select(target > 0, -target, 0)), reduction)


@_register("L2Loss")
def _compute_half_squared_norm(x: Node) -> Node:
    _require_same_type(x)
    return 0.5 * compute_sum(F.square(x))


@_register("SoftmaxCrossEntropyWithLogits")
def _compute_dense_entropy(logits: Node, labels: Node) -> tuple[Node, Node]:
    """The second result is also the gradient, whatever the labels add up to."""
    _require_same_type(logits, labels)
    require(len(logits.shape) == 2, "for inputs that are not matrices")
    labels = F.stop_gradient(labels)
    terms = -F.reduce_sum(labels * compute_log_softmax(logits, -1), (-1,))
    derivative = compute_softmax(logits, -1) - labels
    return squeeze(F.with_derivative(terms, logits, derivative), 1), F.stop_gradient(derivative)


def _require_class_labels(x: Node, labels: Node) -> None:
    _require_same_type(x)
    is_valid = len(x.shape) == 2 and labels.shape == x.shape[:1] and labels.dtype in ("int32", "int64")
    require(is_valid, "for other inputs than a matrix and one label for each row")


@_register("SparseSoftmaxCrossEntropyWithLogits")
def _compute_sparse_entropy(logits: Node, labels: Node, is_grad: bool) -> Node:
    _require_class_labels(logits, labels)
    require(not is_grad, "with is_grad")
    return -compute_mean(gather_by_label(compute_log_softmax(logits, -1), insert_axis(labels, 1), -1))


@_register("MultiMarginLoss")
def _compute_multi_margin(x: Node, labels: Node, weight: Node | None, p: int, margin: float, reduction: str) -> Node:
    _require_class_labels(x, labels)
    require(weight is None or (weight.shape, weight.dtype) == (x.shape[1:], x.dtype), "for this weight")
    labels = insert_axis(labels, 1)
    excess = margin - gather_by_label(x, labels, -1) + x
    is_counted = F.not_equal(create_axis_indices(x, -1, labels.dtype), labels) & (excess > 0)
    terms = F.reduce_mean(F.select(is_counted, F.power(excess, p), 0), (-1,))
    return _reduce_terms(
        squeeze(_apply_weight(terms, None if weight is None else gather(weight, labels, 0)), 1), reduction
    )
