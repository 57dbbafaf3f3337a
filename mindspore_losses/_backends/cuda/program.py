"""A graph as a sequence of kernel launches."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..._compiler.ir import Graph
from ..._compiler.loop_ir import Workspace
from ..._compiler.scheduler import SchedulerOptions, create_schedule
from .driver import get_current_device
from .partitioning import partition_schedule
from .planning import plan_launch

# Recomputing an exponential is cheaper than storing it. `partitioning` splits rows that are too long for one block.
_SCHEDULER_OPTIONS = SchedulerOptions(max_private_size=1 << 20, stores_costly_values=False)


class Program:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._nests = partition_schedule(create_schedule(graph, _SCHEDULER_OPTIONS))
        workspace, workspace_index = Workspace(), len(graph.inputs) + len(graph.outputs)
        self.launches = [plan_launch(nest, workspace, workspace_index) for nest in self._nests]
        self.workspace_bytes = workspace.byte_count

    def describe_kernels(self) -> list[str]:
        """One line for each pass over memory. A kernel that only combines partial results is not one."""
        return [nest.describe() for nest in self._nests if not nest.is_epilogue] or [self._nests[0].describe()]

    @cached_property
    def _record(self) -> NDArray[np.uint64]:
        from .launcher import create_launch_record

        return create_launch_record(self.launches, get_current_device())

    @property
    def address(self) -> int:
        """The host address of the launch record. The first access compiles and loads the kernels."""
        return int(self._record.ctypes.data)
