"""A function of rows that a back end evaluates in chunks, so that its intermediate values never exist whole.

The function is traced only at lowering, when the chunk size is known. Its gradient is another chunked map.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from . import functions as F
from .autodiff import compute_vjp
from .composites import decompose_composites
from .dtypes import FLOAT_DTYPES, OBJECT
from .ir import CLASS_AXIS, Graph, Node, Op, sort_topologically
from .shapes import Shape, is_known, is_static, resize_axis

# Replaces the composite ops of a row function, before it is differentiated.
Rewrite = Callable[[Iterable[Node]], Sequence[Node]]

# The row count of a trace that only finds types. With 1, the builders would drop reductions over the rows.
SAMPLE_ROW_COUNT = 2


@dataclass(frozen=True, eq=False)
class RowFunction:
    """A row input or output has one element of its first axis for each row. The first input is a row input.

    The other inputs are shared by all rows, and the other outputs are sums over the rows. A row of zeros in every row
    input must add 0 to each sum.
    """

    compute: Callable[[Sequence[Node], Rewrite], Sequence[Node]]
    is_row_input: tuple[bool, ...]
    is_row_output: tuple[bool, ...]
    # The outputs from this index on are gradients, which a graph may leave unused.
    value_count: int
    # False if the caller expects that no gradient is taken. It changes only the speed.
    is_training: bool = True

    def trace_chunk(
        self, inputs: Sequence[Node], row_count: int | None = None, rewrite: Rewrite = decompose_composites
    ) -> Graph:
        """The function on inputs of these types, by default with all their rows. Constants are folded in."""
        parameters, operands, replacements = [], [], {}
        for index, (x, is_row) in enumerate(zip(inputs, self.is_row_input, strict=True)):
            name, shape = f"chunk_input_{index}", x.shape
            parameter = F.create_input(name, _resize_rows(shape, row_count) if is_row else shape, x.dtype)
            # Gradients are summed in float32. A cast back to 16 bits cancels against this one.
            dtype = "float32" if x.dtype in ("float16", "bfloat16") else x.dtype
            operand = F.create_input(name, parameter.shape, dtype)
            replacements[operand] = F.cast(parameter, dtype)
            parameters.append(parameter)
            operands.append(keep_constant(x, operand))
        return Graph(tuple(parameters), F.substitute_nodes(self.compute(operands, rewrite), replacements))

    def inline_call(self, inputs: Sequence[Node]) -> tuple[Node, ...]:
        """The outputs for all rows at once."""
        body = self.trace_chunk(inputs)
        return F.substitute_nodes(body.outputs, dict(zip(body.inputs, inputs, strict=True)))


class RowCall(NamedTuple):
    function: RowFunction
    inputs: tuple[Node, ...]

    @property
    def is_chunkable(self) -> bool:
        """Whether there are rows, and no size but their count is dynamic."""
        pairs = zip(self.inputs, self.function.is_row_input, strict=True)
        return self.inputs[0].shape[0] != 0 and all(is_known(x.shape[is_row:]) for x, is_row in pairs)


def keep_constant(x: Node, placeholder: Node) -> Node:
    """`placeholder`, or if `x` is a constant, that constant with the placeholder's shape."""
    source = x.inputs[0] if x.op is Op.BROADCAST else x
    return (
        F.broadcast_to(source, placeholder.shape)
        if source.op is Op.CONSTANT and is_static(placeholder.shape)
        else placeholder
    )


def _is_zero(x: Node) -> bool:
    return F.is_constant(x.inputs[0] if x.op is Op.BROADCAST else x, 0)


def contains_chunked_map(graph: Graph) -> bool:
    return any(node.op is Op.CHUNKED_MAP for node in sort_topologically(graph.outputs))


def _resize_rows(shape: Shape, row_count: int | None) -> Shape:
    return shape if row_count is None else resize_axis(shape, 0, row_count)


def bind_rows(
    compute: Callable[..., Sequence[Node]],
    output_count: int,
    rows: Mapping[str, Node],
    shared: Mapping[str, Any],
    is_training: bool = True,
) -> RowCall:
    """The call `compute(**rows, **shared)`, which gives outputs of shape (rows, 1, 1). It must capture no node."""
    nodes = {**rows, **{name: x for name, x in shared.items() if isinstance(x, Node)}}
    names, constants = list(nodes), {name: x for name, x in shared.items() if name not in nodes}

    def compute_outputs(inputs: Sequence[Node], rewrite: Rewrite) -> Sequence[Node]:
        return rewrite(compute(**dict(zip(names, inputs, strict=True)), **constants))

    is_row_input = tuple(name in rows for name in names)
    function = RowFunction(compute_outputs, is_row_input, (True,) * output_count, output_count, is_training)
    return RowCall(function, tuple(nodes.values()))


