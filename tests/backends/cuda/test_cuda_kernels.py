"""Kernels against NumPy in float64, on the host emulation or, with `--device GPU`, on the GPU."""

import kernel_graphs
import numpy as np
import pytest
from cuda_graphs import GRAPHS, create_cross_entropy, create_kernel_graph, generate_inputs
from random_graphs import create_random_graph

from mindspore_losses._backends.cuda import compile_program, planning, tiling
from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.interpreter import create_evaluator
from mindspore_losses._testing.accuracy import TOLERANCES
from mindspore_losses._testing.cuda_runner import run_program


def assert_matches_interpreter(cuda_device, graph, element_offsets=(0,)):
    inputs, program = generate_inputs(graph), compile_program(graph)
    expected_outputs = create_evaluator(graph.outputs)(dict(zip(graph.inputs, inputs, strict=True)))
    for element_offset in element_offsets:
        outputs = run_program(cuda_device, program, inputs, element_offset)
        for actual, expected in zip(outputs, expected_outputs, strict=True):
            tolerance = TOLERANCES.get(actual.dtype.name, 0)
            # float16 gradients of a mean are subnormal, and other gradients are differences that can cancel.
            absolute = 2.0**-24 if actual.dtype == np.float16 else 0.01 * tolerance * np.abs(expected).max()
            np.testing.assert_allclose(actual.astype(np.float64), expected, tolerance, absolute, equal_nan=False)


@pytest.mark.parametrize("name", GRAPHS)
def test_outputs_match_float64_at_aligned_and_odd_addresses(cuda_device, name):
    assert_matches_interpreter(cuda_device, GRAPHS[name](), element_offsets=(0, 1))


@pytest.mark.parametrize("name", ["several blocks", "softmax, positions"])
def test_64_bit_indices_match_float64(cuda_device, name, monkeypatch):
    monkeypatch.setattr(planning, "MAX_32_BIT_ELEMENTS", 0)
    assert {launch.kernel.index_bits for launch in compile_program(GRAPHS[name]()).launches} == {64}
    assert_matches_interpreter(cuda_device, GRAPHS[name]())


def compute_mean(cuda_device, values):
    x = F.create_input("x", values.shape, "float32")
    return run_program(cuda_device, compile_program(create_kernel_graph(F.reduce_mean(x, None))), [values])[0][0]


def test_long_sum_in_one_thread_keeps_float32_accuracy(cuda_device, monkeypatch):
    monkeypatch.setattr(tiling, "MAX_SPLIT_BLOCKS", 1)
    values = np.full(4_000_001, 0.1, np.float32)
    assert compute_mean(cuda_device, values) == values[0]


@pytest.mark.parametrize("value", [3e38, 1e-44])
@pytest.mark.parametrize("size", [2, 70001])
def test_mean_stays_in_range(cuda_device, value, size):
    values = (value * np.random.default_rng(0).uniform(0.9, 1, size)).astype(np.float32)
    np.testing.assert_allclose(compute_mean(cuda_device, values), np.float32(values.mean(dtype=np.float64)), 2e-7)


@pytest.mark.parametrize("first_seed", [0, pytest.param(15, marks=pytest.mark.slow)])
def test_random_graphs_match_float64(cuda_device, first_seed):
    for seed in range(first_seed, first_seed + 15):
        graph = create_random_graph(seed)
        arrays = kernel_graphs.generate_inputs(graph)
        outputs = run_program(cuda_device, compile_program(graph), arrays)
        kernel_graphs.assert_matches_interpreter(graph, arrays, outputs, tolerance_factor=30)


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
def test_compensated_sum_propagates_special_values(cuda_device, special):
    values = np.ones(70001, np.float32)
    values[12345] = special
    np.testing.assert_equal(compute_mean(cuda_device, values), special)


def test_results_repeat_bit_for_bit(cuda_device):
    graph = GRAPHS["several blocks"]()
    inputs, program = generate_inputs(graph), compile_program(graph)
    assert len({run_program(cuda_device, program, inputs)[0].tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize(
    ("size", "input_dtype"), [(1, "float32"), (6, "float32"), (20003, "float32"), (1031, "float16")]
)
def test_packed_signs_round_trip_between_alignments(cuda_device, size, input_dtype):
    x, packed = F.create_input("x", (size,), input_dtype), F.create_input("signs", (size,), "int2")
    wide = F.cast(x, "float32")
    forward = compile_program(create_kernel_graph(F.reduce_sum(abs(wide), None), F.cast(F.sign(wide), "int2")))
    backward = compile_program(create_kernel_graph(F.cast(F.cast(packed, "float32") * 2, input_dtype)))
    values = np.random.default_rng(0).choice([-3, 0, 0.5, np.nan, -np.inf], size).astype(input_dtype)
    for element_offset in (0, 1):
        signs = run_program(cuda_device, forward, [values], element_offset)[1]
        (actual,) = run_program(cuda_device, backward, [signs], 1 - element_offset)
        np.testing.assert_array_equal(actual, 2 * np.sign(np.nan_to_num(values)))


@pytest.mark.parametrize("input_dtype", ["float32", "int32"])
@pytest.mark.parametrize("label", [-1, 10, 100_000, 2**32, -(2**63)])
def test_label_out_of_range_gives_nan(cuda_device, input_dtype, label):
    graph = (
        create_cross_entropy((3, 10, 1), input_dtype, "int64") if input_dtype == "float32" else create_integer_gather()
    )
    inputs = generate_inputs(graph)
    assert np.isfinite(run_program(cuda_device, compile_program(graph), inputs)[0])
    inputs[1][2] = label
    assert np.isnan(run_program(cuda_device, compile_program(graph), inputs)[0])


def create_integer_gather():
    table, labels = F.create_input("x", (3, 10, 1), "int32"), F.create_input("labels", (3, 1, 1), "int64")
    return create_kernel_graph(F.reduce_sum(F.gather(F.cast(table, "float32"), labels, "%lld"), None))


@pytest.mark.parametrize("class_count", [7, 9000])
@pytest.mark.parametrize("is_masked", [False, True])
def test_one_pass_softmax_matches_two_passes_on_special_values(cuda_device, class_count, is_masked):
    x, mask = F.create_input("x", (8, class_count), "float32"), F.create_input("mask", (8, 1), "bool")
    shifted = x - F.reduce_max(x, (-1,))
    graph = create_kernel_graph(F.reduce_sum(F.exp(F.select(mask, shifted, 0) if is_masked else shifted), (-1,)))
    program = compile_program(graph)
    assert [phase.is_loop for launch in program.launches for phase in launch.kernel.phases].count(True) == 1
    values = np.tile(np.linspace(-50, 50, class_count, dtype=np.float32), (8, 1))
    values[1, :-1], values[2], values[3, 2], values[4, 2] = -np.inf, -np.inf, np.inf, np.nan
    values[5], values[6], values[7] = np.finfo(np.float32).min, values[6] * 6e36, np.nan
    bindings = {x: values, mask: np.arange(8).reshape(8, 1) < 7}
    (actual,) = run_program(cuda_device, program, [bindings[node] for node in graph.inputs])
    np.testing.assert_allclose(actual, create_evaluator(graph.outputs)(bindings)[0], 1e-6)
