"""The cross-entropy of a language model's output layer."""

from typing import Any

from mindspore import Tensor

from ._api.docstrings import expand_docstring
from ._definitions import linear as definitions
from ._integration.dispatch import apply_loss
from .base import DType, Loss, with_optional_inputs

__all__ = ["LinearCrossEntropyLoss"]


@expand_docstring
class LinearCrossEntropyLoss(Loss):
    """The cross-entropy of a linear layer, computed in chunks of tokens, so that the logits never exist whole.

        ℓ = −log softmax(hidden @ weightᵀ + bias)[label]

    Chunks need static shapes. With 'mean' and 'sum' the forward pass also computes the gradients; 'none' computes
    the logits again in the backward pass. On an accelerator, 16-bit inputs are multiplied in their own dtype.
    In a graph, `set_train(False)` skips the gradients in the forward pass.

    Args:
        ignore_index: A class index whose tokens are left out.
        {reduction}
        {label_smoothing}
        {common_options}

    Inputs:
        hidden: Shape (…, H). P is this shape without its last axis.
        weight: Shape (V, H), as in `nn.Dense`.
        labels: Integer class indices of shape P.
        bias: An optional tensor of shape (V,).

    {class_result}

    Example:
        >>> hidden, weight = ops.ones((1, 3, 4)), ops.zeros((10, 4))
        >>> loss = LinearCrossEntropyLoss()(hidden, weight, Tensor([[7, 3, -100]]))
        >>> print(f"{float(loss):.4f}")
        2.3026
    """

    _spec = definitions.LINEAR_CROSS_ENTROPY

    def __init__(
        self,
        ignore_index: int | None = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            reduction,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            across_ranks=across_ranks,
            dtype=dtype,
        )

    def _get_options(self) -> dict[str, Any]:
        # `training` is also false before any `set_train`, whereas the flag exists only after one.
        return {**super()._get_options(), "is_training": self.get_flags().get("training", True)}

    @with_optional_inputs
    def construct(self, hidden: Tensor, weight: Tensor, labels: Tensor, bias: Tensor | None = None) -> Tensor:
        return apply_loss(self, hidden, weight, labels, bias)
