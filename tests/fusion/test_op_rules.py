"""Each rule of `fuse` against MindSpore's own op."""

import itertools

import numpy as np
import op_expressions
import pytest
from fusion_checks import (
    assert_matches_code,
    assert_same_results,
    compute_value_and_gradients,
    define_source,
    describe_error,
    flatten_arrays,
)
from helpers import INF, NAN
from mindspore import Parameter, Tensor

from mindspore_losses import explain, fuse

pytestmark = pytest.mark.cpu_backend

GROUPS = ("ELEMENTWISE", "OTHER_SPELLINGS", "REDUCTIONS", "LAYOUTS", "LOSS_PRIMITIVES")
EXPRESSIONS = [expression for group in GROUPS for expression in getattr(op_expressions, group)]


def create_inputs(row_count=20):
    """Multiples of 1/8, so that ties are common."""
    random = np.random.default_rng(0)
    x, y = (random.integers(1, 8, (2, row_count, 6)) / 8).astype("float32")
    return [Tensor(array) for array in (x, y, random.random(x.shape) < 0.6, random.integers(0, 6, row_count, "int32"))]


def define_expression(expression):
    return define_source("x, y, m, i", f"return {expression}")


def create_batches(expressions, size, fast_count, sample_step=1):
    """Several expressions share a function, and so a compilation. The slow tier takes every `sample_step`-th batch."""
    count = -(-len(expressions) // size)
    return [
        pytest.param(
            expressions[index::count],
            id=str(index),
            marks=[pytest.mark.slow] * (index >= fast_count) + [pytest.mark.exhaustive] * (index % sample_step > 0),
        )
        for index in range(count)
    ]


@pytest.mark.parametrize("expressions", create_batches(EXPRESSIONS, 4, fast_count=8))
def test_rule_matches_eager_op(expressions):
    for expression in expressions:
        assert_matches_code(define_expression(expression), *create_inputs())


@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@pytest.mark.parametrize("expressions", create_batches(EXPRESSIONS, 16, fast_count=0, sample_step=3))
def test_rule_matches_op_in_a_graph(mode, expressions):
    total = " + ".join(f"(({x}).astype(ms.float32) * {index + 1}).mean()" for index, x in enumerate(expressions))
    assert_matches_code(define_expression(total), *create_inputs(), tolerance=1e-3)


@pytest.mark.slow_in_graph_mode
@pytest.mark.parametrize("expressions", create_batches(op_expressions.PARTLY_FUSED, 3, fast_count=1))
def test_op_without_a_rule_runs_between_the_fused_parts(mode, expressions):
    total = " + ".join(f"(({expression}).astype(ms.float32) ** 2).mean()" for expression in expressions)
    assert_matches_code(define_expression(total), *create_inputs(), unfused_count=len(expressions))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@pytest.mark.parametrize(("expression", "equivalent"), op_expressions.WITHOUT_CPU_KERNEL.items())
def test_graph_keeps_no_op_of_the_code_as_written(mode, expression, equivalent):
    actual = compute_value_and_gradients(fuse(define_expression(expression)), create_inputs())
    assert_same_results(actual, compute_value_and_gradients(define_expression(equivalent), create_inputs()))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["graph"], indirect=True)
@pytest.mark.parametrize(
    "statement",
    [
        "z = x[:, 1:].T.reshape(-1).view(5, -1)[0] * w[0] + ops.split(y, 1)[0].squeeze()[1]",
        "z = x * w; z += y",
        "z = ops.reshape(x[:, 1:], (-1,))[:9] * w[0] + ops.split(y, 1)[0][0, 1] + ops.cross_entropy(x, i)",
    ],
)
def test_graph_keeps_no_op_of_code_with_views_parameters_and_assignments(mode, statement):
    """`mint.var` has no CPU kernel, so the graph compiles only without it."""
    weight = Parameter(Tensor([2.0]), "weight")
    fused, reference = (
        define_source("x, y, m, i", statement, f"return {x}", w=weight) for x in ("mint.var(z)", "z.var(ddof=1)")
    )
    assert_same_results(*(compute_value_and_gradients(f, create_inputs(), [weight]) for f in (fuse(fused), reference)))


@pytest.mark.parametrize("expressions", create_batches(op_expressions.ELEMENTWISE, 5, fast_count=2))
def test_rule_matches_op_at_ties_infinities_and_nan(expressions):
    values = np.array([0, 1, -1, 0.5, -3, 2, 30, INF, -INF, NAN], "float32")
    x, y = np.meshgrid(values, values)
    # MindSpore's CPU kernel gives -inf for NaN / 0.
    y[0, -1] = 1
    inputs = [Tensor(x), Tensor(y), Tensor(x > y), Tensor([0])]
    for expression in expressions:
        function = define_expression(expression)
        assert not explain(fuse(function), *inputs).unfused
        actual, expected = (flatten_arrays(compute_value_and_gradients(f, inputs)) for f in (fuse(function), function))
        assert_same_results(actual[0], expected[0])
        # A gradient that is not finite may be NaN in one and infinite in the other.
        gradients = [[np.nan_to_num(g, nan=7, posinf=7, neginf=7) for g in arrays[1:]] for arrays in (actual, expected)]
        assert_same_results(*gradients, tolerance=5e-4)


@pytest.mark.parametrize("expression", ["ops.amax(x, 1)", "ops.min(x, 1)[0]", "x.argmax(1)", "x[1:].max()"])
def test_extremum_keeps_a_leading_nan_and_skips_a_later_one(expression):
    x = Tensor([[1, NAN, 2], [NAN, 1, 2], [2, 2, 1], [-INF, -INF, -INF], [NAN, NAN, NAN]])
    function = define_source("x", f"return {expression}")
    assert_same_results(fuse(function)(x), function(x))


DTYPES = ("bool", "uint8", "int32", "int64", "float16", "float32", "float64")


@pytest.mark.parametrize(
    "expression",
    [pytest.param(x, marks=[pytest.mark.slow] * (index > 0)) for index, x in enumerate(op_expressions.PROMOTIONS)],
)
def test_dtypes_are_promoted_as_by_the_op(expression):
    function, random, fused_count = define_source("x, y", f"return {expression}"), np.random.default_rng(0), 0
    is_binary = op_expressions.PROMOTIONS.index(expression) < 8
    for dtypes in itertools.product(DTYPES, DTYPES if is_binary else ("float16", "int32")):
        if "x.max()" in expression and dtypes[0] == "bool":
            # The kernel fails before its result is allocated, and MindSpore may still launch the op that reads it.
            continue
        inputs = [Tensor(random.integers(0, 4, 12).astype(dtype)) for dtype in dtypes]
        if error := describe_error(function, *inputs):
            assert describe_error(fuse(function), *inputs) == error
            continue
        expected = flatten_arrays(function(*inputs))
        assert_same_results(fuse(function)(*inputs), expected, 4e-3 if "float16" in dtypes else None)
        fused_count += not explain(fuse(function), *inputs).unfused
    assert fused_count >= 6
