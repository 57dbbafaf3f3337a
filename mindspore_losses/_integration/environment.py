"""Reads the state of the process into a `Target`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import mindspore
from mindspore import communication

from .._backends.target import Target
from .._compat import amp, ascend, autograd, context
from .._compat.probe import MISSING_NAMES
from .._compiler.ir import RankGroup
from .._definitions.spec import LossVariant

# Set by `use_backends`. It is not a context variable, since MindSpore may infer a graph on another thread.
_allowed_backends: tuple[str, ...] | None = None


@contextmanager
def use_backends(*names: str) -> Iterator[None]:
    """Restrict dispatch to these back ends and the composed one, for tests and benchmarks."""
    global _allowed_backends
    previous, _allowed_backends = _allowed_backends, names
    try:
        yield
    finally:
        _allowed_backends = previous


def _get_world_size(variant: LossVariant, is_sharded: bool) -> int:
    options = variant.static_options
    is_requested = options.get("across_ranks") and options.get("reduction", "mean") not in ("sum", "none")
    # A sharded graph already describes the whole batch.
    if not is_requested or is_sharded or not context.is_communication_initialized():
        return 1
    return int(communication.get_group_size())


def _get_vocab_group(variant: LossVariant) -> RankGroup | None:
    name = variant.static_options.get("vocab_group")
    if name is None:
        return None
    if not context.is_communication_initialized():
        raise ValueError(f"For {variant.caller}, vocab_group={name!r} requires `mindspore.communication.init()` first.")
    group = RankGroup(name, int(communication.get_rank(name)), int(communication.get_group_size(name)))
    return group if group.size > 1 else None


def _get_eager_grad_order(grad_count: int) -> int:
    if not autograd.is_grad_enabled():
        return 0
    # A recording whose start was not found may be nested too. MindSpore's own differentiation serves every order.
    return 1 if grad_count == 1 and not MISSING_NAMES else 2


def is_cuda_enabled() -> bool:
    return os.environ.get("MINDSPORE_LOSSES_CUDA") == "1"


def create_target(variant: LossVariant, mode: str, is_amp_probe_cast: bool | None = None) -> Target:
    """`is_amp_probe_cast` is None unless a graph is being compiled."""
    is_graph = mode == "graph"
    is_exporting, is_tracing = is_graph and context.is_exporting(), context.is_tracing()
    autocast_dtype, grad_count = context.inspect_call_stack()
    is_sharded = mindspore.get_auto_parallel_context("parallel_mode") not in ("stand_alone", "data_parallel")
    device = mindspore.get_context("device_target")
    return Target(
        device,
        mode,
        () if os.environ.get("MINDSPORE_LOSSES_FUSED") == "0" else _allowed_backends,
        is_exporting,
        is_graph and _is_compile_cache_enabled(),
        is_tracing,
        is_sharded,
        _get_world_size(variant, is_sharded),
        # In a graph, MindSpore casts the inputs. Dispatch adds the cast that bytecode capture omits.
        None if is_graph else autocast_dtype,
        bool(is_amp_probe_cast) if is_graph else amp.has_amp_strategy(),
        _get_eager_grad_order(grad_count),
        ascend.get_chip() if device == "Ascend" else "",
        device == "GPU" and is_cuda_enabled(),
        # The back end of an export or a trace is chosen later.
        device == "Ascend"
        and (is_exporting or is_tracing or (is_graph and ascend.may_use_graph_engine(is_amp_probe_cast is not None))),
        vocab_group=_get_vocab_group(variant),
    )


def _is_compile_cache_enabled() -> bool:
    return mindspore.get_context("enable_compile_cache") is True or os.environ.get("MS_COMPILER_CACHE_ENABLE") == "1"
