"""The passes, stages and instructions that the scheduler produces."""

import pytest
from backends.cpu.kernel_graphs import (
    create_cross_entropy,
    create_filtered_loss,
    create_inputs,
    create_masked_l1,
    create_mse,
    create_softplus_loss,
    create_total_variation,
    create_training_graph,
    create_value_graph,
)

from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.dtypes import PACKED_SIGN
from mindspore_losses._compiler.ir import Graph, Op
from mindspore_losses._compiler.loop_ir import LoopOp
from mindspore_losses._compiler.scheduler import SchedulerOptions, create_schedule


def get_passes(graph, max_private_size=1 << 20, stores_costly_values=True):
    return create_schedule(graph, SchedulerOptions(max_private_size, stores_costly_values)).passes


def describe_passes(graph, **options):
    return [group.describe() for group in get_passes(graph, **options)]


def count_instructions(groups, op):
    return sum(x.op is op for group in groups for stage in group.stages for x in stage.instructions)


def get_temporaries(group):
    buffers = {operand.buffer for stage in group.stages for operand in stage.operands}
    return [buffer for buffer in buffers if buffer and buffer.index is None]


def test_value_and_both_gradients_share_one_flat_stage():
    passes = get_passes(create_mse((4, 1, 5, 6), "float16"))
    assert [group.describe() for group in passes] == ["[120] mean, store, store"]
    assert count_instructions(passes, LoopOp.LOAD) == 2


def test_broadcast_operand_keeps_only_the_axes_that_it_needs():
    x, y = create_inputs((2, 3, 4, 5, 6), label_shape=(4, 1, 1))
    ((stage,),) = (group.stages for group in get_passes(create_value_graph(x - y)))
    assert stage.sizes == (6, 4, 30)
    assert [operand.strides for operand in stage.operands] == [(120, 30, 1), (0, 1, 0), (120, 30, 1)]


def test_masked_sum_is_delayed_into_the_gradient_pass():
    assert describe_passes(create_masked_l1((7, 9), (7, 9))) == ["[63] sum", "[63] sum, store"]


def test_gradient_that_needs_the_total_takes_a_second_pass():
    x, y = create_inputs((7, 9))
    graph = create_training_graph(F.sqrt(F.reduce_mean(F.square(x - y), None)), x)
    assert describe_passes(graph) == ["[63] mean", "[63] store"]


@pytest.mark.parametrize(("shape", "shared"), [((7, 9), (True, False)), ((7, 9, 3, 4), (True, False, True))])
def test_softmax_and_its_gradient_share_one_pass(shape, shared):
    count_pass, main_pass = get_passes(create_cross_entropy(shape, "float16"))
    assert len(count_pass.sizes) == 1
    assert main_pass.shared == shared
    assert [stage.sizes[1] for stage in main_pass.stages] == [9, 9, 1, 9]
    assert all(buffer.is_local or not buffer.shape for buffer in get_temporaries(main_pass))


@pytest.mark.parametrize(("stores_costly_values", "expected_count"), [(True, 1), (False, 2)])
def test_softmax_exponential_is_stored_on_request(stores_costly_values, expected_count):
    passes = get_passes(create_cross_entropy((7, 9)), stores_costly_values=stores_costly_values)
    assert count_instructions(passes, LoopOp.EXP_NONPOSITIVE) == expected_count


def test_softmax_elements_need_no_logarithm_division_or_int64():
    _, main_pass = get_passes(create_cross_entropy((7, 9)))
    instructions = [x for stage in main_pass.stages if stage.sizes == (7, 9) for x in stage.instructions]
    assert {x.op for x in instructions}.isdisjoint({Op.LOG, Op.DIV, Op.EXP, LoopOp.GATHER})
    assert "int64" not in {x.dtype for x in instructions}


def test_exponential_of_an_unbounded_difference_keeps_its_full_range():
    x, y = create_inputs((7, 9))
    passes = get_passes(create_value_graph(F.exp(x - F.reduce_max(y, (-1,)))))
    assert (count_instructions(passes, Op.EXP), count_instructions(passes, LoopOp.EXP_NONPOSITIVE)) == (1, 0)


def test_softplus_and_its_gradient_share_one_exponential():
    assert count_instructions(get_passes(create_softplus_loss((9,))), LoopOp.EXP_NONPOSITIVE) == 1


def test_rows_longer_than_the_limit_take_separate_passes():
    passes = get_passes(create_cross_entropy((7, 9)), max_private_size=8)
    assert [len(group.stages) for group in passes if group.sizes == (7, 9)] == [1, 1, 1]


@pytest.mark.parametrize("create_loss", [create_filtered_loss, create_total_variation])
def test_image_losses_take_one_pass_over_planes(create_loss):
    (group,) = get_passes(create_loss((2, 3, 20, 30)))
    assert (group.shared, group.sizes) == ((True, False, False), (6, 20, 30))
    assert all(buffer.is_local or not buffer.shape for buffer in get_temporaries(group))


def test_each_filter_is_evaluated_once():
    # Two separable filters forward, and two backward.
    assert count_instructions(get_passes(create_filtered_loss((2, 20, 30))), LoopOp.CORRELATE) == 8


def test_reshape_between_elementwise_ops_costs_no_pass():
    x, y = create_inputs((6, 4), label_shape=(3, 8))
    assert describe_passes(create_value_graph(F.reshape(F.exp(x), (3, 8)) * y)) == ["[24] store"]


def test_adding_an_axis_after_a_broadcast_costs_no_pass():
    x, bias = create_inputs((6, 4), label_shape=(4,))
    assert describe_passes(create_value_graph(F.reduce_max(F.reshape(x + bias, (6, 4, 1)), (-2,)))) == ["[6, 4] max"]


@pytest.mark.parametrize(("raises_range_errors", "expected_count"), [(True, 1), (False, 2)])
def test_range_check_is_repeated_only_where_it_gives_nan(raises_range_errors, expected_count):
    x = F.create_input("x", (1000,), "float32")
    checked = F.check_range(x, 0, 1, "%.8g")
    graph = Graph((x,), (checked / F.reduce_sum(checked, None),))
    groups = create_schedule(graph, SchedulerOptions(1 << 20, True, raises_range_errors)).groups
    ops = [item.op for group in groups for stage in group.stages for item in stage.instructions]
    assert ops.count(Op.CHECK_RANGE) == expected_count


def test_residual_output_is_written_once():
    x, _ = create_inputs((7, 9))
    row_max = F.reduce_max(x, (-1,))
    graph = create_value_graph(F.reduce_sum(x - row_max, (-1,)), row_max)
    assert describe_passes(graph) == ["[7, 9] max; [7, 9] sum"]


@pytest.mark.parametrize(("axes", "expected"), [(None, {"[63] sum, store"}), ((-1,), {"[7, 9] sum", "[63] store"})])
def test_packed_signs_are_stored_by_a_stage_with_one_axis(axes, expected):
    x, _ = create_inputs((7, 9))
    graph = create_value_graph(F.reduce_sum(abs(x), axes), F.cast(F.sign(x), PACKED_SIGN))
    assert set(describe_passes(graph)) == expected


def test_packed_signs_with_a_broadcast_operand_raise_value_error():
    x, y = create_inputs((7, 9), label_shape=(9,))
    with pytest.raises(ValueError, match="one axis"):
        get_passes(create_value_graph(F.cast(F.sign(x - y), PACKED_SIGN)))


def test_unlisted_input_raises_value_error():
    x, y = create_inputs((3,))
    with pytest.raises(ValueError, match="not one of its inputs"):
        get_passes(Graph((x,), (x + y,)))
