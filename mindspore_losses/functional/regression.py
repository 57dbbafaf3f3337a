"""The regression losses as functions."""

from mindspore import Tensor

from .. import regression
from .._api.functions import implement_function
from ..base import Axis, DType

__all__ = [
    "charbonnier_loss",
    "huber_loss",
    "l1_loss",
    "log_cosh_loss",
    "mae_loss",
    "mse_loss",
    "quantile_loss",
    "relative_l2_loss",
    "rmse_loss",
    "smooth_l1_loss",
    "squared_loss",
]


@implement_function(regression.L1Loss)
def l1_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    axis: Axis = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`L1Loss` as a function."""


@implement_function(regression.MAELoss)
def mae_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    axis: Axis = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`MAELoss` as a function."""


@implement_function(regression.MSELoss)
def mse_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    axis: Axis = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`MSELoss` as a function."""


@implement_function(regression.RMSELoss)
def rmse_loss(
    input: Tensor,
    target: Tensor,
    *,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    axis: Axis = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`RMSELoss` as a function."""


@implement_function(regression.SquaredLoss)
def squared_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "none",
    *,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    axis: Axis = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`SquaredLoss` as a function."""


@implement_function(regression.SmoothL1Loss)
def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    beta: float = 1.0,
    reduction: str = "none",
    *,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    axis: Axis = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`SmoothL1Loss` as a function."""


@implement_function(regression.HuberLoss)
def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    *,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    axis: Axis = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`HuberLoss` as a function."""


@implement_function(regression.CharbonnierLoss)
def charbonnier_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    eps: float = 1e-3,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    axis: Axis = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`CharbonnierLoss` as a function."""


@implement_function(regression.LogCoshLoss)
def log_cosh_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    axis: Axis = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`LogCoshLoss` as a function."""


@implement_function(regression.QuantileLoss)
def quantile_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    quantile: float = 0.5,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    axis: Axis = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`QuantileLoss` as a function."""


@implement_function(regression.RelativeL2Loss)
def relative_l2_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    *,
    eps: float = 1e-12,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    axis: Axis = None,
    across_ranks: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """`RelativeL2Loss` as a function."""
