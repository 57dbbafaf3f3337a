"""Sums over the ranks of a job, or of one of its groups."""

from typing import Any

import numpy as np
from mindspore import Tensor, communication, ops

from ..._compiler import functions as F
from ..._compiler.ir import Node
from ..._definitions.vocabulary import FIRST_ORDER_ERROR
from ..target import Target
from .primitives import call_like, create_tensor_literal, get_primitive


def _gather_parts(part: Tensor, rank_one_hot: Tensor, all_reduce: Any) -> Tensor:
    """Every rank's part, along a new last axis. Adding zeros rounds nothing."""
    return all_reduce(ops.expand_dims(part, -1) * rank_one_hot)


def lower_all_reduce(node: Node, target: Target) -> Node:
    (x,), group = node.inputs, node.attributes
    if group is not None and target.needs_differentiable_ops:
        raise NotImplementedError(FIRST_ORDER_ERROR)
    all_reduce = get_primitive(ops.AllReduce, *(() if group is None else (ops.ReduceOp.SUM, group.name)))
    if x.dtype != "float64":
        return call_like(node, all_reduce, x)
    # AllReduce on CPU has no float64, so the value is sent as two float32 parts that are added here.
    rank, size = (communication.get_rank(), target.world_size) if group is None else (group.rank, group.size)
    rank_one_hot = create_tensor_literal(np.arange(size) == rank, "float32")
    high = F.cast(x, "float32")
    low = F.cast(F.stop_gradient(x - F.cast(high, "float64")), "float32")
    first, second = (
        F.cast(call_like(part, _gather_parts, part, rank_one_hot, F.create_literal(all_reduce)), "float64")
        for part in (high, low)
    )
    return call_like(node, get_primitive(ops.ReduceSum), first + second, F.create_literal(-1))
