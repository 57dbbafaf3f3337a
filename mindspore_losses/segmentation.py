"""The overlap loss for segmentation."""

from typing import Any

from mindspore import Tensor

from ._api.docstrings import expand_docstring
from ._definitions import segmentation as definitions
from ._integration.dispatch import apply_loss
from .base import DType, Loss, with_optional_inputs

__all__ = ["SoftDiceLoss"]


@expand_docstring
class SoftDiceLoss(Loss):
    """One minus the soft Dice coefficient of each sample and class.

        ℓ = 1 − (2 Σ p·t + smooth) / (Σ p + Σ t + smooth),  where p = activation(logits) and t is the target

    Args:
        {reduction}
        activation: 'softmax' over the classes, 'sigmoid', or None if `logits` holds probabilities.
        smooth: A constant from 0. A class that is neither predicted nor present has the loss 0.
        squared: Whether the denominator sums p² and t².
        per_sample: If false, the sums also run over the batch, and with `across_ranks` over all ranks.
        ignore_index: A label, in any dtype, whose pixels are left out. If it is a class, that class is left out too.
        include_background: If false and C > 1, class 0 has no term, though it takes part in the softmax.
        class_weight: Optional factors of the terms, one for each class that has one. 'mean' does not divide by them.
        jaccard: Whether the denominator is 2 (Σ p + Σ t − Σ p·t) + smooth, which gives the soft IoU.
        ignore_absent: Whether a class without a label in the sums is left out: its term is 0, and does not count.
        {common_options}

    Inputs:
        logits: Shape (N, C, d1, …).
        labels: Integer class indices of shape (N, d1, …), or targets in [0, 1] in the shape of `logits`. With
            C = 1, both shapes hold the target itself.
        mask: An optional tensor that broadcasts to (N, d1, …), or to `logits` if it has that rank. Elements where it
            is 0 have no effect.

    Returns:
        A scalar. With 'none' the shape is (N, C), or (C,) without `per_sample`. Without `include_background`, C is
        one less.

    Raises:
        TypeError: An input is not a Tensor or has an unsupported dtype, or an option has the wrong type.
        ValueError: The shapes do not match, an option or an input is out of range, or 'softmax' has one class.

    Example:
        >>> loss = SoftDiceLoss(ignore_index=255)(ops.zeros((1, 2, 3)), Tensor([[0, 1, 255]]))
        >>> print(f"{float(loss):.4f}")
        0.5000
    """

    _spec = definitions.SOFT_DICE

    def __init__(
        self,
        reduction: str = "mean",
        *,
        activation: str | None = "softmax",
        smooth: float = 1e-5,
        squared: bool = False,
        per_sample: bool = True,
        ignore_index: int | None = -100,
        include_background: bool = True,
        class_weight: Tensor | None = None,
        jaccard: bool = False,
        ignore_absent: bool = False,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            reduction,
            activation=activation,
            smooth=smooth,
            squared=squared,
            per_sample=per_sample,
            ignore_index=ignore_index,
            include_background=include_background,
            jaccard=jaccard,
            ignore_absent=ignore_absent,
            across_ranks=across_ranks,
            dtype=dtype,
        )
        self.class_weight = self._validate_tensor("class_weight", class_weight)

    def __setstate__(self, state: tuple[Any, dict[str, Any]]) -> None:
        super().__setstate__(state)
        # Version 0.2.0 lacked these options.
        defaults = {"include_background": True, "class_weight": None, "jaccard": False, "ignore_absent": False}
        self.__dict__.update({name: value for name, value in defaults.items() if not hasattr(self, name)})

    @with_optional_inputs
    def construct(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        return apply_loss(self, logits, labels, mask, self.class_weight)
