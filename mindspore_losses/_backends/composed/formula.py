"""Calls a user's `formula` method on tensors, and rejects one that is not elementwise."""

from math import inf, nan
from typing import Any

import mindspore
from mindspore import Tensor, ops

from ..._compiler import functions as F
from ..._compiler.ir import Node
from ..._compiler.shapes import DYNAMIC_DIM, DYNAMIC_RANK, Shape, is_static, may_equal
from ..interface import OWNER
from ..target import Target
from .layout import broadcast_like
from .primitives import call_like
from .range_checks import reject_if_out_of_range

_STATISTIC_ERROR = (
    "'formula' must be elementwise under a mask, but masked elements changed the loss of kept ones through a reduction "
    "such as mean, sum, max or norm. Compute that statistic in 'construct', from the kept elements."
)


def _parse_shape(shape: Any) -> Shape:
    """While a graph is compiled, what is dynamic is None."""
    return DYNAMIC_RANK if shape is None else tuple(DYNAMIC_DIM if size is None else size for size in shape)


@ops.constexpr(check=False)
def _validate_formula_shape(error_prefix: str, result_shape: Any, *operand_shapes: Any) -> None:
    result, *operands = map(_parse_shape, (result_shape, *operand_shapes))
    if not any(may_equal(result, shape) for shape in operands):
        raise ValueError(
            f"{error_prefix}'formula' must return one loss for each element of 'error', which has shape {operands[0]}, "
            f"but returned shape {result}. To reduce over axes, pass 'axis'."
        )


def _call_formula(owner: Any, error_prefix: str, error: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    terms = owner.formula(error, logits, labels)
    _validate_formula_shape(error_prefix, ops.shape(terms), ops.shape(error), ops.shape(logits), ops.shape(labels))
    return terms


def _fill_masked(x: Tensor, valid_mask: Tensor, index: Tensor, default: float) -> Tensor:
    values = ops.broadcast_to(x, ops.shape(valid_mask))
    kept = ops.gather(ops.reshape(values, (-1,)), index, 0)
    has_kept = ops.gather(ops.reshape(valid_mask, (-1,)), index, 0)
    fill = ops.stop_gradient(ops.select(has_kept, kept, ops.zeros_like(kept) + default))
    return ops.select(valid_mask, values, ops.broadcast_to(fill, ops.shape(valid_mask)))


def _call_masked_formula(
    owner: Any, error_prefix: str, error: Tensor, logits: Tensor, labels: Tensor, valid_mask: Tensor
) -> Tensor:
    """Masked elements repeat a kept one. With zeros, scale / labels would give `scale` a NaN gradient."""
    if ops.size(error) == 0:
        return owner.formula(error, logits, labels)
    valid_mask = ops.broadcast_to(valid_mask, ops.shape(error))
    index = ops.argmax(ops.cast(ops.reshape(valid_mask, (-1,)), mindspore.float32), 0)
    # If nothing is kept, these values lie inside the domain of the usual formulas.
    return _call_formula(
        owner,
        error_prefix,
        _fill_masked(error, valid_mask, index, 0.25),
        _fill_masked(logits, valid_mask, index, 0.75),
        _fill_masked(labels, valid_mask, index, 0.5),
    )


def _check_independence(node: Node, terms: Node) -> Node:
    """A check that fails where NaN in the masked elements reaches a kept element of the result."""
    *operands, valid_mask = map(F.stop_gradient, node.inputs)
    valid_mask = F.broadcast_like(valid_mask, operands[0])
    probes = (F.select(valid_mask, x, nan) for x in operands)
    probed = F.stop_gradient(call_like(node, _call_formula, OWNER, F.create_literal(node.attributes), *probes))
    terms = F.stop_gradient(terms)
    is_affected = valid_mask & F.not_equal(probed, probed) & F.equal(terms, terms)
    return F.check_range(F.cast(is_affected, "float32"), -inf, 0, node.attributes + _STATISTIC_ERROR)


def lower_formula(node: Node, target: Target) -> Node:
    arguments = (OWNER, F.create_literal(node.attributes), *node.inputs)
    if len(node.inputs) == 3:
        terms = call_like(node, _call_formula, *arguments)
        # A formula of the logits or the labels alone has their shape.
        is_complete = all(x.shape == node.shape and is_static(x.shape) for x in node.inputs)
        return terms if is_complete else call_like(node, broadcast_like, terms, node.inputs[0])
    terms = call_like(node, _call_masked_formula, *arguments)
    # On a 910A, NaN sets the overflow flag, on which loss scaling skips the step.
    return (
        terms
        if target.has_legacy_ascend_chip
        else reject_if_out_of_range(terms, [_check_independence(node, terms)], target)
    )
