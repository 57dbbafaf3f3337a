"""Adapts the signature of `construct` to MindSpore's graph-mode transforms."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from mindspore import Tensor

_Method = TypeVar("_Method", bound=Callable[..., Tensor])


def with_optional_inputs(construct: _Method) -> _Method:
    """Lets `grad(loss)(logits, labels)` compile inside a graph when `construct` has further, optional parameters.

    There `grad` and `vmap` require one argument for each parameter, and they count `*args, **kwargs` as two.
    """

    def variadic(self: Any, *args: Any, **kwargs: Any) -> Tensor:
        return construct(self, *args, **kwargs)

    # Not functools.wraps: MindSpore would compile the wrapped function instead.
    vars(variadic)["__signature__"] = inspect.signature(construct)
    variadic.__name__, variadic.__doc__ = construct.__name__, construct.__doc__
    return cast(_Method, variadic)
