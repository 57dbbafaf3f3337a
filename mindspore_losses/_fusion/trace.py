"""Runs code on tracers, and records what it computes as IR nodes."""

import sys
from collections.abc import Callable
from functools import partial
from traceback import walk_stack, walk_tb
from types import FunctionType
from typing import Any

import numpy as np
from mindspore import Tensor

from .._backends.dtypes import NAMES_BY_DTYPE
from .._backends.target import Target
from .._compat.operators import is_plain_tensor
from .._compiler import functions as F
from .._compiler.dtypes import FLOAT_DTYPES
from .._compiler.interpreter import Array, create_evaluator
from .._compiler.ir import Node, Op, sort_topologically
from .._compiler.shapes import Shape, is_static
from .calls import dispatch_call
from .errors import TraceError, describe_problem
from .guards import Guards, is_scalar
from .rules import RULES, Kind, Rule, Unsupported
from .rules.registry import RuleContext, Selected, gate_gradient, get_dtype_name, rule_context
from .sandbox import Sandbox, is_sandboxed
from .structures import get_leaves, map_leaves
from .tracer import Storage, Tracer
from .unfused import INDEXING_NAMES, OPERAND_COUNTS, create_unfused_function, describe_operation

# A longer trace would take more than a few seconds to compile.
MAX_OP_COUNT = 1000
_ELEMENTWISE_KINDS = (Kind.ELEMENTWISE, Kind.CONVERSION)


def get_tensor_type(x: Tensor) -> tuple[Shape, Any]:
    return x.shape, x.dtype


def describe_trace_error(error: Exception) -> str:
    """Why the trace failed, with the line that is responsible."""
    frames = [item for item in walk_tb(error.__traceback__) if is_sandboxed(item[0])]
    if isinstance(error, TraceError):
        return describe_problem(str(error), frames, error.location)
    return describe_problem(f"raises {type(error).__name__} when it is traced ({error})", frames)


