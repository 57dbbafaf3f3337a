"""Brings the options and inputs of a call into the form that dispatch takes, while a graph is compiled."""

from typing import Any

import mindspore
from mindspore import Tensor, nn, ops

from .._backends.aot.custom_op import parse_inferred_type
from .._backends.codegen import CompiledFunction, define_function
from .._backends.dtypes import MINDSPORE_DTYPES
from .._compat.bytecode import register_package_for_capture
from .._compat.constants import is_constant
from .._compat.graph import PlannerPrimitive
from .._compiler.dtypes import FLOAT_DTYPES
from .._definitions.classification import CROSS_ENTROPY
from .._definitions.run_time_options import move_options_to_inputs
from .._definitions.spec import LossConfig, LossVariant

# MindSpore's description of a value in a graph: its dtype, its shape, and its value if that is constant.
Description = dict[str, Any]
_UNKNOWN_TYPE = "unknown type"

register_package_for_capture()


def configure_call(owner: Any, options: dict[str, Any], run_time_names: tuple[str, ...]) -> LossConfig:
    if not run_time_names:
        return owner._get_config(**options)
    config = owner._get_config(**{name: value for name, value in options.items() if name not in run_time_names})
    return move_options_to_inputs(config, run_time_names)


def is_unknown(dtype: Any, value: Any) -> bool:
    """Whether a described value of None means "known only at run time"."""
    return value is None and dtype is not None and not isinstance(dtype, mindspore.dtype.NoneType)


def _find_unknown_names(options: Description, *_: Description) -> tuple[str, ...]:
    values = options["value"] or {}
    return tuple(name for name, dtype in zip(values, options["dtype"], strict=True) if is_unknown(dtype, values[name]))


class _RunTimeOptionFinder(PlannerPrimitive):
    """Its result is not constant if a further argument has an unknown type, as the result of NumPy code has."""

    def __call__(self, options: dict[str, Any], *arguments: Any) -> tuple[str, ...]:
        return ()


_find_run_time_options = _RunTimeOptionFinder(_find_unknown_names)


class _TypeAssignment(nn.Cell):
    """Converts a value of unknown type in Python. `ops.cast` would leave the type unknown."""

    def __init__(self, dtype: str) -> None:
        super().__init__()
        self.dtype = MINDSPORE_DTYPES[dtype]

    def construct(self, x: Any) -> Tensor:
        return Tensor(x, self.dtype)

    def bprop(self, x: Any, output: Tensor, grad_output: Tensor) -> tuple[Tensor]:
        return (grad_output,)


class _FloatLabelAssignment(_TypeAssignment):
    """For labels that may be probabilities or class indices. Without a type they must be the former."""

    def __init__(self, dtype: str, error_text: str) -> None:
        super().__init__(dtype)
        self.error_text = error_text

    def construct(self, x: Any) -> Tensor:
        if not x.is_floating_point():
            raise TypeError(self.error_text)
        return Tensor(x, self.dtype)


def _create_assignment(variant: LossVariant, index: int, float_dtype: str) -> _TypeAssignment:
    if variant.spec.inputs[index] != "labels":
        return _TypeAssignment(float_dtype)
    if not any(option.name == "ignore_index" for option in variant.spec.options):
        return _TypeAssignment("int32" if variant.static_options.get("sparse") else float_dtype)
    error_text = (
        f"For {variant.caller}, the dtype of '{variant.input_names[index]}' is unknown while the graph is compiled. "
        "State it, as in Tensor(array, mindspore.int32)."
    )
    if variant.spec is not CROSS_ENTROPY:
        raise TypeError(error_text)
    return _FloatLabelAssignment(float_dtype, error_text)


def _plan_type_assignments(owner: Description, options: Description, *arguments: Description) -> CompiledFunction:
    """A function that gives every argument a type. In `arguments`, a marker stands for each that has none."""
    variant = configure_call(owner["value"], options["value"] or {}, _find_unknown_names(options)).variant
    dtypes = [x[1] for x in map(parse_inferred_type, arguments) if x and x[1] in FLOAT_DTYPES]
    names = [f"input_{index}" for index in range(len(arguments))]
    assignments = {
        f"assign_{names[index]}": _create_assignment(variant, index, dtypes[0] if dtypes else "float32")
        for index, x in enumerate(arguments)
        if isinstance(x["value"], str) and x["value"] == _UNKNOWN_TYPE
    }
    results = [f"assign_{name}({name})" if f"assign_{name}" in assignments else name for name in names]
    return define_function(names, [f"return ({', '.join(results)},)"], assignments)


_create_type_assignments = PlannerPrimitive(_plan_type_assignments)


def _mark_unknown_type(x: Any) -> Any:
    return x if is_constant(_find_run_time_options({}, x)) else _UNKNOWN_TYPE


def _plan_marking(count: Description) -> CompiledFunction:
    """A loop would index the tuple of arguments, which makes the type of every element unknown."""
    names = [f"input_{index}" for index in range(count["value"])]
    return define_function(names, [f"return ({''.join(f'mark({x}), ' for x in names)})"], {"mark": _mark_unknown_type})


_create_marking = PlannerPrimitive(_plan_marking)


def _convert_option(value: Any) -> Any:
    """A number or a tensor of one element as a 0-d tensor. Dispatch rejects any other value."""
    if isinstance(value, Tensor):
        return ops.reshape(value, ())
    if isinstance(value, (int, float)):
        return ops.scalar_to_tensor(value, mindspore.int64 if isinstance(value, int) else mindspore.float32)
    return None


def prepare_operands(owner: Any, options: dict[str, Any], *arguments: Any) -> tuple[Any, tuple[Any, ...]]:
    """The names of the options that are known only at run time, and `arguments` followed by their values."""
    names = _find_run_time_options(options, *arguments)
    if not is_constant(names):
        names = _find_run_time_options(options)
        marked = _create_marking(len(arguments))(*arguments)
        arguments = _create_type_assignments(owner, options, *marked)(*arguments)
    for name in names:
        arguments += (_convert_option(options[name]),)
    return names, arguments
