"""The NVVM intrinsics that kernels use."""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir

from ..._compiler.loop_ir import LoopOp
from ..llvm.instructions import EMITTERS as PORTABLE_EMITTERS
from ..llvm.instructions import Emitters
from ..llvm.values import INT32, Value, call_function, get_llvm_type
from .kernel import WARP_SIZE

GLOBAL_SPACE, SHARED_SPACE = 1, 3


def read_special_register(builder: Any, name: str) -> Value:
    return Value(builder, call_function(builder, f"llvm.nvvm.read.ptx.sreg.{name}.x", INT32, []), "uint32")


def synchronize_block(builder: Any) -> None:
    call_function(builder, "llvm.nvvm.barrier0", ir.VoidType(), [])


def shuffle_xor(value: Value, lane_mask: int) -> Value:
    """`value` of the thread whose lane differs from this one's by `lane_mask`. The whole warp must call it."""
    bits = 64 if value.dtype.endswith("64") else 32
    if bits == 64:
        word = value.bitcast("uint64")
        low, high = (shuffle_xor(half.cast("uint32"), lane_mask).cast("uint64") for half in (word, word >> 32))
        return (low | (high << 32)).bitcast(value.dtype)
    word = value.bitcast("uint32") if value.is_float else value.cast("uint32")
    arguments = [INT32(-1), word.value, INT32(lane_mask), INT32(WARP_SIZE - 1)]
    result = Value(
        value.builder, call_function(value.builder, "llvm.nvvm.shfl.sync.bfly.i32", INT32, arguments), "uint32"
    )
    return result.bitcast(value.dtype) if value.is_float else result.cast(value.dtype)


def create_shared_array(builder: Any, dtype: str, length: int) -> Callable[[Value], Any]:
    """A function from an index to the pointer to that element of a new array in shared memory."""
    array_type = ir.ArrayType(get_llvm_type(dtype), length)
    array = ir.GlobalVariable(builder.module, array_type, builder.module.get_unique_name("shared"), SHARED_SPACE)
    array.linkage, array.initializer = "internal", ir.Constant(array_type, ir.Undefined)
    return lambda index: builder.gep(array, [INT32(0), index.value])


def emit_exp_nonpositive(x: Value) -> Value:
    if x.dtype != "float32":
        return PORTABLE_EMITTERS[LoopOp.EXP_NONPOSITIVE](x)
    # The special function unit is accurate to 2 ulp, and rounding its argument adds up to |x| ulp.
    exponent = (x * math.log2(math.e)).value
    return Value(x.builder, call_function(x.builder, "llvm.nvvm.ex2.approx.ftz.f", exponent.type, [exponent]), x.dtype)


EMITTERS: Emitters = {**PORTABLE_EMITTERS, LoopOp.EXP_NONPOSITIVE: emit_exp_nonpositive}
