"""Conversion between the IR's dtype names and MindSpore's dtypes."""

from typing import Any

import mindspore

from .._compiler.dtypes import DTYPE_NAMES

MINDSPORE_DTYPES: dict[str, Any] = {
    name: getattr(mindspore, "bool_" if name == "bool" else name) for name in DTYPE_NAMES
}
NAMES_BY_DTYPE: dict[Any, str] = {dtype: name for name, dtype in MINDSPORE_DTYPES.items()}
