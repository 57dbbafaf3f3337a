"""The rules on shapes and dtypes that all losses share. An input node's attribute is its name in the user's call."""

from math import prod

from .._compiler import functions as F
from .._compiler.dtypes import COMPLEX_DTYPES, FLOAT_DTYPES
from .._compiler.ir import Node
from .._compiler.shapes import Shape, broadcast_shapes, can_broadcast_to, is_static

_WIDE_INTEGERS = ("int32", "uint32", "int64", "uint64")


class BroadcastWarning(UserWarning):
    """Shapes broadcast in a way that is probably unintended, such as logits (N, 1) against labels (N,)."""


def find_outer_broadcast(logits: Node, labels: Node) -> list[str]:
    """A warning if every prediction would be compared with every label."""
    first, second = logits.shape, labels.shape
    if len(first) == len(second) or not is_static(first + second):
        return []
    if [size for size in first if size != 1] != [size for size in second if size != 1]:
        return []
    result = broadcast_shapes(first, second)
    if prod(result) <= prod(first):
        return []
    return [
        f"'{logits.attributes}' of shape {first} and '{labels.attributes}' of shape {second} broadcast to {result}, so "
        f"every prediction is compared with every label. To compare them one to one, pass "
        f"{labels.attributes}.reshape({first})."
    ]


def find_ambiguous_masks(shape: Shape, *masks: Node | None) -> list[str]:
    """A warning for each (B, H, W) mask or weight on a (B, C, H, W) loss with B = C > 1."""
    if len(shape) < 4 or shape[0] != shape[1] or shape[0] <= 1:
        return []
    return [
        f"'{x.attributes}' of shape {x.shape} is ambiguous for a loss of shape {shape}: it is applied to each channel. "
        f"Reshape it to {(1, *x.shape)} to confirm that, or to {(x.shape[0], 1, *x.shape[1:])} for each sample."
        for x in masks
        if x is not None and x.shape == shape[1:]
    ]


def get_result_dtype(*inputs: Node) -> str:
    floats = {x.dtype for x in inputs if x.dtype in FLOAT_DTYPES}
    if len(floats) == 1:
        return floats.pop()
    return "float64" if "float64" in floats else "float32"


def get_compute_dtype(*inputs: Node) -> str:
    return "float64" if get_result_dtype(*inputs) == "float64" else "float32"


def promote(x: Node, dtype: str) -> Node:
    if x.dtype in COMPLEX_DTYPES:
        raise TypeError(f"the inputs must be real, but got a {x.dtype} tensor. L1Loss accepts complex ones.")
    return F.cast(x if x.dtype in FLOAT_DTYPES else F.stop_gradient(x), dtype)


def compute_error(logits: Node, labels: Node) -> tuple[Node, Node, Node]:
    """The error, the logits and the labels in the compute dtype. Integers are subtracted exactly."""
    dtype = get_compute_dtype(logits, labels)
    x, y = promote(logits, dtype), promote(labels, dtype)
    error = x - y
    dtypes = {logits.dtype, labels.dtype}
    if dtypes.isdisjoint(FLOAT_DTYPES) and not dtypes.isdisjoint(_WIDE_INTEGERS):
        exact = F.cast(promote(logits, "int64") - promote(labels, "int64"), dtype)
        may_wrap = not dtypes.isdisjoint(("int64", "uint64"))
        error = F.select(abs(error) < 2.0**62, exact, error) if may_wrap else exact
    return error, x, y


def validate_broadcast(name: str, x: Node, shape: Shape) -> None:
    if not can_broadcast_to(x.shape, shape):
        raise ValueError(f"'{name}' has shape {x.shape}, which does not broadcast to the loss's shape {shape}.")


def convert_mask(mask: Node | None, shape: Shape) -> Node | None:
    """The bool mask of the elements that are kept."""
    if mask is None:
        return None
    validate_broadcast("mask", mask, shape)
    # Not every device casts bfloat16 to bool.
    return F.stop_gradient(F.cast(F.cast(mask, "float32") if mask.dtype == "bfloat16" else mask, "bool"))


def convert_weight(weight: Node | None, like: Node, valid_mask: Node | None, name: str = "weight") -> Node | None:
    if weight is None:
        return None
    validate_broadcast(name, weight, like.shape)
    return apply_mask(promote(weight, like.dtype), valid_mask)


def apply_mask(x: Node, valid_mask: Node | None) -> Node:
    """Zero where masked. Selecting, unlike multiplying, stops NaN in the value and in the gradient."""
    return x if valid_mask is None else F.select(valid_mask, x, 0)
