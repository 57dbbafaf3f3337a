"""The CTC ops as calls of MindSpore's kernels, which every device has."""

from mindspore import ops

from ..._compat.kernels import get_kernel_class
from ..._compiler import functions as F
from ..._compiler.ir import Node, Op
from ..target import Target
from .primitives import call_like, get_primitive


def lower_ctc(node: Node, target: Target) -> Node:
    blank, zero_infinity = node.attributes
    if node.op is Op.CTC_GRADIENT:
        return call_like(
            node, get_primitive(get_kernel_class("CTCLossV2Grad"), blank, "none", zero_infinity), *node.inputs
        )
    # The loss and the forward variables are two results of one call.
    results = F.call(get_primitive(ops.CTCLossV2, blank, "none", zero_infinity), *node.inputs[:4])
    return F.get_item(results, int(node.op is Op.CTC_ALPHA), node.shape, node.dtype)
