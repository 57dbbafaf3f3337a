"""The losses with a margin, on labels and on embeddings."""

from typing import Any, ClassVar

from mindspore import Tensor, ops

from ._api.configuration import create_config
from ._api.docstrings import expand_docstring
from ._api.loss import ReducesWithGetLoss
from ._definitions import margin as definitions
from ._definitions.spec import LossConfig
from ._integration.dispatch import apply_loss, apply_options
from .base import DType, Loss, with_optional_inputs

__all__ = ["CosineEmbeddingLoss", "MultiLabelSoftMarginLoss", "SoftMarginLoss", "TripletMarginLoss"]


@expand_docstring
class SoftMarginLoss(Loss):
    """The logistic loss for labels of −1 and 1.

        ℓ = log(1 + exp(−labels · logits))

    Args:
        {reduction}
        {common_options}

    Inputs:
        logits: A tensor of any shape S.
        labels: −1 or 1, of shape S. A label of 0 gives a constant, so use `BCEWithLogitsLoss` for labels of 0 and 1.

    {elementwise_result}

    Example:
        >>> loss = SoftMarginLoss()(Tensor([0.0, 200.0]), Tensor([1.0, -1.0]))
        >>> print(f"{float(loss):.4f}")
        100.3466
    """

    _spec = definitions.SOFT_MARGIN
    _builtin_options = ("reduction",)

    def __init__(self, reduction: str = "mean", *, across_ranks: bool = False, dtype: DType | None = None) -> None:
        super().__init__(reduction, across_ranks=across_ranks, dtype=dtype)

    def _get_base_reduction(self, reduction: str) -> str:
        # The built-in does not pass its reduction to LossBase.
        return "mean"

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return apply_loss(self, logits, labels)


@expand_docstring
class MultiLabelSoftMarginLoss(Loss):
    """The binary cross-entropy of independent classes, averaged over the classes of each sample.

        ℓ = −mean_c weight[c] · (target[c] · log σ(x[c]) + (1 − target[c]) · log σ(−x[c]))

    Args:
        weight: Optional weights that broadcast to (…, C). No mean divides by their sum.
        {reduction}
        {common_options}

    Inputs:
        x: Logits of shape (…, C). S is this shape without its last axis.
        target: 0 or 1 for each class, in a shape that broadcasts with the logits.

    {elementwise_result}

    Example:
        >>> loss = MultiLabelSoftMarginLoss()(Tensor([[0.0, 100.0]]), Tensor([[1.0, 1.0]]))
        >>> print(f"{float(loss):.4f}")
        0.3466
    """

    _spec = definitions.MULTI_LABEL_SOFT_MARGIN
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

    def construct(self, x: Tensor, target: Tensor) -> Tensor:
        return apply_loss(self, x, target, self.weight)


@expand_docstring
class TripletMarginLoss(Loss):
    """The hinge on how much nearer an anchor lies to a positive embedding than to a negative one.

        ℓ = max(d(x, positive) − d(x, negative) + margin, 0),  where d(a, b) = ‖a − b + eps‖_p

    Args:
        p: The positive order of the norm, which may be inf.
        swap: Whether the distance between `positive` and `negative` counts as the negative one where it is smaller.
        eps: A constant that is added to each difference.
        {reduction}
        margin: The margin, as a number or a Tensor of one element.
        {common_options}

    Inputs:
        x, positive, negative: Embeddings whose shapes broadcast to (D,) or (N, D, …). S is this shape without D.
        margin: The margin, as a number or a Tensor of one element. In the call of a class, it applies if the
            constructor's is 1.

    {elementwise_result}

    Example:
        >>> loss = TripletMarginLoss()(Tensor([[0.0, 0.0]]), Tensor([[3.0, 4.0]]), Tensor([[0.0, 2.0]]))
        >>> print(f"{float(loss):.4f}")
        4.0000
    """

    _spec = definitions.TRIPLET_MARGIN
    _builtin_options = ("p", "swap", "eps", "reduction", "margin")

    def __init__(
        self,
        p: float = 2,
        swap: bool = False,
        eps: float = 1e-6,
        reduction: str = "mean",
        margin: float | Tensor = 1.0,
        *,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(reduction, p=p, swap=swap, eps=eps, margin=margin, across_ranks=across_ranks, dtype=dtype)

    def _get_base_reduction(self, reduction: str) -> str:
        # The built-in does not pass its reduction to LossBase.
        return "mean"

    def _get_config(self, **options: Any) -> LossConfig:
        values = self._get_options() | {"call_margin": options.get("call_margin", 1.0)}
        return create_config(self._spec, type(self).__name__, values)

    @with_optional_inputs
    def construct(self, x: Tensor, positive: Tensor, negative: Tensor, margin: float | Tensor = 1.0) -> Tensor:
        options = self._read_options()
        options["call_margin"] = margin
        return apply_options(self, options, x, positive, negative)


@expand_docstring
class CosineEmbeddingLoss(ReducesWithGetLoss):
    """Aligns the embeddings of similar pairs, and separates those of dissimilar ones.

        ℓ = 1 − cos if the label is 1,  max(cos − margin, 0) if it is −1,  and 0 otherwise
        cos = ⟨logits_x1, logits_x2⟩ / √((‖logits_x1‖² + 1e-12) · (‖logits_x2‖² + 1e-12))

    Args:
        margin: The cosine, in [−1, 1], below which a dissimilar pair has no loss.
        {reduction}
        {common_options}

    Inputs:
        logits_x1, logits_x2: Embeddings whose shapes broadcast to (D,) or (N, D, …). S is this shape without D.
        labels: 1 or −1, of shape S.

    {elementwise_result}

    Example:
        >>> loss = CosineEmbeddingLoss()(Tensor([[3.0, 4.0]]), Tensor([[1.0, 0.0]]), Tensor([1]))
        >>> print(f"{float(loss):.4f}")
        0.4000
    """

    _spec = definitions.COSINE_EMBEDDING
    _builtin_options = ("margin",)
    _attribute_factories: ClassVar = {"maximum": lambda self: ops.Maximum()}

    def __init__(
        self, margin: float = 0.0, reduction: str = "mean", *, across_ranks: bool = False, dtype: DType | None = None
    ) -> None:
        super().__init__(reduction, margin=margin, across_ranks=across_ranks, dtype=dtype)

    def construct(self, logits_x1: Tensor, logits_x2: Tensor, labels: Tensor) -> Tensor:
        result = apply_loss(self, logits_x1, logits_x2, labels)
        return self.get_loss(result) if self._uses_hooks else result