def trace_row_functions(roots: Iterable[Node], rewrite: Rewrite) -> list[Node]:
    """The outputs of a sample chunk of each chunked map that `roots` depend on."""
    maps = (node for node in sort_topologically(roots) if node.op is Op.CHUNKED_MAP)
    return [x for node in maps for x in node.attributes.trace_chunk(node.inputs, SAMPLE_ROW_COUNT, rewrite).outputs]


def create_map_outputs(call: RowCall) -> list[Node]:
    """Each output, with a VJP that evaluates the function again."""
    function, inputs = call
    node, outputs = Node(Op.CHUNKED_MAP, inputs, (), OBJECT, function), []
    for index, x in enumerate(function.trace_chunk(inputs, SAMPLE_ROW_COUNT).outputs):
        shape = _resize_rows(x.shape, inputs[0].shape[0]) if function.is_row_output[index] else x.shape
        output = Node(Op.MAP_OUTPUT, (node,), shape, x.dtype, index)
        outputs.append(F.custom_vjp(output, partial(_compute_output_vjp, function, index), inputs))
    return outputs


@dataclass(frozen=True)
class _GradientFunction:
    """The outputs of `primal`, and then gradients. Its inputs are those of `primal`, and then the cotangents."""

    primal: RowFunction
    # For each backward pass: the outputs that take the next cotangents, and the inputs that get a gradient.
    passes: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]

    def compute_gradients(self, inputs: Sequence[Node], rewrite: Rewrite) -> tuple[Sequence[Node], list[Node | None]]:
        primal, count = self.primal, len(self.primal.is_row_input)
        # A back end's kernels have first derivatives only.
        is_first_order = primal.value_count == len(primal.is_row_output)
        outputs = primal.compute(inputs[:count], rewrite if is_first_order else decompose_composites)
        cotangents, gradients = iter(inputs[count:]), []
        for output_indices, sources in self.passes:
            seeds = {outputs[i]: F.broadcast_like(next(cotangents), outputs[i]) for i in output_indices}
            seeds = {output: seed for output, seed in seeds.items() if not _is_zero(seed)}
            gradients += compute_vjp(seeds, [inputs[i] for i in sources])
        return outputs, gradients

    def __call__(self, inputs: Sequence[Node], rewrite: Rewrite) -> Sequence[Node]:
        outputs, gradients = self.compute_gradients(inputs, rewrite)
        pairs = zip((inputs[i] for _, sources in self.passes for i in sources), gradients, strict=True)
        return [*outputs, *(F.create_constant(0, x.dtype, x.shape) if y is None else y for x, y in pairs)]


def _find_sources(call: RowCall, output_indices: tuple[int, ...]) -> tuple[int, ...]:
    """The inputs to which a gradient flows from these outputs. A scalar is an option, and gets none."""
    function, sources = call.function, list[int]()

    def record_sources(inputs: Sequence[Node], rewrite: Rewrite) -> Sequence[Node]:
        outputs = function.compute(inputs, rewrite)
        seeds = {outputs[i]: F.create_constant(1, outputs[i].dtype, outputs[i].shape) for i in output_indices}
        indices = [index for index, x in enumerate(inputs) if x.shape and x.dtype in FLOAT_DTYPES]
        gradients = compute_vjp(seeds, [inputs[index] for index in indices])
        sources.extend(index for index, x in zip(indices, gradients, strict=True) if x is not None)
        return ()

    replace(function, compute=record_sources).trace_chunk(call.inputs, SAMPLE_ROW_COUNT)
    return tuple(sources)


def _map_with_gradients(
    call: RowCall, passes: Sequence[Mapping[int, Node]], includes_input: Callable[[int], bool] = lambda _: True
) -> tuple[list[Node], list[dict[int, Node]]]:
    """One map for the outputs and for backward passes, each of which is given as its outputs' cotangents.

    The gradients of a pass are keyed by the input's index, and have at least float32's width.
    """
    function = call.function
    sources = [tuple(filter(includes_input, _find_sources(call, tuple(seeds)))) for seeds in passes]
    cotangents = [(x, function.is_row_output[i] and bool(x.shape)) for seeds in passes for i, x in seeds.items()]
    extended = replace(
        function,
        compute=_GradientFunction(function, tuple(zip(map(tuple, passes), sources, strict=True))),
        is_row_input=(*function.is_row_input, *(is_row for _, is_row in cotangents)),
        is_row_output=(*function.is_row_output, *(function.is_row_input[i] for indices in sources for i in indices)),
    )
    outputs = iter(create_map_outputs(RowCall(extended, (*call.inputs, *(x for x, _ in cotangents)))))
    values = [next(outputs) for _ in function.is_row_output]
    return values, [{index: next(outputs) for index in indices} for indices in sources]


