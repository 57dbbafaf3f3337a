"""The IR: interning, simplification, the op records, the verifier, the printer and the decompositions."""

import numpy as np
import pytest

from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.host_scalars import hoist_host_scalars
from mindspore_losses._compiler.interpreter import create_evaluator
from mindspore_losses._compiler.ir import Graph, Node, Op, create_graph, sort_topologically
from mindspore_losses._compiler.numerics import ELEMENTWISE_FUNCTIONS
from mindspore_losses._compiler.ops import OP_INFOS, PRIMITIVE_OPS, Category, decompose_nodes
from mindspore_losses._compiler.partition import partition_graph
from mindspore_losses._compiler.printer import format_graph
from mindspore_losses._compiler.verifier import VerificationError, verify_graph

X, Y = (F.create_input(name, (3, 4), "float32") for name in "xy")
ROW = F.create_input("row", (4,), "float32")


def list_ops(*roots):
    return [node.op for node in sort_topologically(roots) if node.inputs]


def test_every_op_has_a_complete_record():
    assert set(OP_INFOS) == set(Op)
    for op, info in OP_INFOS.items():
        assert info.vjps is not None or info.category is Category.EXTERNAL, op
        assert info.vjps is None or info.input_count is None or len(info.vjps) == info.input_count, op
        has_attributes = op in (Op.CAST, Op.CHECK_RANGE)
        assert (op in ELEMENTWISE_FUNCTIONS) == (info.category is Category.ELEMENTWISE and not has_attributes), op


def test_equal_expressions_are_one_node():
    assert abs(X - Y) is abs(X - Y)
    assert X - Y is not Y - X
    assert F.create_constant(0.0, "float32") is not F.create_constant(-0.0, "float32")


def test_identities_are_removed_and_constants_folded():
    assert (X * 1 + 0) / 1 is X
    assert X * -1 is -X
    assert F.cast(F.cast(F.cast(X, "float16"), "float32"), "float16") is F.cast(X, "float16")
    assert F.cast(F.cast(X, "float16"), "float32") is not X
    assert F.is_constant(F.exp(F.create_constant(0, "float32")) + 2, 3)
    # Multiplying by zero must keep NaN.
    assert list_ops(X * 0) == [Op.MUL]


def test_broadcast_is_applied_after_elementwise_work():
    scaled = F.broadcast_to(ROW, X.shape) * 2
    assert (scaled.op, scaled.inputs[0].shape) == (Op.BROADCAST, (4,))
    assert list_ops(scaled * X) == [Op.MUL, Op.MUL]


def test_option_arithmetic_moves_to_the_host():
    delta = F.create_option("delta")
    graph, scalars = hoist_host_scalars(Graph((X,), (X * (1 / delta + 1),)))
    assert list_ops(*graph.outputs) == [Op.MUL]
    assert graph.inputs[1].dtype == "float32"
    assert create_evaluator(scalars)({delta: 0.25}) == [5]


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (Graph((X,), (X - Y,)), "'y' is not an input"),
        (Graph((X, X), (X,)), "twice"),
        (create_graph(X + F.cast(Y, "float64")), "one dtype"),
        (create_graph(Node(Op.ADD, (X,), X.shape, X.dtype)), "2 inputs"),
        (create_graph(Node(Op.ADD, (X, Y), (4,), X.dtype)), "broadcast shape"),
        (create_graph(Node(Op.LESS, (X, Y), X.shape, X.dtype)), "dtype does not follow"),
        (create_graph(F.reshape(X, (5,))), "element count"),
        (create_graph(F.broadcast_to(X, (4,))), "does not broadcast"),
        (create_graph(F.select(X, X, Y)), "bool condition"),
    ],
)
def test_verifier_rejects_malformed_graphs(graph, message):
    with pytest.raises(VerificationError, match=message):
        verify_graph(graph)


def test_printer_shows_types_and_attributes():
    assert format_graph(create_graph(F.reduce_sum(2 * abs(X), (-1,)))).splitlines() == [
        "graph(%x: float32[3, 4]):",
        "  %0: float32[3, 4] = abs(%x)",
        "  %1: float32[3, 4] = mul(%0, 2.0)",
        "  %2: float32[3, 1] = sum[(-1)](%1)",
        "  return %2",
    ]


VALUES = np.array([0, 1, -1, 2, -3, 0.3, -0.7, 1e-9, -1e-9, 25, -25, 800, -800, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("op", [op for op in ELEMENTWISE_FUNCTIONS if OP_INFOS[op].decompose], ids=lambda op: op.name)
def test_decomposition_matches_numpy(op):
    x, y = F.create_input("x", (len(VALUES), 1), "float64"), F.create_input("y", (7,), "float64")
    operands = (x, -1.0, 2.0) if op is Op.CLAMP else (y, x) if op is Op.MULTIPLY_NO_NAN else (x, y)
    node = F.apply_elementwise(op, *operands[: OP_INFOS[op].input_count])
    (decomposed,) = decompose_nodes([node])
    assert set(list_ops(decomposed)) <= PRIMITIVE_OPS
    # C defines a fractional power of -inf as that of inf. Here it is NaN, as for every other negative base.
    bindings = {x: np.where((-np.inf == VALUES) & (op is Op.POW), -5, VALUES)[:, None], y: VALUES[:7]}
    actual, expected = create_evaluator([decomposed, node])(bindings)
    np.testing.assert_allclose(actual, expected, rtol=1e-13)


def test_partition_keeps_unfusable_ops_between_fused_parts():
    parts = []

    def fuse(part, arguments):
        parts.append(list_ops(*part.outputs))
        return [F.call(print, *arguments, shape=x.shape, dtype=x.dtype) for x in part.outputs]

    loss = F.reduce_sum(abs(X - Y), None) / F.all_reduce(F.reduce_sum(ROW, None))
    result = partition_graph(create_graph(loss), lambda node: node.op is not Op.ALL_REDUCE, fuse)
    assert parts == [[Op.SUM], [Op.SUB, Op.ABS, Op.SUM, Op.DIV]]
    assert list_ops(*result.outputs) == [Op.CALL, Op.ALL_REDUCE, Op.CALL]
