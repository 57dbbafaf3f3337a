"""The regression losses as functions."""

from mindspore import Tensor

from .._api.configuration import create_configurator
from .._api.docstrings import expand_docstring
from .._definitions import regression as definitions
from .._integration.dispatch import apply_loss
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

_INPUTS = ("input", "target", "weight", "mask")
_OPTIONS = "axis across_ranks dtype"

_configure_l1 = create_configurator(definitions.L1, "l1_loss", f"reduction {_OPTIONS}", _INPUTS)
_configure_mae = create_configurator(definitions.L1, "mae_loss", f"reduction {_OPTIONS}", _INPUTS)
_configure_mse = create_configurator(definitions.MSE, "mse_loss", f"reduction {_OPTIONS}", _INPUTS)
_configure_rmse = create_configurator(definitions.RMSE, "rmse_loss", _OPTIONS, _INPUTS)
_configure_squared = create_configurator(definitions.SQUARED, "squared_loss", f"reduction {_OPTIONS}", _INPUTS)
_configure_smooth_l1 = create_configurator(
    definitions.SMOOTH_L1, "smooth_l1_loss", f"beta reduction {_OPTIONS}", _INPUTS
)
_configure_huber = create_configurator(definitions.HUBER, "huber_loss", f"reduction delta {_OPTIONS}", _INPUTS)
_configure_charbonnier = create_configurator(
    definitions.CHARBONNIER, "charbonnier_loss", f"reduction eps {_OPTIONS}", _INPUTS
)
_configure_log_cosh = create_configurator(definitions.LOG_COSH, "log_cosh_loss", f"reduction {_OPTIONS}", _INPUTS)
_configure_quantile = create_configurator(
    definitions.QUANTILE, "quantile_loss", f"reduction quantile {_OPTIONS}", _INPUTS
)
_configure_relative_l2 = create_configurator(
    definitions.RELATIVE_L2, "relative_l2_loss", f"reduction eps {_OPTIONS}", _INPUTS
)


@expand_docstring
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
    """The absolute error.

        ℓ = |d|,  where d = input − target

    Args:
        {regression_arguments}
        {reduction}
        {regression_options}

    {regression_result}

    Example:
        >>> print(l1_loss(Tensor([1.0, 2.0, 3.0]), Tensor([1.0, 2.0, 2.0])))
        0.33333334
    """
    return apply_loss(_configure_l1(reduction, axis, across_ranks, dtype), input, target, weight, mask)


@expand_docstring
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
    """The absolute error, under MindSpore's other name for it.

        ℓ = |d|,  where d = input − target

    Args:
        {regression_arguments}
        {reduction}
        {regression_options}

    {regression_result}

    Example:
        >>> print(mae_loss(Tensor([1.0, 5.0]), Tensor([2.0, 2.0]), reduction="sum"))
        4.0
    """
    return apply_loss(_configure_mae(reduction, axis, across_ranks, dtype), input, target, weight, mask)


@expand_docstring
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
    """The squared error.

        ℓ = d²,  where d = input − target

    Args:
        {regression_arguments}
        {reduction}
        {regression_options}

    {regression_result}

    Example:
        >>> print(mse_loss(Tensor([1.0, 5.0]), Tensor([2.0, 2.0])))
        5.0
    """
    return apply_loss(_configure_mse(reduction, axis, across_ranks, dtype), input, target, weight, mask)


@expand_docstring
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
    """The root of the mean squared error. Its gradient is 0 where the loss is 0.

        loss = √mean(d²),  where d = input − target

    Args:
        {regression_arguments}
        {regression_options}

    Returns:
        A scalar, or with `axis` a tensor of shape S without those axes.

    {errors}

    Example:
        >>> print(rmse_loss(Tensor([1.0, 7.0]), Tensor([0.0, 0.0])))
        5.0
    """
    return apply_loss(_configure_rmse(axis, across_ranks, dtype), input, target, weight, mask)


@expand_docstring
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
    """Half the squared error, after the labels are reshaped to the shape of the predictions.

        ℓ = d² / 2,  where d = input − target

    Args:
        input: A tensor of shape S.
        target: A tensor with as many elements.
        {weight_and_mask}
        {reduction}
        {regression_options}

    {regression_result}

    Example:
        >>> print(squared_loss(Tensor([[1.0], [4.0]]), Tensor([0.0, 2.0]), reduction="sum"))
        2.5
    """
    return apply_loss(_configure_squared(reduction, axis, across_ranks, dtype), input, target, weight, mask)


