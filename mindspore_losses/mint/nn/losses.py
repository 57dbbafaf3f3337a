"""The loss classes of `mindspore.mint.nn`."""

from typing import ClassVar

from mindspore import Tensor, nn, ops

from ... import classification, margin, probability, regression
from ..._api.docstrings import derive_docstring
from ..._definitions import mint
from ..._integration.dispatch import apply_loss
from ...base import Loss
from ...functional import smooth_l1_loss
from ...margin import SoftMarginLoss
from . import functional

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CosineEmbeddingLoss",
    "CrossEntropyLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "NLLLoss",
    "SmoothL1Loss",
    # In MindSpore too, this is the class of `nn`.
    "SoftMarginLoss",
]


@derive_docstring(regression.L1Loss)
class L1Loss(Loss):
    _spec = regression.L1Loss._spec
    _builtin_options = ("reduction",)

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return apply_loss(self, logits, labels, None, None)


@derive_docstring(regression.MSELoss)
class MSELoss(Loss):
    _spec = regression.MSELoss._spec
    _input_names = ("input", "target", *_spec.inputs[2:])
    _builtin_options = ("reduction",)
    _attribute_factories: ClassVar = {"mse_loss": lambda self: functional.mse_loss}
    _hook_names = ("mse_loss",)

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        if self._uses_hooks:
            return self.mse_loss(input, target, self.reduction)
        return apply_loss(self, input, target, None, None)


@derive_docstring(regression.SmoothL1Loss)
class SmoothL1Loss(Loss):
    _spec = regression.SmoothL1Loss._spec
    _input_names = ("input", "target", *_spec.inputs[2:])
    _builtin_options = ("reduction", "beta")
    _attribute_factories: ClassVar = {"smooth_l1_loss": lambda self: smooth_l1_loss}
    _hook_names = ("smooth_l1_loss",)

    def __init__(self, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction, beta=beta)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        if self._uses_hooks:
            return self.smooth_l1_loss(input, target, self.beta, self.reduction)
        return apply_loss(self, input, target, None, None)


@derive_docstring(classification.CrossEntropyLoss)
class CrossEntropyLoss(Loss):
    _spec = mint.CROSS_ENTROPY
    _input_names = ("input", "target", *_spec.inputs[2:])
    _builtin_options = ("ignore_index", "reduction", "label_smoothing")

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(reduction, ignore_index=ignore_index, label_smoothing=label_smoothing)
        self.weight = self._validate_tensor("weight", weight)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return apply_loss(self, input, target, self.weight, None)


@derive_docstring(classification.NLLLoss)
class NLLLoss(Loss):
    _spec = mint.NLL
    _input_names = ("input", "target", *_spec.inputs[2:])
    _builtin_options = ("ignore_index", "reduction")

    def __init__(self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(reduction, ignore_index=ignore_index)
        self.weight = self._validate_tensor("weight", weight)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return apply_loss(self, input, target, self.weight, None)


@derive_docstring(probability.BCELoss)
class BCELoss(Loss):
    _spec = probability.BCELoss._spec
    _input_names = ("input", "target", *_spec.inputs[2:])
    _builtin_options = ()
    _attribute_factories: ClassVar = {
        "bce_loss": lambda self: nn.BCELoss(self._weight, self._get_options()["reduction"])
    }
    _hook_names = ("bce_loss",)

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean") -> None:
        super().__init__(reduction)
        # The built-in does not read an attribute `weight`, so a subclass may use that name.
        self._weight = self._validate_tensor("weight", weight)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        if self._uses_hooks:
            return self.bce_loss(input, target)
        return apply_loss(self, input, target, self._weight, None)


@derive_docstring(classification.BCEWithLogitsLoss)
class BCEWithLogitsLoss(Loss):
    _spec = classification.BCEWithLogitsLoss._spec
    _input_names = ("input", "target", *_spec.inputs[2:])
    _builtin_options = ()
    _attribute_factories: ClassVar = {
        "bce_with_logits": lambda self: ops.BCEWithLogitsLoss(self._get_options()["reduction"])
    }
    _hook_names = ("bce_with_logits",)

    def __init__(self, weight: Tensor | None = None, reduction: str = "mean", pos_weight: Tensor | None = None) -> None:
        super().__init__(reduction)
        self.weight = self._validate_tensor("weight", weight)
        self.pos_weight = self._validate_tensor("pos_weight", pos_weight)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        if self._uses_hooks:
            return self.bce_with_logits(input, target, self.weight, self.pos_weight)
        return apply_loss(self, input, target, self.weight, self.pos_weight, None)


@derive_docstring(probability.KLDivLoss)
class KLDivLoss(Loss):
    _spec = probability.KLDivLoss._spec
    _input_names = ("input", "target", *_spec.inputs[2:])
    _builtin_options = ("reduction", "log_target")

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction, log_target=log_target)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return apply_loss(self, input, target, None)


@derive_docstring(margin.CosineEmbeddingLoss)
class CosineEmbeddingLoss(Loss):
    _spec = margin.CosineEmbeddingLoss._spec
    _input_names = ("input1", "input2", "target")
    _builtin_options = ("margin", "reduction")

    def __init__(self, margin: float = 0.0, reduction: str = "mean") -> None:
        super().__init__(reduction, margin=margin)

    def construct(self, input1: Tensor, input2: Tensor, target: Tensor) -> Tensor:
        return apply_loss(self, input1, input2, target)
