"""Everything about the process and the call that decides how a loss is compiled."""

from typing import NamedTuple


class Target(NamedTuple):
    """Built once for a call. Back ends read no such state from anywhere else, so it is a complete cache key."""

    # "CPU", "GPU" or "Ascend".
    device: str
    # "eager" or "graph".
    mode: str
    # The back ends that may run besides the composed one, or None for all.
    allowed_backends: tuple[str, ...] | None = None
    # Whether the graph leaves the process, through an export or MindSpore's compile cache, or is recorded by a trace.
    is_exporting: bool = False
    is_cached_on_disk: bool = False
    is_tracing: bool = False
    # Whether semi-auto or auto parallel shards the graph.
    is_sharded: bool = False
    # The number of data-parallel ranks, for a loss with `across_ranks`.
    world_size: int = 1
    # The dtype to which an enclosing Cell's `to_float` casts the inputs.
    autocast_dtype: str | None = None
    # Whether amp's level 'auto' applies.
    has_amp_strategy: bool = False
    # 0 without an eager gradient, 1 under one, and 2 under nested ones. A graph can be compiled under one too.
    eager_grad_order: int = 0
    # Whether the chip precedes the Ascend 910B. It then saturates instead of giving inf and NaN, and has fewer kernels.
    has_legacy_ascend_chip: bool = False
    # Whether the user has opted in to generated CUDA kernels.
    is_cuda_enabled: bool = False
    # Whether MindSpore must be able to differentiate the lowered ops. `lower_graph` sets it for its own rules.
    needs_differentiable_ops: bool = False
