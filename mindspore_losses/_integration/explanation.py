"""Describes how a call is run, for `explain` and for the log."""

from dataclasses import dataclass, field

from .._backends.interface import LossCall
from .._compiler.host_scalars import hoist_host_scalars
from .._compiler.ir import Node, Op, sort_topologically
from .selection import Selection


@dataclass(frozen=True)
class Explanation:
    """How one call of a loss is run. Printing it gives a report."""

    # The loss and the types of its inputs.
    call: str
    # "eager" or "graph".
    mode: str
    # "cuda", "cpu", "native" or "composed", or "none" where `fuse` runs the code as written.
    backend: str
    # The reason of each back end that is preferred to it.
    declined: dict[str, str]
    # What computes the value: generated kernels, which are one pass over memory each, and MindSpore's ops.
    kernels: list[str]
    # What keeps the code of `fuse` or of a `formula` from being fused, with the line that is responsible.
    unfused: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        manner = "as written" if self.backend == "none" else f"on the {self.backend} back end"
        lines = [f"{self.call} runs {manner} in {self.mode} mode."]
        lines += [f"  not fused: {reason}." for reason in self.unfused]
        lines += [f"  {name} declined: {reason}." for name, reason in self.declined.items()]
        return "\n".join([*lines, *(f"  kernel: {kernel}" for kernel in self.kernels)])


def _describe_call(node: Node) -> list[str]:
    function = node.attributes
    if hasattr(function, "program"):
        return list(function.program.describe_kernels())
    if getattr(function, "name", None) == "Squeeze":
        # It only changes the shape.
        return []
    return [str(getattr(function, "name", None) or getattr(function, "__name__", type(function).__name__)).lstrip("_")]


def explain_call(call: LossCall, selection: Selection) -> Explanation:
    backend, target = selection.backend, call.target
    if backend.is_fused and not call.is_static:
        kernels = ["generated for each shape when the graph runs"]
    else:
        graph = backend.lower_composites(selection.call.composite_graph, target)
        lowered = backend.lower(hoist_host_scalars(graph)[0], target)
        calls = [node for node in sort_topologically(lowered.outputs) if node.op is Op.CALL]
        kernels = [kernel for node in calls for kernel in _describe_call(node)]
    types = ", ".join(f"{x.attributes}: {x.dtype}{list(x.shape)}" for x in call.inputs)
    return Explanation(f"{call.config.variant.caller}({types})", target.mode, backend.name, selection.declined, kernels)
