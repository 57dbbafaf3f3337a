"""The state of eager automatic differentiation, and custom gradients for it."""

from typing import Any

from mindspore import Tensor, ops

from .context import is_tracing
from .probe import VERSION, find_private_name

# The only eager custom gradient that costs microseconds.
EagerFunction: Any = find_private_name("mindspore.common", "_Function")
_BASE: Any = EagerFunction or object

# Whether an eager gradient is being recorded.
is_grad_enabled = find_private_name("mindspore.nn.cell", "_pynative_executor.requires_grad", bool)
# An error under an eager `grad` leaves recording on, and whatever runs later is taken for a part of it.
reset_autograd_state = find_private_name("mindspore.nn.cell", "_pynative_executor.clear_res", bool)
find_private_name("mindspore", "Tensor._requires_grad")


def requires_grad(x: Tensor) -> bool:
    """Whether the gradient being recorded may flow to `x`. That holds for every argument of `grad`'s function."""
    # Earlier versions do not keep the attribute current.
    return VERSION < (2, 10) or x._requires_grad


class _ViewGradFunction(_BASE):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        return x

    @staticmethod
    def backward(context: Any, grad_output: Tensor) -> Tensor:
        return ops.mul(grad_output, 1) if is_grad_enabled() else grad_output


def record_view_gradient(x: Tensor) -> Tensor:
    """In eager mode, a gradient that comes back through a view is a constant to a second derivative, with no error.

    One op that is called from Python has it recorded again.
    """
    return _ViewGradFunction.apply(x) if EagerFunction and is_grad_enabled() and not is_tracing() else x
