"""The loss classes of `mindspore.mint.nn`."""

from typing import ClassVar

from mindspore import Tensor, nn, ops

from ..._api.docstrings import expand_docstring
from ..._definitions import classification, probability, regression
from ..._integration.dispatch import apply_loss
from ...base import Loss
from ...functional import smooth_l1_loss
from . import functional

__all__ = [
    "BCELoss",
    "BCEWithLogitsLoss",
    "CrossEntropyLoss",
    "KLDivLoss",
    "L1Loss",
    "MSELoss",
    "NLLLoss",
    "SmoothL1Loss",
]


@expand_docstring
class L1Loss(Loss):
    """The absolute error.

        ℓ = |logits − labels|

    Args:
        {reduction}

    Inputs:
        logits, labels: Tensors whose shapes broadcast to a shape S.

    {elementwise_result}

    Example:
        >>> loss = L1Loss()(Tensor([1.0, 3.0]), Tensor([0.0, 0.0]))
        >>> print(f"{float(loss):.4f}")
        2.0000
    """

    _spec = regression.L1
    _builtin_options = ("reduction",)

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction)

    def construct(self, logits: Tensor, labels: Tensor) -> Tensor:
        return apply_loss(self, logits, labels, None, None)


@expand_docstring
class MSELoss(Loss):
    """The squared error.

        ℓ = (input − target)²

    Args:
        {reduction}

    Inputs:
        input, target: Tensors whose shapes broadcast to a shape S.

    {elementwise_result}

    Example:
        >>> loss = MSELoss()(Tensor([1.0, 3.0]), Tensor([0.0, 0.0]))
        >>> print(f"{float(loss):.4f}")
        5.0000
    """

    _spec = regression.MSE
    _input_names = functional.get_input_names(_spec)
    _builtin_options = ("reduction",)
    _attribute_factories: ClassVar = {"mse_loss": lambda self: functional.mse_loss}
    _hook_names = ("mse_loss",)

    def __init__(self, reduction: str = "mean") -> None:
        super().__init__(reduction)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        if self._uses_hooks:
            return self.mse_loss(input, target, self.reduction)
        return apply_loss(self, input, target, None, None)


@expand_docstring
class SmoothL1Loss(Loss):
    """The absolute error, made quadratic near 0.

        ℓ = d² / (2·beta) if |d| < beta, else |d| − beta / 2,  where d = input − target

    Args:
        {reduction}
        beta: The width of the quadratic part, at least 0. With 0 the loss is L1.

    Inputs:
        input, target: Tensors whose shapes broadcast to a shape S.

    {elementwise_result}

    Example:
        >>> loss = SmoothL1Loss()(Tensor([0.5, 3.0]), Tensor([0.0, 0.0]))
        >>> print(f"{float(loss):.4f}")
        1.3125
    """

    _spec = regression.SMOOTH_L1
    _input_names = functional.get_input_names(_spec)
    _builtin_options = ("reduction", "beta")
    _attribute_factories: ClassVar = {"smooth_l1_loss": lambda self: smooth_l1_loss}
    _hook_names = ("smooth_l1_loss",)

    def __init__(self, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction, beta=beta)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        if self._uses_hooks:
            return self.smooth_l1_loss(input, target, self.beta, self.reduction)
        return apply_loss(self, input, target, None, None)


@expand_docstring
class CrossEntropyLoss(Loss):
    """The cross-entropy between the softmax of the input and the target.

        ℓ = −Σ_c weight[c] · y[c] · log softmax(input)[c],  where y is the one-hot target or the probabilities

    Args:
        {class_options}
        {label_smoothing}

    Inputs:
        input: Logits of shape (C,), (N, C) or (N, C, d1, …). P is this shape without the class axis.
        target: Integer class indices of shape P, or float probabilities in the shape of `input`.

    {class_result}

    Example:
        >>> loss = CrossEntropyLoss()(Tensor([[0.0, 0.0]]), Tensor([1]))
        >>> print(f"{float(loss):.4f}")
        0.6931
    """

    _spec = classification.CROSS_ENTROPY
    _input_names = functional.get_input_names(_spec)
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


@expand_docstring
class NLLLoss(Loss):
    """The negative log-likelihood of class indices, given log-probabilities.

        ℓ = −weight[target] · input[target]

    Args:
        {class_options}

    Inputs:
        input: Log-probabilities of shape (C,), (N, C) or (N, C, d1, …). P is this shape without the class axis.
        target: Integer class indices of shape P.

    {class_result}

    Example:
        >>> loss = NLLLoss()(Tensor([[-1.0, -2.0]]), Tensor([1]))
        >>> print(f"{float(loss):.4f}")
        2.0000
    """

    _spec = classification.NLL
    _input_names = functional.get_input_names(_spec)
    _builtin_options = ("ignore_index", "reduction")

    def __init__(self, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(reduction, ignore_index=ignore_index)
        self.weight = self._validate_tensor("weight", weight)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return apply_loss(self, input, target, self.weight, None)


@expand_docstring
class BCELoss(Loss):
    """The binary cross-entropy of probabilities. Each logarithm is clamped at −100.

        ℓ = −weight · (target · log input + (1 − target) · log(1 − input))

    Args:
        weight: Optional weights that broadcast to S. 'mean' divides by the number of elements.
        {reduction}

    Inputs:
        input, target: Tensors of one shape S.

    {elementwise_result}

    Example:
        >>> loss = BCELoss()(Tensor([0.5]), Tensor([1.0]))
        >>> print(f"{float(loss):.4f}")
        0.6931
    """

    _spec = probability.BINARY_CROSS_ENTROPY
    _input_names = functional.get_input_names(_spec)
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


@expand_docstring
class BCEWithLogitsLoss(Loss):
    """The binary cross-entropy between the sigmoid of the input and the target.

        ℓ = −weight · (pos_weight · target · log σ(input) + (1 − target) · log σ(−input))

    Args:
        weight: Optional weights that broadcast to S. 'mean' divides by the number of elements.
        {reduction}
        pos_weight: Optional weights of the positive term that broadcast to S.

    Inputs:
        input, target: Tensors of one shape S.

    {elementwise_result}

    Example:
        >>> loss = BCEWithLogitsLoss()(Tensor([0.0]), Tensor([1.0]))
        >>> print(f"{float(loss):.4f}")
        0.6931
    """

    _spec = classification.BCE_WITH_LOGITS
    _input_names = functional.get_input_names(_spec)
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


@expand_docstring
class KLDivLoss(Loss):
    """The Kullback-Leibler divergence of the input from the target. A target of 0 adds 0.

        ℓ = target · (log target − input)

    Args:
        reduction: 'mean', 'sum', 'none', or 'batchmean', which divides the sum by the size of the first axis.
        log_target: Whether `target` holds log-probabilities.

    Inputs:
        input: Log-probabilities of shape S.
        target: Probabilities of shape S.

    {elementwise_result}

    Example:
        >>> loss = KLDivLoss()(Tensor([-2.0, -4.0]), Tensor([1.0, 0.0]))
        >>> print(f"{float(loss):.4f}")
        1.0000
    """

    _spec = probability.KL_DIVERGENCE
    _input_names = functional.get_input_names(_spec)
    _builtin_options = ("reduction", "log_target")

    def __init__(self, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction, log_target=log_target)

    def construct(self, input: Tensor, target: Tensor) -> Tensor:
        return apply_loss(self, input, target, None)
