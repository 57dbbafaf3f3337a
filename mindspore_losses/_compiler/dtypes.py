"""Dtypes, by name."""

from math import prod

from .shapes import Shape

FLOAT_DTYPES = ("float16", "bfloat16", "float32", "float64")
INTEGER_DTYPES = tuple(f"{family}{bits}" for family in ("int", "uint") for bits in (8, 16, 32, 64))
COMPLEX_DTYPES = ("complex64", "complex128")
DTYPE_NAMES = ("bool", *INTEGER_DTYPES, *FLOAT_DTYPES, *COMPLEX_DTYPES)
# A Python value in a graph: a literal argument, a tuple of results, or the loss object.
OBJECT = "object"
# A sign in two bits. Only generated kernels read and write it, in a uint8 buffer whose layout is their own.
PACKED_SIGN = "int2"

_PACKED_ALIGNMENT = 256


def get_bit_width(dtype: str) -> int:
    return 8 if dtype == "bool" else int(dtype.lstrip("abcdefghijklmnopqrstuvwxyz"))


def get_item_size(dtype: str) -> int:
    return get_bit_width(dtype) // 8


def get_storage_bytes(shape: Shape, dtype: str) -> int:
    if dtype == PACKED_SIGN:
        return -(-prod(shape) // (4 * _PACKED_ALIGNMENT)) * _PACKED_ALIGNMENT
    return prod(shape) * get_item_size(dtype)
