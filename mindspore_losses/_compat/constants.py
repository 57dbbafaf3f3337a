"""Whether a graph knows a value while it is compiled."""

from typing import Any

from .probe import find_private_name


def _assume_constant(value: Any) -> bool:
    return True


# One of the few primitives that MindSpore evaluates for a value of unknown type. In eager mode it gives True.
is_constant = find_private_name("mindspore.ops.functional", "isconstant", _assume_constant)
