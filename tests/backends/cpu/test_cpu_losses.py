"""The losses on the cpu back end: that they reach it, their passes over memory, and inputs that span many tiles."""

from concurrent.futures import ThreadPoolExecutor

import mindspore as ms
import numpy as np
import pytest
from helpers import (
    FunctionCell,
    assert_close,
    assert_matches_reference,
    compute_gradient,
    make_normal,
    make_tensor,
    parametrize_losses,
)
from mindspore import nn, ops

from mindspore_losses import CrossEntropyLoss, L1Loss, MSELoss
from mindspore_losses._backends.cpu.program import CpuProgram
from mindspore_losses._testing import LOSSES, Case, SampleInput, create_default_case, create_full_case

pytestmark = pytest.mark.cpu_backend


@pytest.fixture
def compiled_programs(monkeypatch, cleared_compile_cache):
    """The programs whose kernels are loaded during the test."""
    programs, get_record = {}, CpuProgram._get_record

    def record_program(program):
        programs[program] = None
        return get_record(program)

    monkeypatch.setattr(CpuProgram, "_get_record", record_program)
    return programs


@parametrize_losses()
def test_value_and_gradient_run_generated_kernels(name, mode, compiled_programs):
    case = create_full_case(name)
    assert_matches_reference(case)
    output_sizes = {node.size for program in compiled_programs for node in program.graph.outputs}
    info = LOSSES[name]
    # A function with several results gives one for each position.
    assert (1 if info.has_public_class else np.prod(case.shape[:-1])) in output_sizes
    # MindSpore's kernel writes the gradient of a loss that wraps it.
    assert info.is_kernel_wrapper or max(output_sizes) >= np.prod(case.shape)


def test_switch_disables_generated_kernels(mode, compiled_programs, monkeypatch):
    monkeypatch.setenv("MINDSPORE_LOSSES_FUSED", "0")
    assert_matches_reference(create_full_case("huber"))
    assert not compiled_programs


@pytest.mark.parametrize("name", ["l1", "mse", "huber", "bce", "cross_entropy", "relative_l2", "total_variation"])
def test_each_program_of_a_training_step_makes_one_pass(name, mode, compiled_programs):
    # A short strided axis would be unrolled, and then not count in the size of a pass.
    sample = SampleInput(create_default_case(name, **{"shape": (3, 2, 19, 19)} if name == "total_variation" else {}))
    inputs = sample.create_tensors()
    FunctionCell(ms.value_and_grad(sample.create_loss(), 0))(*inputs)
    pass_counts = [
        sum(np.prod(group.sizes) >= inputs[0].size for group in program.schedule.passes)
        for program in compiled_programs
    ]
    # Eager mode computes the gradient with the value. A graph has a backward program for each input.
    assert (sum if mode == "eager" else max)(pass_counts) == 1


@pytest.mark.parametrize(
    "case",
    [
        Case("l1", (1_000_003,)),
        Case("l1", (701, 293), "float16", "sum"),
        Case("l1", (2_200_001,), reduction="none"),
        Case("l1", (5, 3, 129, 131), mask_shape=(5, 1, 129, 131)),
        Case("l1", (5, 3, 129, 131), mask_shape=(5, 3, 129, 131), label_dtype="uint8"),
        Case("mse", (5, 3, 129, 131), label_shape=(3, 1, 1)),
        Case("mse", (70_001, 3), label_shape=(3,), weight_shape=(70_001, 1)),
        Case("mse", (70_001, 3), label_shape=(70_001, 1), mask_shape=(3,)),
        Case("huber", (70_001, 3), axis=0),
        Case("huber", (70_001, 3), "float64", axis=1),
        Case("huber", (3, 70_001), axis=1, mask_shape=(70_001,)),
        Case("log_cosh", (131, 7, 1100), "bfloat16", axis=(0, 2)),
        Case("quantile", (131, 7, 1100), axis=0),
        Case("relative_l2", (5, 70_001)),
        Case("cross_entropy", (7, 70_001), options={"label_smoothing": 0.1}),
        Case("cross_entropy", (70_001, 3), weight_shape=(3,), options={"ignore_index": 1}),
        Case("cross_entropy", (3, 21, 67, 69), options={"ignore_index": 1}),
        Case("cross_entropy", (3, 150, 1100), label_dtype="float32"),
        Case("nll", (1001, 301)),
        Case("bce", (1001, 301), mask_shape=(301,)),
    ],
    ids=lambda case: f"{case.loss}-{case.shape}",
)
@pytest.mark.parametrize("mode", ["eager", pytest.param("graph", marks=pytest.mark.slow)], indirect=True)
def test_large_inputs_match_reference(case, mode):
    assert_matches_reference(case)


def test_live_results_are_not_overwritten(mode):
    loss, zeros = L1Loss("none"), make_tensor(np.zeros(300_000))
    results = [loss(zeros + value, zeros) for value in range(12)]
    views = [loss(zeros + value, zeros)[5:] for value in range(12)]
    arrays = [loss(zeros + value, zeros).asnumpy() for value in range(12)]
    for value, (result, view, array) in enumerate(zip(results, views, arrays, strict=True)):
        assert (result.asnumpy() == value).all()
        assert (view.asnumpy() == value).all()
        assert (array == value).all()


def test_concurrent_python_threads_get_their_own_results():
    names = ["l1", "l1", "mse", "cross_entropy"]
    samples = [SampleInput(Case(name, (600, 700)), seed) for seed, name in enumerate(names)]

    def collect_values(sample):
        loss, inputs = sample.create_loss(), sample.create_tensors()
        return {float(loss(*inputs).asnumpy()) for _ in range(100)}

    with ThreadPoolExecutor(len(samples)) as executor:
        for sample, values in zip(samples, executor.map(collect_values, samples), strict=True):
            assert list(values) == [pytest.approx(sample.compute_expected().value, rel=1e-6)]


class CombinedLoss(nn.Cell):
    def __init__(self):
        super().__init__()
        self.l1, self.mse, self.cross_entropy = L1Loss(), MSELoss(), CrossEntropyLoss()

    def construct(self, x, y, z):
        return self.l1(x, y) + 2 * self.l1(x, z) + 3 * self.mse(x, y) + self.cross_entropy(x, ops.abs(z))


def test_several_losses_in_one_graph_match_composed_gradient(mode, monkeypatch):
    inputs = [make_normal(600, 700, seed=seed) for seed in range(3)]
    step = FunctionCell(ms.grad(CombinedLoss(), 0))
    results = [step(*inputs) for _ in range(20)]
    monkeypatch.setenv("MINDSPORE_LOSSES_FUSED", "0")
    expected = compute_gradient(CombinedLoss(), *inputs)
    for result in results:
        assert_close(result, expected, atol=1e-6)