class Trace(Sandbox):
    def __init__(self, guards: Guards, device: str, target: Target | None) -> None:
        """Without `target`, the tracers stand for tensors of any shape, and only elementwise ops are accepted."""
        super().__init__(guards)
        self.target, self.is_elementwise = target, target is None
        self._context = RuleContext(device, target.mode if target else "eager", self.get_constant_value)
        # The tensors that the code read from attributes and globals, and the arrays of those that it created.
        self.captured: dict[Node, Tensor] = {}
        self.constants: dict[Node, Array] = {}
        # A sentence for each op that runs between the fused parts.
        self.unfused: list[str] = []
        # The dtypes to which `to_float` casts the operands of each op, and those that the float tensors have.
        self.autocast_dtypes = {target.autocast_dtype} - {None} if target else set()
        self._float_dtypes: set[str] = set()
        self._op_count = self._input_count = 0
        # Whether a graph would see one: an augmented assignment, or a view by mint or by a Tensor method.
        self.has_side_effect = False

    def run(self, function: Callable[..., Any], *args: Any) -> Any:
        """The function's results, with a node for each tensor."""
        results = map_leaves(self._convert_result, self.call(function, *args))
        if any(self._float_dtypes - {dtype} for dtype in self.autocast_dtypes):
            raise TraceError("runs under to_float, which casts the operands of each op")
        return results

    def _convert_result(self, value: Any) -> Any:
        if type(value) is Tracer and value._selection is None:
            return value._get_node()
        if not is_scalar(value):
            raise TraceError("returns something other than tensors of static shape, numbers and strings")
        return value

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return dispatch_call(self, function, args, kwargs)

    def create_tracer(self, value: Any, storage: Storage | None = None, selection: Node | None = None) -> Any:
        node, selection = value if type(value) is Selected else (value, selection)
        if not isinstance(node, Node):
            return value
        if not is_static(node.shape) or not node.size:
            raise TraceError(f"has a tensor of the dynamic or empty shape {node.shape}")
        if node.dtype in FLOAT_DTYPES:
            self._float_dtypes.add(node.dtype)
        return Tracer(self, node, storage or Storage(), selection)

    def _create_input_node(self, shape: Shape, dtype: Any) -> Node:
        self._input_count += 1
        return F.create_input(f"tensor_{self._input_count}", shape, get_dtype_name(dtype))

    def create_argument(self, shape: Shape, dtype: Any) -> Tracer:
        return self.create_tracer(self._create_input_node(shape, dtype), Storage(is_external=True))

    def create_constant(self, tensor: Tensor) -> Tracer:
        if not tensor.shape:
            return self.create_tracer(F.create_constant(tensor.asnumpy().item(), get_dtype_name(tensor.dtype)))
        if self.is_elementwise:
            raise TraceError("creates a tensor that is not a scalar")
        node = self._create_input_node(*get_tensor_type(tensor))
        self.constants[node] = tensor.asnumpy().copy()
        return self.create_tracer(node)

    def _wrap_object(self, value: Any) -> Any:
        if not is_plain_tensor(value):
            return super()._wrap_object(value)
        if self.is_elementwise:
            raise TraceError(f"reads a {type(value).__name__} that is not one of its arguments")
        tracer = self.create_argument(*self.guards.read(get_tensor_type, value))
        self.captured[tracer._node] = value
        return tracer

    def _is_constant(self, node: Node) -> bool:
        sources = (x for x in sort_topologically([node]) if x.op in (Op.INPUT, Op.CALL))
        return all(x in self.constants for x in sources)

    def get_constant_value(self, node: Node) -> Array:
        if not self._is_constant(node):
            raise TraceError("needs the value of a tensor in Python, as for a branch or a size")
        return create_evaluator([node])(self.constants)[0].astype(node.dtype)

    def read_tensor_attribute(self, tracer: Tracer, name: str) -> Any:
        member = getattr(Tensor, name, None)
        if name == "T":
            return self.call_operation(".transpose", None, (tracer,), {})
        if name in ("dim", "numel"):
            return lambda: tracer.ndim if name == "dim" else tracer.size
        is_python_method = isinstance(member, FunctionType) and name[0] != "_" and name[-1] != "_"
        if f".{name}" in RULES or f".{name}" in OPERAND_COUNTS:
            return lambda *args, **kwargs: self.call_operation(f".{name}", None, (tracer, *args), kwargs)
        if not is_python_method or name in ("asnumpy", "numpy", "item", "tolist"):
            raise TraceError(f"uses Tensor.{name}")
        return partial(self.call, member, tracer)

    def call_operator(self, name: str, *operands: Any) -> Any:
        if name in ("eq", "ne") and not all(type(x) in (Tracer, bool, int, float) for x in operands):
            # A Tensor equals nothing but Python's numbers and tensors.
            if not all(type(x) in (Tracer, str, type(None)) for x in operands):
                raise TraceError("compares a tensor with an object")
            return name == "ne"
        return self.call_operation(f"__{name}__", None, operands, {})

    def call_operation(
        self, name: str, callee: Any, args: Any, kwargs: dict[str, Any], rule_arguments: tuple[Any, ...] | None = None
    ) -> Any:
        """Apply the rule `name`, or else call the op between the fused parts. A method or operator has no `callee`."""
        description, rule = describe_operation(name), RULES.get(name)
        operand_count = OPERAND_COUNTS.get(name)
        self.has_side_effect |= name.endswith("View") or (
            name[0] == "." and rule is not None and rule.kind is Kind.VIEW
        )
        if rule is not None:
            try:
                return self.apply_rule(rule, description, *((rule_arguments, {}) if rule_arguments else (args, kwargs)))
            except Unsupported as error:
                description, operand_count = f"{description} {error}", len(args) + len(kwargs)
        tracers = get_leaves((args, kwargs), Tracer)
        if operand_count is None or self.is_elementwise or any(x._selection is not None for x in tracers):
            raise TraceError(f"uses {description}")
        results = self._call_unfused(name, callee, description, operand_count, *map_leaves(_get_node, (args, kwargs)))
        storage = tracers[0]._storage if tracers and name in ("__getitem__", "StridedSlice") else None
        return map_leaves(partial(self.create_tracer, storage=storage), results)

    def count_op(self) -> None:
        self._op_count += 1
        if self._op_count > MAX_OP_COUNT:
            raise TraceError(f"has more than {MAX_OP_COUNT} ops")

    def apply_rule(self, rule: Rule, description: str, args: Any, kwargs: dict[str, Any]) -> Any:
        self.count_op()
        tracers, is_elementwise = get_leaves((args, kwargs), Tracer), rule.kind in _ELEMENTWISE_KINDS
        if self.is_elementwise and not is_elementwise:
            raise TraceError(f"uses {description}, which is not elementwise")
        selection = next((x._selection for x in tracers if x._selection is not None), None)

        def get_operand(value: Any) -> Any:
            node = _get_node(value)
            if selection is None or type(value) is not Tracer or value._selection is selection:
                return node
            if value._selection is not None or node.shape:
                raise TraceError(f"uses {description} on tensors that different masks have selected")
            return node if node.is_host_scalar else gate_gradient(node, selection)

        if selection is not None and not is_elementwise and rule.kind is not Kind.STATISTIC:
            raise TraceError(f"uses {description} on a tensor that a mask has selected")
        args, kwargs = map_leaves(get_operand, (args, kwargs))
        token = rule_context.set(self._context._replace(selection=selection))
        try:
            results = rule.apply(*args, **kwargs)
        except Unsupported:
            raise
        except Exception as error:
            detail = f"and {error}" if isinstance(error, TraceError) else f"with unsupported arguments ({error})"
            raise TraceError(f"uses {description} {detail}") from error
        finally:
            rule_context.reset(token)
        storage = tracers[0]._storage if tracers and rule.kind in (Kind.VIEW, Kind.CONVERSION) else None
        create_tracer = partial(self.create_tracer, storage=storage, selection=selection if is_elementwise else None)
        return map_leaves(create_tracer, results)

    def _call_unfused(
        self, name: str, callee: Any, description: str, operand_count: int, args: Any, kwargs: dict[str, Any]
    ) -> Any:
        """The op runs once on placeholder values, which gives the types of its results."""
        self.count_op()
        nodes = get_leaves((args, kwargs), Node)
        for node in get_leaves([*args, *kwargs.values()][operand_count:], Node):
            self.get_constant_value(node)
        function = create_unfused_function(name, callee, args, kwargs)
        values = {x: self.get_constant_value(x) for x in nodes if self._is_constant(x)}
        create_placeholder = np.zeros if name in INDEXING_NAMES else np.ones
        results = function(*(Tensor(values[x] if x in values else create_placeholder(x.shape, x.dtype)) for x in nodes))
        if values.keys() == set(nodes):
            return map_leaves(lambda x: self.create_constant(x)._node, results)
        frames = [item for item in walk_stack(sys._getframe()) if is_sandboxed(item[0])]
        self.unfused.append(describe_problem(f"uses {description}, which runs between the fused parts", frames[::-1]))
        function.__qualname__ = description
        if isinstance(results, Tensor):
            return F.call(function, *nodes, shape=results.shape, dtype=NAMES_BY_DTYPE[results.dtype])
        call = F.call(function, *nodes)
        return tuple(F.get_item(call, index, x.shape, NAMES_BY_DTYPE[x.dtype]) for index, x in enumerate(results))


def _get_node(value: Any) -> Any:
    if type(value) is Tracer:
        return value._get_node()
    if not is_scalar(value) and not any(value is x for x in (Ellipsis, bool, int, float)) and type(value) is not range:
        raise TraceError("passes an object to an op that is neither a tensor nor a number")
    return value
