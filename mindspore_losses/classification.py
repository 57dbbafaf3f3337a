"""The classification losses. `functional` has each as a function."""

from typing import Any, ClassVar

import mindspore
from mindspore import Tensor, ops

from ._api.docstrings import expand_docstring
from ._api.loss import ReducesWithGetLoss
from ._definitions import classification as definitions
from ._integration.dispatch import apply_loss
from .base import DType, Loss, with_optional_inputs

__all__ = ["BCEWithLogitsLoss", "CrossEntropyLoss", "NLLLoss", "SoftmaxCrossEntropyWithLogits"]


class _ClassWeightedLoss(Loss):
    def __init__(self, weight: Tensor | None, **options: Any) -> None:
        super().__init__(**options)
        self.weight = self._validate_tensor("weight", weight)
        if weight is not None and weight.ndim != 1:
            raise ValueError(f"For {type(self).__name__}, 'weight' must have shape (C,), but got {weight.shape}.")

    @with_optional_inputs
    def construct(self, logits: Tensor, labels: Tensor, mask: Tensor | None = None) -> Tensor:
        return apply_loss(self, logits, labels, self.weight, mask)


@expand_docstring
class CrossEntropyLoss(_ClassWeightedLoss):
    """The cross-entropy between the softmax of the logits and the labels.

        ℓ = −Σ_c weight[c] · y[c] · log softmax(logits)[c],  where y is the one-hot label or the probabilities

    Args:
        {class_options}
        {label_smoothing}
        {class_axis}
        {softcap}
        {z_loss}
        {common_options}

    Inputs:
        logits: Shape (C,), (N, C) or (N, C, d1, …). P is this shape without the class axis.
        labels: Integer class indices of shape P, or float probabilities in the shape of `logits`.
        {position_mask}
        {sample_weight}

    {class_result}

    Example:
        >>> loss = CrossEntropyLoss()(Tensor([[0.0, 0.0, float("-inf")]]), Tensor([0]))
        >>> print(f"{float(loss):.4f}")
        0.6931
    """

    _spec = definitions.CROSS_ENTROPY
    _builtin_options = ("ignore_index", "reduction", "label_smoothing")

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int | None = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        class_axis: int = 1,
        softcap: float | None = None,
        z_loss: float = 0.0,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            weight,
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
            class_axis=class_axis,
            softcap=softcap,
            z_loss=z_loss,
            across_ranks=across_ranks,
            dtype=dtype,
        )

    @with_optional_inputs
    def construct(
        self, logits: Tensor, labels: Tensor, mask: Tensor | None = None, sample_weight: Tensor | None = None
    ) -> Tensor:
        return apply_loss(self, logits, labels, self.weight, mask, sample_weight)


@expand_docstring
class NLLLoss(_ClassWeightedLoss):
    """The negative log-likelihood of class indices, given log-probabilities.

        ℓ = −weight[label] · logits[label]

    Args:
        {class_options}
        {class_axis}
        {common_options}

    Inputs:
        logits: Log-probabilities of shape (C,), (N, C) or (N, C, d1, …). P is this shape without the class axis.
        labels: Integer class indices of shape P.
        {position_mask}

    {class_result}

    Example:
        >>> probabilities = Tensor([[0.1, 0.3, 0.6], [0.3, 0.2, 0.5]])
        >>> print(NLLLoss(reduction="none")(probabilities.log(), Tensor([0, 2])).asnumpy().round(4))
        [2.3026 0.6931]
    """

    _spec = definitions.NLL
    _builtin_options = ("ignore_index", "reduction")

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int | None = -100,
        reduction: str = "mean",
        *,
        class_axis: int = 1,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(
            weight,
            ignore_index=ignore_index,
            reduction=reduction,
            class_axis=class_axis,
            across_ranks=across_ranks,
            dtype=dtype,
        )


