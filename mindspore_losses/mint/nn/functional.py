"""The loss functions of `mindspore.mint.nn.functional`."""

from mindspore import Tensor

from ... import classification, margin, probability, regression
from ..._api.functions import implement_function
from ..._definitions import mint
from ...functional import soft_margin_loss

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_embedding_loss",
    "cross_entropy",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "nll_loss",
    "smooth_l1_loss",
    # In MindSpore too, this is the function of `ops`.
    "soft_margin_loss",
]


@implement_function(regression.L1Loss)
def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """`L1Loss` as a function."""


@implement_function(regression.MSELoss)
def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """`MSELoss` as a function."""


@implement_function(regression.SmoothL1Loss)
def smooth_l1_loss(input: Tensor, target: Tensor, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """`SmoothL1Loss` as a function."""


@implement_function(classification.CrossEntropyLoss, spec=mint.CROSS_ENTROPY)
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`CrossEntropyLoss` as a function."""


@implement_function(classification.NLLLoss, spec=mint.NLL)
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """`NLLLoss` as a function."""


@implement_function(probability.BCELoss)
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """`BCELoss` as a function."""


@implement_function(classification.BCEWithLogitsLoss)
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """`BCEWithLogitsLoss` as a function."""


@implement_function(probability.KLDivLoss)
def kl_div(input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """`KLDivLoss` as a function."""


@implement_function(margin.CosineEmbeddingLoss)
def cosine_embedding_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """`CosineEmbeddingLoss` as a function."""
