"""The generated CPU kernels against the IR interpreter and NumPy."""

import ctypes
import mmap

import numpy as np
import pytest
from kernel_graphs import (
    GRAPH_CASES,
    assert_matches_interpreter,
    assert_program_is_correct,
    create_case,
    create_cross_entropy,
    create_inputs,
    create_mse,
    create_value_graph,
    generate_inputs,
    run_program,
)
from random_graphs import create_random_graph

from mindspore_losses._backends import cpu
from mindspore_losses._compiler import functions as F
from mindspore_losses._compiler.dtypes import PACKED_SIGN
from mindspore_losses._compiler.ir import Graph

pytestmark = pytest.mark.cpu_backend


def evaluate_function(function, *arrays):
    nodes = [F.create_input(f"x{index}", array.shape, array.dtype.name) for index, array in enumerate(arrays)]
    graph = Graph(tuple(nodes), create_value_graph(function(*nodes)).outputs)
    return run_program(cpu.compile_program(graph), arrays)[0]


def copy_next_to_guard_page(array, is_at_end):
    """A copy of `array` whose first or last byte borders on a page that cannot be accessed."""
    page_size = mmap.PAGESIZE
    size = -(-array.nbytes // page_size) * page_size
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page_size), np.uint8)
    for offset in (0, page_size + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + offset), page_size, 0) == 0
    start = page_size + (size - array.nbytes) * is_at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run_launch_record(program, buffers):
    """Calls the record as the trampoline does."""
    function_type = ctypes.CFUNCTYPE(ctypes.c_char_p, *[ctypes.c_void_p] * 3)
    run = function_type(ctypes.c_void_p.from_address(program.address).value)
    return run(program.address, (ctypes.c_void_p * len(buffers))(*(buffer.ctypes.data for buffer in buffers)), None)


def assert_is_correct_within_bounds(graph):
    program, arrays = cpu.compile_program(graph), generate_inputs(graph)
    uninitialized = [np.full(node.shape, np.nan, node.dtype) for node in graph.outputs]
    workspace = np.full(program.workspace_bytes, 255, np.uint8)
    for is_at_end in (False, True):
        buffers = [copy_next_to_guard_page(array, is_at_end) for array in (*arrays, *uninitialized, workspace)]
        assert run_launch_record(program, buffers) is None
        assert_matches_interpreter(graph, arrays, buffers[len(arrays) : -1])


@pytest.mark.parametrize("name", GRAPH_CASES)
def test_program_matches_interpreter_within_bounds(name):
    assert_is_correct_within_bounds(create_case(name))


@pytest.mark.parametrize("name", ["flat", "softmax", "softmax_middle_axis", "filter_one_plane", "columns"])
def test_large_buffer_paths_match_interpreter(name, set_tuning):
    set_tuning(
        MIN_NONTEMPORAL_BYTES=1, MIN_NONTEMPORAL_RUN_LENGTH=256, MIN_PREFETCHED_BYTES=1, MAX_THREAD_WORKSPACE_BYTES=0
    )
    graph = create_case(name)
    plan = cpu.compile_program(graph).plan
    kernels = [step.kernel for item in plan.passes for step in item.steps]
    assert plan.workspace_bytes
    assert any(kernel.prefetches for kernel in kernels)
    assert any(operand.uses_nontemporal_store for kernel in kernels for operand in kernel.operands) or "filter" in name
    assert_is_correct_within_bounds(graph)


@pytest.mark.slow
@pytest.mark.parametrize("width", [4, 16])
def test_other_vector_widths_match_interpreter(width, monkeypatch):
    monkeypatch.setattr("mindspore_losses._backends.cpu.machine_code.get_vector_width", lambda machine: width)
    assert cpu.compile_program(create_case("flat")).plan.passes[0].steps[0].kernel.width == width
    for name in GRAPH_CASES:
        assert_is_correct_within_bounds(create_case(name))


@pytest.mark.parametrize(
    "first_seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(25, 200, 25))]
)
def test_random_graphs_match_interpreter(first_seed):
    for seed in range(first_seed, first_seed + 25):
        assert_program_is_correct(create_random_graph(seed), tolerance_factor=30)


