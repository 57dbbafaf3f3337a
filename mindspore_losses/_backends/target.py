"""Everything about the process and the call that decides how a loss is compiled."""

from math import inf
from typing import NamedTuple

from .._compiler.ir import RankGroup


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
    # MindSpore's name of the Ascend chip, or "" for an unknown chip and for other devices.
    chip: str = ""
    # Whether the user has opted in to generated CUDA kernels.
    is_cuda_enabled: bool = False
    # Whether MindSpore may compile the ops with Ascend's graph engine, GE, which lacks many kernels.
    may_use_graph_engine: bool = False
    # An interval that holds the value of every OPTION node.
    option_bounds: tuple[float, float] = (-inf, inf)
    # The ranks that share the vocabulary, for a loss with `vocab_group`. None for a single rank.
    vocab_group: RankGroup | None = None
    # Whether MindSpore must be able to differentiate the lowered ops. `lower_graph` sets it for its own rules.
    needs_differentiable_ops: bool = False

    @property
    def executor(self) -> str:
        """What runs the ops: "eager", "graph" for a graph that runs kernel by kernel, or "GE"."""
        return "GE" if self.may_use_graph_engine else self.mode

    @property
    def has_legacy_ascend_chip(self) -> bool:
        """Whether the chip precedes the Ascend 910B. It then saturates instead of giving inf and NaN."""
        return self.chip == "ascend910" or self.chip.startswith("ascend310")
