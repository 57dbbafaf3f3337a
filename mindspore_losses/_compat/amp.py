"""Mixed precision: `to_float`, and amp's levels O1 and 'auto'."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import mindspore
from mindspore import Tensor, ops

from .probe import find_private_name

_Callee = TypeVar("_Callee")

_excluded_functions = find_private_name(
    "mindspore.rewrite.parsers.assign_parser", "AssignParser._function_parse_black_list", []
)
_excluded_classes = find_private_name("mindspore.rewrite.common.namespace", "_subtree_black_list", [])
_set_autocast = find_private_name("mindspore.nn.cell", "_pynative_executor.set_mixed_precision_type")
_NO_AUTOCAST = find_private_name("mindspore.nn.cell", "MixedPrecisionType.NOTSET")
_get_strategy = find_private_name("mindspore._c_expression.amp", "get_curr_amp_strategy", bool)
_create_strategy = find_private_name("mindspore._c_expression.amp", "create_amp_strategy")
_AmpDecorator = find_private_name("mindspore.train.amp", "AmpDecorator")
_AUTO_LEVEL = find_private_name("mindspore.train.amp", "AmpLevel.AmpAuto")


def exclude_from_amp_rewrite(callee: _Callee) -> _Callee:
    """amp's level O1 copies and edits the source of every Cell class and function that is not excluded."""
    (_excluded_classes if isinstance(callee, type) else _excluded_functions).append(callee)
    return callee


def has_amp_strategy() -> bool:
    """Whether amp's level 'auto' applies to eager ops."""
    return bool(_get_strategy())


def exclude_from_amp_strategy(function: Any) -> None:
    """Stop amp's level 'auto' from casting the ops of `function` in a graph."""
    if None not in (_create_strategy, _AUTO_LEVEL):
        function.amp_strategy = _create_strategy(_AUTO_LEVEL, mindspore.float16, [], [])


class Exp(ops.Exp):
    """Does nothing in eager mode. A primitive takes its name from its class."""

    def __call__(self, x: Any) -> Any:
        return None


# In a graph, the probe of this input is float32 where amp's level 'auto' applies. Only its dtype is read.
AMP_PROBE = Exp()
AMP_PROBE_INPUT = Tensor([0.0], mindspore.float16)


@contextmanager
def suspend_autocast() -> Iterator[None]:
    """Stop `to_float` and amp from casting the operands of each eager op."""
    if None in (_set_autocast, _NO_AUTOCAST, _AmpDecorator, _AUTO_LEVEL):
        yield
        return
    _set_autocast(_NO_AUTOCAST)
    try:
        with _AmpDecorator(_AUTO_LEVEL, mindspore.float16, [], []):
            yield
    finally:
        _set_autocast(_NO_AUTOCAST, False)
