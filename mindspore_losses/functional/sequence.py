"""The function form of `mindspore_losses.sequence`."""

from mindspore import Tensor

from .._api.configuration import ConfigHolder
from .._api.docstrings import expand_docstring
from .._api.functions import adapt_to_transforms
from .._definitions.ctc import CTC_WITH_ALPHA
from .._integration.dispatch import apply_options
from ..base import DType
from ..sequence import Lengths, convert_lengths

__all__ = ["ctc_loss"]

_OWNER = ConfigHolder(CTC_WITH_ALPHA, "ctc_loss")


@adapt_to_transforms
@expand_docstring
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> tuple[Tensor, Tensor]:
    """`CTCLoss` as a function, which like `mindspore.ops.ctc_loss` also returns the forward variables.

    Args:
        log_probs, targets, input_lengths, target_lengths: The inputs of `CTCLoss`.
        blank, reduction, zero_infinity: Its options.
        {common_options}

    Returns:
        The tuple (loss, log_alpha). `log_alpha` is a constant of shape (N, T, 2 · S + 1), whose last size differs on
        Ascend.

    {class_errors}

    Example:
        >>> loss, _ = ctc_loss((ops.ones((2, 1, 2)) / 2).log(), Tensor([[1]]), (2,), (1,))
        >>> print(f"{float(loss):.4f}")
        0.2877
    """
    options = {
        "blank": blank,
        "reduction": reduction,
        "zero_infinity": zero_infinity,
        "across_ranks": across_ranks,
        "dtype": dtype,
    }
    lengths = convert_lengths(input_lengths), convert_lengths(target_lengths)
    return apply_options(_OWNER, options, log_probs, targets, lengths[0], lengths[1])
