"""The logits of a linear layer, with gradients that a float16 matrix product neither flushes to 0 nor overflows."""

from functools import partial
from typing import NamedTuple

from .._compiler import functions as F
from .._compiler.ir import Node
from .._compiler.sizes import estimate_size

# The bounds on the absolute sum of a row of the logits' gradient, and of a column of the hidden states, after scaling.
# Their product bounds the weight's gradient, and is within float16's range.
_GRADIENT_BOUND, _HIDDEN_BOUND = 256, 128
_MIN_NORM = 1e-30
_MAX_SCALED_ROW_COUNT = 1 << 14


class Precision(NamedTuple):
    # The dtype of the operands of the matrix products.
    dtype: str
    # Whether the products may run in float16, as they do for float32 operands under amp.
    has_narrow_range: bool


def _compute_scale(x: Node, axis: int, bound: float) -> Node:
    """The factor after which the largest absolute sum of `x` along `axis` is `bound`."""
    norms = F.reduce_sum(abs(F.stop_gradient(x)), (axis,))
    return bound / F.maximum(_MIN_NORM, F.reshape(F.reduce_max(norms, None), ()))


def _compute_projection_vjp(
    precision: Precision, grad_table: Node, hidden: Node, weight: Node, *bias: Node
) -> list[Node]:
    """A gradient may be computed ahead of the loss scale, so its magnitude is normalized here."""
    row_count, class_count, _ = grad_table.shape
    gradient_scale = hidden_scale = ones_scale = F.create_constant(1, grad_table.dtype)
    if precision.has_narrow_range:
        gradient_scale = _compute_scale(grad_table, -2, _GRADIENT_BOUND)
        hidden_scale = _compute_scale(hidden, -2, _HIDDEN_BOUND)
        ones_scale *= 2.0 ** -(min(int(estimate_size(row_count)), _MAX_SCALED_ROW_COUNT) // _HIDDEN_BOUND).bit_length()
    gradient = F.reshape(F.cast(grad_table * gradient_scale, precision.dtype), (row_count, class_count))

    def multiply(first: Node, second: Node, scale: Node, transpose_first: bool = False) -> Node:
        product = F.matmul(F.cast(first, precision.dtype), F.cast(second, precision.dtype), transpose_first)
        return F.cast(product, grad_table.dtype) * (1 / scale)

    # A fused sum over the rows could not run row by row with the loss.
    ones = F.broadcast_to(ones_scale, (1, row_count))
    return [
        multiply(gradient, weight, gradient_scale),
        multiply(gradient, hidden * hidden_scale, gradient_scale * hidden_scale, transpose_first=True),
        *(F.reshape(multiply(ones, gradient, gradient_scale * ones_scale), x.shape) for x in bias),
    ]


def compute_logits(hidden: Node, weight: Node, bias: Node | None, precision: Precision) -> Node:
    """`hidden @ weight.T + bias` as a table (tokens, classes, 1) in the dtype of `hidden`."""
    product = F.matmul(F.cast(hidden, precision.dtype), F.cast(weight, precision.dtype), transpose_second=True)
    table = F.cast(F.reshape_like(product, product, (0, 2), 1), hidden.dtype)
    if bias is not None:
        table += F.reshape_like(bias, product, (1, 2), 1)
    primals = (hidden, weight) if bias is None else (hidden, weight, bias)
    return F.custom_vjp(table, partial(_compute_projection_vjp, precision), primals)
