"""A primitive that runs Python code while a graph is compiled, and gives the function that the graph then calls."""

from collections.abc import Callable
from itertools import count
from typing import Any

from mindspore import ops

_serial_numbers = count()


class PlannerPrimitive(ops.PrimitiveWithInfer):
    """`plan` takes MindSpore's description of each argument: a dict of its dtype, shape and constant value."""

    def __init__(self, plan: Callable[..., Any]) -> None:
        super().__init__("PlanLoss")
        self.set_const_prim(True)
        # An export must not be given the function of an earlier run.
        self.add_prim_attr("forbid_reuse_result", True)
        self.add_prim_attr("serial_number", next(_serial_numbers))
        self.plan = plan

    def __infer__(self, *arguments: dict[str, Any]) -> dict[str, Any]:
        return {"dtype": None, "shape": None, "value": self.plan(*arguments)}
