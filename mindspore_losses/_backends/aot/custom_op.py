"""The op for a program with static shapes."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import mindspore
from mindspore import ops

from ..._compiler.dtypes import PACKED_SIGN, get_storage_bytes
from ..._compiler.ir import Graph, Node
from ..._compiler.shapes import Shape
from ..dtypes import MINDSPORE_DTYPES, NAMES_BY_DTYPE
from .launch import BufferSlice, Launch, Program, find_trampoline

TensorType = tuple[Shape, str]

_serial_numbers = count()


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


class AotOp(ops.Custom):
    """An op that `trampoline.c` runs. After the outputs that its user reads come a workspace and the launch handle."""

    def __init__(self, has_dynamic_shapes: bool = False) -> None:
        shapes = None if has_dynamic_shapes else ()
        super().__init__(f"{find_trampoline()}:run_loss", out_shape=shapes, out_dtype=(), func_type="aot")
        self.add_prim_attr("multi_output", True)
        self.add_prim_attr("reg_op_name", "Custom")
        # MindSpore takes ops with equal attributes for the same op.
        self.add_prim_attr("serial_number", next(_serial_numbers))

    @staticmethod
    def describe_outputs(output_types: Sequence[TensorType]) -> dict[str, Any]:
        # With a plain dtype, an output of shape () would be a Python number.
        dtypes = tuple(mindspore.dtype.TensorType(MINDSPORE_DTYPES[dtype]) for _, dtype in output_types)
        return {"shape": tuple(shape for shape, _ in output_types), "dtype": dtypes, "value": None}


class ProgramOp(AotOp):
    def __init__(self, definition: Graph, workspace_bytes: int) -> None:
        """`definition` is the graph before decomposition, which can still be differentiated."""
        super().__init__()
        self.definition, self.workspace_bytes = definition, max(1, workspace_bytes)
        self.output_types = [*map(get_tensor_type, definition.outputs), ((self.workspace_bytes,), "uint8")]
        self.launch = Launch(None, [BufferSlice(0)] * (len(definition.inputs) + len(self.output_types)))

    @property
    def program(self) -> Program | None:
        return self.launch.program

    def set_program(self, program: Program) -> None:
        """`program` has the definition's inputs. It may omit the last outputs, which then stay unwritten."""
        input_count = len(self.definition.inputs)
        indices = [*range(input_count + len(program.graph.outputs)), input_count + len(self.definition.outputs)]
        self.launch.set_program(program, list(map(BufferSlice, indices)))

    def set_bprop_factory(self, create_bprop: Callable[[], Callable[..., Any]]) -> None:
        self.get_bprop = create_bprop

    def __infer__(self, *arguments: dict[str, Any]) -> dict[str, Any]:
        actual, expected = (
            list(map(parse_inferred_type, arguments)),
            list(map(get_tensor_type, self.definition.inputs)),
        )
        if actual != expected:
            raise ValueError(f"A generated kernel expects inputs of the types {expected}, but got {actual}.")
        return self.describe_outputs([*self.output_types, (self.launch.handle_shape, "uint8")])