def _list_gradients(inputs: Sequence[Node], gradients: Mapping[int, Node]) -> list[Node | None]:
    return [F.cast(gradients[index], x.dtype) if index in gradients else None for index, x in enumerate(inputs)]


def _compute_output_vjp(function: RowFunction, index: int, grad_output: Node, *inputs: Node) -> list[Node | None]:
    return _list_gradients(inputs, _map_with_gradients(RowCall(function, inputs), [{index: grad_output}])[1][0])


def _split_columns(table: Node) -> list[Node]:
    return [F.slice_axis(table, CLASS_AXIS, index, 1) for index in range(table.shape[CLASS_AXIS])]


def _split_cotangents(grad_table: Node) -> list[Node]:
    """`_split_columns`. Each column stays a node of its own, so that a binding can replace an unused one by 0."""
    terms = grad_table.inputs if grad_table.op is Op.ADD else (grad_table,)
    columns = {x.attributes[1]: x.inputs[0] for x in terms if x.op is Op.PAD and x.inputs[0].shape[CLASS_AXIS] == 1}
    is_split = len(columns) == len(terms) == grad_table.shape[CLASS_AXIS]
    return [columns[index] for index in range(len(terms))] if is_split else _split_columns(grad_table)


def _compute_rows_vjp(
    function: RowFunction, jacobian_sources: Sequence[tuple[int, ...]], grad_table: Node, *nodes: Node
) -> list[Node | None]:
    """`nodes` are the inputs, and then each output's Jacobian for each of its `jacobian_sources`."""
    count, cotangents = len(function.is_row_input), _split_cotangents(grad_table)
    call, jacobians, saved = RowCall(function, nodes[:count]), iter(nodes[count:]), set().union(*jacobian_sources)
    _, (gradients,) = _map_with_gradients(call, [dict(enumerate(cotangents))], lambda index: index not in saved)
    for cotangent, sources in zip(cotangents, jacobian_sources, strict=False):
        for index, jacobian in zip(sources, jacobians, strict=False):
            part = F.reshape_like(cotangent, cotangent, (0, 1), *[1] * (len(jacobian.shape) - 1)) * jacobian
            gradients[index] = gradients[index] + part if index in gradients else part
    return _list_gradients(call.inputs, gradients)


def map_rows(call: RowCall, saves_jacobians: bool) -> Sequence[Node]:
    """The outputs of a function from `bind_rows`. One further evaluation gives all gradients for all outputs.

    With `saves_jacobians`, the forward pass also computes each output's gradient for the row inputs. If no shared input
    needs a gradient, the backward pass then only scales rows, and reads no input.
    """
    function, inputs = call
    if not call.is_chunkable:
        return function.inline_call(inputs)
    ones = [F.create_constant(1, x.dtype) for x in function.trace_chunk(inputs, SAMPLE_ROW_COUNT).outputs]
    passes = [{index: one} for index, one in enumerate(ones) if saves_jacobians]
    values, jacobians = _map_with_gradients(call, passes, function.is_row_input.__getitem__)
    rule = partial(_compute_rows_vjp, function, [tuple(x) for x in jacobians])
    residuals = [x for gradients in jacobians for x in gradients.values()]
    return _split_columns(F.custom_vjp(F.join(values, CLASS_AXIS), rule, inputs, residuals))


def _compute_sum_vjp(
    sources: tuple[int, ...], grad_output: Node, coefficients: Node, *nodes: Node
) -> list[Node | None]:
    """`nodes` are the inputs, the rows' values, and the gradient of each of `sources`."""
    count, scale = len(nodes) - len(sources) - 1, F.reshape(grad_output, ())
    gradients = {index: scale * x for index, x in zip(sources, nodes[count + 1 :], strict=True)}
    return [scale * nodes[count], *_list_gradients(nodes[:count], gradients)]


def sum_rows(call: RowCall, coefficients: Node) -> Node:
    """Σ coefficient · output over the rows, for a function from `bind_rows` with one output.

    The gradients are known up to a scalar factor, so the forward pass computes them, and nothing is evaluated twice.
    """
    if not call.is_chunkable:
        return F.reduce_sum(F.multiply_no_nan(coefficients, *call.function.inline_call(call.inputs)), None)
    (values,), (gradients,) = _map_with_gradients(call, [{0: coefficients}])
    total = F.reduce_sum(F.multiply_no_nan(coefficients, values), None)
    rule = partial(_compute_sum_vjp, tuple(gradients))
    return F.custom_vjp(total, rule, (coefficients, *call.inputs), (values, *gradients.values()))
