"""The function forms of `mindspore_losses.linear`."""

from mindspore import Tensor

from .._api.configuration import create_configurator
from .._api.docstrings import expand_docstring
from .._definitions import linear as definitions
from .._integration.dispatch import apply_loss
from ..base import DType

__all__ = ["linear_cross_entropy"]

_configure_linear_cross_entropy = create_configurator(
    definitions.LINEAR_CROSS_ENTROPY,
    "linear_cross_entropy",
    "ignore_index reduction label_smoothing across_ranks dtype",
)


@expand_docstring
def linear_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    bias: Tensor | None = None,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The cross-entropy of a linear layer, computed in chunks of tokens, so that the logits never exist whole.

        ℓ = −log softmax(hidden @ weightᵀ + bias)[label]

    Chunks need static shapes. With 'mean' and 'sum' the forward pass also computes the gradients; 'none' computes
    the logits again in the backward pass. On an accelerator, 16-bit inputs are multiplied in their own dtype.

    Args:
        hidden: Shape (…, H). P is this shape without its last axis.
        weight: Shape (V, H), as in `nn.Dense`.
        labels: Integer class indices of shape P.
        bias: An optional tensor of shape (V,).
        ignore_index: A class index whose tokens are left out.
        {reduction}
        {label_smoothing}
        {common_options}

    {class_result}

    Example:
        >>> hidden, weight = ops.ones((1, 3, 4)), ops.zeros((10, 4))
        >>> loss = linear_cross_entropy(hidden, weight, Tensor([[7, 3, -100]]))
        >>> print(f"{float(loss):.4f}")
        2.3026
    """
    owner = _configure_linear_cross_entropy(ignore_index, reduction, label_smoothing, across_ranks, dtype)
    return apply_loss(owner, hidden, weight, labels, bias)
