"""Calls of MindSpore's ops that run between the fused parts."""

from collections.abc import Callable
from typing import Any

from .._compiler.ir import Node
from .source import SourceBuilder
from .structures import format_structure

# The ops without state, randomness or side effect, by the number of their leading arguments that may be tensors whose
# values are unknown. Those values decide no shape, and no kernel rejects zeros for them.
_NAMES_BY_OPERAND_COUNT = {
    1: """Sort SortExt .sort .argsort TopK TopkExt .topk CumSum CumsumExt .cumsum CumProd ReduceProd ProdExt .prod
        Round .round Trunc .trunc Erf .erf Erfc .erfc Lgamma Digamma Asinh .asinh Acosh .acosh GeLU Elu SeLU Mish ReLU6
        HSwish HSigmoid Softsign Logit ReverseV2 Roll .roll Triu .triu Tril .tril Pad PadV3 MirrorPad
        AvgPool MaxPool AvgPool3D MaxPool3D AdaptiveAvgPool2D ResizeBilinearV2 ResizeNearestNeighbor ResizeBicubic
        ResizeNearestNeighborV2 UpsampleNearest2D UpsampleBilinear2D .repeat_interleave DepthToSpace SpaceToDepth""",
    2: """MatMul MatMulExt BatchMatMul __matmul__ .matmul .mm Conv2D BiasAdd Cdist GatherNd IndexSelect Xlogy .xlogy
        DivNoNan DivMod FloorDiv __floordiv__ FloorMod __mod__ MultilabelMarginLoss SoftMarginLoss""",
    3: "Dense TensorScatterElements NLLLoss TripletMarginLoss Lerp .lerp",
    0: "Range Arange Eye LinSpace LinSpaceExt",
}
OPERAND_COUNTS = {name: count for count, names in _NAMES_BY_OPERAND_COUNT.items() for name in names.split()}
# The ops whose integer operands are indices. Those of any other op may be divisors.
_INDEXING_NAMES = """Gather GatherD GatherNd IndexSelect .gather __getitem__ OneHot NLLLoss MultilabelMarginLoss
    MultiMarginLoss TensorScatterElements SparseSoftmaxCrossEntropyWithLogits"""
INDEXING_NAMES = frozenset(_INDEXING_NAMES.split())
_SYMBOLS = "add:+ sub:- mul:* truediv:/ floordiv:// mod:% pow:** matmul:@ and:& or:| xor:^ lt:< le:<= gt:> ge:>="
_BINARY_OPERATORS = {"eq": "==", "ne": "!=", **dict(item.split(":") for item in _SYMBOLS.split())}
_OPERATOR_TEMPLATES = {
    **{f"__{name}__": f"{{}} {symbol} {{}}" for name, symbol in _BINARY_OPERATORS.items()},
    "__neg__": "-{}",
    "__invert__": "~{}",
    "__abs__": "abs({})",
}


def describe_operation(name: str) -> str:
    if name == "__getitem__":
        return "a subscript"
    if name in _OPERATOR_TEMPLATES:
        return f"the operator {_OPERATOR_TEMPLATES[name].format('', '').strip()} ({name.strip('_')})"
    return f"Tensor{name}" if name.startswith(".") else name


def create_unfused_function(name: str, callee: Any, args: Any, kwargs: dict[str, Any]) -> Callable[..., Any]:
    """A function of the nodes among the arguments, in their order, that makes the call as the code spells it."""
    builder, parameters = SourceBuilder(), list[str]()

    def format_leaf(value: Any) -> str:
        if not isinstance(value, Node):
            text = builder.format_constant(value)
            return f"({text})" if text.startswith("-") else text
        parameters.append(f"input_{len(parameters)}")
        return parameters[-1]

    def format_index(item: Any) -> str:
        if not isinstance(item, slice):
            return format_structure(item, format_leaf)
        return ":".join("" if bound is None else format_leaf(bound) for bound in (item.start, item.stop, item.step))

    if name == "__getitem__":
        x, index = args
        expression = f"{format_leaf(x)}[{', '.join(map(format_index, index if type(index) is tuple else (index,)))}]"
        return builder.define(parameters, f"return {expression}")
    arguments = [format_structure(value, format_leaf) for value in args]
    arguments += [f"{key}={format_structure(value, format_leaf)}" for key, value in kwargs.items()]
    if name in _OPERATOR_TEMPLATES:
        expression = _OPERATOR_TEMPLATES[name].format(*arguments)
    else:
        function = builder.format_constant(callee) if callee is not None else arguments.pop(0) + name
        expression = f"{function}({', '.join(arguments)})"
    return builder.define(parameters, f"return {expression}")
