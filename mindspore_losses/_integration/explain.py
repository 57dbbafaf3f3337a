"""`explain`."""

from collections.abc import Callable
from typing import Any, NoReturn

import mindspore
from mindspore import nn

from .._backends.interface import LossCall
from .._definitions.spec import LossConfig
from . import dispatch
from .environment import create_target
from .explanation import Explanation, explain_call
from .selection import select_backend


class _CallIntercepted(Exception):
    pass


def _intercept_call(config: LossConfig, arguments: tuple[Any, ...]) -> NoReturn:
    raise _CallIntercepted(config, arguments)


def explain(loss: Callable[..., Any], *inputs: Any, **keywords: Any) -> Explanation:
    """Report how a call of a loss would run in the current mode, without computing it.

    Args:
        loss: A loss of this package, as an object or a function.
        *inputs: The call's arguments. A Tensor with `None` in its shape stands for dynamic shapes.
        **keywords: The call's keyword arguments.

    Returns:
        An object with the fields `backend` ("cuda", "cpu", "native" or "composed"), `declined` (the reason of each
        preferred back end) and `kernels` (what computes the value). Printing it gives a report.

    Raises:
        TypeError: If `loss` calls no loss of this package. The call's own errors are raised too.

    Example:
        >>> from mindspore_losses import L1Loss
        >>> report = explain(L1Loss(), Tensor([1 + 2j]), Tensor([0j]))
        >>> print(report.backend)
        composed
    """
    try:
        with dispatch.intercept_calls(_intercept_call):
            # Calling a Cell would compile it in graph mode.
            (loss.construct if isinstance(loss, nn.Cell) else loss)(*inputs, **keywords)
    except _CallIntercepted as interception:
        config, arguments = interception.args
    else:
        raise TypeError(f"For explain, 'loss' must be a loss of mindspore_losses, but got {loss!r}.")
    mode = "graph" if mindspore.get_context("mode") == mindspore.GRAPH_MODE else "eager"
    call = LossCall(config, dispatch.get_input_types(config.variant, arguments), create_target(config.variant, mode))
    return explain_call(call, select_backend(call))
