"""Every VJP rule against finite differences, and the choice of residuals."""

import numpy as np
import pytest

from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.autodiff import compute_vjp
from mindspore_losses._compiler.gradient_plan import ResidualPolicy, plan_gradients
from mindspore_losses._compiler.interpreter import create_evaluator
from mindspore_losses._compiler.ir import Graph, Op, sort_topologically
from mindspore_losses._compiler.numerics import ELEMENTWISE_FUNCTIONS
from mindspore_losses._compiler.ops import OP_INFOS, decompose_nodes

X, Y = F.create_input("x", (2, 5, 3), "float64"), F.create_input("y", (5, 1), "float64")
LABELS = F.create_input("labels", (2, 1, 3), "int32")
MATRIX, OTHER_MATRIX = F.reshape(X, (6, 5)), F.broadcast_to(Y, (5, 5)) * F.reshape(Y, (5,)) + Y
EXPRESSIONS = {
    **{
        op.name: F.apply_elementwise(op, *(X, Y, Y + 0.3)[: OP_INFOS[op].input_count])
        for op in ELEMENTWISE_FUNCTIONS
        if op is not Op.SELECT and any(OP_INFOS[op].vjps)
    },
    **{op.name: F.apply_reduction(op, X * Y, (-2,)) for op in (Op.SUM, Op.MEAN, Op.MAX, Op.NORM)},
    **{f"MATMUL {flag}": F.matmul(MATRIX, OTHER_MATRIX, False, flag) for flag in (False, True)},
    "MATMUL transposed": F.matmul(OTHER_MATRIX, MATRIX, True, True),
    "SELECT": F.select(X > Y, X * X, Y),
    "SLICE": F.slice_axis(X, -2, 1, 3),
    "PAD": F.pad_axis(X, -1, 1, 2),
    "TRANSPOSE": F.transpose(X, (1, 2, 0)),
    "JOIN": F.join([X * Y, F.slice_axis(X, -2, 1, 3), X], -2),
    "CORRELATE": F.correlate(X, -2, (1.0, 2.0, 5.0), 1),
    "CENTRAL_MOMENT": F.compute_central_moment(X, F.slice_axis(X * Y, -2, 1, 3), -2, (1.0, 2.0, 5.0)),
    "CHECK_RANGE": F.check_range(X, 0, 2, ""),
    "GATHER": F.gather(X, LABELS, ""),
    "SCATTER": F.scatter(F.slice_axis(X, -2, 0, 1), LABELS, X.shape),
    "CONCAT": F.concatenate([X, X * Y]),
}


@pytest.mark.parametrize("is_decomposed", [False, True])
@pytest.mark.parametrize("name", EXPRESSIONS)
def test_vjp_matches_finite_differences(name, is_decomposed):
    output = EXPRESSIONS[name]
    if is_decomposed and name != "CONCAT":
        (output,) = decompose_nodes([output])
    random = np.random.default_rng(0)
    grad_output = F.create_input("grad_output", output.shape, "float64")
    values = {x: random.uniform(0.5, 1.5, x.shape) for x in (X, Y, grad_output)}
    values[LABELS] = random.integers(0, 5, LABELS.shape)
    for source, gradient in zip((X, Y), compute_vjp({output: grad_output}, (X, Y)), strict=True):
        direction = random.standard_normal(source.shape)
        above, below = (
            create_evaluator([output])(values | {source: values[source] + h * direction})[0] for h in (1e-6, -1e-6)
        )
        actual = 0 if gradient is None else (create_evaluator([gradient])(values)[0] * direction).sum()
        assert actual == pytest.approx(((above - below) * values[grad_output]).sum() / 2e-6, rel=1e-6, abs=1e-9)


def test_custom_vjp_replaces_the_derived_gradient():
    (gradient,) = compute_vjp({F.with_derivative(F.exp(X), X, X + 1): X}, [X])
    assert gradient is X * (X + 1)


def test_op_without_a_vjp_is_named():
    with pytest.raises(NotImplementedError, match="CALL has no VJP"):
        compute_vjp({F.call(print, X, shape=X.shape, dtype=X.dtype): X}, [X])


LOGITS, TARGETS = (F.create_input(name, (1000, 1000), "float32") for name in ("logits", "targets"))


def split_mean(compute_term, policy, may_precompute=False):
    graph = Graph((LOGITS, TARGETS), (F.reshape(F.reduce_mean(compute_term(LOGITS - TARGETS), None), ()),))
    return plan_gradients(graph, graph.inputs, policy, F.create_constant(1, "float64") if may_precompute else None)


def count_full_size_ops(*roots):
    return sum(node.size == LOGITS.size and bool(node.inputs) for node in sort_topologically(roots))


def test_mean_squared_error_gradients_share_one_multiplication():
    split = split_mean(F.square, ResidualPolicy(is_fused=False, owns_residuals=True))
    assert split.forward.outputs[1:] == (LOGITS - TARGETS,)
    assert count_full_size_ops(split.gradients[0]) == 1
    assert split.gradients[1] is -split.gradients[0]


def test_fused_graph_recomputes_from_inputs_instead_of_storing():
    assert split_mean(F.square, ResidualPolicy(is_fused=True, owns_residuals=False)).residuals == ()


@pytest.mark.parametrize("owns_residuals", [False, True])
def test_fused_l1_saves_two_bits_for_each_element(owns_residuals):
    split = split_mean(abs, ResidualPolicy(True, owns_residuals), may_precompute=True)
    assert [x.dtype for x in split.residuals] == ["int2"]
    assert split.residual_bytes == pytest.approx(LOGITS.size / 4, abs=256)


def test_eager_forward_precomputes_the_gradient_and_backward_reads_no_input():
    split = split_mean(F.square, ResidualPolicy(is_fused=True, owns_residuals=True), may_precompute=True)
    assert split.gradients[0] is split.grad_outputs[0] * split.residuals[0]
    assert len(split.residuals) == 1
    assert not {LOGITS, TARGETS} & set(sort_topologically(split.gradients))
