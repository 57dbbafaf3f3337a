"""The state of the process and of the call stack for which MindSpore has no public query."""

import inspect
import sys
from types import FrameType

from mindspore import Tensor, nn, ops

from .probe import VERSION, find_private_name, require_name_in_code

# The modules that have a public function `export`.
_EXPORT_MODULES = ("mindspore", "mindspore.onnx")
_AUTOCAST_DTYPES = {
    find_private_name("mindspore.nn.cell", f"MixedPrecisionType.{name}"): dtype
    for name, dtype in {"FP16": "float16", "BF16": "bfloat16", "FP32": "float32"}.items()
}
# A Cell with `to_float` or `set_grad` is called through this method.
_CELL_CALL_CODE = find_private_name("mindspore.nn", "Cell._complex_call.__code__")
# It marks the Cell that starts a recording, and gives its inputs the dtype of `to_float`.
for _name in ("is_top_cell", "mixed_precision_type"):
    require_name_in_code("mindspore.nn", "Cell._call_pre_process", _name)
# The function in which an eager `grad` runs the forward pass. In older versions it is a method, and starts the
# recording itself. In newer ones it shares a function for that with `vjp`.
_GRAD_FUNCTION_NAME = _RECORDING_FUNCTION_NAME = "_pynative_forward_run"
if not hasattr(find_private_name("mindspore.ops.composite.base", "_Grad"), _GRAD_FUNCTION_NAME):
    _RECORDING_FUNCTION_NAME = "_pynative_func_grad_forward"
    find_private_name("mindspore.ops.composite.base", _RECORDING_FUNCTION_NAME)
_get_jit_context = find_private_name("mindspore.ops.primitive", "jit_context", bool)
_communication = find_private_name("mindspore.communication._comm_helper", "GlobalComm")


def is_exporting() -> bool:
    """MindSpore has no flag for this, and may infer a graph on another thread than the one that exports it."""
    modules = filter(None, map(sys.modules.get, _EXPORT_MODULES))
    export_codes = [inspect.unwrap(module.export).__code__ for module in modules]
    for top in sys._current_frames().values():
        frame: FrameType | None = top
        while frame is not None:
            if frame.f_code in export_codes:
                return True
            frame = frame.f_back
    return False


def is_tracing() -> bool:
    """Whether `jit(capture_mode="trace")` is recording the ops that run."""
    return bool(_get_jit_context())


def is_communication_initialized() -> bool:
    return bool(getattr(_communication, "INITED", True))


def inspect_call_stack() -> tuple[str | None, int]:
    """The dtype of the innermost `to_float` around this eager call, and the number of gradient recordings."""
    autocast_dtype, grad_count = None, 0
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if code is _CELL_CALL_CODE:
            cell = frame.f_locals["self"]
            autocast_dtype = autocast_dtype or _AUTOCAST_DTYPES.get(getattr(cell, "mixed_precision_type", ""))
            grad_count += getattr(cell, "is_top_cell", False)
        elif code.co_name == _RECORDING_FUNCTION_NAME:
            # A Cell starts its own recording.
            grad_count += not isinstance(frame.f_locals.get("fn"), nn.Cell)
        frame = frame.f_back
    return autocast_dtype, grad_count


def find_unrequested_arguments() -> list[Tensor]:
    """Arguments of the innermost eager `grad` whose gradient it will not return, such as the labels.

    MindSpore marks them as requiring a gradient all the same. The list is empty wherever the answer is not certain.
    """
    frame: FrameType | None = sys._getframe(1) if VERSION == (2, 10) else None
    while frame is not None and frame.f_code.co_name != _GRAD_FUNCTION_NAME:
        frame = frame.f_back
    if frame is None or frame.f_back is None:
        return []
    variables = frame.f_back.f_locals
    operation, arguments = variables.get("self"), variables.get("args", ())
    if (
        getattr(operation, "get_all", True)
        or variables.get("kwargs", True)
        or any(type(x) is not Tensor for x in arguments)
    ):
        return []
    if getattr(operation, "get_by_position", not isinstance(operation, ops.GradOperation)):
        positions = variables.get("grad_position")
    else:
        positions = () if getattr(operation, "get_by_list", False) else None
    if not isinstance(positions, tuple) or not all(0 <= position < len(arguments) for position in positions):
        return []
    # An argument that was written in place is no leaf, and may depend on a requested one.
    return [
        x
        for x in arguments
        if getattr(x, "_is_leaf", False) and not any(x is arguments[position] for position in positions)
    ]
