"""The loss for sequences whose alignment with their labels is unknown."""

from collections.abc import Sequence
from typing import TypeAlias

import mindspore
from mindspore import Tensor

from ._api.docstrings import expand_docstring
from ._definitions import ctc as definitions
from ._integration.dispatch import apply_loss
from .base import DType, Loss

__all__ = ["CTCLoss"]

Lengths: TypeAlias = Tensor | Sequence[int]


def convert_lengths(lengths: Lengths) -> Tensor:
    return Tensor(lengths, mindspore.int32) if isinstance(lengths, (tuple, list)) else lengths


@expand_docstring
class CTCLoss(Loss):
    """Connectionist temporal classification: the negative log-probability of all alignments of each target.

        ℓ = −log Σ_alignments Π_t exp(log_probs[t, alignment[t]])

    It runs MindSpore's kernel, which has no second derivative, `jvp`, `vmap` or ONNX form. As in MindSpore and PyTorch,
    the gradient is that for the input of the log-softmax which made `log_probs`, and passes through it unchanged.

    Args:
        blank: The class index of the blank.
        reduction: 'mean', 'sum' or 'none'. 'mean' first divides each sample's loss by its target length, or by 1.
        zero_infinity: Whether a target that has no alignment gives 0 with a zero gradient, instead of inf.
        {common_options}

    Inputs:
        log_probs: Log-probabilities of shape (T, N, C), or (T, C) for one sample.
        targets: Class indices of shape (N, S), or (S,) for one sample. Those beyond a target's length may be anything.
        input_lengths: Each sample's number of time steps, from 0 to T, as a Tensor or a tuple.
        target_lengths: Each target's length, from 0 to S, as a Tensor or a tuple.

    Returns:
        A scalar, or with 'none' a tensor of shape (N,) for a batch.

    {class_errors}

    Example:
        >>> loss = CTCLoss()((ops.ones((2, 1, 2)) / 2).log(), Tensor([[1]]), (2,), (1,))
        >>> print(f"{float(loss):.4f}")
        0.2877
    """

    _spec = definitions.CTC
    _builtin_options = ("blank", "reduction", "zero_infinity")

    def __init__(
        self,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        *,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(reduction, blank=blank, zero_infinity=zero_infinity, across_ranks=across_ranks, dtype=dtype)

    def _get_base_reduction(self, reduction: str) -> str:
        # The built-in does not pass its reduction to LossBase.
        return "mean"

    def construct(self, log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths) -> Tensor:
        return apply_loss(self, log_probs, targets, convert_lengths(input_lengths), convert_lengths(target_lengths))
