"""The losses on probabilities and log-probabilities."""

from mindspore import Tensor

from ._api.docstrings import expand_docstring
from ._definitions import probability as definitions
from ._integration.dispatch import apply_loss
from .base import DType, Loss, with_optional_inputs

__all__ = ["BCELoss", "KLDivLoss"]


@expand_docstring
class BCELoss(Loss):
    """The binary cross-entropy between probabilities and labels.

        ℓ = −weight · (y · log p + (1 − y) · log(1 − p)),  where each log is at least −100

    The gradient for p is (p − y) / max(p · (1 − p), 1e-12).

    Args:
        weight: Optional weights that broadcast to S. 'mean' divides by the number of kept elements, not by their sum.
        {reduction}
        {common_options}

    Inputs:
        logits: The probabilities p, of any shape S. A value outside [0, 1] is rejected.
        labels: The targets y, of shape S.
        mask: An optional tensor that broadcasts to S. Elements where it is 0 have no effect.

    {elementwise_result}

    Example:
        >>> loss = BCELoss()(Tensor([0.5, 1.0]), Tensor([1.0, 1.0]))
        >>> print(f"{float(loss):.4f}")
        0.3466
    """

    _spec = definitions.BINARY_CROSS_ENTROPY
    _builtin_options = ("reduction",)

    def __init__(
        self,
        weight: Tensor | None = None,
        reduction: str = "mean",
        *,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(reduction, across_ranks=across_ranks, dtype=dtype)
        self.weight = self._validate_tensor("weight", weight)

    @with_optional_inputs
    def construct(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        return apply_loss(self, logits, labels, self.weight, mask)


@expand_docstring
class KLDivLoss(Loss):
    """The Kullback-Leibler divergence of the labels from the distribution whose logarithm is `logits`.

        ℓ = y · (log y − logits),  and 0 where y is 0

    Args:
        reduction: 'mean', 'batchmean', 'sum' or 'none'. 'batchmean' divides the sum by the number of kept samples,
            which lie along the first axis.
        log_target: Whether `labels` holds log y instead of y.
        {common_options}

    Inputs:
        logits: Log-probabilities of any shape S.
        labels: The probabilities y, of shape S. A value that is negative by more than rounding is rejected.
        mask: An optional tensor that broadcasts to S. Elements where it is 0 have no effect.

    {elementwise_result}

    Example:
        >>> loss = KLDivLoss(reduction="batchmean")(Tensor([[0.5, 0.5]]).log(), Tensor([[0.0, 1.0]]))
        >>> print(f"{float(loss):.4f}")
        0.6931
    """

    _spec = definitions.KL_DIVERGENCE
    _builtin_options = ("reduction",)

    def __init__(
        self,
        reduction: str = "mean",
        *,
        log_target: bool = False,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(reduction, log_target=log_target, across_ranks=across_ranks, dtype=dtype)

    def _get_base_reduction(self, reduction: str) -> str:
        # The built-in does not pass its reduction to LossBase.
        return "mean"

    @with_optional_inputs
    def construct(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        return apply_loss(self, logits, labels, mask)
