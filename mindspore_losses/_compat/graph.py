"""Primitives that rely on undocumented behaviour of the graph compiler."""

from collections.abc import Callable
from itertools import count
from typing import Any

from mindspore import ops

from .probe import find_private_name

# The number by which the C++ interfaces of MindSpore name a dtype.
get_type_id = find_private_name("mindspore._c_expression", "typing.type_to_type_id")
MAKE_TUPLE = ops.Primitive("MakeTuple")
# MindSpore takes primitives with equal attributes for the same one.
_serial_numbers = count()


class GradientMarker(ops.Primitive):
    """The identity, with the gradient of a subclass's `get_bprop`. MindSpore erases it once it has differentiated it.

    A Cell with a `bprop` method would not do: it fails under `vmap` and in second derivatives.
    """

    def __init__(self) -> None:
        super().__init__("InsertGradientOf")
        self.add_prim_attr("serial_number", next(_serial_numbers))


class PlannerPrimitive(ops.PrimitiveWithInfer):
    """Runs `plan` while a graph is compiled. Its result, usually a function to call, is a constant of the graph.

    `plan` takes MindSpore's description of each argument: a dict of its dtype, shape and constant value.
    """

    def __init__(self, plan: Callable[..., Any]) -> None:
        super().__init__("PlanLoss")
        self.set_const_prim(True)
        # An export must not be given the function of an earlier run.
        self.add_prim_attr("forbid_reuse_result", True)
        self.add_prim_attr("serial_number", next(_serial_numbers))
        self.plan = plan

    def __infer__(self, *arguments: dict[str, Any]) -> dict[str, Any]:
        return {"dtype": None, "shape": None, "value": self.plan(*arguments)}
