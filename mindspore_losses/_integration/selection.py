"""Chooses the back end of a call."""

import logging
from functools import cache
from typing import NamedTuple

from .._backends.generated import GeneratedBackend
from .._backends.interface import Backend, LossCall
from .._backends.registry import BACKENDS, COMPOSED
from .._compat.probe import MISSING_NAMES
from .._compat.versions import find_self_check_failure
from .._compiler.chunked_map import contains_chunked_map
from .._compiler.ir import Graph, Op, sort_topologically
from .._compiler.ops import OP_INFOS
from .graph import plan_graph_gradients
from .graph_kernels import get_dynamic_fallback_reason

logger = logging.getLogger("mindspore_losses")


class Selection(NamedTuple):
    backend: Backend
    # The reason of each preferred back end.
    declined: dict[str, str]
    # Whether MindSpore differentiates the composed graph, instead of running the IR's VJP.
    uses_mindspore_autodiff: bool
    # The call as the back end takes it.
    call: LossCall


@cache
def _report_incompatibility() -> str | None:
    reason = (
        f"this version of MindSpore lacks {', '.join(MISSING_NAMES)}" if MISSING_NAMES else find_self_check_failure()
    )
    if reason:
        logger.warning("Losses run as composed graphs, since %s.", reason)
    return reason


def _get_autodiff_reason(call: LossCall) -> str | None:
    """Why the call cannot have a custom gradient."""
    target = call.target
    if reason := _report_incompatibility():
        return reason
    if target.is_exporting:
        return "the graph is being exported"
    if target.is_tracing:
        return "a trace records only MindSpore's ops"
    if target.is_sharded:
        return "only MindSpore's ops can be sharded"
    if target.eager_grad_order > 1:
        return "nested eager gradients need MindSpore's ops"
    for node in sort_topologically(call.graph.outputs):
        if node.op is Op.FORMULA:
            return "the formula cannot be traced"
        if node.dtype.startswith("complex"):
            return "an input is complex"
        if OP_INFOS[node.op].vjps is None and node.op is not Op.CONCAT and call.is_static:
            return f"{node.op.name} has no VJP"
    return None


def _get_run_time_size_reason(backend: Backend, call: LossCall) -> str | None:
    """Gradients are lowered long after a back end is chosen, so this lowers them once to see that they can be."""
    call = call.with_run_time_sizes
    if not call.is_static:
        return "a rank is dynamic"
    try:
        if reason := backend.get_fallback_reason(call, call.target):
            return reason
        plan = plan_graph_gradients(call, backend)
        gradients = tuple(x for x in plan.gradients if x is not None)
        backend.lower(Graph(call.inputs, plan.forward.outputs + gradients), call.target)
    except (TypeError, ValueError) as error:
        return f"it needs the value of a dynamic size ({error})"
    return None


def _needs_run_time_sizes(backend: Backend, call: LossCall) -> bool:
    """A loss that is one generated program is planned for each set of shapes instead."""
    return not call.is_static and (not isinstance(backend, GeneratedBackend) or contains_chunked_map(call.graph))


def _get_fallback_reason(backend: Backend, call: LossCall, autodiff_reason: str | None) -> str | None:
    """Why the back end cannot run the call with the package's own gradients."""
    target = call.target
    if target.allowed_backends is not None and backend.name not in (*target.allowed_backends, COMPOSED.name):
        return "it is not selected" if target.allowed_backends else "MINDSPORE_LOSSES_FUSED=0 turns it off"
    if isinstance(backend, GeneratedBackend):
        reason = backend.get_fallback_reason(call, target) or autodiff_reason
        reason = reason or (None if call.is_static else get_dynamic_fallback_reason(call))
        return reason or (_get_run_time_size_reason(backend, call) if _needs_run_time_sizes(backend, call) else None)
    if _is_under_eager_grad(call):
        return "an eager gradient of a graph needs its inputs saved"
    if call.is_static:
        return autodiff_reason or backend.get_fallback_reason(call, target)
    return autodiff_reason or _get_run_time_size_reason(backend, call)


def _is_under_eager_grad(call: LossCall) -> bool:
    # MindSpore's autodiff would keep the whole of what a chunked map computes in chunks.
    return call.target.mode == "graph" and call.target.eager_grad_order > 0 and not contains_chunked_map(call.graph)


def select_backend(call: LossCall) -> Selection:
    """The first back end that takes the call."""
    autodiff_reason = _get_autodiff_reason(call)
    declined: dict[str, str] = {}
    for backend in BACKENDS:
        reason = _get_fallback_reason(backend, call, autodiff_reason)
        if reason is None:
            is_named = _needs_run_time_sizes(backend, call)
            return Selection(backend, declined, False, call.with_run_time_sizes if is_named else call)
        if backend is not COMPOSED:
            declined[backend.name] = reason
    return Selection(COMPOSED, declined, True, call)
