"""The function forms of `mindspore_losses.probability`."""

from mindspore import Tensor

from .._api.configuration import create_configurator
from .._api.docstrings import expand_docstring
from .._definitions import probability as definitions
from .._integration.dispatch import apply_loss
from ..base import DType

__all__ = ["binary_cross_entropy", "kl_div"]

_configure_binary_cross_entropy = create_configurator(
    definitions.BINARY_CROSS_ENTROPY, "binary_cross_entropy", "reduction across_ranks dtype"
)
_configure_kl_divergence = create_configurator(
    definitions.KL_DIVERGENCE, "kl_div", "reduction log_target across_ranks dtype"
)


@expand_docstring
def binary_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    *,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The binary cross-entropy between probabilities and labels.

        ℓ = −weight · (y · log p + (1 − y) · log(1 − p)),  where each log is at least −100

    The gradient for p is (p − y) / max(p · (1 − p), 1e-12). A probability outside [0, 1] gives NaN.

    Args:
        logits: The probabilities p, of any shape S.
        labels: The targets y, of shape S.
        mask: An optional tensor that broadcasts to S. Elements where it is 0 have no effect.
        weight: Optional weights that broadcast to S. 'mean' divides by the number of kept elements, not by their sum.
        {reduction}
        {common_options}

    {elementwise_result}

    Example:
        >>> loss = binary_cross_entropy(Tensor([0.5, 1.0]), Tensor([1.0, 1.0]))
        >>> print(f"{float(loss):.4f}")
        0.3466
    """
    owner = _configure_binary_cross_entropy(reduction, across_ranks, dtype)
    return apply_loss(owner, logits, labels, weight, mask)


@expand_docstring
def kl_div(
    logits: Tensor,
    labels: Tensor,
    reduction: str = "mean",
    *,
    log_target: bool = False,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The Kullback-Leibler divergence of the labels from the distribution whose logarithm is `logits`.

        ℓ = y · (log y − logits),  and 0 where y is 0

    Args:
        logits: Log-probabilities of any shape S.
        labels: The probabilities y, of shape S.
        mask: An optional tensor that broadcasts to S. Elements where it is 0 have no effect.
        reduction: 'mean', 'batchmean', 'sum' or 'none'. 'batchmean' divides the sum by the number of kept samples.
        log_target: Whether `labels` holds log y instead of y.
        {common_options}

    {elementwise_result}

    Example:
        >>> loss = kl_div(Tensor([[0.5, 0.5]]).log(), Tensor([[0.0, 1.0]]), reduction="batchmean")
        >>> print(f"{float(loss):.4f}")
        0.6931
    """
    owner = _configure_kl_divergence(reduction, log_target, across_ranks, dtype)
    return apply_loss(owner, logits, labels, mask)
