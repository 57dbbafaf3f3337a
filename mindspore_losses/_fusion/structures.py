"""Tuples, lists, dicts and slices with tensors or nodes among their leaves."""

from collections.abc import Callable
from typing import Any, NoReturn

from .errors import TraceError


def reject_mutation(*_: object, **__: object) -> NoReturn:
    raise TraceError("modifies a Python object")


class ReadOnlyList(list[Any]):
    append = clear = extend = insert = pop = remove = reverse = sort = reject_mutation
    __setitem__ = __delitem__ = __iadd__ = __imul__ = reject_mutation


class ReadOnlyDict(dict[Any, Any]):
    clear = pop = popitem = setdefault = update = __setitem__ = __delitem__ = __ior__ = reject_mutation


def get_container_type(value: Any) -> type:
    """`type(value)`, where a read-only container counts as the plain one."""
    return list if type(value) is ReadOnlyList else dict if type(value) is ReadOnlyDict else type(value)


def map_leaves(convert: Callable[[Any], Any], value: Any, is_read_only: bool = False) -> Any:
    """A copy of `value` with each leaf converted."""
    value_type = get_container_type(value)
    if value_type is tuple or value_type is list:
        items = [map_leaves(convert, item, is_read_only) for item in value]
        return tuple(items) if value_type is tuple else ReadOnlyList(items) if is_read_only else items
    if value_type is dict:
        entries = {key: map_leaves(convert, item, is_read_only) for key, item in value.items()}
        return ReadOnlyDict(entries) if is_read_only else entries
    if value_type is slice:
        return slice(*map_leaves(convert, (value.start, value.stop, value.step)))
    return convert(value)


def get_leaves(value: Any, leaf_type: type = object) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return [leaf for leaf in leaves if issubclass(type(leaf), leaf_type)]


def format_structure(value: Any, format_leaf: Callable[[Any], str]) -> str:
    """Python source that builds `value`."""
    value_type = type(value)
    if value_type is tuple or value_type is list:
        items = "".join(f"{format_structure(item, format_leaf)}, " for item in value)
        return f"({items})" if value_type is tuple else f"[{items}]"
    if value_type is dict:
        pairs = (f"{format_leaf(key)}: {format_structure(item, format_leaf)}" for key, item in value.items())
        return f"{{{', '.join(pairs)}}}"
    if value_type is slice:
        return f"slice{format_structure((value.start, value.stop, value.step), format_leaf)}"
    return format_leaf(value)
