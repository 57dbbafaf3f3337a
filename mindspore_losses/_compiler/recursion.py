"""Recursion over graphs of any depth. Python limits the depth of its own calls."""

from collections.abc import Callable, Generator, Hashable, Iterable
from typing import Any, TypeVar

_Key = TypeVar("_Key", bound=Hashable)
_Value = TypeVar("_Value")


def memoize_iteratively(visit: Callable[[_Key], Generator[_Key, _Value, _Value]]) -> Callable[[_Key], _Value]:
    """A memoized function from a generator in which `(yield key)` stands for a recursive call."""
    results: dict[_Key, _Value] = {}

    def evaluate(root: _Key) -> _Value:
        stack = [] if root in results else [(root, visit(root))]
        result: Any = None
        while stack:
            key, generator = stack[-1]
            try:
                dependency = generator.send(result)
            except StopIteration as stop:
                result = results[key] = stop.value
                stack.pop()
                continue
            result = results.get(dependency)
            if dependency not in results:
                stack.append((dependency, visit(dependency)))
        return results[root]

    return evaluate


def visit_all(keys: Iterable[_Key]) -> Generator[_Key, _Value, tuple[_Value, ...]]:
    """`yield from visit_all(keys)` is a recursive call for each key."""
    values = []
    for key in keys:
        values.append((yield key))
    return tuple(values)
