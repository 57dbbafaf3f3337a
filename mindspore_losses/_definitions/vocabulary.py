"""A vocabulary whose classes are split over the ranks of a group, in rank order and in equal parts.

Every rank computes the whole loss, so a sum over the ranks has no gradient of its own: each user gives its result a
VJP in closed form. Only a summing collective is needed, on a few values for each token.
"""

from functools import partial
from typing import Any, NoReturn

from .._compiler import functions as F
from .._compiler.ir import CLASS_AXIS, Node, RankGroup
from .options import Option

FIRST_ORDER_ERROR = (
    "A loss with 'vocab_group' has a value and first-order gradients only. It does not support higher derivatives, "
    "jvp, vmap, exports, traces, or graphs that semi-auto or auto parallel shards."
)


def _validate_group_name(name: str, value: Any) -> str | None:
    if value is not None and not isinstance(value, str):
        raise TypeError(f"'{name}' must be None or the name of a communication group, but got {value!r}.")
    return value


# The formula gets it as the `RankGroup` of the call's `Target`.
VOCAB_GROUP = Option("vocab_group", _validate_group_name)


def _reject_gradient(*_: Node) -> NoReturn:
    raise NotImplementedError(FIRST_ORDER_ERROR)


def sum_over_ranks(x: Node, group: RankGroup | None) -> Node:
    return x if group is None else F.custom_vjp(F.all_reduce(x, group), _reject_gradient, (x,))


def find_max_over_ranks(x: Node, group: RankGroup | None) -> Node:
    """For `x` of shape (samples, 1, positions). Each rank writes its own slot of a table of zeros."""
    if group is None:
        return x
    slots = F.select(F.equal(F.create_iota(group.size, "int32"), group.rank), x, 0)
    return F.reduce_max(F.all_reduce(slots, group), (CLASS_AXIS,))


def _sum_gradient(group: RankGroup, grad_output: Node, x: Node) -> tuple[Node]:
    # The CPU's collectives have no bfloat16, and a sum of 16-bit parts would be rounded at each rank.
    wide = grad_output if x.dtype == "float64" else F.cast(grad_output, "float32")
    return (F.cast(sum_over_ranks(wide, group), x.dtype),)


def replicate_input(x: Node, group: RankGroup | None) -> Node:
    """An input that every rank holds whole, and applies to its own classes. Its gradient is the sum of theirs."""
    return x if group is None else F.custom_vjp(x, partial(_sum_gradient, group), (x,))
