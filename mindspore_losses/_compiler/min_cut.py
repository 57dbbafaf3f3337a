"""A minimum vertex cut of a directed acyclic graph."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping
from math import inf
from typing import Any, TypeVar

_Vertex = TypeVar("_Vertex", bound=Hashable)
_SOURCE, _SINK = "source", "sink"


def _search_residual_network(capacities: Mapping[Any, Mapping[Any, float]]) -> dict[Any, Any]:
    """The parent of each vertex that can be reached from the source."""
    parents: dict[Any, Any] = {_SOURCE: None}
    queue: deque[Any] = deque([_SOURCE])
    while queue and _SINK not in parents:
        tail = queue.popleft()
        for head, capacity in capacities[tail].items():
            if capacity > 0 and head not in parents:
                parents[head] = tail
                queue.append(head)
    return parents


def find_min_cut(
    costs: Mapping[_Vertex, float],
    edges: Iterable[tuple[_Vertex, _Vertex]],
    sources: Iterable[_Vertex],
    sinks: Iterable[_Vertex],
) -> list[_Vertex]:
    """The cheapest vertices that block every path from `sources` to `sinks`. Ties go to the earliest cut."""
    capacities: dict[Any, dict[Any, float]] = defaultdict(dict)
    # Each vertex is an edge from its entry (0) to its exit (1).
    arcs: list[tuple[Any, Any, float]] = [((vertex, 0), (vertex, 1), cost) for vertex, cost in costs.items()]
    arcs += [((tail, 1), (head, 0), inf) for tail, head in edges]
    arcs += [(_SOURCE, (vertex, 0), inf) for vertex in sources] + [((vertex, 1), _SINK, inf) for vertex in sinks]
    for tail, head, capacity in arcs:
        capacities[tail][head], capacities[head][tail] = capacity, 0
    while _SINK in (parents := _search_residual_network(capacities)):
        path, head = [], _SINK
        while head != _SOURCE:
            path.append((parents[head], head))
            head = parents[head]
        flow = min(capacities[tail][head] for tail, head in path)
        for tail, head in path:
            capacities[tail][head] -= flow
            capacities[head][tail] += flow
    return [vertex for vertex in costs if (vertex, 0) in parents and (vertex, 1) not in parents]