def test_one_kernel_serves_other_sizes_and_constants():
    def get_kernels(shape):
        return [step.kernel for item in cpu.compile_program(create_mse(shape)).plan.passes for step in item.steps]

    assert get_kernels((200_000,)) == get_kernels((333, 777))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("function", "reference"),
    [
        pytest.param(F.exp, np.exp, id="exp"),
        pytest.param(lambda x: F.exp(-abs(x)), lambda x: np.exp(-abs(x)), id="exp_nonpositive"),
        pytest.param(F.expm1, np.expm1, id="expm1"),
        pytest.param(F.log, np.log, id="log"),
        pytest.param(F.log1p, np.log1p, id="log1p"),
        pytest.param(F.softplus, lambda x: np.logaddexp(0, x), id="softplus"),
        pytest.param(F.sigmoid, lambda x: 1 / (1 + np.exp(-x)), id="sigmoid"),
        pytest.param(F.atan, np.arctan, id="atan"),
        pytest.param(F.floor, np.floor, id="floor"),
    ],
)
def test_transcendental_functions_over_their_whole_range(function, reference, dtype):
    limits = np.finfo(dtype)
    random_bits = np.frombuffer(np.random.default_rng(0).bytes(800_000), dtype)
    ranges = [np.linspace(-750, 715, 100_000), np.linspace(-110, 90, 100_000), np.linspace(-1, 2, 100_000)]
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, limits.max, limits.min, limits.tiny]
    with np.errstate(all="ignore"):
        x = np.concatenate([random_bits, *ranges, special]).astype(dtype)
        expected = reference(x.astype(np.float64)).astype(dtype)
    np.testing.assert_allclose(evaluate_function(function, x), expected, rtol=4 * limits.eps, atol=limits.tiny)


@pytest.mark.parametrize(("function", "reference"), [(F.sin, np.sin), (F.cos, np.cos)])
def test_sine_and_cosine_are_accurate_for_every_magnitude(function, reference):
    random_bits = np.frombuffer(np.random.default_rng(0).bytes(800_000), "float32")
    with np.errstate(all="ignore"):
        x = np.concatenate([random_bits, np.arange(-50_000, 50_000) * np.pi / 32, [np.inf]]).astype("float32")
        expected = reference(x.astype(np.float64))
    np.testing.assert_allclose(evaluate_function(function, x), expected, rtol=5e-7, atol=1e-15)


def test_expression_deeper_than_the_recursion_limit_is_scheduled():
    x = total = F.create_input("x", (3, 20), "float32")
    for _ in range(1500):
        total = total + x
    graph = Graph((x,), (F.transpose(F.reshape(total, (20, 3)), (1, 0)),))
    ones = np.ones(x.shape, "float32")
    assert (run_program(cpu.compile_program(graph), [ones])[0] == 1501).all()


def test_exp_is_exact_at_zero_and_negative_infinity():
    x = np.array([0, -np.inf] * 20, np.float32)
    for function in (F.exp, lambda x: F.exp(-abs(x))):
        assert evaluate_function(function, x).tolist() == [1, 0] * 20


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_sixteen_bit_results_round_to_nearest_even(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float32) - np.float32(0.75)).astype(dtype)
    actual = evaluate_function(lambda x: F.cast(F.cast(x, "float32") - 0.75, dtype), x)
    np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("value", [0.1, 1 / 3, 3e38, 1e-44])
@pytest.mark.parametrize("shape", [(1_000_003,), (1001, 100), (20_001, 3)])
def test_float32_mean_is_accurate_and_does_not_overflow(value, shape):
    x = (value * np.random.default_rng(0).uniform(0.9, 1, shape)).astype(np.float32)
    for axes in (None, (-1,), (-len(shape),)):
        expected = x.mean(axes, np.float64, keepdims=True).astype(np.float32).ravel()
        actual = evaluate_function(lambda x, axes=axes: F.reduce_mean(x, axes), x)
        np.testing.assert_allclose(actual.ravel(), expected, rtol=2e-7)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integer_reductions_match_numpy(dtype):
    x = (np.random.default_rng(0).integers(1, 100, (70, 1001)) * (-1 if dtype[0] == "i" else 1)).astype(dtype)
    assert evaluate_function(lambda x: F.reduce_max(x, None), x) == x.max()
    assert evaluate_function(lambda x: F.reduce_sum(F.cast(x, "int64"), None), x) == x.sum(dtype=np.int64)


