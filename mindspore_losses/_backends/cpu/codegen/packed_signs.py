"""Signs in two bits: each vector stores a mask of its positive lanes, then one of its negative lanes.

A stage with fewer elements than a vector has stores one byte for each.
"""

from llvmlite import ir

from ...llvm.values import HALF_DTYPES, Value, select, splat
from .memory import load_value, pack_mask, store_value


def _get_word_dtype(width: int) -> str:
    return f"uint{2 * width}"


def get_byte_offsets(column: Value, vector_count: int, width: int) -> list[Value]:
    """The offsets of consecutive vectors from `column`, which is a multiple of `width`."""
    first = column if width == 1 else column >> 2
    return [first + index * width // 4 for index in range(vector_count)]


def store_signs(address: Value, byte_offset: Value, x: Value) -> None:
    """Stores the signs of `x`, where NaN has the sign 0."""
    x = x.cast("float32") if x.dtype in HALF_DTYPES else x
    if x.width == 1:
        store_value(address, byte_offset, (x > 0).cast("int8") - (x < 0).cast("int8"))
    else:
        word = pack_mask(x > 0) | (pack_mask(x < 0) << x.width)
        store_value(address, byte_offset, word.cast(_get_word_dtype(x.width)))


def load_signs(address: Value, byte_offset: Value, width: int, dtype: str) -> Value:
    if width == 1:
        return load_value(address, byte_offset, "int8").cast(dtype)
    words = splat(load_value(address, byte_offset, _get_word_dtype(width)).cast("int32"), width)

    def test_bits(first_bit: int) -> Value:
        # Shifting a lane's bit into the sign bit needs no comparison.
        shifts = ir.Constant(words.value.type, [31 - first_bit - lane for lane in range(width)])
        return (words << Value(words.builder, shifts, "int32")) < 0

    one = words.to_value(1).cast(dtype)
    return select(test_bits(width), -1, select(test_bits(0), one, 0))
