"""The regression losses. `functional` has each as a function."""

from typing import ClassVar

from mindspore import Tensor, ops

from ._api.docstrings import expand_docstring
from ._api.loss import ReducesWithGetLoss
from ._definitions import regression as definitions
from ._integration.dispatch import apply_loss
from .base import Axis, DType, Loss, RegressionLoss, with_optional_inputs

__all__ = [
    "CharbonnierLoss",
    "HuberLoss",
    "L1Loss",
    "LogCoshLoss",
    "MAELoss",
    "MSELoss",
    "QuantileLoss",
    "RMSELoss",
    "RelativeL2Loss",
    "SmoothL1Loss",
    "SquaredLoss",
]


def _reject_weight_and_mask(weight: Tensor | None, mask: Tensor | None) -> None:
    if weight is not None or mask is not None:
        raise TypeError("'weight' and 'mask' must be None for a loss that overrides a hook such as get_loss.")


def _create_smooth_l1_op(loss: Loss) -> ops.Primitive:
    options = loss._get_options()
    return ops.SmoothL1Loss(float(options["beta"]), options["reduction"])


@expand_docstring
class L1Loss(RegressionLoss):
    """The absolute error.

        ℓ = |d|,  where d = logits − labels

    Args:
        {reduction}
        {regression_options}

    Inputs:
        {regression_inputs}

    {regression_result}

    Example:
        >>> print(L1Loss()(Tensor([1.0, 2.0, 3.0]), Tensor([1.0, 2.0, 2.0])))
        0.33333334
    """

    _spec = definitions.L1
    _builtin_options = ("reduction",)


