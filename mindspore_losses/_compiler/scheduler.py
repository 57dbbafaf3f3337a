"""Schedules a graph with static shapes as loop nests, in as few passes over memory as it can."""

from typing import NamedTuple

from .ir import Graph, Op
from .loop_ir import Buffer, Schedule
from .ops import PRIMITIVE_OPS
from .scheduling.expressions import Expression
from .scheduling.grouping import TaskGroup, find_groups
from .scheduling.lowering import Lowering
from .scheduling.stages import build_group

SCHEDULED_OPS = PRIMITIVE_OPS | {Op.EXPM1, Op.LOG1P, Op.SIGMOID, Op.SOFTPLUS, Op.CORRELATE, Op.CENTRAL_MOMENT}


class SchedulerOptions(NamedTuple):
    """What the scheduler needs to know of a back end."""

    # The most elements that a stage of a group may have for one index of the shared axes.
    max_private_size: int
    # Whether a stage stores a costly value, such as softmax's exponential, that a later stage of its group also needs.
    stores_costly_values: bool
    # Whether a failed range check raises an error, so that one stage need do it. Otherwise it gives NaN to each reader.
    raises_range_errors: bool = False


def _mark_local_buffers(groups: list[TaskGroup]) -> None:
    users: dict[Buffer, TaskGroup | None] = {}
    for group in groups:
        for task in group.tasks:
            for view in (task.target, *task.expression.reads):
                users[view.buffer] = group if users.get(view.buffer, group) is group else None
    for buffer, only_user in users.items():
        buffer.is_local = buffer.index is None and only_user is not None


def create_schedule(graph: Graph, options: SchedulerOptions) -> Schedule:
    """`graph` has nonempty static shapes and only ops in `SCHEDULED_OPS`."""
    lowering = Lowering(graph)
    groups = find_groups(lowering.tasks, options.max_private_size)
    _mark_local_buffers(groups)
    emitted_checks = set[Expression]() if options.raises_range_errors else None
    loops = [build_group(group, options.stores_costly_values, emitted_checks) for group in groups]
    return Schedule(loops, lowering.error_messages)
