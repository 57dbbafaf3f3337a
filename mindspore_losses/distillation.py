"""Knowledge distillation on logits."""

from mindspore import Tensor

from ._api.docstrings import expand_docstring
from ._definitions import distillation as definitions
from ._integration.dispatch import apply_loss
from .base import DType, Loss, with_optional_inputs

__all__ = ["DistillationLoss"]


@expand_docstring
class DistillationLoss(Loss):
    """The divergence between a student's and a teacher's softmax, for each position.

        ℓ = temperature² · D,  of S = softmax(logits / temperature) and T = softmax(teacher_logits / temperature)

    Args:
        {reduction}
        {distillation_options}
        class_axis: The axis of the classes. It must be given above rank 2, as -1 for (batch, time, vocabulary).
        {common_options}

    Inputs:
        logits: The student's. P is their shape without the class axis.
        teacher_logits: A tensor of the same shape, which gets no gradient.
        {position_mask}

    {distillation_result}

    Example:
        >>> loss = DistillationLoss()(Tensor([[0.0, 0.0]]), Tensor([[0.0, 30.0]]))
        >>> print(f"{float(loss):.4f}")
        0.6931
    """

    _spec = definitions.DISTILLATION

    def __init__(
        self,
        reduction: str = "mean",
        *,
        temperature: float = 1.0,
        beta: float = 0.0,
        class_axis: int | None = None,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            reduction, temperature=temperature, beta=beta, class_axis=class_axis, across_ranks=across_ranks, dtype=dtype
        )

    @with_optional_inputs
    def construct(self, logits: Tensor, teacher_logits: Tensor, mask: Tensor | None = None) -> Tensor:
        return apply_loss(self, logits, teacher_logits, mask)