@expand_docstring
class MAELoss(ReducesWithGetLoss, RegressionLoss):
    """The absolute error, under MindSpore's other name for it.

        ℓ = |d|,  where d = logits − label

    Args:
        {reduction}
        {regression_options}

    Inputs:
        logits, label: Tensors whose shapes broadcast to a shape S.
        {weight_and_mask}

    {regression_result}

    Example:
        >>> print(MAELoss("sum")(Tensor([1.0, 5.0]), Tensor([2.0, 2.0])))
        4.0
    """

    _spec = definitions.L1
    _input_names = ("logits", "label", "weight", "mask")
    _builtin_options = ()
    _attribute_factories: ClassVar = {"abs": lambda self: ops.Abs()}
    _hook_names = (*ReducesWithGetLoss._hook_names, "abs")

    @with_optional_inputs
    def construct(
        self, logits: Tensor, label: Tensor, weight: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        if self._uses_hooks:
            _reject_weight_and_mask(weight, mask)
            return self.get_loss(self.abs(logits - label))
        return apply_loss(self, logits, label, weight, mask)


@expand_docstring
class MSELoss(ReducesWithGetLoss, RegressionLoss):
    """The squared error.

        ℓ = d²,  where d = logits − labels

    Args:
        {reduction}
        {regression_options}

    Inputs:
        {regression_inputs}

    {regression_result}

    Example:
        >>> print(MSELoss()(Tensor([1.0, 5.0]), Tensor([2.0, 2.0])))
        5.0
    """

    _spec = definitions.MSE
    _builtin_options = ()

    @with_optional_inputs
    def construct(
        self, logits: Tensor, labels: Tensor, weight: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        if self._uses_hooks:
            _reject_weight_and_mask(weight, mask)
            return self.get_loss(apply_loss(self, logits, labels, None, None))
        return apply_loss(self, logits, labels, weight, mask)


@expand_docstring
class RMSELoss(RegressionLoss):
    """The root of the mean squared error. Its gradient is 0 where the loss is 0.

        loss = √mean(d²),  where d = logits − label

    Args:
        {regression_options}

    Inputs:
        logits, label: Tensors whose shapes broadcast to a shape S.
        {weight_and_mask}

    Returns:
        A scalar, or with `axis` a tensor of shape S without those axes.

    {errors}

    Example:
        >>> print(RMSELoss()(Tensor([1.0, 7.0]), Tensor([0.0, 0.0])))
        5.0
    """

    _spec = definitions.RMSE
    _custom_options: ClassVar = {"takes_root": True}
    _input_names = ("logits", "label", "weight", "mask")
    _builtin_options = ()
    _attribute_factories: ClassVar = {"MSELoss": lambda self: MSELoss(), "dtype": lambda self: ops.DType()}
    _hook_names = ("MSELoss",)

    def __init__(self, *, axis: Axis = None, across_ranks: bool = False, dtype: DType | None = None) -> None:
        super().__init__("mean", axis=axis, across_ranks=across_ranks, dtype=dtype)

    @with_optional_inputs
    def construct(
        self, logits: Tensor, label: Tensor, weight: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        if self._uses_hooks:
            _reject_weight_and_mask(weight, mask)
            return ops.sqrt(self.MSELoss(logits, label))
        return apply_loss(self, logits, label, weight, mask)


@expand_docstring
class SquaredLoss(RegressionLoss):
    """Half the squared error, after the labels are reshaped to the shape of the predictions.

        ℓ = d² / 2,  where d = logits − labels

    Args:
        {reduction}
        {regression_options}

    Inputs:
        logits: A tensor of shape S.
        labels: A tensor with as many elements.
        {weight_and_mask}

    {regression_result}

    Example:
        >>> print(SquaredLoss("sum")(Tensor([[1.0], [4.0]]), Tensor([0.0, 2.0])))
        2.5
    """

    _spec = definitions.SQUARED
    _custom_spec = definitions.CUSTOM_RESHAPED

    def __init__(
        self, reduction: str = "none", *, axis: Axis = None, across_ranks: bool = False, dtype: DType | None = None
    ) -> None:
        super().__init__(reduction, axis=axis, across_ranks=across_ranks, dtype=dtype)


@expand_docstring
class SmoothL1Loss(RegressionLoss):
    """The absolute error, made quadratic near 0.

        ℓ = d² / (2·beta) if |d| < beta, else |d| − beta / 2,  where d = logits − labels

    Args:
        beta: The width of the quadratic part, at least 0. With 0 the loss is L1.
        {reduction}
        {regression_options}

    Inputs:
        {regression_inputs}

    {regression_result}

    Example:
        >>> print(SmoothL1Loss()(Tensor([0.5, 3.0]), Tensor([0.0, 0.0])))
        [0.125 2.5  ]
    """

    _spec = definitions.SMOOTH_L1
    _builtin_options = ()
    _attribute_factories: ClassVar = {"smooth_l1_loss": _create_smooth_l1_op}
    _hook_names = ("smooth_l1_loss",)

    def __init__(
        self,
        beta: float = 1.0,
        reduction: str = "none",
        *,
        axis: Axis = None,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        Loss.__init__(self, reduction, beta=beta, axis=axis, across_ranks=across_ranks, dtype=dtype)

    @with_optional_inputs
    def construct(
        self, logits: Tensor, labels: Tensor, weight: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        if self._uses_hooks:
            _reject_weight_and_mask(weight, mask)
            return self.smooth_l1_loss(logits, labels)
        return apply_loss(self, logits, labels, weight, mask)


@expand_docstring
class HuberLoss(RegressionLoss):
    """The squared error near 0, and linear beyond `delta`.

        ℓ = d² / 2 if |d| < delta, else delta·(|d| − delta / 2),  where d = logits − labels

    Args:
        {reduction}
        delta: The error at which the loss becomes linear, greater than 0. It may be infinite.
        {regression_options}

    Inputs:
        {regression_inputs}

    {regression_result}

    Example:
        >>> print(HuberLoss("none", delta=2.0)(Tensor([1.0, 5.0]), Tensor([0.0, 0.0])))
        [0.5 8. ]
    """

    _spec = definitions.HUBER
    _builtin_options = ("reduction", "delta")

    def __init__(
        self,
        reduction: str = "mean",
        delta: float = 1.0,
        *,
        axis: Axis = None,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        Loss.__init__(self, reduction, delta=delta, axis=axis, across_ranks=across_ranks, dtype=dtype)


@expand_docstring
class CharbonnierLoss(RegressionLoss):
    """The absolute error, smoothed at 0.

        ℓ = √(d² + eps²),  where d = logits − labels

    Args:
        {reduction}
        eps: The width of the smoothing, at least 0.
        {regression_options}

    Inputs:
        {regression_inputs}

    {regression_result}

    Example:
        >>> print(CharbonnierLoss(eps=4.0)(Tensor([3.0]), Tensor([0.0])))
        5.0
    """

    _spec = definitions.CHARBONNIER

    def __init__(
        self,
        reduction: str = "mean",
        *,
        eps: float = 1e-3,
        axis: Axis = None,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        Loss.__init__(self, reduction, eps=eps, axis=axis, across_ranks=across_ranks, dtype=dtype)


@expand_docstring
class LogCoshLoss(RegressionLoss):
    """A smooth loss that is d² / 2 near 0 and |d| − log 2 far from it.

        ℓ = log cosh d,  where d = logits − labels

    Args:
        {reduction}
        {regression_options}

    Inputs:
        {regression_inputs}

    {regression_result}

    Example:
        >>> loss = LogCoshLoss()(Tensor([1000.0]), Tensor([0.0]))
        >>> print(f"{float(loss):.2f}")
        999.31
    """

    _spec = definitions.LOG_COSH


@expand_docstring
class QuantileLoss(RegressionLoss):
    """The pinball loss, whose minimum is at a quantile of the labels.

        ℓ = max(−quantile·d, (1 − quantile)·d),  where d = logits − labels

    Args:
        {reduction}
        quantile: The quantile to predict, in [0, 1].
        {regression_options}

    Inputs:
        {regression_inputs}

    {regression_result}

    Example:
        >>> print(QuantileLoss("none", quantile=0.75)(Tensor([-1.0, 1.0]), Tensor([0.0, 0.0])))
        [0.75 0.25]
    """

    _spec = definitions.QUANTILE

    def __init__(
        self,
        reduction: str = "mean",
        *,
        quantile: float = 0.5,
        axis: Axis = None,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        Loss.__init__(self, reduction, quantile=quantile, axis=axis, across_ranks=across_ranks, dtype=dtype)


@expand_docstring
class RelativeL2Loss(Loss):
    """The error's norm relative to the labels' norm, for each sample along the first axis.

        ℓ = ‖d‖₂ / max(‖labels‖₂, eps),  where d = logits − labels

    Args:
        {reduction}
        eps: The lower bound of the denominator, at least 0.
        axis: The axes of the norms, by default all. The samples are reduced only if it includes the first axis.
        {common_options}

    Inputs:
        logits, labels: Tensors whose shapes broadcast to (N, …).
        weight, mask: Optional tensors of shape (N,), or that broadcast to (N, …).

    Returns:
        A scalar, or with 'none' a tensor of shape (N,). Axes that `axis` omits are kept.

    {errors}

    Example:
        >>> loss = RelativeL2Loss("sum")(Tensor([[3.0, 9.0], [0.0, 0.0]]), Tensor([[3.0, 4.0], [6.0, 8.0]]))
        >>> print(f"{float(loss):.2f}")
        2.00
    """

    _spec = definitions.RELATIVE_L2

    def __init__(
        self,
        reduction: str = "mean",
        *,
        eps: float = 1e-12,
        axis: Axis = None,
        across_ranks: bool = False,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(reduction, eps=eps, axis=axis, across_ranks=across_ranks, dtype=dtype)

    @with_optional_inputs
    def construct(
        self, logits: Tensor, labels: Tensor, weight: Tensor | None = None, mask: Tensor | None = None
    ) -> Tensor:
        return apply_loss(self, logits, labels, weight, mask)
