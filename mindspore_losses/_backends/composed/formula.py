"""Calls a user's `formula` method on tensors."""

from typing import Any

import mindspore
from mindspore import Tensor, ops

from ..._compiler.ir import Node
from ..interface import OWNER
from ..target import Target
from .primitives import call_like


def _call_formula(owner: Any, error: Tensor, logits: Tensor, labels: Tensor) -> Tensor:
    return owner.formula(error, logits, labels)


def _fill_masked(x: Tensor, valid_mask: Tensor, index: Tensor, default: float) -> Tensor:
    values = ops.broadcast_to(x, ops.shape(valid_mask))
    kept = ops.gather(ops.reshape(values, (-1,)), index, 0)
    has_kept = ops.gather(ops.reshape(valid_mask, (-1,)), index, 0)
    fill = ops.stop_gradient(ops.select(has_kept, kept, ops.zeros_like(kept) + default))
    return ops.select(valid_mask, values, ops.broadcast_to(fill, ops.shape(valid_mask)))


def _call_masked_formula(owner: Any, error: Tensor, logits: Tensor, labels: Tensor, valid_mask: Tensor) -> Tensor:
    """Masked elements repeat a kept one. With zeros, scale / labels would give `scale` a NaN gradient."""
    if ops.size(error) == 0:
        return owner.formula(error, logits, labels)
    valid_mask = ops.broadcast_to(valid_mask, ops.shape(error))
    index = ops.argmax(ops.cast(ops.reshape(valid_mask, (-1,)), mindspore.float32), 0)
    # If nothing is kept, these values lie inside the domain of the usual formulas.
    return owner.formula(
        _fill_masked(error, valid_mask, index, 0.25),
        _fill_masked(logits, valid_mask, index, 0.75),
        _fill_masked(labels, valid_mask, index, 0.5),
    )


def lower_formula(node: Node, target: Target) -> Node:
    return call_like(node, _call_formula if len(node.inputs) == 3 else _call_masked_formula, OWNER, *node.inputs)
