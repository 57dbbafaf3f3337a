"""The MindSpore op that runs a program."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mindspore
from mindspore import Tensor, ops

from ..._compat.tensors import create_payload_array
from ..._compiler import functions as F
from ..._compiler.dtypes import PACKED_SIGN, get_storage_bytes
from ..._compiler.ir import Graph, Node
from ..dtypes import MINDSPORE_DTYPES, NAMES_BY_DTYPE
from .launch import BufferSlice, Launch, Program, find_trampoline
from .resolver import Resolver, Shapes, Specialization, TensorType, install_callback


def get_tensor_type(node: Node) -> TensorType:
    """The type of the tensor that holds a node."""
    if node.dtype == PACKED_SIGN:
        return (get_storage_bytes(node.shape, node.dtype),), "uint8"
    return node.shape, node.dtype


def parse_inferred_type(argument: dict[str, Any]) -> TensorType | None:
    """The type of an argument of `__infer__`, or None if it is not a tensor."""
    if not isinstance(argument["dtype"], mindspore.dtype.TensorType):
        return None
    dtype = argument["dtype"].element_type()
    return tuple(argument["shape"]), NAMES_BY_DTYPE.get(dtype, str(dtype))


def _widen_scalar_shapes(specialize: Callable[[Shapes], Specialization], shapes: Shapes) -> Specialization:
    specialization = specialize(shapes)
    return specialization._replace(output_shapes=[shape or (1,) for shape in specialization.output_shapes])


class AotOp(ops.Custom):
    """An op that `trampoline.c` runs. Its buffers are its inputs, its outputs and a workspace.

    In a graph its types are inferred through the trampoline as well. MindSpore compiles a graph that holds Python
    code again at run time, and then aborts on an op that has only `__infer__`.
    """

    # For a program with static shapes, its graph before decomposition, which can still be differentiated.
    definition: Graph | None = None

    def __init__(
        self, inputs: Sequence[Node], outputs: Sequence[Node], specialize: Callable[[Shapes], Specialization], mode: str
    ) -> None:
        is_graph = mode == "graph"
        super().__init__(f"{find_trampoline()}:run_loss", *[None if is_graph else ()] * 2, func_type="aot")
        install_callback()
        output_types = list(map(get_tensor_type, outputs))
        if is_graph:
            # Inferred that way, an output of shape () would be a Python number.
            output_types = [(shape or (1,), dtype) for shape, dtype in output_types]
            specialize = partial(_widen_scalar_shapes, specialize)
        self.resolver = Resolver(list(map(get_tensor_type, inputs)), output_types, specialize)
        self.resolver.is_initialized = not is_graph
        self.add_prim_attr("multi_output", True)
        self.add_prim_attr("reg_op_name", "Custom")
        # MindSpore takes ops with equal attributes for the same op. A negative number needs no initialization.
        self.add_prim_attr("serial_number", self.resolver.serial_number * (1 if is_graph else -1))
        if is_graph:
            # A compiled graph keeps only the attributes of this object, so they must keep the programs alive.
            self.add_prim_attr("resolver_owner", Tensor.from_numpy(create_payload_array(self.resolver)))

    def create_call(self, arguments: Sequence[Node], outputs: Sequence[Node]) -> list[Node]:
        results, types = F.call(self, *arguments), self.resolver.output_types
        items = [F.get_item(results, index, x.shape or types[index][0], x.dtype) for index, x in enumerate(outputs)]
        return [F.reshape(item, x.shape) for item, x in zip(items, outputs, strict=True)]

    def set_bprop_factory(self, create_bprop: Callable[[], Callable[..., Any]]) -> None:
        self.get_bprop = create_bprop

    def __infer__(self, *arguments: dict[str, Any]) -> dict[str, Any]:
        resolver, actual = self.resolver, list(map(parse_inferred_type, arguments))
        if actual != resolver.input_types:
            raise resolver.create_type_error(actual)
        shapes = resolver.get_entry(tuple(shape for shape, _ in resolver.input_types)).shapes
        dtypes = (mindspore.dtype.TensorType(MINDSPORE_DTYPES[dtype]) for _, dtype in resolver.output_types)
        return {"shape": tuple(shapes), "dtype": tuple(dtypes), "value": None}


def create_program_op(definition: Graph, program: Program, mode: str) -> AotOp:
    """The op of a program with static shapes."""
    buffers = list(map(BufferSlice, range(len(definition.inputs) + len(definition.outputs) + 1)))
    shapes = [get_tensor_type(x)[0] for x in definition.outputs]
    specialization = Specialization(shapes, program.workspace_bytes, partial(Launch, program, buffers))
    op = AotOp(definition.inputs, definition.outputs, lambda _: specialization, mode)
    op.definition, op.program = definition, program
    if mode == "eager":
        # MindSpore infers and launches on other threads, where an error would come late.
        op.resolver.get_entry(tuple(get_tensor_type(x)[0] for x in definition.inputs))
    return op
