"""`explain`."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, NoReturn

import mindspore
from mindspore import nn

from .._backends.constraints import round_option_bounds
from .._backends.interface import LossCall
from .._definitions.spec import LossConfig
from . import dispatch
from .environment import create_target
from .explanation import Explanation, explain_call
from .selection import select_backend

_is_explaining = ContextVar("is_explaining", default=False)
is_explaining = _is_explaining.get


class CallExplained(Exception):
    """While `is_explaining()`, a fused function raises this with its `Explanation` instead of running."""


class _CallIntercepted(Exception):
    pass


def _intercept_call(config: LossConfig, arguments: tuple[Any, ...]) -> NoReturn:
    raise _CallIntercepted(config, arguments)


def explain(loss: Callable[..., Any], *inputs: Any, **keywords: Any) -> Explanation:
    """Report how a call of a loss would run in the current mode, without computing it.

    Args:
        loss: A loss of this package, as an object or a function, or a result of `fuse`.
        *inputs: The call's arguments. A Tensor with `None` in its shape stands for dynamic shapes.
        **keywords: The call's keyword arguments.

    Returns:
        An object with the fields `backend` ("cuda", "cpu", "native" or "composed"), `declined` (the reason of each
        preferred back end), `kernels` (what computes the value) and `unfused` (each op and line of your own code that
        is not fused). `backend` is "none" where `fuse` runs the code as written. Printing the object gives a report.

    Raises:
        TypeError: If `loss` calls no loss of this package. The call's own errors are raised too.

    Example:
        >>> from mindspore_losses import L1Loss
        >>> report = explain(L1Loss(), Tensor([1 + 2j]), Tensor([0j]))
        >>> print(report.backend)
        composed
    """
    token = _is_explaining.set(True)
    try:
        with dispatch.intercept_calls(_intercept_call):
            # Calling a Cell would compile it in graph mode.
            (loss.construct if isinstance(loss, nn.Cell) else loss)(*inputs, **keywords)
    except CallExplained as result:
        return result.args[0]
    except _CallIntercepted as interception:
        config, arguments = interception.args
    else:
        raise TypeError(f"For explain, 'loss' must be a loss of mindspore_losses, but got {loss!r}.")
    finally:
        _is_explaining.reset(token)
    mode = "graph" if mindspore.get_context("mode") == mindspore.GRAPH_MODE else "eager"
    target = create_target(config.variant, mode)._replace(option_bounds=round_option_bounds(config.scalar_values))
    call = LossCall(config, dispatch.get_input_types(config.variant, arguments), target)
    return replace(explain_call(call, select_backend(call)), unfused=getattr(loss, "_describe_unfused", list)())
