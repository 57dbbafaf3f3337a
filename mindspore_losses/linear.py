"""The losses of a language model's output layer, whose logits never exist whole."""

from typing import Any

from mindspore import Tensor

from ._api.docstrings import expand_docstring
from ._definitions import linear as definitions
from ._integration.dispatch import apply_loss
from .base import DType, Loss, with_optional_inputs

__all__ = ["LinearCrossEntropyLoss", "LinearDistillationLoss"]


class _LinearLoss(Loss):
    def _get_options(self) -> dict[str, Any]:
        # `training` is also false before any `set_train`, whereas the flag exists only after one.
        return {**super()._get_options(), "is_training": self.get_flags().get("training", True)}


@expand_docstring
class LinearCrossEntropyLoss(_LinearLoss):
    """The cross-entropy of a linear layer, computed in chunks of tokens, so that the logits never exist whole.

        ℓ = −class_weight[label] · log softmax(hidden @ weightᵀ + bias)[label]

    {linear_layer}

    Args:
        ignore_index: A class index whose tokens are left out.
        {reduction}
        {label_smoothing}
        class_weight: Optional weights of the whole vocabulary's classes. 'mean' divides by the sum of the labels'.
        {softcap}
        {z_loss}
        {vocab_group}
        {common_options}

    Inputs:
        {linear_inputs}
        labels: Integer class indices of shape P.
        bias: An optional tensor of shape (V,).
        {position_mask}
        {sample_weight}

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
        class_weight: Tensor | None = None,
        softcap: float | None = None,
        z_loss: float = 0.0,
        vocab_group: str | None = None,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            reduction,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            softcap=softcap,
            z_loss=z_loss,
            vocab_group=vocab_group,
            across_ranks=across_ranks,
            dtype=dtype,
        )
        self.class_weight = self._validate_tensor("class_weight", class_weight)

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        super().__setstate__(state)
        # Version 0.2.0 had no class weights.
        if not hasattr(self, "class_weight"):
            self.class_weight = None

    @with_optional_inputs
    def construct(
        self,
        hidden: Tensor,
        weight: Tensor,
        labels: Tensor,
        bias: Tensor | None = None,
        mask: Tensor | None = None,
        sample_weight: Tensor | None = None,
    ) -> Tensor:
        return apply_loss(self, hidden, weight, labels, bias, mask, sample_weight, self.class_weight)


@expand_docstring
class LinearDistillationLoss(_LinearLoss):
    """`DistillationLoss` of two linear layers, computed in chunks of tokens, so that the logits never exist whole.

        ℓ = temperature² · D(hidden @ weightᵀ, teacher_hidden @ teacher_weightᵀ)

    {linear_layer}

    Args:
        {reduction}
        {distillation_options}
        {vocab_group}
        {common_options}

    Inputs:
        {linear_inputs}
        teacher_hidden, teacher_weight: The teacher's, which get no gradient. Their hidden size may differ from H.
        {position_mask}

    {distillation_result}

    Example:
        >>> hidden, weight, teacher_weight = ops.ones((3, 4)), ops.zeros((2, 4)), Tensor([[0.0], [30.0]])
        >>> loss = LinearDistillationLoss()(hidden, weight, ops.ones((3, 1)), teacher_weight)
        >>> print(f"{float(loss):.4f}")
        0.6931
    """

    _spec = definitions.LINEAR_DISTILLATION

    def __init__(
        self,
        reduction: str = "mean",
        *,
        temperature: float = 1.0,
        beta: float = 0.0,
        vocab_group: str | None = None,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            reduction,
            temperature=temperature,
            beta=beta,
            vocab_group=vocab_group,
            across_ranks=across_ranks,
            dtype=dtype,
        )

    @with_optional_inputs
    def construct(
        self, hidden: Tensor, weight: Tensor, teacher_hidden: Tensor, teacher_weight: Tensor, mask: Tensor | None = None
    ) -> Tensor:
        return apply_loss(self, hidden, weight, teacher_hidden, teacher_weight, mask)
