"""Losses on probabilities and log-probabilities."""

from collections.abc import Callable
from math import inf

from .._compiler import functions as F
from .._compiler.composites import define_composite
from .._compiler.decompositions import get_max_finite
from .._compiler.ir import Node
from .._compiler.shapes import DYNAMIC_RANK
from . import inputs
from .binary import apply_weight, attach_derivatives, convert_constant_weight, convert_operands, find_mask_warnings
from .classification import COMMON_OPTIONS, INPUTS
from .domains import Domain
from .options import ACROSS_RANKS, DTYPE, Option, create_choice_option, validate_bool
from .reducer import Reducer, divide_or_zero
from .spec import LossSpec

_MIN_LOG = -100
# The built-in and PyTorch bound the gradient's denominator by this value.
_MIN_VARIANCE = 1e-12
# As in the built-in, there is no tolerance: the logarithm of a negative number is NaN.
_PROBABILITIES = Domain(0, 1, "It holds probabilities. For logits, use BCEWithLogitsLoss.", tolerance=0)
_KL_TARGETS = Domain(0, inf, "It holds probabilities. For log-probabilities, pass log_target=True.")


def _compute_bce_derivative(p: Node, y: Node) -> Node:
    return (p - y) / F.maximum(_MIN_VARIANCE, p * (1 - p))


def _combine_bce_logs(p: Node, y: Node, log_p: Node, log_complement: Node, zero: F.Operand = 0) -> Node:
    terms = (y - 1) * log_complement - y * log_p + zero
    return attach_derivatives(terms, (p, _compute_bce_derivative(p, y)), (y, log_complement - log_p))


def compute_first_order_bce_terms(
    p: Node, y: Node, weight: Node | None, compute_log1p: Callable[[Node], Node] = F.log1p
) -> Node:
    """`compute_bce_terms` without the guards that only MindSpore's own differentiation needs."""
    log_p, log_complement = F.maximum(_MIN_LOG, F.log(p)), F.maximum(_MIN_LOG, compute_log1p(-p))
    return apply_weight(_combine_bce_logs(p, y, log_p, log_complement), weight)


@define_composite
def compute_bce_terms(p: Node, y: Node, weight: Node | None) -> Node:
    """`weight` must be a constant for differentiation."""
    # Where the bound applies, MindSpore's own differentiation must give the same derivative. The logs then pass no
    # gradient, and a term of value 0 supplies it.
    detached = F.select(p * (1 - p) < _MIN_VARIANCE, F.stop_gradient(p), p)
    zero = F.stop_gradient(_compute_bce_derivative(p, y)) * (p - detached)
    # As numbers, these indicators cost fewer ops than selections. They keep each logarithm finite.
    is_zero, is_one = (F.cast(F.equal(p, bound), p.dtype) for bound in (0, 1))
    log_p = F.maximum(_MIN_LOG, F.log(detached + is_zero)) + _MIN_LOG * is_zero
    # 1 - p is 0 or at least 2⁻⁵³, so only 0 needs the clamp.
    log_complement = F.log1p(is_one - detached) + _MIN_LOG * is_one
    return apply_weight(_combine_bce_logs(p, y, log_p, log_complement, zero), weight)


def _compute_bce(logits: Node, labels: Node, weight: Node | None, mask: Node | None, *, reducer: Reducer) -> Node:
    p, y, valid_mask = convert_operands(logits, labels, mask)
    p = _PROBABILITIES.check_values(p, logits)
    terms = compute_bce_terms(p, y, convert_constant_weight(weight, p, valid_mask))
    result = reducer.reduce_terms(terms, None, valid_mask)
    return reducer.finalize_result(result, p.shape, inputs.get_result_dtype(logits, labels))


def _count_kept_samples(terms: Node, valid_mask: Node | None, reducer: Reducer) -> Node:
    """The number of samples that have a kept element."""
    is_kept = F.create_constant(1, terms.dtype) if valid_mask is None else F.cast(valid_mask, terms.dtype)
    is_kept = F.broadcast_like(is_kept, terms)
    if terms.shape == DYNAMIC_RANK:
        is_kept = F.reshape_like(is_kept, terms, (0, 1), -1)
    kept_counts = F.reduce_sum(is_kept, tuple(range(1 - len(is_kept.shape), 0)))
    return reducer.compute_denominator(kept_counts, None, None if valid_mask is None else kept_counts > 0)


@define_composite
def compute_kl_terms(x: Node, y: Node, log_target: bool) -> Node:
    """t · (log t - x), and 0 where t <= 0. `y` is t, or with `log_target` its logarithm."""
    target = F.exp(y) if log_target else F.relu(y)
    is_zero = target <= 0
    log_ratio = F.select(is_zero, 0, (y if log_target else F.log(target + F.cast(is_zero, y.dtype))) - x)
    label_derivative = target * (log_ratio + 1) if log_target else F.select(is_zero, 0, log_ratio + 1)
    return attach_derivatives(target * log_ratio, (x, -target), (y, label_derivative))


def compute_first_order_kl_terms(x: Node, y: Node, log_target: bool) -> Node:
    """`compute_kl_terms` for a back end that may take the logarithm of any number, and then discard it."""
    if log_target:
        return compute_kl_terms(x, y, log_target).inputs[0]
    log_ratio = F.log(y) - x
    terms = y * F.select(y > 0, log_ratio, 0)
    return attach_derivatives(terms, (x, -F.relu(y)), (y, F.select(y <= 0, 0, log_ratio + 1)))


def _compute_kl_divergence(
    logits: Node, labels: Node, mask: Node | None, *, reducer: Reducer, log_target: bool = False
) -> Node:
    x, y, valid_mask = convert_operands(logits, labels, mask)
    if log_target:
        y = y if valid_mask is None else F.select(valid_mask, y, -get_max_finite(y.dtype))
    else:
        y = _KL_TARGETS.check_values(y, labels)
    terms = compute_kl_terms(x, y, log_target)
    if reducer.reduction == "batchmean":
        result = divide_or_zero(F.reduce_sum(terms, None), _count_kept_samples(terms, valid_mask, reducer))
    else:
        result = reducer.reduce_terms(terms, None, valid_mask, is_masked=True)
    return reducer.finalize_result(result, x.shape, inputs.get_result_dtype(logits, labels))


BINARY_CROSS_ENTROPY = LossSpec(
    "binary_cross_entropy",
    INPUTS,
    COMMON_OPTIONS,
    _compute_bce,
    replaces=("nn.BCELoss", "ops.binary_cross_entropy"),
    find_warnings=find_mask_warnings,
    is_float32_under_amp=True,
)
KL_DIVERGENCE = LossSpec(
    "kl_divergence",
    ("logits", "labels", "mask"),
    (
        create_choice_option("reduction", "mean", "batchmean", "sum", "none"),
        ACROSS_RANKS,
        DTYPE,
        Option("log_target", validate_bool),
    ),
    _compute_kl_divergence,
    replaces=("nn.KLDivLoss", "ops.kl_div"),
    find_warnings=find_mask_warnings,
    is_float32_under_amp=True,
)
