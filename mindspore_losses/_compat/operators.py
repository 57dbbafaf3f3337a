"""Recognizes MindSpore's operators and helpers among the objects that traced code calls."""

import inspect
import re
from collections.abc import Callable
from functools import cache
from operator import attrgetter
from typing import Any

from mindspore import Parameter, Tensor, nn, ops

from .probe import find_private_name

get_cached_primitive = find_private_name("mindspore.ops._primitive_cache", "_get_cache_prim")
get_tensor_operator = find_private_name("mindspore.common.tensor", "tensor_operator_registry.get")

# A function such as `softmax_impl`, and the overloads of a function such as `mint.add`, are instances of these classes.
_KERNEL_CLASS_NAME = re.compile(r"_Pyboost(\w+)Prim")
_OVERLOAD_CLASS_NAME = re.compile(r"(\w+)Functional_")
_CONSTEXPR_CLASS_NAMES = ("ProxyOp", "CompileOp")
# Where one of these is set, calling a Cell does more than run `construct`. Some are properties.
_CELL_HOOK_ATTRIBUTES = (
    *(f"_{direction}_{name}" for direction in ("forward", "backward") for name in ("hook", "pre_hook")),
    *("_shard_fn", "_recompute_cell", "_dynamic_shape_inputs", "has_bprop"),
    *("_saved_tensors_pack_hook",) * hasattr(nn.Cell, "register_saved_tensors_hooks"),
)
_get_cell_hooks = attrgetter(*_CELL_HOOK_ATTRIBUTES)
# MindSpore reads or sets these on the Cell that it calls, although a Cell need not have them.
CELL_CALL_ATTRIBUTES = ("bprop", "is_top_cell", "fp16", "fp32", "bf16")


def is_mindspore_module(name: str | None) -> bool:
    return (name or "").partition(".")[0] == "mindspore"


def is_plain_tensor(value: Any) -> bool:
    """A Tensor or a Parameter, whose class MindSpore creates. A user's subclass may override any method."""
    cls = type(value)
    return cls is Tensor or (issubclass(cls, Parameter) and cls.__name__ == "Parameter")


def get_operator_name(function: Any) -> str | None:
    """The name of a primitive or of a kernel function. A user's subclass of a primitive may compute anything."""
    cls = type(function)
    if not is_mindspore_module(cls.__module__):
        return None
    if isinstance(function, ops.Primitive):
        return str(function.name if cls is ops.Primitive else cls.__name__)
    match = _KERNEL_CLASS_NAME.fullmatch(cls.__name__)
    return match and match[1]


def get_overload_name(function: Any) -> str | None:
    """The name, in snake case, of a function whose overloads C++ code resolves."""
    match = is_mindspore_module(type(function).__module__) and _OVERLOAD_CLASS_NAME.fullmatch(type(function).__name__)
    return re.sub(r"\B(?=[A-Z])", "_", match[1]).lower() if match else None


@cache
def _get_signatures(cls: Any) -> tuple[inspect.Signature, inspect.Signature]:
    return inspect.signature(cls.__call__), inspect.signature(cls.__init__)


def get_operator_arguments(operator: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """The arguments of a call with their defaults, followed by those of a primitive's constructor."""
    if type(operator) is ops.Primitive or not isinstance(operator, ops.Primitive):
        return (*args, *kwargs.values())
    operator_class: Any = type(operator)
    call_signature, constructor_signature = _get_signatures(operator_class)
    bound = call_signature.bind(operator, *args, **kwargs)
    bound.apply_defaults()
    names = list(constructor_signature.parameters)[1:]
    return (*bound.args[1:], *({**vars(operator), **operator.init_attrs}[name] for name in names))


def get_constexpr_function(function: Any) -> Callable[..., Any] | None:
    return function.fn if get_operator_name(function) in _CONSTEXPR_CLASS_NAMES else None


def is_validator(function: Any) -> bool:
    """Whether `function` only checks its arguments and returns them."""
    return getattr(function, "__module__", None) == "mindspore._checkparam"


def remove_deprecation_wrapper(function: Any) -> Any:
    is_wrapper = inspect.isfunction(function) and function.__globals__.get("__name__") == "mindspore.common._decorator"
    return getattr(function, "__wrapped__", function) if is_wrapper else function


def has_cell_hooks(cell: nn.Cell) -> bool:
    return any(_get_cell_hooks(cell))


def get_cell_autocast_dtype(cell: nn.Cell) -> str | None:
    """The dtype that `to_float` has set."""
    flags = vars(cell)
    return (
        "float16"
        if flags.get("fp16")
        else "bfloat16"
        if flags.get("bf16")
        else "float32"
        if flags.get("fp32")
        else None
    )


def share_cell_members(source: nn.Cell, destination: nn.Cell) -> None:
    """Give `destination` the parameters, buffers and sub-Cells of `source`, under the same names, from now on."""
    for name in ("_params", "_params_list", "_buffers", "_non_persistent_buffers_set", "_cells", "_auto_prefix"):
        if name in vars(source):
            vars(destination)[name] = vars(source)[name]
