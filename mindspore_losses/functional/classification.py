"""The classification losses as functions."""

from mindspore import Tensor

from .._api.configuration import create_configurator
from .._api.docstrings import expand_docstring
from .._definitions import classification as definitions
from .._integration.dispatch import apply_loss
from ..base import DType

__all__ = ["binary_cross_entropy_with_logits", "cross_entropy", "nll_loss", "softmax_cross_entropy_with_logits"]

_CLASS_OPTIONS = "ignore_index reduction label_smoothing class_axis across_ranks dtype"

_configure_cross_entropy = create_configurator(
    definitions.CROSS_ENTROPY, "cross_entropy", _CLASS_OPTIONS, ("input", "target", "weight", "mask")
)
_configure_nll = create_configurator(
    definitions.NLL, "nll_loss", _CLASS_OPTIONS, ("inputs", "target", "weight", "mask")
)
_configure_softmax_cross_entropy = create_configurator(
    definitions.SOFTMAX_CROSS_ENTROPY,
    "softmax_cross_entropy_with_logits",
    "sparse reduction across_ranks dtype",
    ("input", "target"),
)
_configure_bce_with_logits = create_configurator(
    definitions.BCE_WITH_LOGITS,
    "binary_cross_entropy_with_logits",
    "reduction across_ranks dtype",
    ("input", "target", "weight", "pos_weight", "mask"),
)


@expand_docstring
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    mask: Tensor | None = None,
    class_axis: int = 1,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The cross-entropy between the softmax of the input and the target.

        ℓ = −Σ_c weight[c] · y[c] · log softmax(input)[c],  where y is the one-hot target or the probabilities

    Args:
        input: Logits of shape (C,), (N, C) or (N, C, d1, …). P is this shape without the class axis.
        target: Integer class indices of shape P, or float probabilities in the shape of `input`.
        {class_options}
        {label_smoothing}
        {position_mask}
        {class_axis}
        {common_options}

    {class_result}

    Example:
        >>> logits = Tensor([[[0.0, 0.0], [9.0, 0.0]]])  # (batch, time, vocabulary)
        >>> loss = cross_entropy(logits, Tensor([[1, 1]]), mask=Tensor([[1, 0]]), class_axis=-1)
        >>> print(f"{float(loss):.4f}")
        0.6931
    """
    owner = _configure_cross_entropy(ignore_index, reduction, label_smoothing, class_axis, across_ranks, dtype)
    return apply_loss(owner, input, target, weight, mask)


@expand_docstring
def nll_loss(
    inputs: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int | None = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    mask: Tensor | None = None,
    class_axis: int = 1,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The negative log-likelihood of class indices, given log-probabilities.

        ℓ = −Σ_c weight[c] · y[c] · inputs[c],  where y is the one-hot target

    Args:
        inputs: Log-probabilities of shape (C,), (N, C) or (N, C, d1, …). P is this shape without the class axis.
        target: Integer class indices of shape P.
        {class_options}
        {label_smoothing}
        {position_mask}
        {class_axis}
        {common_options}

    {class_result}

    Example:
        >>> print(nll_loss(Tensor([[-1.0, -2.0], [-3.0, -4.0]]), Tensor([0, 1])))
        2.5
    """
    owner = _configure_nll(ignore_index, reduction, label_smoothing, class_axis, across_ranks, dtype)
    return apply_loss(owner, inputs, target, weight, mask)


@expand_docstring
def softmax_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    sparse: bool = False,
    reduction: str = "none",
    *,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """Cross-entropy with the classes on the last axis.

        ℓ = −Σ_c y[c] · log softmax(input)[c],  where y is the one-hot target or the probabilities

    Args:
        input: Logits of shape (…, C). S is this shape without its last axis.
        target: With `sparse`, integer class indices of shape S. Otherwise probabilities in the shape of `input`.
        sparse: Whether `target` holds class indices. With 'none' and 'sum', an index out of range adds 0 (padding).
        {reduction}
        {common_options}

    {elementwise_result}

    Example:
        >>> losses = softmax_cross_entropy_with_logits(Tensor([[2.0, 2.0]]), Tensor([[0.25, 0.75]]))
        >>> print(losses.asnumpy().round(4))
        [0.6931]
    """
    return apply_loss(_configure_softmax_cross_entropy(sparse, reduction, across_ranks, dtype), input, target)


@expand_docstring
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: str = "mean",
    *,
    mask: Tensor | None = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The binary cross-entropy between the sigmoid of the input and the target.

        ℓ = −weight · (pos_weight · y · log σ(x) + (1 − y) · log σ(−x)),  where x = input and y = target

    Args:
        input, target: Tensors of one shape S.
        weight: Optional weights that broadcast to S. 'mean' divides by the number of kept elements, not by their sum.
        pos_weight: Optional weights of the positive term that broadcast to S.
        {reduction}
        mask: An optional tensor that broadcasts to S. Elements where it is 0 have no effect.
        {common_options}

    {elementwise_result}

    Example:
        >>> loss = binary_cross_entropy_with_logits(Tensor([0.0]), Tensor([1.0]), pos_weight=Tensor([2.0]))
        >>> print(f"{float(loss):.4f}")
        1.3863
    """
    return apply_loss(
        _configure_bce_with_logits(reduction, across_ranks, dtype), input, target, weight, pos_weight, mask
    )
