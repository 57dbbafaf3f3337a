"""The loss functions of `mindspore.mint.nn.functional`."""

from collections.abc import Callable

from mindspore import Tensor

from ..._api.configuration import ConfigHolder, create_configurator
from ..._api.docstrings import expand_docstring
from ..._definitions import classification, probability, regression
from ..._definitions.spec import LossSpec
from ..._integration.dispatch import apply_loss

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "nll_loss",
    "smooth_l1_loss",
]


def get_input_names(spec: LossSpec) -> tuple[str, ...]:
    return ("input", "target", *spec.inputs[2:])


def _create_configurator(spec: LossSpec, name: str, option_names: str) -> Callable[..., ConfigHolder]:
    return create_configurator(spec, f"mint.nn.functional.{name}", option_names, get_input_names(spec))


_configure_l1 = _create_configurator(regression.L1, "l1_loss", "reduction")
_configure_mse = _create_configurator(regression.MSE, "mse_loss", "reduction")
_configure_smooth_l1 = _create_configurator(regression.SMOOTH_L1, "smooth_l1_loss", "reduction beta")
_configure_cross_entropy = _create_configurator(
    classification.CROSS_ENTROPY, "cross_entropy", "ignore_index reduction label_smoothing"
)
_configure_nll = _create_configurator(classification.NLL, "nll_loss", "ignore_index reduction")
_configure_bce = _create_configurator(probability.BINARY_CROSS_ENTROPY, "binary_cross_entropy", "reduction")
_configure_bce_with_logits = _create_configurator(
    classification.BCE_WITH_LOGITS, "binary_cross_entropy_with_logits", "reduction"
)
_configure_kl_div = _create_configurator(probability.KL_DIVERGENCE, "kl_div", "reduction log_target")


@expand_docstring
def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """The absolute error.

        ℓ = |input − target|

    Args:
        input, target: Tensors whose shapes broadcast to a shape S.
        {reduction}

    {elementwise_result}

    Example:
        >>> loss = l1_loss(Tensor([1.0, 3.0]), Tensor([0.0, 0.0]))
        >>> print(f"{float(loss):.4f}")
        2.0000
    """
    return apply_loss(_configure_l1(reduction), input, target, None, None)


@expand_docstring
def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """The squared error.

        ℓ = (input − target)²

    Args:
        input, target: Tensors whose shapes broadcast to a shape S.
        {reduction}

    {elementwise_result}

    Example:
        >>> loss = mse_loss(Tensor([1.0, 3.0]), Tensor([0.0, 0.0]))
        >>> print(f"{float(loss):.4f}")
        5.0000
    """
    return apply_loss(_configure_mse(reduction), input, target, None, None)


@expand_docstring
def smooth_l1_loss(input: Tensor, target: Tensor, reduction: str = "mean", beta: float = 1.0) -> Tensor:
    """The absolute error, made quadratic near 0.

        ℓ = d² / (2·beta) if |d| < beta, else |d| − beta / 2,  where d = input − target

    Args:
        input, target: Tensors whose shapes broadcast to a shape S.
        {reduction}
        beta: The width of the quadratic part, at least 0. With 0 the loss is L1.

    {elementwise_result}

    Example:
        >>> loss = smooth_l1_loss(Tensor([0.5, 3.0]), Tensor([0.0, 0.0]))
        >>> print(f"{float(loss):.4f}")
        1.3125
    """
    return apply_loss(_configure_smooth_l1(reduction, beta), input, target, None, None)


@expand_docstring
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The cross-entropy between the softmax of the input and the target.

        ℓ = −Σ_c weight[c] · y[c] · log softmax(input)[c],  where y is the one-hot target or the probabilities

    Args:
        input: Logits of shape (C,), (N, C) or (N, C, d1, …). P is this shape without the class axis.
        target: Integer class indices of shape P, or float probabilities in the shape of `input`.
        {class_options}
        {label_smoothing}

    {class_result}

    Example:
        >>> loss = cross_entropy(Tensor([[0.0, 0.0]]), Tensor([1]))
        >>> print(f"{float(loss):.4f}")
        0.6931
    """
    return apply_loss(_configure_cross_entropy(ignore_index, reduction, label_smoothing), input, target, weight, None)


@expand_docstring
def nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None = None, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """The negative log-likelihood of class indices, given log-probabilities.

        ℓ = −weight[target] · input[target]

    Args:
        input: Log-probabilities of shape (C,), (N, C) or (N, C, d1, …). P is this shape without the class axis.
        target: Integer class indices of shape P.
        {class_options}

    {class_result}

    Example:
        >>> loss = nll_loss(Tensor([[-1.0, -2.0]]), Tensor([1]))
        >>> print(f"{float(loss):.4f}")
        2.0000
    """
    return apply_loss(_configure_nll(ignore_index, reduction), input, target, weight, None)


@expand_docstring
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """The binary cross-entropy of probabilities. Each logarithm is clamped at −100.

        ℓ = −weight · (target · log input + (1 − target) · log(1 − input))

    Args:
        input, target: Tensors of one shape S.
        weight: Optional weights that broadcast to S. 'mean' divides by the number of elements.
        {reduction}

    {elementwise_result}

    Example:
        >>> loss = binary_cross_entropy(Tensor([0.5]), Tensor([1.0]))
        >>> print(f"{float(loss):.4f}")
        0.6931
    """
    return apply_loss(_configure_bce(reduction), input, target, weight, None)


@expand_docstring
def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """The binary cross-entropy between the sigmoid of the input and the target.

        ℓ = −weight · (pos_weight · target · log σ(input) + (1 − target) · log σ(−input))

    Args:
        input, target: Tensors of one shape S.
        weight: Optional weights that broadcast to S. 'mean' divides by the number of elements.
        {reduction}
        pos_weight: Optional weights of the positive term that broadcast to S.

    {elementwise_result}

    Example:
        >>> loss = binary_cross_entropy_with_logits(Tensor([0.0]), Tensor([1.0]))
        >>> print(f"{float(loss):.4f}")
        0.6931
    """
    return apply_loss(_configure_bce_with_logits(reduction), input, target, weight, pos_weight, None)


@expand_docstring
def kl_div(input: Tensor, target: Tensor, reduction: str = "mean", log_target: bool = False) -> Tensor:
    """The Kullback-Leibler divergence of the input from the target. A target of 0 adds 0.

        ℓ = target · (log target − input)

    Args:
        input: Log-probabilities of shape S.
        target: Probabilities of shape S.
        reduction: 'mean', 'sum', 'none', or 'batchmean', which divides the sum by the size of the first axis.
        log_target: Whether `target` holds log-probabilities.

    {elementwise_result}

    Example:
        >>> loss = kl_div(Tensor([-2.0, -4.0]), Tensor([1.0, 0.0]))
        >>> print(f"{float(loss):.4f}")
        1.0000
    """
    return apply_loss(_configure_kl_div(reduction, log_target), input, target, None)
