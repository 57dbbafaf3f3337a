"""A program that is a Python function, and ops that tell it which of its outputs a graph reads."""

import ctypes
from collections.abc import Callable, Sequence

import numpy as np

from ..._compiler import functions as F
from ..._compiler.ir import Graph, Node
from ..composed.primitives import create_tensor_literal
from .custom_op import AotOp
from .launch import Launch
from .resolver import Specialization, install_callback, register_receiver


class PythonProgram:
    """`function` takes the addresses of the inputs and the outputs. It runs on the host, and calls no MindSpore op."""

    workspace_bytes = 0

    def __init__(
        self, graph: Graph, function: Callable[[Sequence[int]], None], describe: Callable[[], list[str]]
    ) -> None:
        self.graph, self._function, self.describe_kernels = graph, function, describe
        run_address = ctypes.cast(install_callback().run_python, ctypes.c_void_p).value
        self._record = np.array([run_address, register_receiver(self)], np.int64)
        self.address = self._record.ctypes.data

    def run_function(self, buffers_address: int, _: int) -> list[int]:
        count = len(self.graph.inputs) + len(self.graph.outputs)
        self._function(list((ctypes.c_uint64 * count).from_address(buffers_address)))
        return [0]


def observe_use(x: Node, notify: Callable[[], None]) -> Node:
    """`x`. `notify` is called before a graph first runs, if that graph reads the result.

    MindSpore removes an op that nothing depends on, and initializes the others when it builds the graph.
    """
    token = create_tensor_literal([0], "float32")

    def create_launch() -> Launch:
        notify()
        return Launch(None, [])

    op = AotOp([token], [token], lambda _: Specialization([token.shape], 0, create_launch), "graph")
    return F.depend(x, *op.create_call([token], [token]))
