"""Statistics of the softmax of tables (samples, classes, positions), with VJPs that take one more loop over a row.

With a `group`, each of its ranks holds a part of the classes, and all get the same result. The caller must mask
each result with `valid_mask`.
"""

from functools import partial
from typing import Any

from .._compiler import functions as F
from .._compiler.decompositions import get_min_normal
from .._compiler.ir import Node, RankGroup
from .inputs import apply_mask
from .softmax import Softmax, compute_softmax_parts, sum_classes

# Its exponential is 0 in every dtype, and products with it are finite.
_MIN_LOG_PROBABILITY = -1e4


def convert_option(value: Any, dtype: str) -> Any:
    """A scalar option in `dtype` if it is a node. A number or None selects the formula's structure, and is kept."""
    return F.cast(value, dtype) if isinstance(value, Node) else value


def scale_logits(logits: Node, valid_mask: Node | None, softcap: F.Operand | None, temperature: F.Operand = 1) -> Node:
    """softcap · tanh(logits / softcap) / temperature."""
    if softcap is None:
        return logits * convert_option(1 / temperature, logits.dtype)
    # The derivative of a masked NaN would be NaN.
    capped = F.tanh(apply_mask(logits, valid_mask) * convert_option(1 / softcap, logits.dtype))
    return capped * convert_option(softcap / temperature, logits.dtype)


def _scale_exponentials(grad_output: Node, logits: Node, exponentials: Node, total: Node) -> tuple[Node]:
    return (exponentials * (grad_output / total),)


def add_z_loss(
    terms: Node, logits: Node, valid_mask: Node | None, z_loss: F.Operand, group: RankGroup | None = None
) -> Node:
    """`terms` + z_loss · logsumexp(logits)²."""
    if z_loss == 0:
        return terms
    parts = compute_softmax_parts(logits, valid_mask, group)
    value = apply_mask(parts.max_logit, valid_mask) + F.log(parts.total)
    log_sum = F.custom_vjp(value, _scale_exponentials, (logits,), (parts.exponentials, parts.total))
    return terms + convert_option(z_loss, logits.dtype) * F.square(log_sum)


def _compute_expectation_vjp(
    grad_output: Node, logits: Node, exponentials: Node, total: Node, scores: Node, mean: Node
) -> tuple[Node]:
    return (exponentials * (grad_output / total) * (scores - mean),)


def _attach_expectation_gradient(value: Node, logits: Node, parts: Softmax, scores: Node, mean: Node) -> Node:
    """`value`, whose derivative for each probability is `scores` plus a constant. `mean` is their expectation."""
    return F.custom_vjp(value, _compute_expectation_vjp, (logits,), (parts.exponentials, parts.total, scores, mean))


def _compute_expectation(parts: Softmax, scores: Node, group: RankGroup | None) -> Node:
    return sum_classes(parts.exponentials * scores, group) / parts.total


def compute_entropy(logits: Node, valid_mask: Node | None, group: RankGroup | None = None) -> Node:
    parts = compute_softmax_parts(logits, valid_mask, group)
    scores = -F.maximum(_MIN_LOG_PROBABILITY, parts.shifted)
    mean = _compute_expectation(parts, scores, group)
    return _attach_expectation_gradient(F.log(parts.total) + mean, logits, parts, scores, mean)


def _compute_log_ratios(first: Softmax, second: Softmax) -> Node:
    """log(first / second), less a constant for each row. A class that `first` excludes gives 0."""
    return F.select(F.equal(first.exponentials, 0), 0, first.shifted - second.shifted)


def _subtract_distributions(
    grad_output: Node, logits: Node, student: Node, student_total: Node, teacher: Node, teacher_total: Node
) -> tuple[Node]:
    return (student * (grad_output / student_total) - teacher * (grad_output / teacher_total),)


def _compute_jensen_shannon(
    logits: Node, student: Softmax, teacher: Softmax, beta: float, group: RankGroup | None
) -> Node:
    mixture = teacher.exponentials * (beta / teacher.total) + student.exponentials * ((1 - beta) / student.total)
    log_mixture = F.log(F.maximum(get_min_normal(mixture.dtype), mixture))
    scores, teacher_scores = (
        F.maximum(_MIN_LOG_PROBABILITY, parts.shifted) - F.log(parts.total) - log_mixture
        for parts in (student, teacher)
    )
    scores *= 1 - beta
    mean = _compute_expectation(student, scores, group)
    value = mean + beta * _compute_expectation(teacher, teacher_scores, group)
    return _attach_expectation_gradient(value, logits, student, scores, mean)


def compute_divergence(
    logits: Node, teacher_logits: Node, valid_mask: Node | None, beta: float, group: RankGroup | None = None
) -> Node:
    """KL(teacher ‖ student) for `beta` 0, its reverse for 1, and otherwise their Jensen-Shannon divergence."""
    compute_parts = partial(compute_softmax_parts, valid_mask=valid_mask, group=group)
    student, teacher = compute_parts(logits), compute_parts(F.stop_gradient(teacher_logits))
    if beta not in (0, 1):
        return _compute_jensen_shannon(logits, student, teacher, beta, group)
    first, second = (student, teacher) if beta == 1 else (teacher, student)
    scores = _compute_log_ratios(first, second)
    mean = _compute_expectation(first, scores, group)
    value = mean + F.log(second.total / first.total)
    if beta == 1:
        return _attach_expectation_gradient(value, logits, student, scores, mean)
    residuals = (student.exponentials, student.total, teacher.exponentials, teacher.total)
    return F.custom_vjp(value, _subtract_distributions, (logits,), residuals)