@pytest.mark.parametrize("size", [3, 1001])
def test_every_nonzero_byte_of_a_bool_is_true(size):
    mask_bytes = np.resize(np.array([255, 0, 2, 1, 128], np.uint8), size)
    actual = evaluate_function(lambda mask: F.cast(mask, "float32"), mask_bytes.view(bool))
    np.testing.assert_array_equal(actual, mask_bytes != 0)


@pytest.mark.parametrize("size", [1, 7, 8, 1024, 16_387, 50_001])
def test_packed_signs_round_trip(size):
    values = np.random.default_rng(0).choice([-2, 3, 0, -0.0, np.nan, np.inf, -np.inf], size).astype(np.float32)
    x, _ = create_inputs((size,))
    forward = cpu.compile_program(create_value_graph(F.reduce_sum(abs(x), None), F.cast(F.sign(x), PACKED_SIGN)))
    assert len(forward.describe_kernels()) == 1
    _, packed = run_program(forward, [values])
    backward = cpu.compile_program(
        create_value_graph(2 * F.cast(F.create_input("signs", x.shape, PACKED_SIGN), x.dtype))
    )
    np.testing.assert_array_equal(run_program(backward, [packed])[0], 2 * np.sign(np.nan_to_num(values)))


@pytest.mark.parametrize("shape", [(3, 10), (5001, 10), (301, 1000), (3, 10, 500)])
@pytest.mark.parametrize("label", [1000, -1, 2**40])
def test_label_out_of_range_is_reported(shape, label):
    graph = create_cross_entropy(shape)
    program, arrays = cpu.compile_program(graph), generate_inputs(graph)
    labels = next(array for array in arrays if array.dtype == np.int64).reshape(-1)
    labels[-1] = label
    with pytest.raises(ValueError, match=f"^the label {label} is out of range.$"):
        run_program(program, arrays)
    labels[-1] = 0
    assert_matches_interpreter(graph, arrays, run_program(program, arrays))


def test_outputs_may_be_inputs_constants_or_repeated():
    x, _ = create_inputs((6, 7))
    total = F.reduce_sum(x, (-1,))
    assert_program_is_correct(
        create_value_graph(x, F.reshape(x, (42,)), F.create_constant(3, x.dtype, (9,)), total, total)
    )


@pytest.mark.parametrize("index", [0, 37, 99])
@pytest.mark.parametrize(("neighbour", "invalid"), [(0.5, 1.5), (np.nan, -0.5), (-0.0, np.inf), (-0.005, -0.02)])
def test_range_check_finds_one_value_beside_valid_ones(index, neighbour, invalid):
    x = F.create_input("x", (100,), "float32")
    program = cpu.compile_program(Graph((x,), (-F.check_range(x, -0.01, 1, "got %.2g"),)))
    values = np.full(100, neighbour, np.float32)
    np.testing.assert_array_equal(program.run([values.ctypes.data])[0], -values)
    values[index] = invalid
    with pytest.raises(ValueError, match=f"got {invalid}"):
        program.run([values.ctypes.data])


def test_reduction_over_a_short_outer_axis_takes_one_loop():
    x = F.create_input("x", (5, 2, 1000), "float32")
    program = cpu.compile_program(Graph((x,), (F.sqrt(F.reduce_sum(F.square(x), (-2,))),)))
    values = np.random.default_rng(0).standard_normal(x.shape, np.float32)
    assert program.describe_kernels() == ["[5, 1000] store"]
    np.testing.assert_allclose(program.run([values.ctypes.data])[0][:, 0], np.linalg.norm(values, axis=1), 1e-6)
