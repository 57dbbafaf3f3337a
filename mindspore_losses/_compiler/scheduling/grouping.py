"""Partitions tasks into groups that share a pass over memory, and each group into stages."""

from collections import defaultdict
from math import prod

from ..dtypes import PACKED_SIGN
from ..loop_ir import Buffer
from ..shapes import Shape
from .expressions import Task, View

# Negative axes.
Axes = frozenset[int]


def _find_equal_axes(first: Shape, second: Shape) -> Axes:
    return frozenset(axis for axis in range(-min(len(first), len(second)), 0) if first[axis] == second[axis] > 1)


def _find_local_axes(view: View) -> Axes:
    """The axes on which a read through `view` stays at the index where the element was written."""
    return _find_equal_axes(view.shape, view.buffer.shape) if view.preserves_axes else frozenset()


def _is_flat(task: Task) -> bool:
    is_contiguous = task.expression.is_reshapable and task.expression.shape in ((), task.shape)
    return is_contiguous and task.target.is_whole_buffer and (not task.reduction or not task.target.shape)


def _uses_packed_signs(task: Task) -> bool:
    return any(view.buffer.dtype == PACKED_SIGN for view in (task.target, *task.expression.reads))


class Dependencies:
    def __init__(self, tasks: list[Task]) -> None:
        writers: dict[Buffer, list[Task]] = defaultdict(list)
        self.producers: dict[Task, list[Task]] = {task: [] for task in tasks}
        # Each consumer with the axes on which it reads locally.
        self.consumers: dict[Task, list[tuple[Task, Axes]]] = {task: [] for task in tasks}
        # The arrays that each task reads, directly or through its producers.
        self.sources: dict[Task, set[Buffer]] = {}
        for task in tasks:
            self.sources[task] = {view.buffer for view in task.expression.reads if view.shape}
            for view in task.expression.reads:
                for writer in writers.get(view.buffer, ()):
                    self.sources[task] |= self.sources[writer] if view.shape else set()
                    self.producers[task].append(writer)
                    self.consumers[writer].append((task, _find_local_axes(view)))
            writers[task.target.buffer].append(task)


class TaskGroup:
    def __init__(self, seed: Task, dependencies: Dependencies, max_private_size: int) -> None:
        # In reverse topological order.
        self.tasks: list[Task] = []
        self.shared_axes = _find_equal_axes(seed.shape, seed.shape)
        self._dependencies, self._max_private_size = dependencies, max_private_size
        self._shapes: set[Shape] = set()
        self._sources: set[Buffer] = set()
        self.has_packed_signs = False
        self._add_task(seed)

    def _add_task(self, task: Task) -> None:
        self.tasks.append(task)
        self._shapes.add(task.shape)
        self._sources |= self._dependencies.sources[task]
        self.has_packed_signs |= _uses_packed_signs(task)

    def try_add_task(self, task: Task) -> bool:
        """Adds `task`, whose consumers are all in this group or in later ones, if it can share the pass."""
        edges = [axes for consumer, axes in self._dependencies.consumers[task] if consumer in self.tasks]
        has_same_shape = task.shape in self._shapes
        if not (edges or has_same_shape) and self._sources.isdisjoint(self._dependencies.sources[task]):
            return False
        # Packed signs need a stage with one axis.
        needs_one_axis = self.has_packed_signs or _uses_packed_signs(task)
        if needs_one_axis and (edges or not has_same_shape or not all(map(_is_flat, (task, *self.tasks)))):
            return False
        if edges or not has_same_shape:
            axes = self.shared_axes.intersection(_find_equal_axes(task.shape, self.tasks[0].shape), *edges)
            if not axes or not self._is_worth_sharing(task, axes):
                return False
            self.shared_axes = axes
        self._add_task(task)
        return True

    def _is_worth_sharing(self, task: Task, axes: Axes) -> bool:
        largest_size = max(map(prod, self._shapes))
        # A small table, such as class weights, must not make the batch axis private.
        is_small_table = prod(task.shape) < largest_size and not self._dependencies.producers[task]
        if is_small_table and min(self.shared_axes) not in axes:
            return False
        return max(largest_size, prod(task.shape)) <= self._max_private_size * prod(task.shape[axis] for axis in axes)

    def find_stages(self) -> list[list[Task]]:
        """Tasks of one shape and one dependency level share a stage, unless they reduce different axes."""
        if len(self.tasks) == 1:
            return [self.tasks]
        stages: dict[tuple[int, Shape, tuple[bool, ...]], list[Task]] = {}
        levels = self._assign_levels()
        for task in sorted(self.tasks, key=lambda task: (levels[task], not task.reduction)):
            key = (levels[task], task.shape, task.reduced)
            if not task.reduction:
                key = next((other for other in stages if other[:2] == key[:2]), key)
            stages.setdefault(key, []).append(task)
        return list(stages.values())

    def _assign_levels(self) -> dict[Task, int]:
        earliest: dict[Task, int] = {}
        for task in reversed(self.tasks):
            earliest[task] = max((earliest.get(x, -1) + 1 for x in self._dependencies.producers[task]), default=0)
        consumers = {task: [x for x, _ in self._dependencies.consumers[task] if x in earliest] for task in self.tasks}
        levels: dict[Task, int] = {}
        for task in sorted(self.tasks, key=lambda task: (bool(consumers[task]), -earliest[task])):
            latest = min((levels[x] - 1 for x in consumers[task]), default=len(self.tasks))
            # A level that already has a stage of this shape saves a loop.
            existing = [n for x, n in levels.items() if x.shape == task.shape and earliest[task] <= n <= latest]
            levels[task] = min(existing, default=earliest[task])
        return levels


def find_groups(tasks: list[Task], max_private_size: int) -> list[TaskGroup]:
    """Groups in execution order.

    They are formed from the outputs backward, smallest task first. A loss's sum is thereby delayed into the pass that
    writes the gradient, even when that pass must wait for a denominator.
    """
    dependencies = Dependencies(tasks)
    remaining = dict.fromkeys(reversed(tasks))
    groups = []

    def is_ready(task: Task) -> bool:
        return not any(consumer in remaining for consumer, _ in dependencies.consumers[task])

    while remaining:
        seed = min(filter(is_ready, remaining), key=lambda task: prod(task.shape))
        del remaining[seed]
        group, previous_count = TaskGroup(seed, dependencies, max_private_size), 0
        while previous_count < len(group.tasks):
            previous_count = len(group.tasks)
            for task in list(remaining):
                if is_ready(task) and group.try_add_task(task):
                    del remaining[task]
        groups.append(group)
    return groups[::-1]