@expand_docstring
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
    """The absolute error, made quadratic near 0.

        ℓ = d² / (2·beta) if |d| < beta, else |d| − beta / 2,  where d = input − target

    Args:
        {regression_arguments}
        beta: The width of the quadratic part, at least 0. With 0 the loss is L1.
        {reduction}
        {regression_options}

    {regression_result}

    Example:
        >>> print(smooth_l1_loss(Tensor([0.5, 3.0]), Tensor([0.0, 0.0])))
        [0.125 2.5  ]
    """
    return apply_loss(_configure_smooth_l1(beta, reduction, axis, across_ranks, dtype), input, target, weight, mask)


@expand_docstring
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
    """The squared error near 0, and linear beyond `delta`.

        ℓ = d² / 2 if |d| < delta, else delta·(|d| − delta / 2),  where d = input − target

    Args:
        {regression_arguments}
        {reduction}
        delta: The error at which the loss becomes linear, greater than 0. It may be infinite.
        {regression_options}

    {regression_result}

    Example:
        >>> print(huber_loss(Tensor([1.0, 5.0]), Tensor([0.0, 0.0]), reduction="none", delta=2.0))
        [0.5 8. ]
    """
    return apply_loss(_configure_huber(reduction, delta, axis, across_ranks, dtype), input, target, weight, mask)


@expand_docstring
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
    """The absolute error, smoothed at 0.

        ℓ = √(d² + eps²),  where d = input − target

    Args:
        {regression_arguments}
        {reduction}
        eps: The width of the smoothing, at least 0.
        {regression_options}

    {regression_result}

    Example:
        >>> print(charbonnier_loss(Tensor([3.0]), Tensor([0.0]), eps=4.0))
        5.0
    """
    return apply_loss(_configure_charbonnier(reduction, eps, axis, across_ranks, dtype), input, target, weight, mask)


@expand_docstring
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
    """A smooth loss that is d² / 2 near 0 and |d| − log 2 far from it.

        ℓ = log cosh d,  where d = input − target

    Args:
        {regression_arguments}
        {reduction}
        {regression_options}

    {regression_result}

    Example:
        >>> loss = log_cosh_loss(Tensor([1000.0]), Tensor([0.0]))
        >>> print(f"{float(loss):.2f}")
        999.31
    """
    return apply_loss(_configure_log_cosh(reduction, axis, across_ranks, dtype), input, target, weight, mask)


@expand_docstring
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
    """The pinball loss, whose minimum is at a quantile of the labels.

        ℓ = max(−quantile·d, (1 − quantile)·d),  where d = input − target

    Args:
        {regression_arguments}
        {reduction}
        quantile: The quantile to predict, in [0, 1].
        {regression_options}

    {regression_result}

    Example:
        >>> print(quantile_loss(Tensor([-1.0, 1.0]), Tensor([0.0, 0.0]), reduction="none", quantile=0.75))
        [0.75 0.25]
    """
    return apply_loss(_configure_quantile(reduction, quantile, axis, across_ranks, dtype), input, target, weight, mask)


@expand_docstring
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
    """The error's norm relative to the labels' norm, for each sample along the first axis.

        ℓ = ‖d‖₂ / max(‖target‖₂, eps),  where d = input − target

    Args:
        input, target: Tensors whose shapes broadcast to (N, …).
        weight, mask: Optional tensors of shape (N,), or that broadcast to (N, …).
        {reduction}
        eps: The lower bound of the denominator, at least 0.
        axis: The axes of the norms, by default all. The samples are reduced only if it includes the first axis.
        {common_options}

    Returns:
        A scalar, or with 'none' a tensor of shape (N,). Axes that `axis` omits are kept.

    {errors}

    Example:
        >>> loss = relative_l2_loss(Tensor([[3.0, 9.0], [0.0, 0.0]]), Tensor([[3.0, 4.0], [6.0, 8.0]]), reduction="sum")
        >>> print(f"{float(loss):.2f}")
        2.00
    """
    return apply_loss(_configure_relative_l2(reduction, eps, axis, across_ranks, dtype), input, target, weight, mask)
