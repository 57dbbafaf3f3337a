"""The launch record of a program, and the host function that enqueues its kernels without running Python.

A record is an array of 64-bit words: a `_Header`, and then for each launch a `_LaunchHeader` and its `Parameter`s.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import NDArray

from ..llvm.compilation import load_host_function
from ..llvm.control_flow import Variable, allocate_stack, define_function, emit_if, emit_range
from ..llvm.values import INT32, INT64, Value
from .driver import Device
from .kernel import MAX_PARAMETERS, KernelLaunch, Parameter
from .ptx import load_kernel

_FUNCTION_NAME = "launch_kernels"
_WORD_BYTES = 8
_DRIVER_FUNCTIONS = ("cuCtxPushCurrent_v2", "cuCtxPopCurrent_v2", "cuLaunchKernel", "cuGetErrorString")


class _Header(NamedTuple):
    run: Any
    push_context: Any
    pop_context: Any
    launch_kernel: Any
    get_error_string: Any
    context: Any
    launch_count: Any


class _LaunchHeader(NamedTuple):
    function: Any
    block_count: Any
    block_size: Any
    parameter_count: Any


def _get_pointer(address: Value) -> Any:
    return address.builder.inttoptr(address.value, INT64.as_pointer())


def _load_word(address: Value) -> Value:
    return Value(address.builder, address.builder.load(_get_pointer(address)), "int64")


def _read_fields(cursor: Variable, fields: Sequence[str]) -> list[Value]:
    address = cursor.load()
    cursor.store(address + _WORD_BYTES * len(fields))
    return [_load_word(address + _WORD_BYTES * index) for index in range(len(fields))]


def _call_driver(function: Value, *arguments: Value) -> Value:
    builder = function.builder
    function_type = ir.FunctionType(INT32, [argument.value.type for argument in arguments])
    callee = builder.inttoptr(function.value, function_type.as_pointer())
    return Value(builder, builder.call(callee, [argument.value for argument in arguments]), "int32")


def _allocate_words(builder: Any, count: int) -> Value:
    return Value(builder, builder.ptrtoint(allocate_stack(builder, ir.ArrayType(INT64, count)), INT64), "int64")


def _create_module() -> Any:
    """`const char *run(void *record, void **buffers, void *stream)`, which returns NULL or the driver's error text."""
    module = ir.Module()
    builder, (record, buffers, stream) = define_function(module, _FUNCTION_NAME, INT64, 3)
    values, pointers, result = (_allocate_words(builder, count) for count in (MAX_PARAMETERS, MAX_PARAMETERS, 1))
    cursor, null = Variable(record), record.to_value(0)
    zero, one = (record.to_value(number).cast("int32") for number in (0, 1))
    header = _Header(*_read_fields(cursor, _Header._fields))

    def return_on_error(status: Value, has_context: bool) -> None:
        with emit_if(status.compare("!=", 0)):
            if has_context:
                _call_driver(header.pop_context, result)
            _call_driver(header.get_error_string, status, result)
            builder.ret(_load_word(result).value)

    # MindSpore launches from several threads, and one that has not used the CUDA runtime yet has no context.
    return_on_error(_call_driver(header.push_context, header.context), has_context=False)
    with emit_range(0, header.launch_count):
        launch = _LaunchHeader(*_read_fields(cursor, _LaunchHeader._fields))
        with emit_range(0, launch.parameter_count * _WORD_BYTES, _WORD_BYTES) as offset:
            value, buffer_index = _read_fields(cursor, Parameter._fields)
            builder.store((values + offset).value, _get_pointer(pointers + offset))
            builder.store(value.value, _get_pointer(values + offset))
            with emit_if(buffer_index >= 0):
                address = value + _load_word(buffers + buffer_index * _WORD_BYTES)
                builder.store(address.value, _get_pointer(values + offset))
        dimensions = (launch.block_count.cast("int32"), one, one, launch.block_size.cast("int32"), one, one)
        status = _call_driver(header.launch_kernel, launch.function, *dimensions, zero, stream, pointers, null)
        return_on_error(status, has_context=True)
    _call_driver(header.pop_context, result)
    builder.ret(null.value)
    return module


def create_launch_record(launches: Sequence[KernelLaunch], device: Device) -> NDArray[np.uint64]:
    run = load_host_function(__name__, _FUNCTION_NAME, _create_module)
    words = [
        *_Header._make((run, *map(device.get_symbol_address, _DRIVER_FUNCTIONS), device.context.value, len(launches)))
    ]
    for kernel, block_count, parameters in launches:
        words += _LaunchHeader(load_kernel(kernel, device), block_count, kernel.block_size, len(parameters))
        words += [word % 2**64 for parameter in parameters for word in parameter]
    return np.array(words, np.uint64)
