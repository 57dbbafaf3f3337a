"""`fuse`."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from mindspore import nn

from ._compat.amp import exclude_from_amp_rewrite
from ._compat.operators import CELL_CALL_ATTRIBUTES, is_mindspore_module, share_cell_members
from ._fusion.binding import create_fused_function

__all__ = ["fuse"]

_Callable = TypeVar("_Callable", bound=Callable[..., Any])


@exclude_from_amp_rewrite
class _FusedCell(nn.Cell):
    """Has the parameters, sub-Cells and public attributes of the Cell that it fuses."""

    def __init__(self, cell: nn.Cell) -> None:
        nn.Cell.__init__(self)
        share_cell_members(cell, self)
        self.__dict__.update(_original=cell, training=cell.training)

    def _is_shared(self, name: str) -> bool:
        is_own = name.startswith("_") or name in vars(self) or name in CELL_CALL_ATTRIBUTES or hasattr(type(self), name)
        return "_original" in vars(self) and not is_own

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name) if self._is_shared(name) else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_shared(name):
            setattr(self._original, name, value)
        else:
            super().__setattr__(name, value)

    def add_flags(self, **flags: Any) -> nn.Cell:
        self._original.add_flags(**flags)
        return super().add_flags(**flags)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return fuse, (self._original,)


def _fuse_cell(cell: nn.Cell) -> nn.Cell:
    signature = inspect.signature(cell.construct)
    own_parameter = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    signature = signature.replace(parameters=[own_parameter, *signature.parameters.values()])

    def construct(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self._original(*args, **kwargs)

    construct.__qualname__, construct.__doc__ = type(cell).__name__, cell.construct.__doc__
    bases = (_FusedCell, nn.LossBase) if isinstance(cell, nn.LossBase) else (_FusedCell,)
    return type(type(cell).__name__, bases, {"construct": create_fused_function(construct, signature)})(cell)


def fuse(function_or_cell: _Callable) -> _Callable:
    """Compile a loss that is written in ordinary MindSpore code into fused kernels, with its gradients.

    The result gives the values, dtypes, shapes, errors and gradients of the code as written, up to rounding. Code that
    cannot be fused still runs, and `explain` names the op and the line that is responsible.

    Args:
        function_or_cell: A function or a Cell. As a decorator, `fuse` also takes a method or a Cell's class.

    Returns:
        A function or a Cell with the same signature. A Cell shares the original's parameters, under the same names,
        and its public attributes.

    Raises:
        TypeError: If `function_or_cell` is not callable, or is a class other than your own subclass of Cell.

    Example:
        >>> @fuse
        ... def hinge_loss(real, fake):
        ...     return (1 - real).clip(0, None).mean() + (1 + fake).clip(0, None).mean()
        >>> print(hinge_loss(Tensor([0.0, 2.0]), Tensor([1.0, -3.0])))
        1.5
    """
    code: Any = function_or_cell
    if isinstance(code, nn.Cell):
        return cast(_Callable, code if isinstance(code, _FusedCell) else _fuse_cell(code))
    if not isinstance(code, type):
        if not callable(code):
            raise TypeError(
                f"For fuse, 'function_or_cell' must be a function or a Cell, but got {type(code).__name__}."
            )
        return cast(_Callable, create_fused_function(code, inspect.signature(code)))
    if (
        not issubclass(code, nn.Cell)
        or is_mindspore_module(code.__module__)
        or code.__module__.startswith(f"{__package__}.")
    ):
        raise TypeError(
            f"For fuse, a class must be your own subclass of Cell, but got {code.__name__}. Pass an instance."
        )
    cell_class: Any = code
    cell_class.construct = fuse(cell_class.construct)
    return function_or_cell
