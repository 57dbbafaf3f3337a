"""Looks up MindSpore's private names, and records those that this version lacks."""

from functools import reduce
from importlib import import_module
from typing import Any

import mindspore

VERSION = tuple(map(int, mindspore.__version__.split(".")[:2]))
MISSING_NAMES: list[str] = []


def require_name_in_code(module_name: str, path: str, name: str) -> None:
    """Record `name` as missing unless the function at `path` uses it, as an attribute or a local variable."""
    code = find_private_name(module_name, f"{path}.__code__")
    if code is not None and name not in (*code.co_names, *code.co_varnames):
        MISSING_NAMES.append(f"{name} in {module_name}.{path}")


def find_private_name(module_name: str, path: str, default: Any = None) -> Any:
    """The attribute at the dotted `path` of a module, or `default`."""
    try:
        return reduce(getattr, path.split("."), import_module(module_name))
    except (ImportError, AttributeError):
        MISSING_NAMES.append(f"{module_name}.{path}")
        return default
