"""Loads and stores at addresses that are held as 64-bit integers."""

from typing import Any

from llvmlite import ir

from ...llvm.values import INT8, INT32, INT64, Value, call_function, get_llvm_type, get_memory_dtype
from ..abi import WORD_BYTES

POINTER = ir.PointerType()


def get_pointer(address: Value, byte_offset: Value | int = 0) -> Any:
    builder = address.builder
    offset = address.to_value(byte_offset).value
    return builder.gep(builder.inttoptr(address.value, POINTER), [offset], source_etype=INT8)


def get_address(builder: Any, pointer: Any) -> Value:
    return Value(builder, builder.ptrtoint(pointer, INT64), "int64")


def load_value(address: Value, byte_offset: Value | int, dtype: str, width: int = 1) -> Value:
    builder, memory_dtype = address.builder, get_memory_dtype(dtype)
    value = builder.load(get_pointer(address, byte_offset), align=1, typ=get_llvm_type(memory_dtype, width))
    return Value(builder, value, memory_dtype).cast(dtype)


def store_value(address: Value, byte_offset: Value | int, value: Value, alignment: int = 1) -> Any:
    stored = value.cast(get_memory_dtype(value.dtype))
    return address.builder.store(stored.value, get_pointer(address, byte_offset), align=alignment)


def load_word(address: Value, index: Value | int = 0) -> Value:
    return load_value(address, index * WORD_BYTES, "int64")


def store_word(address: Value, index: Value | int, word: Value | int) -> None:
    store_value(address, index * WORD_BYTES, address.to_value(word))


def offset_words(address: Value, count: Value | int) -> Value:
    return address + count * WORD_BYTES


def allocate_words(count: Value) -> Value:
    """Stack memory until the function returns."""
    return get_address(count.builder, count.builder.alloca(INT64, count.value))


def load_atomic(address: Value) -> Value:
    value = address.builder.load_atomic(get_pointer(address), "acquire", WORD_BYTES, typ=INT64)
    return Value(address.builder, value, "int64")


def update_atomic(operation: str, address: Value, operand: Value | int) -> Value:
    """Applies an `atomicrmw` operation, and gives the previous word. It also publishes non-temporal stores."""
    value = address.builder.atomic_rmw(operation, get_pointer(address), address.to_value(operand).value, "seq_cst")
    return Value(address.builder, value, "int64")


def prefetch_line(address: Value, byte_offset: Value, is_write: bool) -> None:
    all_cache_levels, data_cache = INT32(3), INT32(1)
    arguments = [get_pointer(address, byte_offset), INT32(int(is_write)), all_cache_levels, data_cache]
    call_function(address.builder, "llvm.prefetch.p0", ir.VoidType(), arguments)


def pack_mask(mask: Value) -> Value:
    """A vector of at most 64 bools as the bits of one integer."""
    builder = mask.builder
    return Value(builder, builder.zext(builder.bitcast(mask.value, ir.IntType(mask.width)), INT64), "int64")
