"""Runs a loss on MindSpore's own loss kernels, with guards that keep the definition's results.

A lowering gives a first-order graph. Higher derivatives, `vmap` and exports use the composed definition.
"""

from collections.abc import Callable

from ..._compiler.ir import Graph, Node, sort_topologically
from ..._definitions import classification, focal, image, linear, probability, regression, segmentation
from ..._definitions.spec import LossSpec
from ..composed import lower_graph
from ..composed.layout import MAX_RANK
from ..interface import LossCall
from ..target import Target
from . import binary, distance, softmax
from .filters import lower_ssim
from .norms import lower_norms
from .op_kernels import select_op_kernels

# Each gives the loss's value, or the reason why the call has no native form.
_LOWERINGS: dict[LossSpec, Callable[[LossCall], Node | str]] = {
    **dict.fromkeys((regression.L1, regression.MSE, regression.SMOOTH_L1, regression.HUBER), distance.lower_distance),
    regression.CHARBONNIER: distance.lower_charbonnier,
    regression.LOG_COSH: distance.lower_log_cosh,
    **dict.fromkeys((regression.RMSE, regression.RELATIVE_L2), lower_norms),
    classification.BCE_WITH_LOGITS: binary.lower_bce_with_logits,
    probability.BINARY_CROSS_ENTROPY: binary.lower_bce,
    probability.KL_DIVERGENCE: binary.lower_kl_divergence,
    focal.SIGMOID_FOCAL: binary.lower_sigmoid_focal,
    **dict.fromkeys(
        (
            classification.CROSS_ENTROPY,
            classification.SOFTMAX_CROSS_ENTROPY,
            focal.SOFTMAX_FOCAL,
            linear.LINEAR_CROSS_ENTROPY,
        ),
        softmax.lower_cross_entropy,
    ),
    segmentation.SOFT_DICE: softmax.lower_soft_dice,
    image.SSIM: lower_ssim,
}


def _lower_loss(call: LossCall) -> Node | str:
    if call.spec not in _LOWERINGS:
        return "no loss kernel of MindSpore makes this loss cheaper"
    if not call.is_static:
        return "the shapes are dynamic"
    if any(x.size == 0 or len(x.shape) > MAX_RANK for x in call.inputs):
        return f"an input is empty or has more than {MAX_RANK} axes"
    nodes = sort_topologically(call.graph.outputs)
    if any(x.dtype in ("float64", "complex64", "complex128") and not x.is_host_scalar for x in nodes):
        return "the kernels compute in float32"
    return _LOWERINGS[call.spec](call)


class NativeBackend:
    name = "native"
    is_fused = False

    def get_fallback_reason(self, call: LossCall, target: Target) -> str | None:
        value = _lower_loss(call)
        return value if isinstance(value, str) else None

    def build_graph(self, call: LossCall, target: Target) -> Graph:
        value = _lower_loss(call)
        assert isinstance(value, Node)
        return Graph(call.inputs, (value,))

    def lower(self, graph: Graph, target: Target) -> Graph:
        return lower_graph(select_op_kernels(graph, target), target)
