"""The function forms of `mindspore_losses.focal`."""

from mindspore import Tensor

from .._api.configuration import create_configurator
from .._api.docstrings import expand_docstring
from .._definitions import focal as definitions
from .._integration.dispatch import apply_loss
from ..base import DType

__all__ = ["sigmoid_focal_loss", "softmax_focal_loss"]

_configure_sigmoid_focal = create_configurator(
    definitions.SIGMOID_FOCAL, "sigmoid_focal_loss", "reduction alpha gamma across_ranks dtype"
)
_configure_softmax_focal = create_configurator(
    definitions.SOFTMAX_FOCAL, "softmax_focal_loss", "ignore_index reduction gamma class_axis across_ranks dtype"
)


@expand_docstring
def sigmoid_focal_loss(
    logits: Tensor,
    labels: Tensor,
    reduction: str = "mean",
    *,
    alpha: float | None = 0.25,
    gamma: float = 2.0,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The focal loss for independent binary labels.

        ℓ = α_t · (1 − p_t)^gamma · BCE(p, y),  where p = σ(logits) and y = labels
        p_t = y · p + (1 − y) · (1 − p),  α_t = y · alpha + (1 − y) · (1 − alpha)

    Args:
        logits: A tensor of any shape S.
        labels: Targets in [0, 1], of shape S.
        {weight_and_mask}
        {reduction}
        alpha: The weight of the positive class, in [0, 1]. None drops α_t.
        gamma: The focusing exponent, any real number from 0.
        {common_options}

    {elementwise_result}

    Example:
        >>> loss = sigmoid_focal_loss(Tensor([0.0]), Tensor([1.0]), alpha=None)
        >>> print(f"{float(loss):.4f}")
        0.1733
    """
    owner = _configure_sigmoid_focal(reduction, alpha, gamma, across_ranks, dtype)
    return apply_loss(owner, logits, labels, weight, mask)


@expand_docstring
def softmax_focal_loss(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    *,
    gamma: float = 2.0,
    mask: Tensor | None = None,
    class_axis: int = 1,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The focal loss for exclusive classes. With gamma = 0 it is the cross-entropy.

        ℓ = −Σ_c weight[c] · y[c] · (1 − p[c])^gamma · log p[c]
        p = softmax(logits), and y is the one-hot label or the probabilities

    Args:
        logits: Shape (C,), (N, C) or (N, C, d1, …). P is this shape without the class axis.
        labels: Integer class indices of shape P, or float probabilities in the shape of `logits`.
        {position_mask}
        {class_options}
        gamma: The focusing exponent, any real number from 0.
        {class_axis}
        {common_options}

    {class_result}

    Example:
        >>> loss = softmax_focal_loss(Tensor([[0.0, 0.0]]), Tensor([1]), gamma=1.0)
        >>> print(f"{float(loss):.4f}")
        0.3466
    """
    owner = _configure_softmax_focal(ignore_index, reduction, gamma, class_axis, across_ranks, dtype)
    return apply_loss(owner, logits, labels, weight, mask)
