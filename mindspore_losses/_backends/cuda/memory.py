"""Loads and stores in global memory, of single elements and of vectors."""

from collections.abc import Sequence
from typing import Any

from ..._compiler.dtypes import PACKED_SIGN, get_bit_width
from ..llvm.values import Value, create_vector, get_llvm_type, get_memory_dtype
from .intrinsics import GLOBAL_SPACE
from .kernel import INT2_PER_BYTE, VECTOR_BYTES


def get_alignment(dtype: str, count: int) -> int:
    """The alignment in bytes that one access to `count` elements needs."""
    return max(1, min(VECTOR_BYTES, count * get_bit_width(dtype) // 8))


def _get_pointer(base: Value, offset: Value, dtype: str, llvm_type: Any) -> Any:
    offset, bit_width = offset.cast(base.dtype), get_bit_width(dtype)
    byte_offset = offset // INT2_PER_BYTE if dtype == PACKED_SIGN else offset * (bit_width // 8)
    return base.builder.inttoptr((base + byte_offset).value, llvm_type.as_pointer(GLOBAL_SPACE))


def _get_packed_dtype(count: int) -> str:
    return f"uint{max(8, 2 * count)}"


def load_elements(base: Value, offset: Value, dtype: str, count: int = 1) -> list[Value]:
    """The `count` elements from element `offset` of the array at `base`. `offset` is a multiple of `count`."""
    builder, is_packed = base.builder, dtype == PACKED_SIGN
    memory_dtype = _get_packed_dtype(count) if is_packed else get_memory_dtype(dtype)
    llvm_type = get_llvm_type(memory_dtype, 1 if is_packed else count)
    load = builder.load(_get_pointer(base, offset, dtype, llvm_type), align=get_alignment(dtype, count))
    # No kernel reads what it writes, so loads may use the read-only cache and move across stores.
    load.set_metadata("invariant.load", builder.module.add_metadata([]))
    loaded = Value(builder, load, memory_dtype)
    if not is_packed:
        return [loaded.get_lane(lane).cast(dtype) for lane in range(count)]
    word = loaded.cast("int32")
    if count == 1:
        word = word >> (offset % INT2_PER_BYTE).cast("int32") * 2
    return [((word << (30 - 2 * lane)) >> 30).cast("int8") for lane in range(count)]


def store_elements(base: Value, offset: Value, dtype: str, values: Sequence[Value]) -> None:
    """The inverse of `load_elements`. A store of int2 elements overwrites whole bytes."""
    builder, count = base.builder, len(values)
    if dtype == PACKED_SIGN:
        fields = [(value.cast("int32") & 3) << (2 * lane) for lane, value in enumerate(values)]
        stored = sum(fields[1:], fields[0]).cast(_get_packed_dtype(count))
    else:
        lanes = [value.cast(dtype).cast(get_memory_dtype(dtype)) for value in values]
        stored = create_vector(lanes, count) if count > 1 else lanes[0]
    builder.store(stored.value, _get_pointer(base, offset, dtype, stored.value.type), get_alignment(dtype, count))
