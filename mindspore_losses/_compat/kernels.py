"""Primitives that MindSpore does not export."""

from typing import Any

from mindspore import ops

from .probe import VERSION, find_private_name

DynamicBroadcastGradientArgs = find_private_name("mindspore.ops.operations._inner_ops", "DynamicBroadcastGradientArgs")
AbsGrad = find_private_name("mindspore.ops.operations._grad_ops", "AbsGrad")
ReluGrad = find_private_name("mindspore.ops.operations._grad_ops", "ReluGrad")
DynamicBroadcastTo = find_private_name("mindspore.ops.operations._inner_ops", "DynamicBroadcastTo")
# In 2.7, the eager derivative of ReluGrad is 0 when its gate is the result of another op.
IS_RELU_GRAD_DIFFERENTIABLE = VERSION >= (2, 10)

# The primitives that MindSpore generates from its op definitions, and that the back ends call by name.
_KERNEL_NAMES = """
    BCEWithLogitsLoss BinaryCrossEntropy BinaryCrossEntropyGrad BinaryCrossEntropyWithLogitsBackward ClampScalar
    ClampTensor Clone ConstantPadND Cosh CrossEntropyLossGrad Div Dot GatherD IndexSelect KLDiv L1LossBackwardExt
    L1LossExt LinalgVectorNorm Log1p LogSoftmax LogSoftmaxGrad MSELossExt MSELossGradExt MatMulExt MeanExt NanToNum
    Select Sigmoid SmoothL1Loss SmoothL1LossGrad Softmax SoftmaxBackward SoftplusExt Sub SumExt Tanh
"""
KERNEL_CLASSES = {name: find_private_name("mindspore.ops.auto_generate", name) for name in _KERNEL_NAMES.split()}
KERNEL_CLASSES |= {"KLDivLoss": ops.KLDivLoss, "ReluGrad": ReluGrad}
KERNEL_CLASSES["CTCLossV2Grad"] = find_private_name("mindspore.ops.operations.nn_ops", "CTCLossV2Grad")


def get_kernel_class(name: str) -> Any:
    """The public class stands in for a generated one that this version lacks. Only composed graphs run then."""
    return KERNEL_CLASSES[name] or getattr(ops, name)
