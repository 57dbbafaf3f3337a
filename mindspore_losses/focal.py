"""The focal losses of Lin et al. (2017), which down-weight well-classified examples."""

from mindspore import Tensor

from ._api.docstrings import expand_docstring
from ._definitions import focal as definitions
from ._integration.dispatch import apply_loss
from .base import DType, Loss, with_optional_inputs

__all__ = ["SigmoidFocalLoss", "SoftmaxFocalLoss"]


@expand_docstring
class SigmoidFocalLoss(Loss):
    """The focal loss for independent binary labels.

        ℓ = α_t · (1 − p_t)^gamma · BCE(p, y),  where p = σ(logits) and y = labels
        p_t = y · p + (1 − y) · (1 − p),  α_t = y · alpha + (1 − y) · (1 − alpha)

    Args:
        {reduction}
        alpha: The weight of the positive class, in [0, 1]. None drops α_t.
        gamma: The focusing exponent, any real number from 0.
        {common_options}

    Inputs:
        logits: A tensor of any shape S.
        labels: Targets in [0, 1], of shape S.
        {weight_and_mask}

    {elementwise_result}

    Example:
        >>> loss = SigmoidFocalLoss(alpha=None)(Tensor([0.0]), Tensor([1.0]))
        >>> print(f"{float(loss):.4f}")
        0.1733
    """

    _spec = definitions.SIGMOID_FOCAL

    def __init__(
        self,
        reduction: str = "mean",
        *,
        alpha: float | None = 0.25,
        gamma: float = 2.0,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(reduction, alpha=alpha, gamma=gamma, across_ranks=across_ranks, dtype=dtype)

    @with_optional_inputs
    def construct(
        self, logits: Tensor, labels: Tensor, weight: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        return apply_loss(self, logits, labels, weight, mask)


@expand_docstring
class SoftmaxFocalLoss(Loss):
    """The focal loss for exclusive classes. With gamma = 0 it is the cross-entropy.

        ℓ = −Σ_c weight[c] · y[c] · (1 − p[c])^gamma · log p[c]
        p = softmax(logits), and y is the one-hot label or the probabilities

    Args:
        {class_options}
        gamma: The focusing exponent, any real number from 0.
        {class_axis}
        {common_options}

    Inputs:
        logits: Shape (C,), (N, C) or (N, C, d1, …). P is this shape without the class axis.
        labels: Integer class indices of shape P, or float probabilities in the shape of `logits`.
        {position_mask}

    {class_result}

    Example:
        >>> loss = SoftmaxFocalLoss(gamma=1.0)(Tensor([[0.0, 0.0]]), Tensor([1]))
        >>> print(f"{float(loss):.4f}")
        0.3466
    """

    _spec = definitions.SOFTMAX_FOCAL

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int | None = -100,
        reduction: str = "mean",
        *,
        gamma: float = 2.0,
        class_axis: int = 1,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            reduction,
            ignore_index=ignore_index,
            gamma=gamma,
            class_axis=class_axis,
            across_ranks=across_ranks,
            dtype=dtype,
        )
        self.weight = self._validate_tensor("weight", weight)

    @with_optional_inputs
    def construct(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        return apply_loss(self, logits, labels, self.weight, mask)
