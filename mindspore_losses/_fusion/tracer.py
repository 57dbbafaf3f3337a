"""The object that stands for a tensor while code is traced."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import TYPE_CHECKING, Any, NoReturn

from .._backends.dtypes import MINDSPORE_DTYPES
from .._compiler.ir import Node
from .._compiler.shapes import Shape
from .errors import TraceError

if TYPE_CHECKING:
    from .trace import Trace


@dataclass(eq=False)
class Storage:
    """The memory that a tensor may share with its views."""

    # Whether code outside the trace can read it.
    is_external: bool = False
    is_overwritten: bool = False


def _create_operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def apply_operator(self: Tracer, *others: Any) -> Any:
        return self._trace.call_operator(name, *((*others, self) if is_reflected else (self, *others)))

    return apply_operator


def _create_in_place_operator(name: str) -> Callable[[Tracer, Any], Any]:
    def apply_in_place(self: Tracer, other: Any) -> Any:
        # Whether `+=` changes a Tensor's aliases depends on the device and the mode.
        if self._storage.is_external:
            raise TraceError("may modify an argument or an attribute in place")
        result = self._trace.call_operator(name, self, other)
        target, (old, new) = self._trace.target, (self._node, result._node)
        is_rebinding = target is None or (target.device, target.mode) == ("CPU", "eager")
        if not is_rebinding and (old.shape, old.dtype) != (new.shape, new.dtype):
            raise TraceError("has an augmented assignment whose operand would change the shape or dtype")
        self._storage.is_overwritten = self._trace.has_side_effect = True
        return result

    return apply_in_place


class Tracer:
    """Whatever it does not support raises an error."""

    __slots__ = ("_node", "_selection", "_storage", "_trace")
    # NumPy scalars then leave `scalar * tracer` to the tracer.
    __array_ufunc__ = None

    def __init__(self, trace: Trace, node: Node, storage: Storage, selection: Node | None = None) -> None:
        """With `selection`, the tensor has only those elements of the flat `node` for which that mask is true."""
        self._trace, self._node, self._storage, self._selection = trace, node, storage, selection

    def _get_node(self) -> Node:
        if self._storage.is_overwritten:
            raise TraceError("reads a tensor through an alias after an augmented assignment")
        return self._node

    @property
    def ndim(self) -> int:
        if self._trace.is_elementwise:
            raise TraceError("reads the shape of a tensor")
        return len(self._node.shape)

    @property
    def shape(self) -> Shape:
        if self.ndim and self._selection is not None:
            raise TraceError("reads the shape of a tensor that a mask has selected")
        return self._node.shape

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def dtype(self) -> Any:
        return MINDSPORE_DTYPES[self._node.dtype]

    def __getattr__(self, name: str) -> Any:
        return self._trace.read_tensor_attribute(self, name)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Tracer]:
        return map(partial(self._trace.call_operator, "getitem", self), range(len(self)))

    def __bool__(self) -> bool:
        return bool(self._trace.get_constant_value(self._get_node()))

    def __int__(self) -> int:
        return int(self._trace.get_constant_value(self._get_node()).item())

    def __float__(self) -> float:
        return float(self._trace.get_constant_value(self._get_node()).item())

    def __pos__(self) -> Tracer:
        return self

    def __repr__(self) -> NoReturn:
        raise TraceError("formats a tensor")

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise TraceError("assigns to elements of a tensor")

    __hash__ = object.__hash__


for _name in ("neg", "abs", "invert", "getitem", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Tracer, f"__{_name}__", _create_operator(_name))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"):
    setattr(Tracer, f"__{_name}__", _create_operator(_name))
    setattr(Tracer, f"__r{_name}__", _create_operator(_name, is_reflected=True))
    setattr(Tracer, f"__i{_name}__", _create_in_place_operator(_name))
