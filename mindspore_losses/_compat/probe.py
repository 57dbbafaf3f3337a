"""Looks up MindSpore's private names, and records those that this version lacks."""

from functools import reduce
from importlib import import_module
from typing import Any

import mindspore

VERSION = tuple(map(int, mindspore.__version__.split(".")[:2]))
MISSING_NAMES: list[str] = []


def find_private_name(module_name: str, path: str, default: Any = None) -> Any:
    """The attribute at the dotted `path` of a module, or `default`."""
    try:
        return reduce(getattr, path.split("."), import_module(module_name))
    except (ImportError, AttributeError):
        MISSING_NAMES.append(f"{module_name}.{path}")
        return default