@expand_docstring
class SoftmaxCrossEntropyWithLogits(ReducesWithGetLoss):
    """Cross-entropy with the classes on the last axis.

        ℓ = −Σ_c y[c] · log softmax(logits)[c],  where y is the one-hot label or the probabilities

    Args:
        sparse: Whether the labels are class indices. With 'none' and 'sum', an index out of range adds 0 (padding).
        {reduction}
        {common_options}

    Inputs:
        logits: Shape (…, C). S is this shape without its last axis.
        labels: With `sparse`, integer class indices of shape S. Otherwise probabilities in the shape of `logits`,
            which get no gradient.

    {elementwise_result}

    Example:
        >>> loss = SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")(Tensor([[2.0, 2.0]]), Tensor([1]))
        >>> print(f"{float(loss):.4f}")
        0.6931
    """

    _spec = definitions.SOFTMAX_CROSS_ENTROPY
    _builtin_options = ("sparse",)
    _attribute_factories: ClassVar = {
        "softmax_cross_entropy": lambda self: ops.SoftmaxCrossEntropyWithLogits(),
        "sparse_softmax_cross_entropy": lambda self: ops.SparseSoftmaxCrossEntropyWithLogits(),
        "one_hot": lambda self: ops.OneHot(),
        "on_value": lambda self: Tensor(1.0, mindspore.float32),
        "off_value": lambda self: Tensor(0.0, mindspore.float32),
        "is_cpugpu": lambda self: mindspore.get_context("device_target") != "Ascend",
    }
    _hook_names = (*ReducesWithGetLoss._hook_names, *_attribute_factories)

    def __init__(
        self, sparse: bool = False, reduction: str = "none", *, across_ranks: bool = False, dtype: DType | None = None
    ) -> None:
        super().__init__(reduction, sparse=sparse, across_ranks=across_ranks, dtype=dtype)

    def _get_options(self) -> dict[str, Any]:
        options = super()._get_options()
        # In this case the built-in bypasses `get_loss` and its flags.
        return {**options, "reduction": "mean"} if self.sparse and self.reduction == "mean" else options

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        if not self._uses_hooks:
            return apply_loss(self, logits, labels)
        if self.sparse and self.reduction == "mean":
            return self.sparse_softmax_cross_entropy(logits, labels)
        targets = self.one_hot(labels, logits.shape[-1], self.on_value, self.off_value) if self.sparse else labels
        return self.get_loss(self.softmax_cross_entropy(logits, targets)[0])


@expand_docstring
class BCEWithLogitsLoss(Loss):
    """The binary cross-entropy between the sigmoid of the input and the target.

        ℓ = −weight · (pos_weight · y · log σ(x) + (1 − y) · log σ(−x)),  where x = input and y = target

    Args:
        {reduction}
        weight: Optional weights that broadcast to S. 'mean' divides by the number of kept elements, not by their sum.
        pos_weight: Optional weights of the positive term that broadcast to S. Neither weight gets a gradient.
        {common_options}

    Inputs:
        input, target: Tensors of one shape S.
        mask: An optional tensor that broadcasts to S. Elements where it is 0 have no effect.

    {elementwise_result}

    Example:
        >>> loss = BCEWithLogitsLoss(pos_weight=Tensor([2.0]))(Tensor([0.0]), Tensor([1.0]))
        >>> print(f"{float(loss):.4f}")
        1.3863
    """

    _spec = definitions.BCE_WITH_LOGITS
    _input_names = ("input", "target", "weight", "pos_weight", "mask")
    _builtin_options = ("reduction",)

    def __init__(
        self,
        reduction: str = "mean",
        weight: Tensor | None = None,
        pos_weight: Tensor | None = None,
        *,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(reduction, across_ranks=across_ranks, dtype=dtype)
        self.weight = self._validate_tensor("weight", weight)
        self.pos_weight = self._validate_tensor("pos_weight", pos_weight)

    def _get_base_reduction(self, reduction: str) -> str:
        # The built-in does not pass its reduction to LossBase.
        return "mean"

    @with_optional_inputs
    def construct(self, input: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        return apply_loss(self, input, target, self.weight, self.pos_weight, mask)
